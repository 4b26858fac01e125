/*
 * Adding a UCP operation to the totals. Each is counted. Two clock reads cost more than half of what the
 * quickest operations do, so where those come in a long row, only a sample is timed.
 */
#pragma once

#include "totals/routes.h"
#include "totals/table.h"

#pragma GCC visibility push(hidden)

/*
 * A sample would miss the one long wait among quick operations. A wait needs polls, so the first poll after
 * an untimed operation was left open notes the time and begins an epoch, and that operation is timed from
 * there.
 */
extern struct epochs {
    uint32_t now;
    bool wanted;
    uint64_t ended[7][256]; /* the latest; then the latest of every 16th, of every 256th, and so on */
} epochs;

void pending_start_clock(struct pending *pending);
void pending_stop_clock(struct thread *thread, const struct pending *pending, struct total_record *record,
                        bool polled);
void pending_remember(const struct pending *pending, struct total_record *record);
/* For one whose end cannot be watched. */
void pending_abandon(struct thread *thread, struct pending *pending);
/* For calls that are over when they return. `fields` holds the kind, status, start, site, and as `link` a
 * transport. */
void total_whole(struct thread *thread, struct op_record fields, size_t nbytes, uint64_t end);
void totals_poll(void);
/* A message whose data the program may ask for later. That is an operation, unless it was counted on arrival.
 */
void totals_note_descriptor(const void *descriptor, size_t length, bool to_count);
/* False if it has been counted. Otherwise `length` is the message's, or UNSET if that has been forgotten. */
bool totals_recall_descriptor(const void *descriptor, size_t *length);

INLINE uint64_t op_place(struct thread *thread, uint32_t site)
{
    return thread->totals.call_place ?: place_key(site, 0);
}

INLINE struct repeat *repeat_at(struct thread *thread, uint64_t place, bool receives)
{
    return &thread->totals.repeats[receives][place % REPEATS];
}

INLINE uint64_t eager_key(size_t nbytes, uint8_t transport)
{
    return nbytes << 8 | transport;
}

INLINE void pending_begin(struct thread *thread, struct pending *pending, uint64_t place, uint8_t kind,
                          size_t nbytes)
{
    struct total *opened = total_find(thread, place, kind | size_key(nbytes) | status_key(UCS_INPROGRESS));
    pending->route = (struct route){.nbytes = nbytes};
    pending->opened = opened;
    pending->owner = thread;
    pending->epoch = __atomic_load_n(&epochs.now, __ATOMIC_RELAXED);
    pending->timing = UNTIMED;
    uint32_t skip = __atomic_load_n(&opened->skip, __ATOMIC_RELAXED);
    if (LIKELY(skip > 1)) {
        __atomic_store_n(&opened->skip, skip - 1, __ATOMIC_RELAXED);
    } else {
        pending_start_clock(pending);
    }
}

INLINE void epoch_wanted(void)
{
    if (UNLIKELY(!__atomic_load_n(&epochs.wanted, __ATOMIC_RELAXED))) {
        __atomic_store_n(&epochs.wanted, true, __ATOMIC_RELAXED);
    }
}

/* Its call has returned a request. `nbytes` is what `pending_begin` was told. */
INLINE void pending_left_open(const struct pending *pending, size_t nbytes)
{
    total_add(pending->opened->record, 1, known_bytes(nbytes));
    if (pending->timing != TIMED) {
        epoch_wanted();
    }
}

INLINE void pending_count(struct thread *thread, const struct pending *pending, ucs_status_t status,
                          bool polled)
{
    const struct total *opened = pending->opened;
    uint64_t nbytes = pending->route.nbytes;
    uint64_t outcome = (uint8_t)opened->outcome | size_key(nbytes) | status_key(status) |
                       (uint64_t)pending->route.all << OUTCOME_PROTOCOL;
    struct total_record *record = total_find(thread, opened->place, outcome)->record;
    total_add(record, 1, known_bytes(nbytes));
    if (UNLIKELY(pending->timing | polled)) {
        pending_stop_clock(thread, pending, record, polled);
    } else if (status == UCS_OK && thread == pending->owner && !pending->route.request) {
        pending_remember(pending, record);
    }
}

/* It ended within its call. `received` is UNSET unless it is a receive that has a message. */
INLINE void pending_end_at_once(struct thread *thread, struct pending *pending, ucs_status_t status,
                                bool receives, size_t received)
{
    if (UNLIKELY(pending->route.request)) {
        route_collect(&pending->route);
    }
    if (receives) {
        pending->route.nbytes = received;
    }
    pending_count(thread, pending, status, false);
}

/* It ended in a callback, which UCX made while the thread was in `frame`. */
INLINE void pending_end_later(struct thread *thread, struct pending *pending, ucs_status_t status,
                              bool receives, size_t received, struct frame frame)
{
    const struct total *opened = pending->opened;
    uint64_t counted = receives || !(uint8_t)(opened->outcome >> OUTCOME_SIZE) ? 0 : pending->route.nbytes;
    if (LIKELY(thread == pending->owner)) {
        total_add(opened->record, -1, -counted);
    } else {
        __atomic_fetch_add(&opened->record->ended_elsewhere, 1, __ATOMIC_RELAXED);
        __atomic_fetch_add(&opened->record->nbytes_elsewhere, counted, __ATOMIC_RELAXED);
    }
    if (receives) {
        pending->route.nbytes = received;
        pending->route.all = frame.kind == IN_COUNTED_ARRIVAL ? frame.request << 8 : 0;
        uint8_t carrier = thread->totals.eager;
        if (carrier && thread->totals.eager == eager_key(received, carrier)) {
            pending->route.transport = carrier;
            thread->totals.eager = 0;
        } else if (UNLIKELY(frame.kind == IN_COUNTED_STEP) && received != UNSET) {
            route_from_step(&pending->route, frame);
        }
    } else if (pending->route.request) {
        route_collect(&pending->route);
    }
    pending_count(thread, pending, status, pending->epoch != __atomic_load_n(&epochs.now, __ATOMIC_ACQUIRE));
}

#pragma GCC visibility pop
