/* Known calls of OpenSHMEM on two PEs. */
#include <shmem.h>
#include <stdio.h>

static long numbers[4], counter;
static double real;
static float small;

int main(void)
{
    long mine[4] = {1, 2, 3, 4}, back[2];
    shmem_init();
    int other = 1 - shmem_my_pe();
    shmem_long_put(numbers, mine, 4, other);
    shmem_double_p(&real, 2.5, other);
    shmem_ctx_float_p(SHMEM_CTX_DEFAULT, &small, 0.25f, other);
    for (int i = 0; i < 50; i++) {
        shmem_long_test(&counter, SHMEM_CMP_EQ, -1);
    }
    shmem_long_atomic_add(&counter, 7, other);
    shmem_barrier_all();
    shmem_getmem(back, numbers + 2, sizeof(back), other);
    double fetched = shmem_double_g(&real, other);
    long before = shmem_long_atomic_compare_swap(&counter, 7, 9, other);
    shmem_barrier_all();
    printf("%ld %g %g %ld %ld\n", back[1], fetched, small, before, counter);
    fflush(stdout);
    shmem_finalize();
}
