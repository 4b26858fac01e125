/* Each thread's state. It is reused and never freed, since the thread's slots outlive it. */
#include "hooks/thread.h"

#include "context/call.h"
#include "context/regions.h"
#include "totals/table.h"

#include <errno.h>
#include <pthread.h>
#include <sys/mman.h>

__thread struct thread *this_thread;

static struct thread *idle_threads;

static void thread_retire(void *state)
{
    struct thread *thread = state;
    regions_abandon(thread);
    this_thread = NULL;
    lock();
    if (thread->writer.generation == session.generation && !thread->totals.on) {
        call_end_runs(&thread->calls, 0);
        if (thread->polling.record) {
            record_close(thread->polling.record);
        }
    }
    thread->next_idle = idle_threads;
    idle_threads = thread;
    unlock();
}

struct thread *thread_get(void)
{
    static pthread_key_t on_exit;
    static bool have_key;
    if (this_thread) {
        return this_thread;
    }
    lock();
    struct thread *thread = idle_threads;
    if (thread) {
        idle_threads = thread->next_idle;
        thread->writer.generation = 0;
    } else {
        thread = map_anonymous(NULL, sizeof(*thread), PROT_READ | PROT_WRITE);
    }
    have_key = have_key || !pthread_key_create(&on_exit, thread_retire);
    if (thread && have_key) {
        pthread_setspecific(on_exit, thread);
    }
    unlock();
    return this_thread = thread;
}

struct thread *thread_join_recording(int lowest_level)
{
    int saved_errno = errno;
    lock();
    session_start_if_asked();
    struct thread *thread = level() >= lowest_level ? thread_get() : NULL;
    if (thread && level() == LEVEL_PROFILE && !totals_attach(thread)) {
        thread = NULL;
    }
    if (thread) {
        thread->frame = (struct frame){0};
        thread->calls = (struct call_state){0};
        thread->totals.on = level() == LEVEL_PROFILE;
        thread->polling = (struct polling){0};
        writer_attach(&thread->writer);
        if (!thread->totals.on) {
            writer_prepare(&thread->writer);
        }
        regions_resume(thread);
    } else if (level() == LEVEL_PROFILE && lowest_level == LEVEL_PROFILE) {
        header_flag(session.header, FILE_TOTALS_INCOMPLETE);
    } else if (level() == LEVEL_EVENTS) {
        session_stop_events((struct stop){.cause = STOP_SYSTEM_ERROR, .error = ENOMEM});
        __atomic_fetch_add(&session.header->dropped, 1, __ATOMIC_RELAXED);
    }
    unlock();
    errno = saved_errno;
    return thread;
}
