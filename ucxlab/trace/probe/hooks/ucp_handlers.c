/* Hooks that see active messages reach the program. An eager one is received when its handler is called. */
#include "hooks/op.h"

#include <stdlib.h>

/* Returns the thread, inside a frame of the handler's own, or NULL. */
static struct thread *deliver(const struct am_handler *handler, const void *data, size_t length, bool kept,
                              bool rendezvous, struct frame *outer)
{
    struct thread *thread = observer();
    if (!thread) {
        return NULL;
    }
    *outer = enter(thread, IN_NOTHING, NULL);
    uint64_t arrival = outer->kind == IN_ARRIVAL           ? ref_of(thread, outer->cause)
                       : outer->kind == IN_COUNTED_ARRIVAL ? outer->request
                                                           : 0;
    uint64_t now = ticks();
    if (thread->totals.on && (kept || rendezvous)) {
        totals_note_descriptor(data, length, rendezvous);
    } else if (kept || rendezvous) {
        mark(thread, (struct mark_record){.kind = MARK_HANDLE,
                                          .start = now,
                                          .value = key_of(data),
                                          .ref = arrival,
                                          .worker = handler->worker->facts.id,
                                          .detail = rendezvous});
    }
    if (!rendezvous) {
        op_whole(thread,
                 (struct op_record){.kind = OP_AM_RECV,
                                    .start = now,
                                    .tag = handler->id,
                                    .object = handler->worker->facts.id,
                                    .link = arrival,
                                    .flags = OP_ON_WORKER | OP_DELIVERED | OP_TAG_KNOWN},
                 length, now);
    }
    return thread;
}

static ucs_status_t on_message(void *arg, const void *header, size_t header_length, void *data, size_t length,
                               const ucp_am_recv_param_t *param)
{
    const struct am_handler *handler = arg;
    struct frame outer;
    struct thread *thread = deliver(handler, data, length, param->recv_attr & UCP_AM_RECV_ATTR_FLAG_DATA,
                                    param->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV, &outer);
    ucs_status_t status =
        ((ucp_am_recv_callback_t)handler->callback)(handler->arg, header, header_length, data, length, param);
    if (thread) {
        thread->frame = outer;
    }
    return status;
}

static ucs_status_t on_old_message(void *arg, void *data, size_t length, ucp_ep_h reply_ep, unsigned flags)
{
    const struct am_handler *handler = arg;
    struct frame outer;
    struct thread *thread = deliver(handler, data, length, flags & UCP_CB_PARAM_FLAG_DATA, false, &outer);
    ucs_status_t status = ((ucp_am_callback_t)handler->callback)(handler->arg, data, length, reply_ep, flags);
    if (thread) {
        thread->frame = outer;
    }
    return status;
}

/* An entry is never changed, since another thread may be inside it. They go with their worker. */
static struct am_handler *handler_for(ucp_worker_h handle, unsigned id, void *callback, void *arg)
{
    struct worker *worker = callback ? worker_find(handle) : NULL;
    if (!worker) {
        return NULL;
    }
    lock();
    struct am_handler *handler = worker->am_handlers;
    while (handler && (handler->id != id || handler->callback != callback || handler->arg != arg)) {
        handler = handler->next;
    }
    if (!handler && (handler = malloc(sizeof(*handler)))) {
        *handler = (struct am_handler){worker->am_handlers, worker, callback, arg, id};
        worker->am_handlers = handler;
    }
    unlock();
    return handler;
}

EXPORT ucs_status_t ucp_worker_set_am_recv_handler(ucp_worker_h worker, const ucp_am_handler_param_t *param)
{
    enum {
        NEEDED = UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_CB,
        OPTIONAL = UCP_AM_HANDLER_PARAM_FIELD_FLAGS | UCP_AM_HANDLER_PARAM_FIELD_ARG,
    };
    struct ucp_library *ucp = UCP_OF_WORKER(worker);
    void *arg = param->field_mask & UCP_AM_HANDLER_PARAM_FIELD_ARG ? param->arg : NULL;
    struct am_handler *handler =
        (param->field_mask & ~OPTIONAL) == NEEDED ? handler_for(worker, param->id, param->cb, arg) : NULL;
    if (!handler) {
        return ucp->ucp_worker_set_am_recv_handler(worker, param);
    }
    ucp_am_handler_param_t ours = *param;
    ours.field_mask |= UCP_AM_HANDLER_PARAM_FIELD_ARG;
    ours.cb = on_message;
    ours.arg = handler;
    return ucp->ucp_worker_set_am_recv_handler(worker, &ours);
}

EXPORT ucs_status_t ucp_worker_set_am_handler(ucp_worker_h worker, uint16_t id, ucp_am_callback_t callback,
                                              void *arg, uint32_t flags)
{
    struct am_handler *handler = handler_for(worker, id, callback, arg);
    return UCP_OF_WORKER(worker)->ucp_worker_set_am_handler(worker, id, handler ? on_old_message : callback,
                                                            handler ?: arg, flags);
}
