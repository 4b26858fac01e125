/*
 * mpi_turns rotating|even|chain|overlapped, on two ranks. Each pair of modes is a fault and its cure, with
 * the same work in all: a slow step that passes from rank to rank, and a result that the next rank waits for.
 */
#include <mpi.h>
#include <string.h>
#include <unistd.h>

enum { STEPS = 4, WORK_US = 100000 };

#define IS(mode) (strcmp(argv[1], mode) == 0)

int main(int argc, char **argv)
{
    int rank, value = 0;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Barrier(MPI_COMM_WORLD);
    for (int step = 0; step < STEPS; step++) {
        if (IS("rotating") || IS("even")) {
            usleep(IS("even") ? WORK_US : step % 2 == rank ? 2 * WORK_US : 0);
            MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
            continue;
        }
        for (int turn = 0; turn < 2; turn++) {
            if (IS("chain") ? turn == rank : turn == 0) {
                usleep(WORK_US);
            }
            if (turn == rank) {
                MPI_Send(&value, 1, MPI_INT, 1 - rank, 0, MPI_COMM_WORLD);
            } else {
                MPI_Recv(&value, 1, MPI_INT, 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
            }
        }
    }
    return MPI_Finalize();
}
