/* UCT's operations and callbacks. Python has already checked each call against the interface's limits. */
#include "core.h"

static size_t gather(void *destination, void *arg)
{
    ucxlab_call *call = arg;
    size_t nbytes = 0;
    for (size_t i = 0; i <= call->pieces; i++) {
        if (call->iov[i].length)
            memcpy((char *)destination + nbytes, call->iov[i].buffer, call->iov[i].length);
        nbytes += call->iov[i].length;
    }
    return nbytes;
}

static void scatter(void *arg, const void *source, size_t nbytes)
{
    ucxlab_call *call = arg;
    for (size_t i = 1; i <= call->pieces; i++) {
        memcpy(call->iov[i].buffer, source, call->iov[i].length);
        source = (const char *)source + call->iov[i].length;
    }
}

static ucs_status_t status_of(ssize_t packed)
{
    return packed < 0 ? packed : UCS_OK;
}

static ucs_status_t am_short(ucxlab_call *call)
{
    uct_iov_t *header = call->iov, *payload = header + 1;
    uint64_t word;

    if (header->length == sizeof(word) && call->pieces <= 1) {
        memcpy(&word, header->buffer, sizeof(word));
        return uct_ep_am_short(call->sender->ep, call->where, word, payload->buffer, payload->length);
    }
    size_t headers = header->length ? 1 : 0;
    return uct_ep_am_short_iov(call->sender->ep, call->where, payload - headers, call->pieces + headers);
}

static ucs_status_t issue(ucxlab_call *call)
{
    uct_ep_h ep = call->sender->ep;
    uct_iov_t *header = call->iov, *iov = header + 1;
    uct_completion_t *done = &call->completion;

    switch (call->operation) {
    case UCXLAB_AM_SHORT:
        return am_short(call);
    case UCXLAB_AM_BCOPY:
        return status_of(uct_ep_am_bcopy(ep, call->where, gather, call, 0));
    case UCXLAB_AM_ZCOPY:
        return uct_ep_am_zcopy(ep, call->where, header->buffer, header->length, iov, call->pieces, 0, done);
    case UCXLAB_PUT_SHORT:
        return uct_ep_put_short(ep, iov->buffer, iov->length, call->where, call->rkey);
    case UCXLAB_PUT_BCOPY:
        return status_of(uct_ep_put_bcopy(ep, gather, call, call->where, call->rkey));
    case UCXLAB_PUT_ZCOPY:
        return uct_ep_put_zcopy(ep, iov, call->pieces, call->where, call->rkey, done);
    case UCXLAB_GET_SHORT:
        return uct_ep_get_short(ep, iov->buffer, iov->length, call->where, call->rkey);
    case UCXLAB_GET_BCOPY:
        return uct_ep_get_bcopy(ep, scatter, call, call->op->nbytes, call->where, call->rkey, done);
    case UCXLAB_GET_ZCOPY:
        return uct_ep_get_zcopy(ep, iov, call->pieces, call->where, call->rkey, done);
    case UCXLAB_TAG_ZCOPY:
        return uct_ep_tag_eager_zcopy(ep, call->where, 0, iov, call->pieces, 0, done);
    default:
        return uct_ep_flush(ep, UCT_FLUSH_FLAG_LOCAL, done);
    }
}

/* Whether the transport took the operation, or failed it for good. */
static int attempt(ucxlab_call *call)
{
    ucs_status_t status = issue(call);
    if (status == UCS_ERR_NO_RESOURCE) {
        call->sender->refused++;
        return 0;
    }
    if (status != UCS_INPROGRESS)
        ucxlab_op_finish(call->op, status);
    return 1;
}

static void on_complete(uct_completion_t *completion)
{
    ucxlab_op_finish(ucs_container_of(completion, ucxlab_call, completion)->op, completion->status);
}

static ucs_status_t on_room(uct_pending_req_t *pending)
{
    ucxlab_call *call = ucs_container_of(pending, ucxlab_call, pending);
    if (!attempt(call))
        return UCS_ERR_NO_RESOURCE;
    call->sender->queued--;
    return UCS_OK;
}

void ucxlab_uct_post(uintptr_t op, ucxlab_call *call)
{
    enum { MAX_ATTEMPTS = 1000 };
    ucs_status_t status = UCS_ERR_BUSY;

    call->op = (ucxlab_op *)op;
    call->completion = (uct_completion_t){.func = on_complete, .count = 1, .status = UCS_OK};
    call->pending.func = on_room;
    for (size_t i = 0; i <= call->pieces; i++)
        call->op->nbytes += call->iov[i].length;

    /* The queue answers "busy" when there is room again. A transport that has no queue always does. */
    for (int i = 0; i < MAX_ATTEMPTS && status == UCS_ERR_BUSY; i++) {
        if (attempt(call))
            return;
        status = uct_ep_pending_add(call->sender->ep, &call->pending, 0);
    }
    if (status == UCS_OK)
        call->sender->queued++;
    else
        ucxlab_op_finish(call->op, status == UCS_ERR_BUSY ? UCS_ERR_NO_RESOURCE : status);
}

