/*
 * Hooks for rndv/rkey_ptr, whose copies pass UCT by. One function of UCP calls uct_rkey_ptr, queues the
 * request and registers a progress callback; each call of that copies one segment of the queue's head.
 */
#include "hooks/objects.h"

#include <dlfcn.h>
#include <string.h>

static unsigned on_segment(void *handle)
{
    struct worker *worker = worker_find(handle);
    struct thread *thread = recorder();
    if (!thread) {
        return worker->copy_segment(handle);
    }
    struct mark_record *segment =
        mark_fill(append_open(thread, STREAM_MARK, sizeof(*segment)),
                  (struct mark_record){.kind = MARK_SEGMENT, .start = ticks(), .worker = worker->facts.id});
    struct frame outer = enter(thread, IN_SEGMENT, segment);
    segment->start = ticks();
    unsigned count = worker->copy_segment(handle);
    segment->value = segment->value ?: ticks();
    record_close(segment);
    thread->frame = outer;
    return count;
}

EXPORT ucs_status_t uct_rkey_ptr(uct_component_h component, uct_rkey_bundle_t *rkey, uint64_t address,
                                 void **pointer)
{
    ucs_status_t status = UCT_NEAR(component)->uct_rkey_ptr(component, rkey, address, pointer);
    struct thread *thread = thread_get();
    if (thread) {
        thread->mapping_stack = status == UCS_OK ? __builtin_frame_address(0) : NULL;
        thread->mapping_caller = CALLER();
    }
    return status;
}

/*
 * uct_rkey_ptr has other callers, and keepalive also registers a callback on the worker. A worker's first
 * pair counts if both calls came from one depth of stack and the caller is none of those; later ones must
 * match it.
 */
static bool copies_segments(const struct thread *thread, const struct worker *worker, ucs_callback_t callback,
                            const char *stack)
{
    if (worker->copy_segment) {
        return callback == worker->copy_segment;
    }
    ptrdiff_t apart = thread->mapping_stack - stack;
    Dl_info caller, callee;
    return worker->ucp->can & CAN_SEGMENTS && apart > -SAME_CALLER_BYTES && apart < SAME_CALLER_BYTES &&
           dladdr(thread->mapping_caller, &caller) && dladdr(callback, &callee) &&
           caller.dli_fbase == callee.dli_fbase &&
           !(caller.dli_sname &&
             (!strcmp(caller.dli_sname, "ucp_rkey_ptr") || !strcmp(caller.dli_sname, "ucp_ep_peer_mem_get")));
}

/* The callback is wrapped even while nothing is recorded, since it stays registered for later requests. */
EXPORT void uct_worker_progress_register_safe(uct_worker_h uct_worker, ucs_callback_t callback, void *arg,
                                              unsigned flags, uct_worker_cb_id_t *id)
{
    struct uct_library *uct = UCT_NEAR(callback);
    struct thread *thread = this_thread;
    if (thread && thread->mapping_stack) {
        struct worker *worker = worker_find(arg);
        bool copies = worker && copies_segments(thread, worker, callback, __builtin_frame_address(0));
        thread->mapping_stack = NULL;
        if (copies) {
            bool was_empty = *id == UCS_CALLBACKQ_ID_NULL;
            worker->copy_segment = callback;
            callback = on_segment;
            if (recorder()) {
                mark(thread, (struct mark_record){.kind = MARK_MAPPED,
                                                  .start = ticks(),
                                                  .ref = ref_of(thread, thread->frame.cause),
                                                  .value = thread->frame.protocol,
                                                  .worker = worker->facts.id,
                                                  .detail = was_empty});
            }
        }
    }
    uct->uct_worker_progress_register_safe(uct_worker, callback, arg, flags, id);
}
