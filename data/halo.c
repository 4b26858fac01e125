/* Ranks in a ring swap 256 KiB halos and sum a residual. Rank 2 takes 5 ms longer over each step. */
#include <mpi.h>
#include <unistd.h>

enum { STEPS = 40, HALO_BYTES = 256 << 10, SLOW_RANK = 2 };

int main(int argc, char **argv)
{
    static char out[2][HALO_BYTES], in[2][HALO_BYTES];
    int rank, ranks;

    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    int neighbours[2] = {(rank + ranks - 1) % ranks, (rank + 1) % ranks};

    for (int step = 0; step < STEPS; step++) {
        MPI_Request requests[4];
        double residual = 1;

        /* Sleeping stands in for computing, so that the ranks need no core each. */
        usleep(rank == SLOW_RANK ? 5500 : 500);
        for (int side = 0; side < 2; side++) {
            MPI_Irecv(in[side], HALO_BYTES, MPI_BYTE, neighbours[side], 1 - side, MPI_COMM_WORLD,
                      &requests[side]);
            MPI_Isend(out[side], HALO_BYTES, MPI_BYTE, neighbours[side], side, MPI_COMM_WORLD,
                      &requests[2 + side]);
        }
        MPI_Waitall(4, requests, MPI_STATUSES_IGNORE);
        MPI_Allreduce(MPI_IN_PLACE, &residual, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    }
    MPI_Finalize();
    return 0;
}