static void on_purged(uct_pending_req_t *pending, void *arg)
{
    ucxlab_call *call = ucs_container_of(pending, ucxlab_call, pending);
    call->sender->queued--;
    ucxlab_op_finish(call->op, UCS_ERR_CANCELED);
}

void ucxlab_uct_purge(uct_ep_h ep)
{
    uct_ep_pending_purge(ep, on_purged, NULL);
}

static ucxlab_event *note_arrival(void *target, const void *data, size_t nbytes)
{
    ucxlab_event *event = ucxlab_event_add(UCXLAB_EVENT_EAGER, target, nbytes);
    if (event != NULL) {
        event->nbytes = nbytes;
        if (nbytes)
            memcpy(event->bytes, data, nbytes);
    }
    return event;
}

static ucs_status_t on_active_message(void *target, void *data, size_t nbytes, unsigned flags)
{
    note_arrival(target, data, nbytes);
    return UCS_OK;
}

static ucs_status_t on_tag(void *target, void *data, size_t nbytes, unsigned flags, uct_tag_t tag,
                           uint64_t imm, void **context)
{
    static uintptr_t in_pieces;
    /* Pieces from several senders interleave, even under one tag. UCT keeps `context` for each message. */
    if (flags & UCT_CB_PARAM_FLAG_FIRST)
        *context = (void *)((flags & UCT_CB_PARAM_FLAG_MORE) ? ++in_pieces : 0);

    ucxlab_event *event = note_arrival(target, data, nbytes);
    if (event != NULL) {
        event->handle = tag;
        event->message = (uintptr_t)*context;
        event->status = (flags & UCT_CB_PARAM_FLAG_MORE) ? UCS_INPROGRESS : UCS_OK;
    }
    return UCS_OK;
}

/* A device offers tag offload only if it is given this too. The bindings send no tagged rendezvous. */
static ucs_status_t on_tag_rendezvous(void *target, unsigned flags, uint64_t tag, const void *header,
                                      unsigned header_nbytes, uint64_t address, size_t nbytes,
                                      const void *key)
{
    return UCS_OK;
}

static ucs_status_t on_error(void *target, uct_ep_h ep, ucs_status_t status)
{
    ucxlab_event *event = ucxlab_event_add(UCXLAB_EVENT_ERROR, target, 0);
    if (event != NULL) {
        event->handle = (uintptr_t)ep;
        event->status = status;
    }
    return UCS_OK;
}

ucs_status_t ucxlab_uct_open(uct_md_h md, uct_worker_h worker, const char *transport, const char *device,
                             uct_iface_config_t *config, uintptr_t target, uct_iface_h *iface)
{
    uct_iface_params_t params = {
        .field_mask = UCT_IFACE_PARAM_FIELD_OPEN_MODE | UCT_IFACE_PARAM_FIELD_DEVICE |
                      UCT_IFACE_PARAM_FIELD_CPU_MASK | UCT_IFACE_PARAM_FIELD_STATS_ROOT |
                      UCT_IFACE_PARAM_FIELD_RX_HEADROOM | UCT_IFACE_PARAM_FIELD_ERR_HANDLER |
                      UCT_IFACE_PARAM_FIELD_ERR_HANDLER_ARG | UCT_IFACE_PARAM_FIELD_ERR_HANDLER_FLAGS |
                      UCT_IFACE_PARAM_FIELD_HW_TM_EAGER_CB | UCT_IFACE_PARAM_FIELD_HW_TM_EAGER_ARG |
                      UCT_IFACE_PARAM_FIELD_HW_TM_RNDV_CB | UCT_IFACE_PARAM_FIELD_HW_TM_RNDV_ARG,
        .open_mode = UCT_IFACE_OPEN_MODE_DEVICE,
        .mode.device = {.tl_name = transport, .dev_name = device},
        .err_handler = on_error,
        .err_handler_arg = (void *)target,
        .eager_cb = on_tag,
        .eager_arg = (void *)target,
        .rndv_cb = on_tag_rendezvous,
    };
    return ucx.uct_iface_open(md, worker, &params, config, iface);
}

ucs_status_t ucxlab_uct_am_handler(uct_iface_h iface, unsigned id, uintptr_t target)
{
    return ucx.uct_iface_set_am_handler(iface, id, on_active_message, (void *)target, 0);
}

ucs_status_t ucxlab_uct_allocate(uct_md_h md, size_t nbytes, int memory_type, uct_allocated_memory_t *memory)
{
    uct_alloc_method_t method = UCT_ALLOC_METHOD_MD;
    uct_mem_alloc_params_t params = {
        .field_mask = UCT_MEM_ALLOC_PARAM_FIELD_FLAGS | UCT_MEM_ALLOC_PARAM_FIELD_MEM_TYPE |
                      UCT_MEM_ALLOC_PARAM_FIELD_MDS | UCT_MEM_ALLOC_PARAM_FIELD_NAME,
        .flags = UCT_MD_MEM_ACCESS_ALL,
        .mem_type = memory_type,
        .mds = {.mds = &md, .count = 1},
        .name = "ucxlab",
    };
    return ucx.uct_mem_alloc(nbytes, &method, 1, &params, memory);
}
