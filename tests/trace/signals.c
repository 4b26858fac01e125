/* signals SETUP HARM: sets up SIGBUS, harms its own trace file, goes on, and then meets a SIGBUS of its own.
 */
#include "../programs/lab.h"

#include <fcntl.h>
#include <glob.h>
#include <sys/resource.h>
#include <sys/stat.h>

static void on_bus(int number)
{
    _exit(42);
}

static void exchange(loop_t loop, int count)
{
    for (int i = 0; i < count; i++) {
        loop_message(loop, 8, 7, &plain);
    }
}

static void harm(const char *how)
{
    glob_t found;
    struct stat file;
    CHECK(!glob("*.ucxtrace", 0, NULL, &found) && !stat(found.gl_pathv[0], &file));
    int fd = open(found.gl_pathv[0], O_RDWR);
    if (!strcmp(how, "empty") || !strcmp(how, "cut")) {
        CHECK(!ftruncate(fd, !strcmp(how, "cut") ? 30000 : 0));
    } else if (!strcmp(how, "remove")) {
        CHECK(!unlink(found.gl_pathv[0]));
    } else if (!strcmp(how, "limit")) {
        CHECK(!setrlimit(RLIMIT_FSIZE, &(struct rlimit){4096, 4096}));
    } else {
        uint64_t seed = 1;
        char *bytes = malloc(file.st_size);
        for (off_t at = 0; at < file.st_size; at++) {
            bytes[at] = !strcmp(how, "ones") ? 255 : random_below(&seed, 256);
        }
        CHECK(pwrite(fd, bytes, file.st_size, 0) == file.st_size);
    }
}

int main(int argc, char **argv)
{
    int blocks = !strcmp(argv[1], "blocked"), handles = !strcmp(argv[1], "handled");
    sigset_t set;
    struct sigaction first, action;
    CHECK(!sigaction(SIGBUS, NULL, &first));
    CHECK(!setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0}));
    /* UCX's own thread inherits this. */
    sigemptyset(&set);
    sigaddset(&set, SIGBUS);
    sigprocmask(blocks ? SIG_BLOCK : SIG_UNBLOCK, &set, NULL);
    loop_t loop = loop_open();
    exchange(loop, 3000);
    if (blocks) {
        sigfillset(&set);
        sigdelset(&set, SIGALRM);
        sigdelset(&set, SIGXFSZ);
        sigprocmask(SIG_SETMASK, &set, NULL);
    } else if (handles) {
        signal(SIGBUS, on_bus);
    }
    harm(argv[2]);
    exchange(loop, 10000);
    CHECK(!sigaction(SIGBUS, NULL, &action) && action.sa_handler == (handles ? on_bus : first.sa_handler));
    CHECK(!sigaction(SIGXFSZ, NULL, &action) && action.sa_handler == SIG_DFL);
    CHECK(!sigprocmask(SIG_BLOCK, NULL, &set) && sigismember(&set, SIGBUS) == blocks);
    loop_close(loop);
    if (blocks) {
        kill(getpid(), SIGBUS);
        CHECK(!sigpending(&set) && sigismember(&set, SIGBUS));
        return 0;
    }
    puts("survived");
    fflush(stdout);
    return *(volatile char *)mmap(NULL, 4096, PROT_READ, MAP_SHARED, fileno(tmpfile()), 0);
}
