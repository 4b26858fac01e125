/*
 * costly HABIT COUNT SIZE..., on two processes. Each habit has a price, or is the cure of one that has.
 *   pingpong, stream     COUNT messages of each size
 *   loop                 the same from one process to itself, where no scheduler comes between the ends
 *   burst, burst-polled  COUNT messages at once, to a receiver that sleeps for a while or does not
 *   flood, unread        COUNT messages arrive before any receive is posted; or none ever is
 *   puts, put            COUNT pieces go one by one, or together
 *   get, atomic          COUNT of them, on a target that sleeps for SIZE ms first
 *   get-polled, ...      the same, on a target that polls for that long
 *   remap, map           COUNT uses of memory that UCX allocates for each, or once
 * Rank 0 reports the time that this took, and a flooded rank how much it grew.
 */
/* A sleep would take longer than most of what is timed here. */
#define REST sched_yield
#include "team.h"

#include <time.h>

enum { TAG = 7, WINDOW = 16, WARM_UP = 1 << 17 };

static ucp_ep_h ep;
static ucp_rkey_h rkey;
static char *buffer, *inbox;
static const char *habit;
static long count, began;

static long now_ns(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000L + now.tv_nsec;
}

static void begin(void)
{
    barrier();
    began = now_ns();
}

static void *post(int sends, size_t size)
{
    return sends ? ucp_tag_send_nbx(ep, buffer, size, TAG, &plain)
                 : ucp_tag_recv_nbx(worker, inbox, size, TAG, EVERY_BIT, &plain);
}

static void round_trip(size_t size)
{
    OK(finish(worker, post(rank == 0, size)));
    OK(finish(worker, post(rank == 1, size)));
}

static void pingpong(size_t size)
{
    begin();
    for (long i = 0; i < count; i++) {
        round_trip(size);
    }
}

static void loop(size_t size)
{
    begin();
    for (long i = 0; i < count; i++) {
        void *receive = post(0, size), *send = post(1, size);

        OK(finish(worker, receive));
        OK(finish(worker, send));
    }
}

static void stream(size_t size)
{
    void *requests[WINDOW];

    begin();
    for (long i = 0; i < count; i += WINDOW) {
        for (int k = 0; k < WINDOW; k++) {
            requests[k] = post(rank == 0, size);
        }
        for (int k = 0; k < WINDOW; k++) {
            OK(finish(worker, requests[k]));
        }
        OK(finish(worker, post(rank == 1, 0)));
    }
}

static void burst(size_t size)
{
    void **requests = calloc(count, sizeof *requests);

    for (long i = 0; i < count && rank == 1; i++) {
        requests[i] = post(0, size);
    }
    begin();
    for (long i = 0; i < count && rank == 0; i++) {
        requests[i] = post(1, size);
    }
    if (rank == 1 && strcmp(habit, "burst") == 0) {
        usleep(800000);
    }
    for (long i = 0; i < count; i++) {
        OK(finish(worker, requests[i]));
    }
    free(requests);
}

/* What the process has mapped and what it has touched, without the files that a tracer may map. */
static void measure(long *mapped, long *resident)
{
    FILE *maps = fopen("/proc/self/smaps", "r");
    char line[1024];
    long kib, from;
    int counts = 0;

    *mapped = *resident = 0;
    while (fgets(line, sizeof line, maps)) {
        if (sscanf(line, "%lx-%lx ", &from, &kib) == 2) {
            counts = !strchr(line, '/') || strstr(line, "/dev/shm/") || strstr(line, "/SYSV");
        } else if (counts && sscanf(line, "Size: %ld", &kib) == 1) {
            *mapped += 1024 * kib;
        } else if (counts && sscanf(line, "Rss: %ld", &kib) == 1) {
            *resident += 1024 * kib;
        }
    }
    fclose(maps);
}

static void flood(size_t size)
{
    long mapped[2], resident[2];

    measure(&mapped[0], &resident[0]);
    begin();
    for (long i = 0; i < count && rank == 0; i++) {
        OK(finish(worker, post(1, size)));
    }
    /* It arrives last. */
    OK(finish(worker, rank == 0 ? ucp_tag_send_nbx(ep, NULL, 0, TAG + 1, &plain)
                                : ucp_tag_recv_nbx(worker, NULL, 0, TAG + 1, EVERY_BIT, &plain)));
    if (rank == 1) {
        measure(&mapped[1], &resident[1]);
        REPORT("\"is\": \"growth\", \"mapped\": %ld, \"resident\": %ld", mapped[1] - mapped[0],
               resident[1] - resident[0]);
    }
    for (long i = 0; i < count && rank == 1 && strcmp(habit, "unread") != 0; i++) {
        OK(finish(worker, post(0, size)));
    }
}

