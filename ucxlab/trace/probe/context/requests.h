/* Which requests a call made, started and completed. The reader pairs them by handle. */
#pragma once

#include "context/call.h"
#include "context/sizes.h"

#pragma GCC visibility push(hidden)

enum { FEW_REQUESTS = 16 };

/* The handles that a call was given, which MPI overwrites as it completes them. */
struct requests {
    int count; /* 0 if there was no memory for them */
    word array;
    word place; /* where the program keeps them */
    unsigned place_bytes;
    word *handles;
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

#pragma GCC visibility pop
