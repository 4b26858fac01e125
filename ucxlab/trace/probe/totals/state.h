/* What a thread, and an operation under way, remember at level profile. */
#pragma once

#include "core/records.h"

#include <stdbool.h>

/* Leads from a key to its record. It is not in the file, whose contents the probe never trusts. */
struct total {
    uint64_t place, outcome;
    struct total_record *record;
    uint32_t skip; /* of the operations to come, all but the last of this many go untimed */
    uint32_t calm; /* how many in a row were quick */
};

/* Where the last untimed tag send or receive at a place went: see repeats.h. */
struct repeat {
    uint64_t not_place; /* inverted, so that zeros match none */
    uint64_t nbytes;
    struct total *opened;
    struct total_record *open, *record; /* which count it before and after its end */
    uint64_t eager;
    uint32_t route;
} __attribute__((aligned(64)));

enum { REPEATS = 16 };

struct totals {
    bool on;
    bool busy; /* guards the last three, since another thread may end an operation of this one */
    unsigned generation;
    struct total *table;
    uint64_t call_place; /* 0 outside MPI */
    uint64_t call_start;
    struct total_record *call; /* counts it as open */
    uint64_t eager;            /* the length and transport of a whole tag message that is arriving */
    struct ucp_library *ucp;
    struct repeat *repeat;
    uint64_t random;
    unsigned polls;
    unsigned open;
    uint64_t changed;
    double turn; /* the ticks that an operation would have been given had it been open all along */
    struct repeat repeats[2][REPEATS];
};

/* How an operation's payload went, as far as this process has seen. */
struct route {
    uint32_t request; /* key of its protocol's request */
    union {
        struct {
            uint8_t protocol, transport, transfer, packet;
        };
        uint32_t all;
    };
    uint64_t nbytes;
};

enum timing { UNTIMED, TIMED, SAMPLED };

struct pending {
    struct route route;
    struct total *opened;
    const struct repeat *repeat;
    struct thread *owner;
    uint64_t start;
    double turn;
    uint32_t epoch;
    uint8_t timing;
};
