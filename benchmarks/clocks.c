/*
 * Preloaded in place of the probe: reads the cycle counter where the probe does on a ping-pong, and records
 * nothing. What that costs is the floor of any probe that gives each event its own time.
 */
#define _GNU_SOURCE
#include "core/clock.h"

#include <dlfcn.h>

typedef uintptr_t word;
#define WORDS word a, word b, word c, word d, word e, word f, word g

bool clock_uses_counter = true;
static volatile uint64_t reading;

#define REAL(name)                                                                                           \
    static word (*real)(WORDS);                                                                              \
    real = real ?: dlsym(RTLD_NEXT, #name)

#define TIMED(name)                                                                                          \
    word name(WORDS)                                                                                         \
    {                                                                                                        \
        REAL(name);                                                                                          \
        reading = ticks();                                                                                   \
        word result = real(a, b, c, d, e, f, g);                                                             \
        reading = ticks();                                                                                   \
        return result;                                                                                       \
    }

TIMED(MPI_Send)
TIMED(MPI_Recv)
TIMED(ucp_tag_send_nbx)
TIMED(ucp_tag_recv_nbx)

unsigned ucp_worker_progress(WORDS)
{
    REAL(ucp_worker_progress);
    reading = ticks();
    unsigned count = real(a, b, c, d, e, f, g);
    /* For the arrival, and for the poll's end. */
    if (count) {
        reading = ticks();
        reading = ticks();
    }
    return count;
}
