/* The stretches that a thread spends in ucp_worker_progress and ucp_worker_wait, outside MPI. */
#pragma once

#include "hooks/thread.h"

#pragma GCC visibility push(hidden)

void polling_after_pause(struct thread *thread, uint64_t now);
void polling_watch(struct thread *thread, uint64_t now);
void polling_open(struct thread *thread);

/* What a loop may take from one poll to the next: one that does nothing else, and one that has just been
 * busy. */
#define IDLE_REACH (session.millisecond / 100)
#define BUSY_REACH (session.millisecond / 500)

INLINE void polling_begin(struct thread *thread, uint64_t now)
{
    struct polling *polling = &thread->polling;
    if (polling->ops_begun != thread->ops_begun) {
        polling->ops_begun = thread->ops_begun;
        polling->idle_since = now;
        polling->watched_since = 0;
        polling->reach = BUSY_REACH;
    }
    if (UNLIKELY(now > polling->last + polling->reach)) {
        polling_after_pause(thread, now);
    }
}

INLINE void polling_end(struct thread *thread, uint64_t now, bool busy)
{
    struct polling *polling = &thread->polling;
    polling->last = now > polling->last ? now : polling->last;
    polling->reach = busy ? BUSY_REACH : IDLE_REACH;
    polling->armed = false;
    if (busy) {
        polling->idle_since = now;
        polling->watched_since = 0;
    } else if (UNLIKELY(!polling->watched_since && now > polling->idle_since + 5 * IDLE_REACH)) {
        polling_watch(thread, now);
    }
    /* An empty poll or two between pieces of work is worth no record. */
    if (LIKELY(polling->record)) {
        polling->record->end = polling->last - polling->start;
    } else if (busy || polling->last > polling->start + BUSY_REACH) {
        polling_open(thread);
    }
}

#pragma GCC visibility pop
