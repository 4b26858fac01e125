/* Each thread's state, and the pool of slots. Both are reused and never freed, so any thread may hold one. */
#include "core/probe.h"

#include <errno.h>
#include <pthread.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { SLOT_LIMIT = 1 << 22, SLOT_BATCH = 64 };

__thread struct thread *this_thread;

static struct thread *idle_threads;
static struct slot *slots;
static size_t slots_used;

static void thread_retire(void *state)
{
    struct thread *thread = state;
    this_thread = NULL;
    lock();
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
        thread->generation = 0;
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

void thread_reset(struct thread *thread)
{
    memset(thread->cursors, 0, sizeof(thread->cursors));
    thread->frame = (struct frame){0};
    thread->id = syscall(SYS_gettid);
    thread->base = (char *)session.header;
    thread->span = session.span;
    thread->generation = session.generation;
}

struct thread *thread_join_recording(void)
{
    int saved_errno = errno;
    lock();
    session_start_if_asked();
    struct thread *thread = level() == LEVEL_EVENTS ? thread_get() : NULL;
    if (thread) {
        thread_reset(thread);
        file_prepare(thread);
    }
    unlock();
    errno = saved_errno;
    return thread;
}

struct slot *slot_take_slowly(struct thread *thread)
{
    struct slot *first = __atomic_exchange_n(&thread->returned_slots, NULL, __ATOMIC_ACQUIRE);
    if (first) {
        return first;
    }
    lock();
    slots = slots ?: map_anonymous(NULL, SLOT_LIMIT * sizeof(*slots), PROT_READ | PROT_WRITE);
    if (slots && slots_used < SLOT_LIMIT) {
        first = slots + slots_used;
        for (int i = 0; i < SLOT_BATCH; i++) {
            first[i] = (struct slot){.owner = thread, .next = i + 1 < SLOT_BATCH ? first + i + 1 : NULL};
        }
        slots_used += SLOT_BATCH;
        session.ever_followed = true;
    }
    unlock();
    return first;
}

struct slot *slot_holding(void *word)
{
    size_t offset = (uintptr_t)word - (uintptr_t)slots;
    return offset < slots_used * sizeof(*slots) && offset % sizeof(*slots) == 0 ? word : NULL;
}

void spill(void *record, enum spill field, uint64_t value)
{
    struct thread *thread = recorder();
    uint32_t ref = thread ? ref_of(thread, record) : 0;
    if (ref) {
        mark(thread, (struct mark_record){.kind = MARK_SPILL, .ref = ref, .detail = field, .value = value});
    }
}
