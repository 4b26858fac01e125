/* Prints the nanoseconds per message of an 8-byte ping-pong between two ranks. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

static void play(int rank, long messages)
{
    for (long ball = 0, i = 0; i < messages; i++) {
        if (i % 2 == rank) {
            MPI_Send(&ball, 1, MPI_LONG, 1 - rank, 0, MPI_COMM_WORLD);
        } else {
            MPI_Recv(&ball, 1, MPI_LONG, 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        }
    }
}

int main(int argc, char **argv)
{
    int rank;
    long messages = atol(argv[1]);
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    play(rank, 100);
    double start = MPI_Wtime();
    play(rank, messages);
    if (rank == 0) {
        printf("%f\n", (MPI_Wtime() - start) * 1e9 / messages);
    }
    MPI_Finalize();
}
