/* Another PMPI tool. It counts the questions that the probe asks too, and makes a call of its own. */
#include <mpi.h>
#include <stdio.h>

static int sends, copies, questions;

int MPI_Send(const void *buffer, int count, MPI_Datatype type, int peer, int tag, MPI_Comm comm)
{
    int flag;
    sends++;
    PMPI_Iprobe(MPI_ANY_SOURCE, 999, comm, &flag, MPI_STATUS_IGNORE);
    return PMPI_Send(buffer, count, type, peer, tag, comm);
}

int MPI_Comm_dup(MPI_Comm comm, MPI_Comm *copy)
{
    copies++;
    return PMPI_Comm_dup(comm, copy);
}

int MPI_Type_size_x(MPI_Datatype type, MPI_Count *size)
{
    questions++;
    return PMPI_Type_size_x(type, size);
}

int MPI_Comm_group(MPI_Comm comm, MPI_Group *group)
{
    questions++;
    return PMPI_Comm_group(comm, group);
}

int MPI_Finalize(void)
{
    printf("tool: %d sends, %d copies, %d questions\n", sends, copies, questions);
    return PMPI_Finalize();
}
