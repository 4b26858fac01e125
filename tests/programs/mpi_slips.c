/* Four ranks hang: 0 and 1 both send first, and 2 awaits another tag than 3 sends. */
#include <mpi.h>
#include <stdio.h>
#include <unistd.h>

int main(int argc, char **argv)
{
    static char buffer[1 << 20];
    int rank;
    alarm(240);
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Alltoall(MPI_IN_PLACE, 1, MPI_BYTE, buffer, 1, MPI_BYTE, MPI_COMM_WORLD);
    if (rank == 3) {
        MPI_Send(buffer, 8, MPI_BYTE, 2, 6, MPI_COMM_WORLD);
    }
    dprintf(STDOUT_FILENO, "{\"pid\": %d, \"is\": \"waiting\"}\n", getpid());
    if (rank < 2) {
        MPI_Send(buffer, sizeof buffer, MPI_BYTE, 1 - rank, 5, MPI_COMM_WORLD);
    }
    MPI_Recv(buffer, 8, MPI_BYTE, rank ^ 1, 5, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    return MPI_Finalize();
}
