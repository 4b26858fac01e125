/*
 * Runs ucxlab_trial, which lies beside the probe, so that the program cannot tell.
 *
 * A child that calls exec signals its parent when it ends, and the program's wait() would find it. So the
 * trial is a grandchild, and its parent a clone with no exit signal, which only __WCLONE waits for. Both
 * share the program's memory while this thread is suspended, as after vfork: no page is copied, which
 * registered memory could not bear, and no fork handler runs. They make bare system calls, which nobody
 * interposes.
 */
#include "compat/libraries.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

/* The trial limits each of its checks. This is for a UCX that hangs as it loads. */
enum { DEADLINE_S = 30, STACK_BYTES = 64 << 10, KERNEL_SIGSET_BYTES = 8, PARTS = 4 };

struct trial {
    const char *arguments[1 + PARTS + 1];
    const char *environment[2];
    char *stacks;
};

static int execute(void *arg)
{
    const struct trial *trial = arg;
    /* In a session of its own, it gets nothing from the terminal and can be killed as a group. */
    syscall(SYS_setsid);
    syscall(SYS_execve, trial->arguments[0], trial->arguments, trial->environment);
    return 0;
}

static void close_everything(void)
{
#ifdef SYS_close_range
    if (!syscall(SYS_close_range, 0, ~0u, 0)) {
        return;
    }
#endif
    enum { MOST = 1 << 20 };
    struct rlimit64 limit = {0};
    syscall(SYS_prlimit64, 0, RLIMIT_NOFILE, NULL, &limit);
    for (unsigned fd = 0; fd < limit.rlim_cur && fd < MOST; fd++) {
        syscall(SYS_close, fd);
    }
}

static int supervise(void *arg)
{
    const struct trial *trial = arg;
    close_everything();
    for (int fd = 0; fd <= STDERR_FILENO; fd++) {
        syscall(SYS_openat, AT_FDCWD, "/dev/null", O_RDWR);
    }
    /* If the program ignores SIGCHLD, the exit status would be thrown away. */
    const uint64_t by_default[4] = {0}, child_ended = 1 << (SIGCHLD - 1);
    syscall(SYS_rt_sigaction, SIGCHLD, by_default, NULL, KERNEL_SIGSET_BYTES);
    pid_t pid = clone(execute, trial->stacks + STACK_BYTES, CLONE_VM | CLONE_VFORK | SIGCHLD, arg);
    if (pid < 0) {
        return 0;
    }
    int status = 0;
    const struct timespec second = {.tv_sec = 1};
    for (int waits = 0; waits < DEADLINE_S; waits++) {
        syscall(SYS_rt_sigtimedwait, &child_ended, NULL, &second, KERNEL_SIGSET_BYTES);
        if (syscall(SYS_wait4, pid, &status, WNOHANG, NULL) == pid) {
            return WIFEXITED(status) ? WEXITSTATUS(status) : 0;
        }
    }
    syscall(SYS_kill, -pid, SIGKILL);
    syscall(SYS_rt_sigtimedwait, &child_ended, NULL, &second, KERNEL_SIGSET_BYTES);
    syscall(SYS_wait4, pid, NULL, WNOHANG, NULL);
    return 0;
}

static unsigned run(struct trial *trial)
{
    /* None of the program's handlers may run in a child that shares its memory. */
    const uint64_t all = UINT64_MAX;
    uint64_t before;
    int status = 0;
    syscall(SYS_rt_sigprocmask, SIG_SETMASK, &all, &before, KERNEL_SIGSET_BYTES);
    pid_t pid = clone(supervise, trial->stacks + 2 * STACK_BYTES, CLONE_VM | CLONE_VFORK, trial);
    if (pid > 0) {
        syscall(SYS_wait4, pid, &status, __WCLONE, NULL);
    }
    syscall(SYS_rt_sigprocmask, SIG_SETMASK, &before, NULL, KERNEL_SIGSET_BYTES);
    return WIFEXITED(status) && WEXITSTATUS(status) & TRIAL_FINISHED ? WEXITSTATUS(status) : 0;
}

static const char *file_of(const void *address)
{
    Dl_info info;
    return address && dladdr(address, &info) ? info.dli_fname : "";
}

unsigned trial_run(void *handle)
{
    /* The very files that this process has loaded, each after those that it needs. */
    static const char *const DEFINED_BY[PARTS] = {"ucm_set_event_handler", "ucs_status_string",
                                                  "uct_iface_open", "ucp_init_version"};
    int saved_errno = errno;
    struct trial trial = {.stacks = malloc(2 * STACK_BYTES)};
    for (int i = 0; i < PARTS; i++) {
        trial.arguments[1 + i] = file_of(dlsym(handle, DEFINED_BY[i]));
    }
    /* Nothing else is passed on: not the probe itself, UCX's settings or the launcher's variables. */
    for (char **each = environ; each && *each; each++) {
        if (!strncmp(*each, "LD_LIBRARY_PATH=", strlen("LD_LIBRARY_PATH="))) {
            trial.environment[0] = *each;
        }
    }
    unsigned passed = 0;
    char *probe = realpath(file_of(DEFINED_BY), NULL), *program;
    if (probe && trial.stacks &&
        asprintf(&program, "%.*s/ucxlab_trial", (int)(strrchr(probe, '/') - probe), probe) > 0) {
        trial.arguments[0] = program;
        passed = run(&trial);
        free(program);
    }
    free(probe);
    free(trial.stacks);
    errno = saved_errno;
    return passed;
}
