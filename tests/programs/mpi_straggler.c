/* Three ranks. Rank 2 waits in one barrier while the others exchange many messages; then it never receives
 * one. */
#include <mpi.h>

enum { ROUNDS = 20, MESSAGES = 20 };

int main(int argc, char **argv)
{
    int rank, in = 0, out = 0;
    MPI_Comm pair;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_split(MPI_COMM_WORLD, rank / 2, rank, &pair);
    for (int round = 0; rank < 2 && round < ROUNDS; round++) {
        for (int i = 0; i < MESSAGES; i++) {
            MPI_Request request;
            MPI_Irecv(&in, 1, MPI_INT, 1 - rank, 0, pair, &request);
            MPI_Send(&out, 1, MPI_INT, 1 - rank, 0, pair);
            MPI_Wait(&request, MPI_STATUS_IGNORE);
        }
        MPI_Allreduce(&out, &in, 1, MPI_INT, MPI_SUM, pair);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0) {
        MPI_Send(&out, 1, MPI_INT, 2, 9, MPI_COMM_WORLD);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Finalize();
}
