/*
 * flight RANKS COUNT BYTES WINDOW late|early: all ranks but the first send it COUNT messages each, WINDOW at
 * a time, or it sends them to itself. `late` receives are posted after the messages have come. A receive for
 * tag 99 is posted first, and never matched. With FLIGHT_LOG set, the number of messages finished so far is
 * kept in that file.
 */
#include "team.h"

#include <fcntl.h>

enum { MOST = 64 };

static size_t bytes;
static int window;
static char *buffers;

static void post(void **requests, ucp_ep_h ep, ucp_tag_t tag)
{
    for (int i = 0; i < window; i++) {
        requests[i] = ep ? ucp_tag_send_nbx(ep, buffers, bytes, tag, &plain)
                         : ucp_tag_recv_nbx(worker, buffers + (i + 1) * bytes, bytes, tag, EVERY_BIT, &plain);
    }
}

static void finish_all(void **requests)
{
    for (int i = 0; i < window; i++) {
        OK(finish(worker, requests[i]));
    }
}

static volatile uint64_t *open_log(void)
{
    static uint64_t nowhere;
    const char *path = getenv("FLIGHT_LOG");
    return path ? mmap(NULL, 8, PROT_READ | PROT_WRITE, MAP_SHARED, open(path, O_RDWR), 0) : &nowhere;
}

int main(int argc, char **argv)
{
    long count = atol(argv[2]);
    int late = !strcmp(argv[5], "late");
    volatile uint64_t *finished = open_log();
    void *sends[MOST], *receives[MOST_RANKS][MOST];
    bytes = atol(argv[3]);
    window = atoi(argv[4]);
    buffers = calloc(window + 1, bytes);
    team_start(atoi(argv[1]), UCP_FEATURE_TAG);
    int first = ranks > 1;
    ucp_ep_h ep = rank >= first ? connect_to(worker, &board->addresses[0]) : NULL;
    if (rank == 0) {
        ucp_tag_recv_nbx(worker, buffers, bytes, 99, EVERY_BIT, &plain);
    }
    for (long done = 0; done < count; done += window) {
        for (int from = first; rank == 0 && !late && from < ranks; from++) {
            post(receives[from], NULL, from);
        }
        if (ep) {
            post(sends, ep, rank);
        }
        for (int from = first; rank == 0 && late && from < ranks; from++) {
            while (!ucp_tag_probe_nb(worker, from, EVERY_BIT, 0, &(ucp_tag_recv_info_t){0})) {
                progress(worker);
            }
            post(receives[from], NULL, from);
        }
        for (int from = first; rank == 0 && from < ranks; from++) {
            finish_all(receives[from]);
        }
        if (ep) {
            finish_all(sends);
        }
        *finished = done + window;
        if (ranks > 1 && done / window % 16 == 15) {
            barrier();
        }
    }
    barrier();
    for (int child = 1; child < ranks && rank == 0; child++) {
        join_child();
    }
    return 0;
}
