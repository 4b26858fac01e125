/* Several processes, each with a worker. They meet in shared memory, so UCX carries only the test's traffic.
 */
#pragma once

#include "lab.h"

static struct {
    atomic_uint arrivals;
    blob_t addresses[MOST_RANKS];
    blob_t key;
    uint64_t region;
    uint16_t port;
} *board;

static int rank, ranks;
static ucp_context_h context;
static ucp_worker_h worker;

static void barrier(void)
{
    static unsigned passed;

    passed++;
    board->arrivals++;
    while (board->arrivals < passed * ranks) {
        progress(worker);
    }
}

static void team_start(int size, uint64_t features)
{
    CHECK(size <= MOST_RANKS);
    ranks = size;
    board = mmap(NULL, sizeof *board, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    for (int next = 1; next < ranks && rank == 0; next++) {
        if (fork() == 0) {
            prctl(PR_SET_PDEATHSIG, SIGKILL);
            rank = next;
        }
    }
    REPORT("\"is\": \"process\", \"rank\": %d", rank);
    context = open_context(features);
    worker = open_worker(context, UCS_THREAD_MODE_SINGLE);
    copy_address(worker, &board->addresses[rank]);
    barrier();
}

static void team_leave(void)
{
    ucp_worker_destroy(worker);
    ucp_cleanup(context);
    for (int child = 1; child < ranks && rank == 0; child++) {
        join_child();
    }
}

static inline void team_stop(ucp_ep_h *eps, int count)
{
    barrier();
    for (int i = 0; i < count; i++) {
        OK(finish(worker, ucp_ep_close_nbx(eps[i], &plain)));
    }
    barrier();
    team_leave();
}
