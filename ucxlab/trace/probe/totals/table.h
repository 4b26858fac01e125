/* Each thread's totals: finding the one for a key, and adding to it. */
#pragma once

#include "hooks/thread.h"

#pragma GCC visibility push(hidden)

enum { TABLE_BITS = 15 };

/* Empties the table if it served another recording. False if there is no memory for one. */
bool totals_attach(struct thread *thread);
struct total *total_find_slowly(struct thread *thread, uint64_t place, uint64_t outcome);
/* Adds a duration that stands for `weight` like it. */
void total_add_time(struct total_record *record, uint64_t ticks, unsigned weight);
/* Shows life, and ties the counter to the monotonic clock, about ten times a second. */
void totals_show_life(const struct thread *thread, uint64_t now);

/* `site` holds the region too. */
INLINE uint64_t place_key(uint32_t site, uint16_t function)
{
    return (uint64_t)function << PLACE_FUNCTION | site;
}

/* 0 if it is not known, else 1 + the least power of two that it is at most. */
INLINE uint64_t size_key(uint64_t nbytes)
{
    uint64_t power = nbytes > 1 ? 64 - __builtin_clzll(nbytes - 1) : 0;
    return nbytes == UNSET ? 0 : (1 + power) << OUTCOME_SIZE;
}

INLINE uint64_t known_bytes(uint64_t nbytes)
{
    return nbytes == UNSET ? 0 : nbytes;
}

INLINE uint64_t status_key(ucs_status_t status)
{
    return (uint64_t)(uint8_t)status << OUTCOME_STATUS;
}

INLINE size_t table_index(uint64_t place, uint64_t outcome)
{
    return (place * 0xff51afd7ed558ccd + outcome) * 0x9e3779b97f4a7c15 >> (64 - TABLE_BITS);
}

/* No outcome is 0. Where there is no room for this key, the total is that of a coarser one. */
INLINE struct total *total_find(struct thread *thread, uint64_t place, uint64_t outcome)
{
    struct total *total = &thread->totals.table[table_index(place, outcome)];
    return LIKELY(total->place == place && total->outcome == outcome)
               ? total
               : total_find_slowly(thread, place, outcome);
}

/* One store, so that a process that is killed leaves a count and bytes that belong together. */
INLINE void total_add(struct total_record *record, uint64_t count, uint64_t nbytes)
{
    typedef uint64_t pair __attribute__((vector_size(16), aligned(8), may_alias));
    *(pair *)&record->count += (pair){count, nbytes};
}

#pragma GCC visibility pop
