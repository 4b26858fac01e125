/* After a barrier, rank 0 sends its first large message while rank 1 sleeps. Then both overlap small ones. */
#include <mpi.h>
#include <unistd.h>

enum { PAUSE_US = 300000 };

int main(int argc, char **argv)
{
    static char buffer[1 << 20];
    int rank, other;

    alarm(240);
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Barrier(MPI_COMM_WORLD);
    usleep(PAUSE_US);
    if (rank == 0) {
        MPI_Send(buffer, sizeof buffer, MPI_BYTE, 1, 1, MPI_COMM_WORLD);
    } else {
        usleep(PAUSE_US);
        MPI_Recv(buffer, sizeof buffer, MPI_BYTE, 0, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    }

    MPI_Request requests[2];
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Irecv(&other, 1, MPI_INT, 1 - rank, 2, MPI_COMM_WORLD, &requests[0]);
    MPI_Isend(&rank, 1, MPI_INT, 1 - rank, 2, MPI_COMM_WORLD, &requests[1]);
    usleep(PAUSE_US);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    MPI_Finalize();
    return 0;
}
