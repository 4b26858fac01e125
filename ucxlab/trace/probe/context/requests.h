/* Which requests a call made, started and completed. The reader pairs them by handle. */
#pragma once

#include "context/call.h"
#include "context/sizes.h"

#include <stdlib.h>

#pragma GCC visibility push(hidden)

enum { FEW_REQUESTS = 16 };

/* The handles that a call was given, which MPI overwrites as it completes them. */
struct requests {
    int count; /* 0 if there was no memory for them */
    word array;
    word place; /* where the program keeps them */
    unsigned place_bytes;
    word *handles;
    size_t room_bytes; /* if they are in the thread's room */
    word few_handles[FEW_REQUESTS];
    union status few_statuses[FEW_REQUESTS];
};

/* Also gives MPI somewhere to put statuses that the program ignores. */
void requests_before(struct requests *requests, struct arguments *arguments, struct thread *thread,
                     word fortran_place);
/* Whether any was completed. */
bool requests_any_done(const struct requests *requests, const struct arguments *arguments);
void requests_after(const struct requests *requests, const struct arguments *arguments, struct call *call);
void request_made(struct call *call, const struct arguments *arguments, word fortran_place);
void request_write(const struct call *call, enum request_kind kind, word handle, word place,
                   struct envelope envelope);

/* Keeps the room for the thread's next call. */
INLINE void requests_give_back(const struct requests *requests, struct thread *thread)
{
    if (UNLIKELY(requests->room_bytes)) {
        free(thread->request_room);
        thread->request_room = requests->handles;
        thread->request_room_bytes = requests->room_bytes;
    }
}

#pragma GCC visibility pop
