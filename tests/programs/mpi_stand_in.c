/*
 * With LIBRARY, a stand-in for an MPI and an OpenSHMEM that the probe does not know, or with STUB for a stub
 * of them. Otherwise, a program that checks what they were passed.
 */
#include <stdio.h>

int MPI_Rget_accumulate(long a, long b, long c, long d, long e, long f, long g, long h, long i, long j,
                        long k, long l, long m);
double shmem_double_atomic_swap(double *place, double value, int pe);

#if defined(LIBRARY) || defined(STUB)
int MPI_Rget_accumulate(long a, long b, long c, long d, long e, long f, long g, long h, long i, long j,
                        long k, long l, long m)
{
    return printf("%ld %ld %ld %ld %ld %ld %ld %ld %ld %ld %ld %ld %ld ", a, b, c, d, e, f, g, h, i, j, k, l,
                  m);
}

double shmem_double_atomic_swap(double *place, double value, int pe)
{
    return *place + value + pe;
}

#ifdef LIBRARY
void PMPI_Init(void)
{
}

int shmem_my_pe(void)
{
    return 0;
}
#endif
#else
int main(void)
{
    double place = 0.5;
    int length = MPI_Rget_accumulate(1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13);
    printf("%d %g\n", length, shmem_double_atomic_swap(&place, 0.25, 3));
}
#endif
