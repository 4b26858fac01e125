/* UCP's operations and callbacks. A callback only takes notes: Python never runs inside UCX. */
#include "core.h"

static void on_done(void *request, ucs_status_t status, void *user_data)
{
    ucxlab_op *op = user_data;
    /* When the call that posts the request has yet to return, that call's caller frees it. */
    if (op->request != NULL)
        ucx.ucp_request_free(request);
    ucxlab_op_finish(op, status);
}

static void on_tag(void *request, ucs_status_t status, const ucp_tag_recv_info_t *info, void *user_data)
{
    ucxlab_op *op = user_data;
    if (status == UCS_OK || status == UCS_ERR_MESSAGE_TRUNCATED) {
        op->nbytes = info->length;
        op->result = info->sender_tag;
    }
    on_done(request, status, op);
}

static void on_bytes(void *request, ucs_status_t status, size_t length, void *user_data)
{
    ((ucxlab_op *)user_data)->nbytes = length;
    on_done(request, status, user_data);
}

/* args: remote address, key, opcode, width, whether to fetch, operand, value to swap in. */
static void *issue_atomic(ucxlab_op *op, ucp_ep_h ep, ucp_request_param_t *param, const uint64_t *args)
{
    /* A 4-byte atomic uses the first half of each of these, which on a little-endian CPU is the low half. */
    op->operand = args[5];
    op->result = args[6];
    op->nbytes = args[3];
    op->fetches = args[4];
    /* Left to itself, UCX reports an atomic that fetches nothing as done while it is still queued. */
    param->op_attr_mask |= UCP_OP_ATTR_FIELD_DATATYPE |
                           (args[4] ? UCP_OP_ATTR_FIELD_REPLY_BUFFER : UCP_OP_ATTR_FLAG_NO_IMM_CMPL);
    param->datatype = ucp_dt_make_contig(args[3]);
    param->reply_buffer = &op->result;
    return ucx.ucp_atomic_op_nbx(ep, args[2], &op->operand, 1, args[0], (ucp_rkey_h)args[1], param);
}

static void set_flags(ucp_request_param_t *param, uint32_t flags)
{
    param->op_attr_mask |= UCP_OP_ATTR_FIELD_FLAGS;
    param->flags = flags;
}

static void *issue(ucxlab_op *op, void *handle, ucxlab_data *data, const uint64_t *args)
{
    ucp_request_param_t *param = &data->param;
    size_t length = 0;
    void *request;

    switch (op->kind) {
    case UCXLAB_TAG_RECV:
        /* Older releases give the tag and length of a message that has already arrived only to a callback. */
        param->op_attr_mask |= UCP_OP_ATTR_FLAG_NO_IMM_CMPL;
        param->cb.recv = on_tag;
        return ucx.ucp_tag_recv_nbx(handle, data->address, data->count, args[0], args[1], param);
    case UCXLAB_TAG_SEND:
        return ucx.ucp_tag_send_nbx(handle, data->address, data->count, args[0], param);
    case UCXLAB_TAG_SEND_SYNC:
        return ucx.ucp_tag_send_sync_nbx(handle, data->address, data->count, args[0], param);
    case UCXLAB_STREAM_SEND:
        if (op->nbytes == 0) /* it adds nothing to the stream, and can abort the receiver */
            return NULL;
        return ucx.ucp_stream_send_nbx(handle, data->address, data->count, param);
    case UCXLAB_STREAM_RECV:
        set_flags(param, args[0]);
        param->cb.recv_stream = on_bytes;
        request = ucx.ucp_stream_recv_nbx(handle, data->address, data->count, &length, param);
        if (request == NULL)
            op->nbytes = length;
        return request;
    case UCXLAB_AM_SEND:
        set_flags(param, args[3]);
        return ucx.ucp_am_send_nbx(handle, args[0], (void *)args[1], args[2], data->address, data->count,
                                   param);
    case UCXLAB_AM_RECV:
        param->cb.recv_am = on_bytes;
        return ucx.ucp_am_recv_data_nbx(handle, (void *)args[0], data->address, data->count, param);
    case UCXLAB_PUT:
        return ucx.ucp_put_nbx(handle, data->address, data->count, args[0], (ucp_rkey_h)args[1], param);
    case UCXLAB_GET:
        return ucx.ucp_get_nbx(handle, data->address, data->count, args[0], (ucp_rkey_h)args[1], param);
    case UCXLAB_ATOMIC:
        return issue_atomic(op, handle, param, args);
    case UCXLAB_EP_FLUSH:
        return ucx.ucp_ep_flush_nbx(handle, param);
    case UCXLAB_WORKER_FLUSH:
        return ucx.ucp_worker_flush_nbx(handle, param);
    default:
        set_flags(param, args[0]);
        return ucx.ucp_ep_close_nbx(handle, param);
    }
}

