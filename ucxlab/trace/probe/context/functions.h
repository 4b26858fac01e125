/* The functions of MPI and OpenSHMEM that are recorded, and what their arguments are. */
#pragma once

#include "core/probe.h"

#pragma GCC visibility push(hidden)

/* A signature has one of these letters for each argument, or a dot. */
enum role {
    COMMUNICATOR = 'c',
    WINDOW = 'w', /* is its COMMUNICATOR */
    PEER = 'p',   /* or root */
    TAG = 'g',
    SOURCE = 'P', /* of the receiving half of a send-receive */
    SOURCE_TAG = 'G',
    /* If BUFFER is MPI_IN_PLACE, the capitals of the letters after it apply instead. */
    BUFFER = 'b',
    COUNT = 'n',
    COUNT_EACH = 'e', /* for every rank */
    COUNTS = 'v',
    OWN_COUNT = 'm', /* an array, of which this rank's entry applies */
    TYPE = 't',
    TYPES = 'u',
    STATUS = 's', /* one, or an array */
    FLAG = 'f',
    NEW_REQUEST = 'r',
    REQUESTS = 'q',
    REQUEST_COUNT = 'k',
    INDEX = 'i',
    INDEX_COUNT = 'o',
    INDICES = 'j',
    MESSAGE = 'h',
    NEW_COMMUNICATOR = 'z', /* made by all ranks of COMMUNICATOR */
    NEW_GROUPING = 'Z',     /* made by its own members alone */
    NEW_COPY = 'y',         /* with the members of COMMUNICATOR */
    FREED = 'x',
};

enum function_flag {
    SHMEM = 1,
    RETURNS_REAL = 2, /* a float or a double */
    RECEIVES = 4,
    STARTS_LIBRARY = 8,
    POLLS = 16,
    ALL_PES = 32,
    STARTS_REQUESTS = 64,
    COLLECTIVE = 128,
    ON_WINDOW = 256,
    CHANGES_COMMUNICATORS = 512,
    ON_CONTEXT = 1024,
};

struct function {
    uint16_t id;
    uint16_t flags;
    uint8_t element_bytes; /* in OpenSHMEM, where the name gives the type */
    unsigned generation;   /* of the recording that has its name */
    uint8_t place[64];     /* by role, from 1 */
    const char *kind;
    char name[48];
};

enum spelling {
    PROFILING = 1,   /* PMPI_Send */
    LARGE_COUNT = 2, /* MPI_Send_c */
    FORTRAN = 4,
};

/* Whether the program can make an OpenSHMEM context for a team, which numbers its PEs in its own way. */
extern bool team_contexts;

/* The function that a symbol names, or NULL. Only one thread may call it at a time. */
struct function *function_named(const char *symbol, uint8_t *spelling);
void function_publish(struct function *function);

INLINE unsigned place_of(const struct function *function, int role)
{
    return function->place[role - 'A'];
}

#pragma GCC visibility pop
