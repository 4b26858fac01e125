/* Four ranks hang: 2 receives from 0, which is in a barrier with 1, while 3 spins on a receive from 2. */
#include <mpi.h>
#include <stdio.h>
#include <unistd.h>

int main(int argc, char **argv)
{
    int rank, value, done = 0;
    MPI_Request request;
    alarm(240);
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    dprintf(STDOUT_FILENO, "{\"pid\": %d, \"is\": \"waiting\", \"rank\": %d}\n", getpid(), rank);
    if (rank == 2) {
        MPI_Recv(&value, 1, MPI_INT, 0, 7, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    } else if (rank == 3) {
        MPI_Irecv(&value, 1, MPI_INT, 2, 8, MPI_COMM_WORLD, &request);
        while (!done) {
            MPI_Test(&request, &done, MPI_STATUS_IGNORE);
        }
    }
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Finalize();
}
