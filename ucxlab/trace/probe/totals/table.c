/* The room for totals, which is bounded, and their histograms. */
#include "totals/table.h"

#include "totals/routes.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>

/* Together they leave a thread's table half empty. */
enum { MOST_PLACED = 14336, MOST_UNPLACED = 2048, TABLE_BYTES = sizeof(struct total) << TABLE_BITS };

static const uint64_t FUNCTION_BITS = UINT64_MAX << PLACE_FUNCTION;

static struct {
    unsigned generation;
    size_t placed, unplaced; /* how many more records may be made */
    uint64_t last_seen;
} room;

bool totals_attach(struct thread *thread)
{
    struct totals *totals = &thread->totals;
    if (room.generation != session.generation) {
        size_t fit = session.max_bytes / sizeof(struct total_record);
        room.generation = session.generation;
        room.placed = fit < MOST_PLACED ? fit : MOST_PLACED;
        room.unplaced = MOST_UNPLACED;
    }
    /* A thread takes over the totals of one that has ended, so that a stream of threads needs no more. */
    if (totals->generation != session.generation) {
        struct total *table = map_anonymous(totals->table, TABLE_BYTES, PROT_READ | PROT_WRITE);
        if (!table) {
            return false;
        }
        *totals = (struct totals){.generation = session.generation, .table = table, .random = ticks() | 1};
    }
    totals->call_place = 0;
    return true;
}

static struct total *search(const struct thread *thread, uint64_t place, uint64_t outcome)
{
    struct total *table = thread->totals.table;
    size_t index = table_index(place, outcome);
    while (table[index].outcome && (table[index].place != place || table[index].outcome != outcome)) {
        index = (index + 1) % (1 << TABLE_BITS);
    }
    return &table[index];
}

static struct total *find_or_make(struct thread *thread, uint64_t place, uint64_t outcome, size_t *left)
{
    struct total *total = search(thread, place, outcome);
    if (!total->outcome && __atomic_load_n(left, __ATOMIC_RELAXED)) {
        int saved_errno = errno;
        lock();
        bool may = *left && thread->totals.generation == session.generation;
        struct total_record *record = may ? session_append(STREAM_TOTAL, sizeof(*record)) : NULL;
        if (record) {
            record->place = place;
            record->outcome = outcome;
            strcpy(record->transport, transport_name(outcome >> OUTCOME_TRANSPORT));
            COMMIT(record->kind, 1);
            *total = (struct total){.place = place, .outcome = outcome, .record = record};
        }
        if (may) {
            __atomic_store_n(left, record ? *left - 1 : 0, __ATOMIC_RELAXED);
        }
        unlock();
        errno = saved_errno;
    }
    return total->outcome ? total : NULL;
}

/* An operation reads its kind from its total when it ends, so each kind gets an entry even so. */
static struct total *without_record(struct thread *thread, uint64_t outcome)
{
    static struct total_record nowhere;
    struct total *total = search(thread, UINT64_MAX, outcome & UINT8_MAX);
    if (!total->outcome) {
        header_flag((struct file_header *)thread->writer.base, FILE_TOTALS_INCOMPLETE);
        *total = (struct total){.place = UINT64_MAX, .outcome = outcome & UINT8_MAX, .record = &nowhere};
    }
    return total;
}

struct total *total_find_slowly(struct thread *thread, uint64_t place, uint64_t outcome)
{
    uint64_t unplaced = (place & FUNCTION_BITS) | PLACE_LOST;
    struct total *total = find_or_make(thread, place, outcome, &room.placed);
    total = total ?: find_or_make(thread, unplaced, outcome, &room.unplaced);
    return total ?: without_record(thread, outcome);
}

void total_add_time(struct total_record *record, uint64_t ticks, unsigned weight)
{
    /* Two buckets for each power of two: the leading bit says which power, and the next which half. */
    unsigned power = 63 - __builtin_clzll(ticks | 2);
    unsigned bucket = 2 * power + (ticks >> (power - 1) & 1);
    record->buckets[bucket < TOTAL_BUCKETS ? bucket : TOTAL_BUCKETS - 1] += weight;
    record->ticks += ticks * weight;
    record->longest = ticks > record->longest ? ticks : record->longest;
}

void totals_show_life(const struct thread *thread, uint64_t now)
{
    if (UNLIKELY(now > __atomic_load_n(&room.last_seen, __ATOMIC_RELAXED) + 100 * session.millisecond)) {
        __atomic_store_n(&room.last_seen, now, __ATOMIC_RELAXED);
        header_seen((struct file_header *)thread->writer.base, clock_read_both());
    }
}
