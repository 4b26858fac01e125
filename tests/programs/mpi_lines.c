/* mpi_lines SENDS: in each of ten steps, rank 0 pauses and sends SENDS messages. Rank 1 reports its wait for
 * them. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "../../ucxlab/include/ucxlab.h"

int main(int argc, char **argv)
{
    static char buffer[1000];
    int rank, sends = atoi(argv[1]);
    double waited = 0;

    alarm(240);
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    for (int step = 0; step < 10; step++) {
        MPI_Barrier(MPI_COMM_WORLD);
        ucxlab_region_begin("exchange");
        usleep(rank ? 0 : 30000);
        double began = MPI_Wtime();
        for (int message = 0; message < sends && rank == 0; message++) {
            MPI_Send(buffer, sizeof(buffer), MPI_BYTE, 1, 0, MPI_COMM_WORLD);
        }
        for (int message = 0; message < sends && rank == 1; message++) {
            MPI_Recv(buffer, sizeof(buffer), MPI_BYTE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        }
        waited += MPI_Wtime() - began;
        ucxlab_region_end();
    }
    if (rank == 1) {
        printf("{\"is\": \"waited\", \"ns\": %.0f}\n", waited * 1e9);
    }
    MPI_Finalize();
    return 0;
}
