/* Known calls on two ranks. It prints a sum of all that it received. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static int rank, other, anyone = MPI_ANY_SOURCE;
static long sum;

static void point_to_point(void)
{
    int out[40], in[40] = {0}, flag, index, count, indices[40];
    MPI_Request requests[40];
    MPI_Status status;
    MPI_Message message;
    for (int i = 0; i < 40; i++) {
        out[i] = 100 * rank + i;
    }
    for (int i = 0; i < 3; i++) {
        if (rank == 0) {
            MPI_Send(out, 5, MPI_INT, 1, 7, MPI_COMM_WORLD);
        } else {
            MPI_Recv(in, 40, MPI_INT, anyone, MPI_ANY_TAG, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        }
    }
    MPI_Sendrecv(out, 2 + rank, MPI_INT, other, 10 + rank, in, 40, MPI_INT, other, MPI_ANY_TAG,
                 MPI_COMM_WORLD, &status);
    sum += status.MPI_TAG + in[1];
    MPI_Send(out, 1, MPI_INT, MPI_PROC_NULL, 0, MPI_COMM_WORLD);

    /* Waited for in another order than they were posted in. */
    MPI_Isend(out, 1, MPI_INT, other, 20, MPI_COMM_WORLD, &requests[0]);
    MPI_Isend(out, 1, MPI_INT, other, 21, MPI_COMM_WORLD, &requests[1]);
    MPI_Irecv(in, 9, MPI_INT, anyone, 20, MPI_COMM_WORLD, &requests[2]);
    MPI_Irecv(in + 9, 9, MPI_INT, other, 21, MPI_COMM_WORLD, &requests[3]);
    MPI_Wait(&requests[0], MPI_STATUS_IGNORE);
    MPI_Waitany(1, &requests[3], &index, MPI_STATUS_IGNORE);
    MPI_Waitsome(1, &requests[2], &count, indices, MPI_STATUSES_IGNORE);
    MPI_Waitall(4, requests, MPI_STATUSES_IGNORE);

    for (int i = 0; i < 20; i++) {
        MPI_Recv_init(in + i, 1, MPI_INT, other, 100 + i, MPI_COMM_WORLD, &requests[i]);
        MPI_Send_init(out + i, 1, MPI_INT, other, 100 + i, MPI_COMM_WORLD, &requests[20 + i]);
    }
    for (int i = 0; i < 2; i++) {
        MPI_Startall(40, requests);
        MPI_Waitall(40, requests, MPI_STATUSES_IGNORE);
    }
    for (int i = 0; i < 40; i++) {
        MPI_Request_free(&requests[i]);
        sum += in[i];
    }

    /* Nothing with these tags is sent before the barrier. */
    MPI_Irecv(in, 1, MPI_INT, other, 30, MPI_COMM_WORLD, requests);
    for (int i = 0; i < 500; i++) {
        MPI_Test(requests, &flag, MPI_STATUS_IGNORE);
        MPI_Iprobe(other, 31, MPI_COMM_WORLD, &flag, MPI_STATUS_IGNORE);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Send(out, 1, MPI_INT, other, 30, MPI_COMM_WORLD);
    MPI_Isend(out, 3, MPI_INT, other, 31, MPI_COMM_WORLD, &requests[1]);
    MPI_Mprobe(anyone, 31, MPI_COMM_WORLD, &message, MPI_STATUS_IGNORE);
    MPI_Mrecv(in + 1, 9, MPI_INT, &message, MPI_STATUS_IGNORE);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    sum += in[3];
}

static void collectives(void)
{
    double values[8] = {rank, 1, 2, 3, 4, 5, 6, 7}, results[8] = {0};
    int counts[2] = {1, 3}, places[2] = {0, 1}, taken[2] = {counts[rank], counts[rank]}, at[2] = {0, 4};
    MPI_Request request;
    MPI_Comm reversed, copies[2], alone, inter;
    MPI_Comm_split(MPI_COMM_WORLD, 0, -rank, &reversed);
    MPI_Bcast(values + 1, 2, MPI_DOUBLE, 0, reversed);
    MPI_Comm_dup(MPI_COMM_WORLD, &copies[0]);
    MPI_Comm_dup(MPI_COMM_WORLD, &copies[1]);
    MPI_Allreduce(MPI_IN_PLACE, values, 4, MPI_DOUBLE, MPI_SUM, copies[1]);
    MPI_Gather(rank ? values : MPI_IN_PLACE, 3 * rank, rank ? MPI_DOUBLE : MPI_DATATYPE_NULL, results, 3,
               rank ? MPI_DATATYPE_NULL : MPI_DOUBLE, 0, copies[0]);
    MPI_Alltoallv(values, counts, places, MPI_DOUBLE, results, taken, at, MPI_DOUBLE, MPI_COMM_WORLD);
    MPI_Iallreduce(values, results + 7, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Comm_split(MPI_COMM_WORLD, rank, 0, &alone);
    MPI_Intercomm_create(alone, 0, MPI_COMM_WORLD, other, 5, &inter);
    MPI_Sendrecv_replace(values, 1, MPI_DOUBLE, 0, 40, 0, 40, inter, MPI_STATUS_IGNORE);
    MPI_Comm_free(&inter);
    MPI_Comm_free(&reversed);
    sum += values[0] + results[4] + results[7];
}

static void one_sided(void)
{
    long *exposed, mine[2] = {rank + 1, 5}, fetched;
    MPI_Request request;
    MPI_Win window;
    MPI_Win_allocate(4 * sizeof(long), sizeof(long), MPI_INFO_NULL, MPI_COMM_WORLD, &exposed, &window);
    MPI_Win_fence(0, window);
    MPI_Put(mine, 2, MPI_LONG, other, 0, 2, MPI_LONG, window);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
    MPI_Win_lock(MPI_LOCK_SHARED, other, 0, window);
    /* The longest list of arguments in MPI. */
    MPI_Rget_accumulate(mine, 1, MPI_LONG, &fetched, 1, MPI_LONG, other, 1, 1, MPI_LONG, MPI_SUM, window,
                        &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Win_unlock(other, window);
    sum += exposed[0] + fetched;
    MPI_Win_free(&window);
}

int main(int argc, char **argv)
{
    alarm(100);
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    other = 1 - rank;
    /* MPICH 5 on UCX, traced or not, hangs in a receive from any source whose message has already arrived. */
    if (getenv("MPIR_CVAR_NOLOCAL")) {
        anyone = other;
    }
    point_to_point();
    collectives();
    one_sided();
    printf("rank %d: %ld\n", rank, sum);
    MPI_Finalize();
}
