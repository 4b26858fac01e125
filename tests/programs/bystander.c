/* Sends itself two tag messages and an active one, and fails if it notices any other process meanwhile. */
#include "lab.h"

#include <errno.h>
#include <pthread.h>

static volatile sig_atomic_t disturbances;

static void on_signal(int number)
{
    disturbances++;
}

static void on_fork(void)
{
    disturbances++;
}

static ucs_status_t on_message(void *arg, const void *header, size_t header_bytes, void *data, size_t length,
                               const ucp_am_recv_param_t *param)
{
    return UCS_OK;
}

int main(int count, char **words)
{
    sigset_t before = {0}, after = {0};
    signal(SIGCHLD, count > 1 ? SIG_IGN : on_signal);
    pthread_atfork(on_fork, on_fork, on_fork);
    pthread_sigmask(SIG_SETMASK, NULL, &before);
    loop_t loop = {.context = open_context(UCP_FEATURE_TAG | UCP_FEATURE_AM)};
    pthread_sigmask(SIG_SETMASK, NULL, &after);
    CHECK(!disturbances && !memcmp(&before, &after, sizeof before));
    CHECK(waitpid(-1, NULL, WNOHANG | __WALL) < 0 && errno == ECHILD);

    loop.worker = open_worker(loop.context, UCS_THREAD_MODE_SINGLE);
    loop.ep = connect_workers(loop.worker, loop.worker);
    loop_message(loop, 16, 1, &plain);
    loop_message(loop, 2 << 20, 2, &plain);
    on_active_message(loop.worker, 3, on_message);
    OK(finish(loop.worker, ucp_am_send_nbx(loop.ep, 3, NULL, 0, "four", 4, &plain)));
    loop_close(loop);
}
