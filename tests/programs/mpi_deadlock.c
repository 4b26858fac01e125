/* Three ranks greet each other, report, and hang: 0 sends 1 MiB to 1, which waits for 2, which waits for 0.
 */
#include <mpi.h>
#include <stdio.h>
#include <unistd.h>

int main(int argc, char **argv)
{
    static char buffer[1 << 20];
    int rank, greeting;

    alarm(240);
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    for (int step = 1; step < 3; step++) {
        MPI_Sendrecv(&rank, 1, MPI_INT, (rank + step) % 3, 1, &greeting, 1, MPI_INT, (rank + 3 - step) % 3, 1,
                     MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    }

    MPI_Request request;
    if (rank == 0) {
        MPI_Isend(buffer, sizeof buffer, MPI_BYTE, 1, 10, MPI_COMM_WORLD, &request);
    } else {
        MPI_Irecv(buffer, 64, MPI_BYTE, (rank + 1) % 3, rank == 1 ? 11 : MPI_ANY_TAG, MPI_COMM_WORLD,
                  &request);
    }
    dprintf(STDOUT_FILENO, "{\"pid\": %d, \"is\": \"waiting\", \"rank\": %d}\n", getpid(), rank);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Finalize();
    return 0;
}
