/* Small messages round a ring, in batches, with a collective after each. */
#include <mpi.h>
#include <stdlib.h>

enum { BATCH = 32 };

int main(int argc, char **argv)
{
    int rank, size, in[BATCH];
    MPI_Request requests[BATCH];
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    for (long left = atol(argv[1]); left > 0; left -= BATCH * size) {
        for (int i = 0; i < BATCH; i++) {
            MPI_Irecv(&in[i], 1, MPI_INT, (rank + size - 1) % size, i, MPI_COMM_WORLD, &requests[i]);
            MPI_Send(&rank, 1, MPI_INT, (rank + 1) % size, i, MPI_COMM_WORLD);
        }
        MPI_Waitall(BATCH, requests, MPI_STATUSES_IGNORE);
        MPI_Allreduce(&rank, in, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    }
    MPI_Finalize();
}
