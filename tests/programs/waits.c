/* Without MPI: rank 0 waits for rank 1 in several ways, and reports by its own clock for how long. */
#include "team.h"

#include <poll.h>
#include <time.h>

enum { LATE_US = 150000, LARGE = 1 << 20, NUDGE = 99 };
enum how { SPIN, NAP, WAIT, ARM };

static char buffer[LARGE];
static ucp_ep_h ep;

static long now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000L + now.tv_nsec;
}

static void await(ucs_status_ptr_t request, enum how how)
{
    struct pollfd events = {.events = POLLIN};
    OK(ucp_worker_get_efd(worker, &events.fd));
    while (UCS_PTR_IS_PTR(request) && ucp_request_check_status(request) == UCS_INPROGRESS) {
        if (ucp_worker_progress(worker)) {
            continue;
        } else if (how == NAP) {
            usleep(100);
        } else if (how == WAIT) {
            OK(ucp_worker_wait(worker));
        } else if (how == ARM && ucp_worker_arm(worker) == UCS_OK) {
            poll(&events, 1, 10000);
        }
    }
    OK(finish(worker, request));
}

static ucs_status_ptr_t message(int sends, size_t size, ucp_tag_t tag)
{
    return sends ? ucp_tag_send_nbx(ep, buffer, size, tag, &plain)
                 : ucp_tag_recv_nbx(worker, buffer, size, tag, EVERY_BIT, &plain);
}

/* Rank 1 leaves this having just posted a send, so its sleep is no part of any wait. */
static void meet(void)
{
    await(message(rank == 0, 8, NUDGE), NAP);
    await(message(rank == 1, 8, NUDGE), NAP);
    usleep(rank == 1 ? LATE_US : 0);
}

static void report(const char *name, long began)
{
    if (rank == 0) {
        REPORT("\"is\": \"wait\", \"name\": \"%s\", \"ns\": %ld", name, now_ns() - began);
    }
}

int main(void)
{
    static const char *const NAMES[] = {"spin", "nap", "wait", "arm"};
    team_start(2, UCP_FEATURE_TAG | UCP_FEATURE_RMA | UCP_FEATURE_WAKEUP);
    ep = connect_to(worker, &board->addresses[1 - rank]);
    ucp_mem_h memory = rank == 1 ? expose(context, buffer, LARGE, &board->key) : NULL;
    await(message(rank == 0, LARGE, NUDGE), NAP);
    await(message(rank == 1, LARGE, NUDGE), NAP);

    for (enum how how = SPIN; how <= ARM; how++) {
        meet();
        long began = now_ns();
        await(message(rank == 1, 8, how), how);
        report(NAMES[how], began);
    }
    meet();
    long began = now_ns();
    await(message(rank == 0, LARGE, 10), WAIT);
    report("send", began);

    ucp_rkey_h key = NULL;
    meet();
    if (rank == 0) {
        OK(ucp_ep_rkey_unpack(ep, &board->key, &key));
        began = now_ns();
        await(ucp_get_nbx(ep, buffer, 8, (uintptr_t)buffer, key, &plain), WAIT);
        report("get", began);
        ucp_rkey_destroy(key);
    }
    barrier();
    if (memory) {
        OK(ucp_mem_unmap(context, memory));
    }
    team_stop(&ep, 1);
}
