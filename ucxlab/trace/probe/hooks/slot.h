/* Slots, which carry an operation's record from its call to its completion. */
#pragma once

#include "hooks/thread.h"

#pragma GCC visibility push(hidden)

/* Stands in for the caller's completion or callback while an operation is pending. */
struct slot {
    union {
        uct_completion_t completion;
        struct {
            void *request; /* with the low bit set once the program has freed it */
            void *user_data;
        };
    };
    void *callback; /* the caller's function, or its uct_completion_t */
    void *record;
    struct slot *next;
    struct thread *owner;
    union {
        void **hold; /* on a request that the caller owns */
        struct {
            void *handle;       /* of a rendezvous in hardware, */
            struct slot **link; /* and what points to it in its interface's list */
        };
    };
    unsigned generation;
    int released;
    struct pending pending; /* at level profile, in place of a record */
};

/* Not 0 once some request may carry a callback of ours. */
extern size_t slots_made;

struct slot *slot_take_slowly(struct thread *thread);
/* The slot that a word points to, if it does. */
struct slot *slot_holding(void *word);

/* NULL when a few million operations are already pending. */
INLINE struct slot *slot_take(struct thread *thread, void *record)
{
    struct slot *slot = thread->free_slots;
    if (UNLIKELY(!slot) && !(slot = slot_take_slowly(thread))) {
        return NULL;
    }
    thread->free_slots = slot->next;
    slot->record = record;
    slot->generation = thread->writer.generation;
    slot->released = 0;
    return slot;
}

/* On its owner's thread. */
INLINE void slot_give_back(struct slot *slot, struct thread *owner)
{
    __atomic_store_n(&slot->request, NULL, __ATOMIC_RELAXED);
    slot->next = owner->free_slots;
    owner->free_slots = slot;
}

/* Closes its record, if it still has one. */
INLINE void slot_free(struct slot *slot)
{
    if (LIKELY(slot->generation == session.generation && slot->record)) {
        record_close(slot->record);
    }
    struct thread *owner = slot->owner;
    if (LIKELY(owner == this_thread)) {
        slot_give_back(slot, owner);
        return;
    }
    __atomic_store_n(&slot->request, NULL, __ATOMIC_RELAXED);
    slot->next = __atomic_load_n(&owner->returned_slots, __ATOMIC_RELAXED);
    while (!__atomic_compare_exchange_n(&owner->returned_slots, &slot->next, slot, true, __ATOMIC_RELEASE,
                                        __ATOMIC_RELAXED)) {
    }
}

/* A callback may run before the call returns, on any thread: of the two, the second to let go frees. */
INLINE void slot_release(struct slot *slot)
{
    if (__atomic_load_n(&slot->released, __ATOMIC_ACQUIRE) ||
        __atomic_exchange_n(&slot->released, 1, __ATOMIC_ACQ_REL)) {
        slot_free(slot);
    }
}

#pragma GCC visibility pop
