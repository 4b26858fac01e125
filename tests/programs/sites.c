/* sites [PLUGIN...]: every operation's tag is the line that makes it. */
#include "lab.h"

#include <dlfcn.h>
#include <pthread.h>
#include <ucxlab.h>

loop_t library_loop(void);
void library_message(int tag);
void library_close(void);

static loop_t loop;
static char inbox[8], outbox[8];

#define RECEIVE() ucp_tag_recv_nbx(loop.worker, inbox, 8, __LINE__, EVERY_BIT, &plain)
#define EXCHANGE(send)                                                                                       \
    do {                                                                                                     \
        void *receive = RECEIVE();                                                                           \
        OK(finish(loop.worker, send));                                                                       \
        OK(finish(loop.worker, receive));                                                                    \
    } while (0)
#define MESSAGE() EXCHANGE(ucp_tag_send_nbx(loop.ep, outbox, 8, __LINE__, &plain))
#define OLDER_MESSAGE() EXCHANGE(ucp_tag_send_nb(loop.ep, outbox, 8, ucp_dt_make_contig(1), __LINE__, NULL))
#define APART __attribute__((noinline))

static inline __attribute__((always_inline)) void inlined(void)
{
    MESSAGE();
}

APART void exported(void)
{
    MESSAGE();
}

static APART void hidden(void)
{
    MESSAGE();
    inlined();
}

/* Optimized, its last call is a jump. */
static APART void through_library(void)
{
    library_message(__LINE__);
    library_message(__LINE__);
}

static APART void forward(void)
{
    through_library();
}

static APART void step(void)
{
    forward();
    ucxlab_region_begin("step");
    exported();
    ucxlab_region_begin("inner");
    hidden();
    ucxlab_region_end();
    OLDER_MESSAGE();
    ucxlab_region_end();
}

static void *aside(void *name)
{
    if (name) {
        ucxlab_region_begin(name);
    }
    MESSAGE();
    return NULL;
}

static void run_aside(char *name)
{
    pthread_t thread;

    CHECK(!pthread_create(&thread, NULL, aside, name) && !pthread_join(thread, NULL));
}

int main(int argc, char **argv)
{
    ucxlab_region_end();
    ucxlab_region_begin("all");
    loop = library_loop();
    for (volatile int turn = 0; turn < 300; turn++) {
        step();
    }
    exported();
    /* The second takes over the state of the first, which ends within its region. */
    run_aside("left open");
    run_aside(NULL);
    ucxlab_region_end();
    for (int i = 1; i < argc; i++) {
        void *plugin = dlopen(argv[i], RTLD_NOW), (*work)(void) = plugin ? dlsym(plugin, "work") : NULL;

        CHECK(work);
        REPORT("\"is\": \"plugin\", \"address\": \"%p\"", work);
        work();
        dlclose(plugin);
    }
    library_close();
    return 0;
}
