/* What a thread remembers of its calls of MPI. All of it is forgotten when a recording begins. */
#pragma once

#include "core/records.h"

#include <stdint.h>

enum { MAX_POLLS = 32, MAX_MATCHED = 8 };

struct call_state {
    /* Nothing here points into the stack, since an exception or a longjmp may pass a wrapper by. */
    struct call_record *open;
    const char *stack; /* how deep the open call's wrapper is, */
    const void *real;  /* and what it called */
    uint64_t begun, last_end, last_seen;
    /* A Fortran binding that has yet to call its C function. */
    const struct function *fortran;
    const void *fortran_caller;
    uintptr_t fortran_requests;
    /* A poll's row waits here until it is known whether it only adds to a run. */
    struct call_record poll;
    struct call_record *runs[MAX_POLLS];
    unsigned run_count;
    uint64_t ops_before_runs;
    /* What MPI_Mprobe found, for MPI_Mrecv, which names no communicator. */
    struct matched {
        uintptr_t handle;
        uint32_t communicator;
        int32_t peer, tag;
    } matched[MAX_MATCHED];
    unsigned matched_count;
};
