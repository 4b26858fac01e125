/* The copies of MPI and OpenSHMEM in this process, and all that differs between their binary interfaces. */
#pragma once

#include "context/imports.h"

#pragma GCC visibility push(hidden)

enum family { UNKNOWN_MPI, OPEN_MPI, MPICH, OPENSHMEM };

struct open_mpi_status {
    int source, tag, error, cancelled;
    size_t nbytes;
};

struct mpich_status {
    unsigned low, high_and_cancelled;
    int source, tag, error;
};

union status {
    struct open_mpi_status open_mpi;
    struct mpich_status mpich;
};

/* The probe's own questions go to the PMPI names, where no tool sees them. */
struct library {
    enum family family;
    unsigned handle_bytes, status_bytes;
    word handle_mask; /* an int leaves the rest of its register undefined */
    word world, self, no_communicator, no_request, in_place, no_status;
    int any_source;
    void *anchor;
    int (*Initialized)(int *), (*Finalized)(int *);
    int (*Type_size_x)(word, int64_t *);
    int (*Comm_rank)(word, int *), (*Comm_test_inter)(word, int *);
    int (*Comm_group)(word, word *), (*Comm_remote_group)(word, word *);
    int (*Group_size)(word, int *), (*Group_free)(word *);
    int (*Group_translate_ranks)(word, int, const int *, word, int *);
    int (*my_pe)(void), (*n_pes)(void);
};

/* What the loader would bind a symbol to, for the object at `address`. */
void *definition_for(const void *address, const char *symbol);
const struct library *library_behind(const void *function, const void *caller, bool shmem);
bool same_object(const void *first, const void *second);

INLINE bool is_understood(const struct library *library)
{
    return library && (library->family == OPEN_MPI || library->family == MPICH);
}

INLINE word handle_at(const struct library *library, word array, size_t index)
{
    return library->handle_bytes == sizeof(word) ? ((word *)array)[index] : ((uint32_t *)array)[index];
}

INLINE int32_t peer_from(const struct library *library, int rank)
{
    return LIKELY(rank >= 0) ? rank : rank == library->any_source ? PEER_ANY : PEER_NONE;
}

/* The message that a receive or probe found. */
struct envelope {
    uint64_t nbytes;
    int32_t peer, tag;
};
#define NO_ENVELOPE ((struct envelope){UNSET, PEER_NONE, TAG_NONE})

/* Only for the status of a request: MPICH's probes leave this bit as they found it. */
INLINE bool was_cancelled(const struct library *library, word statuses, size_t index)
{
    const void *at = (const void *)(statuses + index * library->status_bytes);
    return library->family == OPEN_MPI ? ((const struct open_mpi_status *)at)->cancelled != 0
                                       : ((const struct mpich_status *)at)->high_and_cancelled & 1;
}

/* A message from MPI_PROC_NULL has no peer. */
INLINE struct envelope envelope_in(const struct library *library, word statuses, size_t index)
{
    const void *at = (const void *)(statuses + index * library->status_bytes);
    const struct envelope none = NO_ENVELOPE;
    if (library->family == OPEN_MPI) {
        const struct open_mpi_status *status = at;
        return status->source < 0 ? none : (struct envelope){status->nbytes, status->source, status->tag};
    }
    const struct mpich_status *status = at;
    uint64_t nbytes = (uint64_t)(status->high_and_cancelled >> 1) << 32 | status->low;
    return status->source < 0 ? none : (struct envelope){nbytes, status->source, status->tag};
}

#pragma GCC visibility pop
