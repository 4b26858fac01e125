/* Communicators and windows. They are followed also between recordings, since one may begin at any time. */
#pragma once

#include "context/library.h"

#pragma GCC visibility push(hidden)

/* Reused and never freed, so that threads can search with no lock. */
struct communicator {
    word handle; /* 0 once it is freed */
    const struct library *library;
    struct communicator *next;
    uint32_t id;
    unsigned generation; /* of the recording that has its description */
    int rank, size;
    bool inter;
    uint64_t key; /* the same in all its members, with no word between them */
    uint64_t children;
    const char *name;
    char *members;
};

enum { COMMUNICATOR_BUCKETS = 1024, ALL_PES_HANDLE = 1 };
extern struct communicator *communicators[COMMUNICATOR_BUCKETS];

INLINE unsigned bucket_of(word handle, unsigned buckets)
{
    return (handle * 0x9e3779b97f4a7c15 >> 32) % buckets;
}

INLINE struct communicator *communicator_find(const struct library *library, word handle)
{
    struct communicator *each =
        __atomic_load_n(&communicators[bucket_of(handle, COMMUNICATOR_BUCKETS)], __ATOMIC_ACQUIRE);
    while (each && (__atomic_load_n(&each->handle, __ATOMIC_ACQUIRE) != handle || each->library != library)) {
        each = each->next;
    }
    return handle ? each : NULL;
}

/* These ask MPI about the handle, so a call must have shown it to be valid. */
void communicators_begin(const struct library *library);
struct communicator *communicator_adopt(const struct library *library, word handle);
struct communicator *communicator_made(const struct library *library, const struct function *function,
                                       struct communicator *parent, word handle, int tag);

/* Its handle may serve another communicator by now, which has another id. */
void communicator_forget(struct communicator *communicator, uint32_t id);
void communicator_publish(struct communicator *communicator);

INLINE uint32_t communicator_id(struct communicator *communicator)
{
    if (UNLIKELY(communicator && communicator->generation != session.generation)) {
        communicator_publish(communicator);
    }
    return communicator ? communicator->id : 0;
}

#pragma GCC visibility pop