void ucxlab_ucp_issue(ucxlab_op *op, void *handle, ucxlab_data *data, const uint64_t *args)
{
    enum { LONG_COPY_BYTES = 64 * 1024 };

    data->param.op_attr_mask |= UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA;
    data->param.cb.send = on_done;
    data->param.user_data = op;

    PyThreadState *thread = op->nbytes >= LONG_COPY_BYTES ? PyEval_SaveThread() : NULL;
    void *request = issue(op, handle, data, args);
    if (thread != NULL)
        PyEval_RestoreThread(thread);

    if (op->status != UCS_INPROGRESS) {
        if (UCS_PTR_IS_PTR(request))
            ucx.ucp_request_free(request);
    } else if (UCS_PTR_IS_PTR(request)) {
        op->request = request;
    } else {
        ucxlab_op_finish(op, UCS_PTR_STATUS(request));
    }
}

void ucxlab_cancel(ucp_worker_h worker, ucxlab_op *op)
{
    if (op->request != NULL)
        ucx.ucp_request_cancel(worker, op->request);
}

/* Builds with assertions abort if a worker is destroyed while the program still holds certain requests. */
void ucxlab_disown(ucxlab_op *op)
{
    if (op->request != NULL)
        ucx.ucp_request_free(op->request);
    op->request = NULL;
}

/* Older releases read past their table of handlers, or call an entry that they never set. */
void ucxlab_ucp_am_clear(ucp_worker_h worker)
{
    ucp_am_handler_param_t param = {.field_mask =
                                        UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_CB};
    for (int id = UINT16_MAX; id >= 0; id--) {
        param.id = id;
        ucx.ucp_worker_set_am_recv_handler(worker, &param);
    }
}

static ucs_status_t on_active_message(void *target, const void *header, size_t header_nbytes, void *data,
                                      size_t nbytes, const ucp_am_recv_param_t *param)
{
    int rndv = (param->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV) != 0;
    ucxlab_event *event = ucxlab_event_add(rndv ? UCXLAB_EVENT_RNDV : UCXLAB_EVENT_EAGER, target,
                                           header_nbytes + (rndv ? 0 : nbytes));
    if (event == NULL)
        return rndv ? UCS_ERR_NO_MEMORY : UCS_OK;
    event->header_nbytes = header_nbytes;
    event->nbytes = nbytes;
    if (header_nbytes)
        memcpy(event->bytes, header, header_nbytes);
    if (rndv) {
        event->handle = (uintptr_t)data;
        return UCS_INPROGRESS;
    }
    if (nbytes)
        memcpy(event->bytes + header_nbytes, data, nbytes);
    return UCS_OK;
}

ucs_status_t ucxlab_ucp_am_handler(ucp_worker_h worker, unsigned id, uintptr_t target)
{
    ucp_am_handler_param_t param = {
        .field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_FLAGS |
                      UCP_AM_HANDLER_PARAM_FIELD_CB | UCP_AM_HANDLER_PARAM_FIELD_ARG,
        .id = id,
        .flags = UCP_AM_FLAG_WHOLE_MSG,
        .cb = on_active_message,
        .arg = (void *)target,
    };
    return ucx.ucp_worker_set_am_recv_handler(worker, &param);
}

void ucxlab_on_ep_error(void *target, ucp_ep_h ep, ucs_status_t status)
{
    ucxlab_event *event = ucxlab_event_add(UCXLAB_EVENT_ERROR, target, 0);
    if (event != NULL)
        event->status = status;
}

void ucxlab_on_connection(ucp_conn_request_h request, void *target)
{
    ucxlab_event *event = ucxlab_event_add(UCXLAB_EVENT_CONNECTION, target, 0);
    if (event != NULL)
        event->handle = (uintptr_t)request;
}
