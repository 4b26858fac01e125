/*
 * lifecycle HOW: passes ten messages of 8 bytes to itself, tagged 0 to 9, and then
 *   segfault, abort, _exit  ends that way, with a receive of tag 999999999 open
 *   fork                    forks a child that passes 3 messages of 16 bytes on a UCX of its own, then passes
 * 5 more fork-idle               the same, but the child exits without touching UCX spawn the same, but the
 * child executes `lifecycle last` exec                    becomes `lifecycle last` stream FILE goes on until
 * it is killed, with the open receive, counting its messages in FILE lifecycle last: only the 3 messages of
 * 16 bytes.
 */
#include "lab.h"

#include <fcntl.h>
#include <sys/resource.h>

static void pass(loop_t loop, size_t size, int first_tag, int count)
{
    for (int i = 0; i < count; i++) {
        loop_message(loop, size, first_tag + i, &plain);
    }
}

static int last(void)
{
    loop_t loop = loop_open();

    pass(loop, 16, 0, 3);
    loop_close(loop);
    return 0;
}

static void become_last(const char *program)
{
    CHECK(execl(program, program, "last", NULL) == 0);
}

static void stream(loop_t loop, const char *path)
{
    _Atomic uint64_t *finished = mmap(NULL, 8, PROT_WRITE, MAP_SHARED, open(path, O_RDWR), 0);

    CHECK(finished != MAP_FAILED);
    *finished = 10;
    REPORT("\"is\": \"%s\"", "streaming");
    /* It works flat out, so that a kill most likely lands inside a hook, until that would fill the disk. */
    for (;;) {
        loop_message(loop, *finished % 64 ? 8 : 20000, *finished, &plain);
        if (++*finished > 200000) {
            usleep(1000);
        }
    }
}

int main(int argc, char **argv)
{
    const char *how = argv[1];
    loop_t loop;
    char never[8];

    if (!strcmp(how, "last")) {
        return last();
    }
    REPORT("\"is\": \"%s\"", "parent");
    loop = loop_open();
    pass(loop, 8, 0, 10);

    if (!strcmp(how, "exec")) {
        loop_close(loop);
        become_last(argv[0]);
    }
    if (!strncmp(how, "fork", 4) || !strcmp(how, "spawn")) {
        if (fork() == 0) {
            if (!strcmp(how, "spawn")) {
                become_last(argv[0]);
            }
            exit(strcmp(how, "fork") ? 0 : last());
        }
        join_child();
        pass(loop, 8, 10, 5);
        loop_close(loop);
        return 0;
    }

    CHECK(UCS_PTR_IS_PTR(ucp_tag_recv_nbx(loop.worker, never, sizeof never, 999999999, EVERY_BIT, &plain)));
    setrlimit(RLIMIT_CORE, &(struct rlimit){0});
    if (!strcmp(how, "stream")) {
        stream(loop, argv[2]);
    } else if (!strcmp(how, "segfault")) {
        *(volatile char *)mmap(NULL, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) = 1;
    } else if (!strcmp(how, "abort")) {
        abort();
    }
    _exit(3);
}
