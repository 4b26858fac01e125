/*
 * mpi_advice overlap|cold|warm|busy|testing|steps|tested_steps|create|allocate, on two ranks.
 * After the first, each pair of modes is a fault and its cure: a first large message, work with a
 * receive open, once or in many short steps, and a window.
 */
#include <mpi.h>
#include <string.h>
#include <unistd.h>

enum { LARGE = 1 << 20, PAUSE_MS = 400 };

static char buffer[LARGE];
static int rank;

static void transfer(int tag)
{
    if (rank == 0) {
        MPI_Send(buffer, LARGE, MPI_BYTE, 1, tag, MPI_COMM_WORLD);
    } else {
        MPI_Recv(buffer, LARGE, MPI_BYTE, 0, tag, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    }
}

static void first_message(int warm)
{
    if (warm) {
        transfer(1);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    usleep(1000 * PAUSE_MS * (1 + rank));
    transfer(2);
}

/* The sender works while its first message is open, so only the receiver waits for the connection. */
static void overlap(void)
{
    MPI_Request request;

    if (rank == 1) {
        transfer(2);
        return;
    }
    MPI_Isend(buffer, LARGE, MPI_BYTE, 1, 2, MPI_COMM_WORLD, &request);
    usleep(1000 * PAUSE_MS);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

static void work(int testing)
{
    MPI_Request request;
    int done;

    transfer(1);
    if (rank == 0) {
        MPI_Recv(NULL, 0, MPI_BYTE, 1, 3, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        transfer(2);
        return;
    }
    MPI_Irecv(buffer, LARGE, MPI_BYTE, 0, 2, MPI_COMM_WORLD, &request);
    MPI_Send(NULL, 0, MPI_BYTE, 0, 3, MPI_COMM_WORLD);
    for (int ms = 0; ms < PAUSE_MS; ms++) {
        usleep(1000);
        if (testing) {
            MPI_Test(&request, &done, MPI_STATUS_IGNORE);
        }
    }
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

static void steps(int testing)
{
    MPI_Request request;
    int done;

    transfer(1);
    for (int step = 0; step < 20; step++) {
        if (rank == 0) {
            MPI_Recv(NULL, 0, MPI_BYTE, 1, 3, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
            transfer(2);
            continue;
        }
        MPI_Irecv(buffer, LARGE, MPI_BYTE, 0, 2, MPI_COMM_WORLD, &request);
        MPI_Send(NULL, 0, MPI_BYTE, 0, 3, MPI_COMM_WORLD);
        for (double until = MPI_Wtime() + 0.03; MPI_Wtime() < until;) {
            if (testing) {
                MPI_Test(&request, &done, MPI_STATUS_IGNORE);
            }
        }
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    }
}

static void window(int allocate)
{
    static char target[LARGE];
    void *base;
    MPI_Win win;

    if (allocate) {
        MPI_Win_allocate(LARGE, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &base, &win);
    } else {
        MPI_Win_create(target, LARGE, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    }
    MPI_Win_fence(0, win);
    if (rank == 0) {
        MPI_Put(buffer, LARGE, MPI_BYTE, 1, 0, LARGE, MPI_BYTE, win);
    }
    MPI_Win_fence(0, win);
    MPI_Win_free(&win);
}

#define IS(mode) (strcmp(argv[1], mode) == 0)

int main(int argc, char **argv)
{
    alarm(240);
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (IS("overlap")) {
        overlap();
    } else if (IS("cold") || IS("warm")) {
        first_message(IS("warm"));
    } else if (IS("busy") || IS("testing")) {
        work(IS("testing"));
    } else if (IS("steps") || IS("tested_steps")) {
        steps(IS("tested_steps"));
    } else {
        window(IS("allocate"));
    }
    MPI_Finalize();
    return 0;
}
