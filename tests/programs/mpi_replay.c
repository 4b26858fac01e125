/* Two ranks, and a pattern of messages for each size, so that a test can make one of them costly. */
#include <mpi.h>

enum { ROUNDS = 50 };

static char out[1 << 20], in[1 << 20];
static int rank;

static void give(int nbytes)
{
    MPI_Send(out, nbytes, MPI_BYTE, !rank, nbytes % 1000, MPI_COMM_WORLD);
}

static void take(int nbytes)
{
    MPI_Recv(in, nbytes, MPI_BYTE, !rank, nbytes % 1000, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

static void turns(int nbytes, int rounds)
{
    for (int turn = 0; turn < 2 * rounds; turn++)
        (turn % 2 == rank ? give : take)(nbytes);
}

int main(int argc, char **argv)
{
    MPI_Request requests[ROUNDS];
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);

    turns(100, ROUNDS);

    for (int round = 0; round < ROUNDS; round++) {
        MPI_Irecv(in, 200, MPI_BYTE, !rank, 200, MPI_COMM_WORLD, requests);
        give(200);
        for (int done = 0; !done;)
            MPI_Test(requests, &done, MPI_STATUS_IGNORE);
    }

    for (int i = 0; i < ROUNDS; i++)
        if (rank == 0)
            MPI_Isend(out, 300, MPI_BYTE, 1, 300, MPI_COMM_WORLD, requests + i);
        else
            MPI_Irecv(in + 300 * i, 300, MPI_BYTE, 0, 300, MPI_COMM_WORLD, requests + i);
    MPI_Waitall(ROUNDS, requests, MPI_STATUSES_IGNORE);

    /* Correct only as long as the sends are eager. */
    give(400);
    take(400);

    /* The two sends of 600 bytes overlap, unless that of 500 waits for its receive. */
    if (rank == 0)
        give(500);
    give(600);
    if (rank == 1)
        take(500);
    take(600);

    for (int round = 0; round < ROUNDS; round++)
        MPI_Allreduce(out, in, 700, MPI_BYTE, MPI_BOR, MPI_COMM_WORLD);

    turns(20000, 1);
    turns(1 << 20, 5);
    return MPI_Finalize();
}
