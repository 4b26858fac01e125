/* Hooks that count a worker's polls and mark the pauses between them. No poll has a record of its own. */
#include "hooks/polling.h"
#include "totals/ops.h"

static __attribute__((noinline)) unsigned record_progress(struct ucp_library *ucp, ucp_worker_h handle)
{
    if (level() == LEVEL_PROFILE) {
        totals_poll();
    }
    struct thread *thread = recorder();
    struct worker *worker = thread ? worker_find(handle) : NULL;
    if (!worker) {
        return ucp->ucp_worker_progress(handle);
    }
    uint64_t now = ticks(), last = worker->last_poll;
    if (UNLIKELY(now > last + session.millisecond)) {
        mark(thread, (struct mark_record){.kind = MARK_GAP,
                                          .start = last,
                                          .value = now,
                                          .worker = worker->facts.id,
                                          .detail = worker->armed});
    }
    /* Ties the counter to the monotonic clock, and shows life, in a run that writes little. */
    if (UNLIKELY(now > worker->last_seen + 1000 * session.millisecond)) {
        guard_renew();
        header_seen((struct file_header *)thread->writer.base, clock_read_both());
        worker->last_seen = now;
    }
    worker->armed = false;
    /* Inside MPI, the call's own record covers the time. */
    bool bare = !thread->calls.open;
    if (bare) {
        polling_begin(thread, now);
    }

    struct frame outer = enter(thread, IN_NOTHING, NULL);
    unsigned count = ucp->ucp_worker_progress(handle);
    thread->frame = outer;

    struct worker_record *record = worker->record;
    if (record && UNLIKELY(worker->facts.flags & OBJECT_SHARED)) {
        __atomic_fetch_add(&record->polls, 1, __ATOMIC_RELAXED);
        __atomic_fetch_add(&record->empty_polls, !count, __ATOMIC_RELAXED);
    } else if (record) {
        record->polls++;
        record->empty_polls += !count;
    }
    /* A thread that waited for a shared worker must not undo the polls that others made meanwhile. */
    now = count ? ticks() : now;
    if (now > worker->last_poll) {
        worker->last_poll = now;
    }
    if (bare && recorder() == thread && thread->polling.start) {
        polling_end(thread, now, count);
    }
    return count;
}

EXPORT unsigned ucp_worker_progress(ucp_worker_h handle)
{
    struct ucp_library *ucp = UCP_OF_WORKER(handle);
    return level() < LEVEL_PROFILE ? ucp->ucp_worker_progress(handle) : record_progress(ucp, handle);
}

static void note_armed(ucp_worker_h handle)
{
    struct worker *worker = worker_find(handle);
    if (worker) {
        worker->armed = true;
    }
}

EXPORT ucs_status_t ucp_worker_arm(ucp_worker_h handle)
{
    note_armed(handle);
    ucs_status_t status = UCP_OF_WORKER(handle)->ucp_worker_arm(handle);
    struct thread *thread = recorder();
    /* ucp_worker_wait arms the worker too, and its record must stay without an end. */
    bool in_wait = thread && thread->polling.record && thread->polling.record->end == UNSET;
    if (thread && !thread->calls.open && !in_wait && status == UCS_OK) {
        uint64_t now = ticks();
        polling_begin(thread, now);
        polling_end(thread, now, false);
        polling_watch(thread, now);
        thread->polling.armed = true;
    }
    return status;
}

EXPORT ucs_status_t ucp_worker_wait(ucp_worker_h handle)
{
    note_armed(handle);
    struct thread *thread = recorder();
    bool bare = thread && !thread->calls.open;
    if (bare) {
        polling_begin(thread, ticks());
        polling_end(thread, ticks(), true);
        thread->polling.record->end = UNSET;
    }
    ucs_status_t status = UCP_OF_WORKER(handle)->ucp_worker_wait(handle);
    if (bare && recorder() == thread && thread->polling.start) {
        polling_end(thread, ticks(), false);
    }
    return status;
}
