/* trouble WHAT: exchanges messages while something goes wrong for the probe, or as the process exits. */
#include "../programs/lab.h"

#include <pthread.h>
#include <sys/resource.h>

extern const char *trouble;
#define IS(name) (!strcmp(trouble, name))

#ifdef LIBRARY
/* A library that the program links is finalized after the preloaded probe. */
const char *trouble = "";

static void first_registered(int status, void *unused)
{
    if (IS("last_handler")) {
        abort();
    }
}

__attribute__((constructor)) static void begin(void)
{
    on_exit(first_registered, NULL);
}

static void *crash(void *unused)
{
    abort();
}

__attribute__((destructor)) static void end(void)
{
    pthread_t thread;
    fflush(NULL);
    if (IS("destructor")) {
        abort();
    }
    if (IS("thread") && !pthread_create(&thread, NULL, crash, NULL)) {
        pthread_join(thread, NULL);
    }
}
#else
enum { MESSAGES = 30000 };

static loop_t loop;

static void *exchange(void *unused)
{
    if (IS("cancel")) {
        pthread_cancel(pthread_self());
    }
    for (int i = 0; i < MESSAGES; i++) {
        loop_message(loop, 8, 7, &plain);
    }
    return NULL;
}

static void limit(int resource, rlim_t most)
{
    CHECK(!setrlimit(resource, &(struct rlimit){most, most}));
}

int main(int argc, char **argv)
{
    trouble = argv[1];
    limit(RLIMIT_CORE, 0);
    if (IS("address_space")) {
        limit(RLIMIT_AS, 2ul << 30);
    }
    loop.context = open_context(UCP_FEATURE_TAG);
    loop.worker = open_worker(loop.context, UCS_THREAD_MODE_SERIALIZED);
    loop.ep = connect_workers(loop.worker, loop.worker);
    loop_message(loop, 8, 7, &plain);
    if (IS("descriptors") || IS("closed") || IS("closed_and_moved")) {
        close(1000);
    }
    if (IS("file_size")) {
        limit(RLIMIT_FSIZE, 300000);
    } else if (IS("descriptors")) {
        limit(RLIMIT_NOFILE, 3);
    } else if (IS("moved") || IS("closed_and_moved")) {
        CHECK(!rename("trace", "elsewhere"));
    } else if (IS("address_space")) {
        CHECK(mmap(NULL, 1ul << 30, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) != MAP_FAILED);
    } else if (IS("handler")) {
        atexit(abort);
    }
    if (IS("cancel")) {
        pthread_t thread;
        void *result;
        pthread_create(&thread, NULL, exchange, NULL);
        CHECK(!pthread_join(thread, &result) && result != PTHREAD_CANCELED);
    } else {
        exchange(NULL);
    }
    if (IS("moved") || IS("closed_and_moved")) {
        CHECK(!rename("elsewhere", "trace"));
    }
    return 0;
}
#endif
