/*
 * mpi_costly vector|packed|puts|put|truncated|unread|polls|few-polls, on two ranks.
 * A column goes as a derived datatype or is packed by a loop; its numbers are put one by one or together; a
 * receive is too short or missing. Work has a poll after every step, or few. Rank 0 reports the time that
 * this took.
 */
#include <mpi.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum { ROWS = 1 << 15, TURNS = 200, TAG = 5 };

static double table[ROWS][2], column[ROWS];
static int rank;

static void move(void *data, int count, MPI_Datatype type)
{
    if (rank == 0) {
        MPI_Send(data, count, type, 1, TAG, MPI_COMM_WORLD); /* site: send */
    } else {
        MPI_Recv(data, count, type, 0, TAG, MPI_COMM_WORLD, MPI_STATUS_IGNORE); /* site: receive */
    }
}

static void vector(void)
{
    MPI_Datatype type;

    MPI_Type_vector(ROWS, 1, 2, MPI_DOUBLE, &type);
    MPI_Type_commit(&type);
    for (int turn = 0; turn < TURNS; turn++) {
        move(table, 1, type);
    }
}

static void packed(void)
{
    for (int turn = 0; turn < TURNS; turn++) {
        for (int row = 0; row < ROWS && rank == 0; row++) {
            column[row] = table[row][0];
        }
        move(column, ROWS, MPI_DOUBLE);
        for (int row = 0; row < ROWS && rank == 1; row++) {
            table[row][0] = column[row];
        }
    }
}

static double put(int piece)
{
    void *base;
    MPI_Win win;

    MPI_Win_allocate(sizeof column, sizeof(double), MPI_INFO_NULL, MPI_COMM_WORLD, &base, &win);
    MPI_Win_fence(0, win);
    double began = MPI_Wtime();
    for (int row = 0; row < ROWS && rank == 0; row += piece) {
        MPI_Put(column + row, piece, MPI_DOUBLE, 1, row, piece, MPI_DOUBLE, win); /* site: put */
    }
    MPI_Win_fence(0, win);
    double took = MPI_Wtime() - began;
    MPI_Win_free(&win);
    return took;
}

static void work(long steps_per_poll)
{
    int found;

    MPI_Barrier(MPI_COMM_WORLD);
    double until = MPI_Wtime() + 1;
    for (int polls = 0; polls < 50 || MPI_Wtime() < until; polls++) {
        for (volatile long step = 0; step < steps_per_poll; step++) {
        }
        for (int k = 0; k < (steps_per_poll > 1 ? 1 : 10); k++) {
            MPI_Iprobe(MPI_ANY_SOURCE, TAG, MPI_COMM_WORLD, &found, MPI_STATUS_IGNORE); /* site: poll */
        }
    }
}

#define IS(mode) (strcmp(argv[1], mode) == 0)

int main(int argc, char **argv)
{
    alarm(240);
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    move(column, ROWS, MPI_DOUBLE);
    double began = MPI_Wtime();
    if (IS("vector")) {
        vector();
    } else if (IS("packed")) {
        packed();
    } else if (IS("polls") || IS("few-polls")) {
        work(IS("polls") ? 1 : 100000);
    } else if (IS("truncated")) {
        move(column, rank == 0 ? 16 : 8, MPI_DOUBLE);
    } else if (IS("unread") && rank == 0) {
        move(column, 16, MPI_DOUBLE);
    }
    double took = IS("puts") || IS("put") ? put(IS("put") ? ROWS : 1) : MPI_Wtime() - began;
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0) {
        printf("{\"is\": \"time\", \"ns\": %.0f}\n", 1e9 * took);
    }
    MPI_Finalize();
    return 0;
}
