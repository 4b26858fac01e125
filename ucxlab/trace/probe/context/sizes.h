/* How many bytes a call's arguments name. */
#pragma once

#include "context/communicators.h"

#pragma GCC visibility push(hidden)

/* One call's arguments, from 1. `words[0]` is 0, and stands for a role that the function does not have. */
struct arguments {
    const struct function *function;
    const struct library *library;
    bool large_count;
    word words[1 + MAX_ARGUMENTS];
};

INLINE word argument(const struct arguments *arguments, int role)
{
    return arguments->words[place_of(arguments->function, role)];
}

INLINE bool has(const struct arguments *arguments, int role)
{
    return place_of(arguments->function, role);
}

INLINE int64_t count_in(const struct arguments *arguments, int role)
{
    word count = argument(arguments, role);
    return arguments->large_count ? (int64_t)count : (int)count;
}

/* A type need not be valid where there is none of it. */
INLINE uint64_t bytes_of(const struct library *library, int64_t count, word type)
{
    int64_t size = 0;
    if (count > 0) {
        library->Type_size_x(type & library->handle_mask, &size);
    }
    return size > 0 ? (uint64_t)count * size : 0;
}

/* UNSET where they are not known. MPI must have accepted the arguments. */
uint64_t bytes_named(const struct arguments *arguments, const struct communicator *communicator);

#pragma GCC visibility pop
