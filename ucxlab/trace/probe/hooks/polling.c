/* Where a stretch of polling ends, and which pauses are part of it. */
#include "hooks/polling.h"

#include <errno.h>
#include <sys/resource.h>

void polling_open(struct thread *thread)
{
    struct polling *polling = &thread->polling;
    struct polling_record *record = polling->record = append_open(thread, STREAM_POLLING, sizeof(*record));
    record->start = polling->start;
    record->end = polling->last - polling->start;
    COMMIT(record->kind, 1);
}

/* Once for a thread that has become idle, so that it can be told later whether it ran during a pause. */
void polling_watch(struct thread *thread, uint64_t now)
{
    int saved_errno = errno;
    struct rusage usage = {0};
    getrusage(RUSAGE_THREAD, &usage);
    thread->polling.sleeps = usage.ru_nvcsw;
    thread->polling.processor_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID);
    thread->polling.watched_since = now;
    thread->polling.worked = 0;
    errno = saved_errno;
}

/* Whether the thread was off the processor: against its will, for a nap, or until an armed worker woke it. */
static bool was_waiting(struct thread *thread, uint64_t now)
{
    struct polling *polling = &thread->polling, before = *polling;
    uint64_t pause = now - polling->last;
    /* A thread that works between its polls is not asked about every short pause. */
    if (!before.watched_since || (!before.armed && before.worked >= 4 && pause < session.millisecond)) {
        return false;
    }
    polling_watch(thread, now);
    double ran = (double)(polling->processor_ns - before.processor_ns) * session.millisecond / 1e6;
    double away = (double)(now - before.watched_since) - ran;
    if (polling->sleeps == before.sleeps) {
        polling->worked = away < 0.9 * pause ? before.worked + 1 : 0;
        return !polling->worked;
    }
    /* Going to sleep and waking take some time on the processor. */
    return (before.armed || pause <= 5 * session.millisecond) && away + 5 * IDLE_REACH >= 0.9 * pause;
}

void polling_after_pause(struct thread *thread, uint64_t now)
{
    struct polling *polling = &thread->polling;
    if (polling->last && was_waiting(thread, now)) {
        return;
    }
    if (polling->record) {
        record_close(polling->record);
        polling->record = NULL;
    }
    polling->idle_since = polling->last ? polling->idle_since : now;
    polling->start = polling->last = now;
}

/* For a wait that sleeps between its polls: the pause that follows is part of it. */
EXPORT void ucxlab_probe_pause(void)
{
    struct thread *thread = recorder();
    if (thread && thread->polling.last) {
        thread->polling.ops_begun = thread->ops_begun;
        thread->polling.reach = 1000 * session.millisecond;
    }
}
