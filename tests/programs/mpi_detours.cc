// One rank leaves calls by an exception and by longjmp, calls MPI from a callback, and then from four threads.
#define OMPI_SKIP_MPICXX
#include <csetjmp>
#include <cstdio>
#include <mpi.h>
#include <thread>
#include <vector>

static std::jmp_buf escape;
static int errors, (*volatile barrier)(MPI_Comm) = MPI_Barrier;

static void on_error(MPI_Comm *, int *, ...)
{
    if (++errors == 1) {
        throw errors;
    }
    if (errors == 2) {
        std::longjmp(escape, 1);
    }
}

static int on_delete(MPI_Comm, int, void *, void *)
{
    return MPI_Barrier(MPI_COMM_SELF);
}

static __attribute__((noinline)) void from_deeper()
{
    volatile char depth[4096];
    depth[0] = 0;
    barrier(MPI_COMM_WORLD);
    depth[1] = depth[0];
}

static void exchange(int tag, long *sum)
{
    for (int i = 0, got; i < 200; i++) {
        MPI_Request requests[2];
        MPI_Irecv(&got, 1, MPI_INT, 0, tag, MPI_COMM_WORLD, &requests[0]);
        MPI_Isend(&i, 1, MPI_INT, 0, tag, MPI_COMM_WORLD, &requests[1]);
        MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
        *sum += got;
    }
}

int main(int argc, char **argv)
{
    int provided, key;
    MPI_Errhandler handler;
    MPI_Comm copy;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &provided);
    MPI_Comm_dup(MPI_COMM_WORLD, &copy);
    MPI_Comm_create_errhandler(on_error, &handler);
    MPI_Comm_set_errhandler(copy, handler);
    try {
        MPI_Send(&key, 1, MPI_INT, 5, 0, copy);
    } catch (int) {
        from_deeper();
    }
    if (!setjmp(escape)) {
        MPI_Send(&key, 1, MPI_INT, 5, 0, copy);
    }
    from_deeper();
    int failed = MPI_Send(&key, 1, MPI_DATATYPE_NULL, 0, 0, copy) != MPI_SUCCESS;
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, on_delete, &key, nullptr);
    MPI_Comm_set_attr(copy, key, nullptr);
    MPI_Comm_free(&copy);

    long sums[4] = {};
    std::vector<std::thread> threads;
    for (int tag = 0; tag < 4; tag++) {
        threads.emplace_back(exchange, tag, &sums[tag]);
    }
    for (auto &thread : threads) {
        thread.join();
    }
    std::printf("%d %d %d %d %ld\n", provided == MPI_THREAD_MULTIPLE, errors, failed, barrier == MPI_Barrier,
                sums[0] + sums[1] + sums[2] + sums[3]);
    MPI_Finalize();
}
