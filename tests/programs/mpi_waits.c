/* Three ranks. In each scene one is late, and another reports by its own clock how long it waited. */
#include <mpi.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

enum { LATE_US = 200000, LARGE = 1 << 20 };
#define WORLD MPI_COMM_WORLD
#define NO_STATUS MPI_STATUS_IGNORE

static char buffer[LARGE], other[LARGE];
static const char *scene;
static int rank;

/* Each stands on one line with its call, which is then the site. */
#define WAITS(who, call)                                                                                     \
    if (rank == (who)) {                                                                                     \
        long began = now_ns();                                                                               \
        call;                                                                                                \
        report("wait", __LINE__, began, now_ns());                                                           \
    }
#define LATE(who, call)                                                                                      \
    if (rank == (who)) {                                                                                     \
        long began = now_ns();                                                                               \
        usleep(LATE_US);                                                                                     \
        long ended = now_ns();                                                                               \
        call;                                                                                                \
        report("late", __LINE__, began, ended);                                                              \
    }
#define PROMPT(who, call)                                                                                    \
    if (rank == (who)) {                                                                                     \
        call;                                                                                                \
    }

static long now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000L + now.tv_nsec;
}

static void report(const char *kind, int line, long began, long ended)
{
    dprintf(1,
            "{\"is\": \"%s\", \"scene\": \"%s\", \"process\": %d, \"line\": %d, \"began\": %ld, \"ended\": "
            "%ld}\n",
            kind, scene, rank, line, began, ended);
}

static void begin(const char *name)
{
    scene = name;
    MPI_Barrier(WORLD);
}

static void send(int to, int size)
{
    MPI_Send(buffer, size, MPI_CHAR, to, 0, WORLD);
}

static void receive(int from, int size)
{
    MPI_Recv(buffer, size, MPI_CHAR, from, 0, WORLD, NO_STATUS);
}

static void point_to_point(void)
{
    MPI_Request requests[2];
    int done = 0;

    begin("sender");
    WAITS(0, MPI_Recv(buffer, 8, MPI_CHAR, MPI_ANY_SOURCE, 0, WORLD, NO_STATUS))
    LATE(1, MPI_Send(buffer, 8, MPI_CHAR, 0, 0, WORLD))

    begin("receiver");
    WAITS(1, MPI_Send(buffer, LARGE, MPI_CHAR, 2, 0, WORLD))
    LATE(2, MPI_Recv(buffer, LARGE, MPI_CHAR, 1, 0, WORLD, NO_STATUS))

    begin("synchronous");
    WAITS(2, MPI_Ssend(buffer, 8, MPI_CHAR, 0, 0, WORLD))
    LATE(0, MPI_Recv(buffer, 8, MPI_CHAR, 2, 0, WORLD, NO_STATUS))

    begin("chain");
    WAITS(0, MPI_Recv(buffer, 8, MPI_CHAR, 1, 0, WORLD, NO_STATUS))
    PROMPT(1, (receive(2, 8), send(0, 8)))
    LATE(2, MPI_Send(buffer, 8, MPI_CHAR, 1, 0, WORLD))

    begin("many");
    PROMPT(0, MPI_Irecv(buffer, 8, MPI_CHAR, 1, 0, WORLD, &requests[0]))
    PROMPT(0, MPI_Irecv(other, 8, MPI_CHAR, 2, 0, WORLD, &requests[1]))
    WAITS(0, MPI_Waitall(2, requests, MPI_STATUSES_IGNORE))
    LATE(1, MPI_Send(buffer, 8, MPI_CHAR, 0, 0, WORLD))
    PROMPT(2, send(0, 8))

    begin("test");
    PROMPT(0, MPI_Irecv(buffer, 8, MPI_CHAR, 2, 0, WORLD, requests))
    WAITS(0, while (!done) MPI_Test(requests, &done, NO_STATUS))
    LATE(2, MPI_Send(buffer, 8, MPI_CHAR, 0, 0, WORLD))

    begin("overlap");
    PROMPT(1, MPI_Irecv(buffer, 8, MPI_CHAR, 2, 0, WORLD, requests))
    WAITS(1, for (done = 0; !done; usleep(5000)) MPI_Test(requests, &done, NO_STATUS))
    LATE(2, MPI_Send(buffer, 8, MPI_CHAR, 1, 0, WORLD))

    begin("probe");
    WAITS(1, MPI_Probe(MPI_ANY_SOURCE, 0, WORLD, NO_STATUS))
    PROMPT(1, receive(0, 8))
    LATE(0, MPI_Send(buffer, 8, MPI_CHAR, 1, 0, WORLD))

    begin("progress");
    PROMPT(2, MPI_Irecv(other, LARGE, MPI_CHAR, 0, 1, WORLD, requests))
    PROMPT(2, send(0, 8))
    PROMPT(0, receive(2, 8))
    WAITS(0, MPI_Send(buffer, LARGE, MPI_CHAR, 2, 1, WORLD))
    LATE(2, MPI_Wait(requests, NO_STATUS))
}

