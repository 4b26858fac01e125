/* Timestamps: the cycle counter where the kernel trusts it, else the monotonic clock. */
#pragma once

#include "core/records.h"

#include <stdbool.h>
#include <time.h>

extern bool clock_uses_counter __attribute__((visibility("hidden")));

static inline uint64_t clock_ns(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return (uint64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

/* `ticks`, for a caller that has seen `clock_uses_counter` set. */
static inline uint64_t counter(void)
{
#if defined(__x86_64__)
    return __builtin_ia32_rdtsc();
#elif defined(__aarch64__)
    uint64_t value;
    __asm__ volatile("isb; mrs %0, cntvct_el0" : "=r"(value));
    return value;
#else
    return clock_ns(CLOCK_MONOTONIC);
#endif
}

static inline uint64_t ticks(void)
{
    return __builtin_expect(clock_uses_counter, 1) ? counter() : clock_ns(CLOCK_MONOTONIC);
}

/* Picks the clock, once, and returns roughly how many ticks make a millisecond. */
uint64_t clock_choose(void);
struct clock_pair clock_read_both(void);
