/* One rank gives MPI a dirty status and a read-only stack frame, and waits from within a wait. */
#include <alloca.h>
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { OUTER = 20, INNER = 30 };

/* Where a seventh argument would be lie the caller's variables, which another thread may be changing. */
static __attribute__((noinline)) void call_below_a_read_only_page(void)
{
    uintptr_t page_bytes = sysconf(_SC_PAGESIZE);
    char *volatile top = alloca(2 * page_bytes);
    do {
        top = alloca(16);
    } while ((-(uintptr_t)top & (page_bytes - 1)) > 32);
    char *page = top + (-(uintptr_t)top & (page_bytes - 1));
    mprotect(page, page_bytes, PROT_READ);
    MPI_Barrier(MPI_COMM_SELF);
    mprotect(page, page_bytes, PROT_READ | PROT_WRITE);
}

static int on_query(void *state, MPI_Status *status)
{
    MPI_Request none[INNER];
    for (int i = 0; i < INNER; i++) {
        none[i] = MPI_REQUEST_NULL;
    }
    MPI_Waitall(1, none, MPI_STATUSES_IGNORE);
    return MPI_Waitall(INNER, none, MPI_STATUSES_IGNORE);
}

static int on_free(void *state)
{
    return MPI_SUCCESS;
}

static int on_cancel(void *state, int complete)
{
    return MPI_SUCCESS;
}

int main(int argc, char **argv)
{
    int got[OUTER], sum = 0;
    MPI_Request requests[OUTER];
    MPI_Status status;
    alarm(100);
    MPI_Init(&argc, &argv);
    call_below_a_read_only_page();

    MPI_Isend(&sum, 1, MPI_INT, 0, 99, MPI_COMM_WORLD, requests);
    memset(&status, 0xff, sizeof(status));
    MPI_Probe(0, MPI_ANY_TAG, MPI_COMM_WORLD, &status);
    MPI_Recv(got, 1, MPI_INT, 0, 99, MPI_COMM_WORLD, &status);
    MPI_Wait(requests, MPI_STATUS_IGNORE);

    MPI_Grequest_start(on_query, on_free, on_cancel, NULL, requests);
    MPI_Grequest_complete(requests[0]);
    for (int i = 1; i < OUTER; i++) {
        MPI_Irecv(got + i, 1, MPI_INT, 0, i, MPI_COMM_WORLD, requests + i);
        MPI_Send(&i, 1, MPI_INT, 0, i, MPI_COMM_WORLD);
    }
    MPI_Waitall(OUTER, requests, MPI_STATUSES_IGNORE);
    for (int i = 1; i < OUTER; i++) {
        sum += got[i];
    }
    printf("%d\n", sum);
    MPI_Finalize();
}