static void collectives(void)
{
    MPI_Request request;

    begin("allreduce");
    WAITS(0, MPI_Allreduce(buffer, other, 1, MPI_INT, MPI_SUM, WORLD))
    PROMPT(1, MPI_Allreduce(buffer, other, 1, MPI_INT, MPI_SUM, WORLD))
    LATE(2, MPI_Allreduce(buffer, other, 1, MPI_INT, MPI_SUM, WORLD))

    begin("broadcast");
    WAITS(0, MPI_Bcast(buffer, 8, MPI_CHAR, 1, WORLD))
    LATE(1, MPI_Bcast(buffer, 8, MPI_CHAR, 1, WORLD))
    PROMPT(2, MPI_Bcast(buffer, 8, MPI_CHAR, 1, WORLD))

    begin("reduce");
    LATE(0, MPI_Reduce(buffer, other, 1, MPI_INT, MPI_SUM, 2, WORLD))
    PROMPT(1, MPI_Reduce(buffer, other, 1, MPI_INT, MPI_SUM, 2, WORLD))
    WAITS(2, MPI_Reduce(buffer, other, 1, MPI_INT, MPI_SUM, 2, WORLD))

    begin("ibarrier");
    LATE(1, MPI_Ibarrier(WORLD, &request))
    if (rank != 1) {
        MPI_Ibarrier(WORLD, &request);
    }
    WAITS(0, MPI_Wait(&request, NO_STATUS))
    MPI_Wait(&request, NO_STATUS);
}

static void one_sided(void)
{
    MPI_Group world, partner;
    MPI_Win window;
    MPI_Win_create(other, LARGE, 1, MPI_INFO_NULL, WORLD, &window);
    MPI_Win_fence(0, window);

    begin("fence");
    WAITS(0, MPI_Win_fence(0, window))
    PROMPT(1, MPI_Win_fence(0, window))
    LATE(2, MPI_Win_fence(0, window))
    MPI_Win_fence(MPI_MODE_NOSUCCEED, window);

    MPI_Comm_group(WORLD, &world);
    MPI_Group_incl(world, 1, &(int){rank == 0}, &partner);
    begin("epoch");
    PROMPT(0, MPI_Win_post(partner, 0, window))
    WAITS(0, MPI_Win_wait(window))
    PROMPT(1, MPI_Win_start(partner, 0, window))
    LATE(1, MPI_Win_complete(window))
    MPI_Win_free(&window);
}

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &rank);
    /* Every pair connects here, so that no scene waits for that. */
    for (int step = 1; step < 3; step++) {
        MPI_Sendrecv(buffer, LARGE, MPI_CHAR, (rank + step) % 3, 0, other, LARGE, MPI_CHAR,
                     (rank + 3 - step) % 3, 0, WORLD, NO_STATUS);
    }
    point_to_point();
    collectives();
    one_sided();
    /* A rank that releases itself must not end the search for the critical path. */
    MPI_Sendrecv(buffer, 8, MPI_CHAR, rank, 0, other, 8, MPI_CHAR, rank, 0, WORLD, NO_STATUS);
    MPI_Finalize();
}
