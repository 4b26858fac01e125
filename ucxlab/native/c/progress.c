/* Polls workers, and queues for Python what their callbacks saw. Callers hold Python's lock on UCX. */
#include "core.h"

#include <time.h>

static ucxlab_event *head, **tail = &head;

ucxlab_event *ucxlab_event_add(int kind, void *target, size_t nbytes)
{
    ucxlab_event *event = malloc(sizeof(*event) + nbytes);
    if (event == NULL) {
        fprintf(stderr, "ucxlab: out of memory: dropped an arrival of %zu bytes\n", nbytes);
        return NULL;
    }
    *event = (ucxlab_event){.kind = kind, .target = (uintptr_t)target};
    *tail = event;
    tail = &event->next;
    return event;
}

ucxlab_event *ucxlab_event_take(void)
{
    ucxlab_event *event = head;
    if (event != NULL && (head = event->next) == NULL)
        tail = &head;
    return event;
}

size_t ucxlab_progress_entry_extra_bytes;

/* uct_worker_progress is inline, and walks an array whose entries differ by release. */
unsigned ucxlab_uct_progress(uct_worker_h worker)
{
    size_t stride = sizeof(ucs_callbackq_elem_t) + ucxlab_progress_entry_extra_bytes;
    unsigned count = 0;
    for (char *at = (char *)worker->progress_q.fast_elems;; at += stride) {
        ucs_callbackq_elem_t *element = (ucs_callbackq_elem_t *)at;
        ucs_callback_t callback = element->cb;
        if (callback == NULL)
            return count;
        count += callback(element->arg);
    }
}

static long now_ns(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000L + time.tv_nsec;
}

/* Polls at least once, then until `op` (which may be 0) finishes, an event waits, or `ns` have passed.
 * Returns UCX's count of what it did. */
unsigned ucxlab_spin(const ucxlab_poller *pollers, unsigned count, uintptr_t op, long ns)
{
    long deadline = ns ? now_ns() + ns : 0;
    unsigned activity = 0;
    do {
        for (unsigned i = 0; i < count; i++) {
            void *worker = pollers[i].worker;
            activity += pollers[i].is_uct ? ucxlab_uct_progress(worker) : ucx.ucp_worker_progress(worker);
        }
    } while (ns && head == NULL && (op == 0 || ((ucxlab_op *)op)->status == UCS_INPROGRESS) &&
             now_ns() < deadline);
    return activity;
}