static void put(size_t size)
{
    size_t whole = count * size, piece = strcmp(habit, "puts") == 0 ? size : whole;

    begin();
    for (size_t at = 0; at < whole && rank == 0; at += piece) {
        void *request = ucp_put_nbx(ep, buffer + at, piece, board->region + at, rkey, &plain);

        CHECK(!UCS_PTR_IS_ERR(request));
        if (request) {
            ucp_request_free(request);
        }
    }
    OK(finish(worker, ucp_ep_flush_nbx(ep, &plain)));
}

static void fetch(size_t ms)
{
    uint64_t one = 1, old;
    ucp_request_param_t word = {.op_attr_mask = UCP_OP_ATTR_FIELD_DATATYPE | UCP_OP_ATTR_FIELD_REPLY_BUFFER,
                                .datatype = ucp_dt_make_contig(sizeof one),
                                .reply_buffer = &old};

    begin();
    if (rank == 1 && !strstr(habit, "polled")) {
        usleep(1000 * ms);
    }
    while (rank == 1 && now_ns() < began + 1000000 * (long)ms) {
        progress(worker);
    }
    if (rank == 0) {
        /* The target must have left the barrier. */
        usleep(1000 * ms / 4);
        began = now_ns();
    }
    for (long i = 0; i < count && rank == 0; i++) {
        OK(finish(worker, strstr(habit, "get") ? ucp_get_nbx(ep, buffer, 8, board->region, rkey, &plain)
                                               : ucp_atomic_op_nbx(ep, UCP_ATOMIC_OP_ADD, &one, 1,
                                                                   board->region, rkey, &word)));
    }
}

static void map(size_t size)
{
    blob_t key;

    begin();
    for (long i = 0; i < (strcmp(habit, "remap") == 0 ? count : 1) && rank == 0; i++) {
        OK(ucp_mem_unmap(context, expose(context, NULL, size, &key)));
    }
}

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        void (*run)(size_t);
    } habits[] = {{"pingpong", pingpong},
                  {"stream", stream},
                  {"loop", loop},
                  {"burst", burst},
                  {"burst-polled", burst},
                  {"flood", flood},
                  {"unread", flood},
                  {"puts", put},
                  {"put", put},
                  {"remap", map},
                  {"map", map},
                  {"get", fetch},
                  {"get-polled", fetch},
                  {"atomic", fetch},
                  {"atomic-polled", fetch}};
    size_t chosen = 0, room = WARM_UP + strtoul(argv[argc - 1], NULL, 0);
    ucp_mem_h memory = NULL;

    habit = argv[1];
    count = atol(argv[2]);
    while (strcmp(habits[chosen].name, habit) != 0) {
        CHECK(++chosen < LENGTH(habits));
    }
    void (*run)(size_t) = habits[chosen].run;
    int one_sided = run == put || run == fetch;

    room += run == put ? count * (room - WARM_UP) : 0;
    room = run == map ? WARM_UP : room;
    team_start(run == loop ? 1 : 2, UCP_FEATURE_TAG | (one_sided ? UCP_FEATURE_RMA | UCP_FEATURE_AMO64 : 0));
    buffer = memset(malloc(2 * room), 1, 2 * room);
    inbox = buffer + room;
    if (one_sided && rank == 1) {
        ucp_mem_attr_t attr = {.field_mask = UCP_MEM_ATTR_FIELD_ADDRESS};

        memory = expose(context, getenv("ALLOCATED") ? NULL : buffer, room, &board->key);
        OK(ucp_mem_query(memory, &attr));
        board->region = (uintptr_t)attr.address;
    }
    barrier();
    ep = connect_to(worker, &board->addresses[ranks - 1 - rank]);
    if (ranks == 2 && !getenv("COLD")) {
        round_trip(WARM_UP);
    }
    if (one_sided && rank == 0) {
        OK(ucp_ep_rkey_unpack(ep, &board->key, &rkey));
    }
    for (int word = 3; word < argc; word++) {
        run(strtoul(argv[word], NULL, 0));
        if (rank == 0) {
            REPORT("\"is\": \"time\", \"size\": %s, \"ns\": %ld", argv[word], now_ns() - began);
        }
    }
    barrier();
    if (rkey) {
        ucp_rkey_destroy(rkey);
    }
    if (memory) {
        OK(ucp_mem_unmap(context, memory));
    }
    team_stop(&ep, 1);
    return 0;
}
