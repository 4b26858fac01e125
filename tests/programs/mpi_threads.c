/* Threads of two ranks bounce numbers with blocking calls, whose requests Open MPI keeps on the stack. */
#include <mpi.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>

enum { THREADS = 3, ROUNDS = 100 };

static int rank;
static long sums[THREADS];

static void *bounce(void *number)
{
    int tag = (intptr_t)number;
    for (long round = 0, got; round < ROUNDS; round++) {
        MPI_Send(&round, 1, MPI_LONG, !rank, tag, MPI_COMM_WORLD);
        MPI_Recv(&got, 1, MPI_LONG, !rank, tag, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        sums[tag] += got;
    }
    return NULL;
}

int main(int argc, char **argv)
{
    pthread_t threads[THREADS];
    int granted;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &granted);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    for (intptr_t i = 0; i < THREADS; i++) {
        pthread_create(&threads[i], NULL, bounce, (void *)i);
    }
    for (int i = 0; i < THREADS; i++) {
        pthread_join(threads[i], NULL);
        printf("sum %ld\n", sums[i]);
    }
    MPI_Finalize();
    return granted != MPI_THREAD_MULTIPLE;
}
