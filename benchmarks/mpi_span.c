/* Preloaded into an untraced MPI program, it prints each rank's time from MPI_Init to MPI_Finalize. */
#include <mpi.h>
#include <stdio.h>

static double began;

int MPI_Init(int *argc, char ***argv)
{
    int status = PMPI_Init(argc, argv);
    began = PMPI_Wtime();
    return status;
}

int MPI_Init_thread(int *argc, char ***argv, int required, int *provided)
{
    int status = PMPI_Init_thread(argc, argv, required, provided);
    began = PMPI_Wtime();
    return status;
}

int MPI_Finalize(void)
{
    fprintf(stderr, "span_ns=%.0f\n", (PMPI_Wtime() - began) * 1e9);
    return PMPI_Finalize();
}
