/* turns NBYTES ROUNDS WORK_US: two ranks take turns, and each works before it answers. */
#include <mpi.h>
#include <stdlib.h>
#include <string.h>

int main(int argc, char **argv)
{
    int rank, nbytes = atoi(argv[1]), rounds = atoi(argv[2]);
    double work_s = atof(argv[3]) / 1e6;
    char *buffer = memset(malloc(nbytes), 1, nbytes);
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    for (int turn = 0; turn < 2 * rounds; turn++) {
        if (turn % 2 != rank) {
            MPI_Recv(buffer, nbytes, MPI_BYTE, !rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
            continue;
        }
        for (double until = MPI_Wtime() + work_s; MPI_Wtime() < until;)
            ;
        MPI_Send(buffer, nbytes, MPI_BYTE, !rank, 0, MPI_COMM_WORLD);
    }
    return MPI_Finalize();
}
