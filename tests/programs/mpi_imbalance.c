/* mpi_imbalance even|lopsided|alternating. Each step has two phases of work, and reports how long they took.
 */
#include <mpi.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum { STEPS = 3, SHORT_US = 30000, LONG_US = 200000 };

static double work(int heavy)
{
    double began = MPI_Wtime();
    usleep(heavy ? LONG_US : SHORT_US);
    return (MPI_Wtime() - began) * 1e9;
}

int main(int argc, char **argv)
{
    int rank, sum;
    double ns[2 * STEPS];
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    int even = !strcmp(argv[1], "even"), alternating = !strcmp(argv[1], "alternating");
    for (int step = 0; step < STEPS; step++) {
        ns[2 * step] = work(even || rank == 1);
        MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
        ns[2 * step + 1] = work(alternating && rank == 0);
        MPI_Barrier(MPI_COMM_WORLD);
    }
    MPI_Finalize();
    for (int phase = 0; phase < 2 * STEPS; phase++) {
        dprintf(1, "{\"is\": \"work\", \"process\": %d, \"phase\": %d, \"ns\": %.0f}\n", rank, phase,
                ns[phase]);
    }
}
