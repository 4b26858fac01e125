/* Ends a worker whose sweep has gone, whatever the worker is stuck in and whoever holds the GIL. */
#include "link.h"

#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <unistd.h>

/* Time to leave by itself. UCX names a shared-memory segment for a moment while it makes one, and a
 * process killed in that moment would leave the segment behind. */
enum { GRACE_MS = 500 };

atomic_bool lab_abandoned;

/* Ask what a user's workload started to end, so that an mpirun, say, can take its own ranks along. */
void lab_dismiss_children(void)
{
    signal(SIGTERM, SIG_IGN);
    if (getpgrp() == getpid())
        kill(0, SIGTERM);
}

static void *watch(void *fd)
{
    struct pollfd control = {.fd = (intptr_t)fd, .events = POLLRDHUP};
    while (poll(&control, 1, -1) <= 0)
        ;
    lab_abandoned = true;
    lab_dismiss_children();
    poll(NULL, 0, GRACE_MS);
    kill(getpgrp() == getpid() ? 0 : getpid(), SIGKILL);
    return NULL;
}

int lab_guard(int fd)
{
    pthread_t thread;
    return pthread_create(&thread, NULL, watch, (void *)(intptr_t)fd);
}
