/* mpi_ring ROUNDS: each round, rank r sends (r + 1) * 100 and (r + 1) * 100000 bytes to the next rank. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { TAG = 42 };

static void pass_on(int rank, int ranks, int unit)
{
    int before = (rank + ranks - 1) % ranks;
    int out_size = (rank + 1) * unit, in_size = (before + 1) * unit;
    char *out = malloc(out_size), *in = calloc(in_size, 1);
    MPI_Request request;

    memset(out, rank + 1, out_size);
    MPI_Irecv(in, in_size, MPI_BYTE, before, TAG, MPI_COMM_WORLD, &request);
    MPI_Send(out, out_size, MPI_BYTE, (rank + 1) % ranks, TAG, MPI_COMM_WORLD);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    for (int i = 0; i < in_size; i++) {
        if (in[i] != before + 1) {
            MPI_Abort(MPI_COMM_WORLD, 1);
        }
    }
    free(out);
    free(in);
}

int main(int argc, char **argv)
{
    int rank, ranks;

    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    for (int round = 0; round < atoi(argv[1]); round++) {
        pass_on(rank, ranks, 100);
        pass_on(rank, ranks, 100000);
    }
    MPI_Finalize();
    return 0;
}
