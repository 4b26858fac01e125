/* Operations on UCP, called only through the pointers that the resolver gives. */
#include "link.h"

#include <ucp/api/ucp.h>

#define FUNCTIONS(each)                                                                                      \
    each(ucp_worker_progress) each(ucp_worker_set_am_recv_handler) each(ucp_request_free)                    \
        each(ucp_tag_send_nbx) each(ucp_tag_recv_nbx) each(ucp_am_send_nbx) each(ucp_am_recv_data_nbx)       \
            each(ucp_stream_send_nbx) each(ucp_stream_recv_nbx) each(ucp_put_nbx) each(ucp_get_nbx)          \
                each(ucp_atomic_op_nbx) each(ucp_ep_flush_nbx)
#define DECLARE(name) __typeof__(name) *name;
#define RESOLVE(name)                                                                                        \
    if (!(ucx.name = resolve(#name)))                                                                        \
        return UCS_ERR_UNSUPPORTED;

static struct {
    FUNCTIONS(DECLARE)
} ucx;

static void sent(void *request, ucs_status_t status, void *user_data)
{
    lab_link *link = user_data;
    lab_fail(link, status);
    link->sends.count--;
    ucx.ucp_request_free(request);
}

static void received(void *request, ucs_status_t status, size_t nbytes, void *user_data)
{
    lab_link *link = user_data;
    lab_fail(link, status);
    link->receives--;
    ucx.ucp_request_free(request);
}

static void tag_received(void *request, ucs_status_t status, const ucp_tag_recv_info_t *info, void *user_data)
{
    received(request, status, 0, user_data);
}

static inline void track_send(lab_link *link, ucs_status_ptr_t request)
{
    if (UCS_PTR_IS_PTR(request))
        link->sends.count++;
    else
        lab_fail(link, UCS_PTR_STATUS(request));
}

/* A receive that returns no request is over, and its callback will not run. */
static inline void track_receive(lab_link *link, ucs_status_ptr_t request)
{
    if (!UCS_PTR_IS_PTR(request)) {
        lab_fail(link, UCS_PTR_STATUS(request));
        link->receives--;
    }
}

/* Fill in what every data call takes. The rest of `param` stays unset: UCP reads only flagged fields. */
static inline size_t arguments(lab_link *link, lab_slot slot, void **buffer, ucp_request_param_t *param)
{
    bool scattered = link->traffic.iov > 1;
    param->op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA |
                          UCP_OP_ATTR_FIELD_DATATYPE |
                          (link->traffic.streaming ? UCP_OP_ATTR_FLAG_MULTI_SEND : 0);
    param->user_data = link;
    param->datatype = scattered ? ucp_dt_make_iov() : ucp_dt_make_contig(1);
    *buffer = scattered ? slot.pieces : slot.start;
    return scattered ? link->traffic.iov : link->traffic.nbytes;
}

static ucs_status_ptr_t atomic(lab_link *link, void *operand, ucp_request_param_t *param)
{
    static const uint64_t expected = 0;
    static uint64_t reply;
    const lab_traffic *traffic = &link->traffic;
    ucp_atomic_op_t op = traffic->op == LAB_SWAP ? UCP_ATOMIC_OP_SWAP : UCP_ATOMIC_OP_ADD;

    param->datatype = ucp_dt_make_contig(traffic->nbytes);
    param->reply_buffer = &reply;
    if (traffic->op != LAB_ADD)
        param->op_attr_mask |= UCP_OP_ATTR_FIELD_REPLY_BUFFER;
    if (traffic->op == LAB_CSWAP) {
        /* Here the reply buffer brings the new value in, and the operand is what to compare with. */
        op = UCP_ATOMIC_OP_CSWAP;
        param->reply_buffer = operand;
        operand = (void *)&expected;
    }
    return ucx.ucp_atomic_op_nbx(link->ep, op, operand, 1, traffic->remote_address, (ucp_rkey_h)traffic->rkey,
                                 param);
}

static void send_one(lab_link *link)
{
    ucp_request_param_t param;
    void *buffer;
    size_t count = arguments(link, lab_take_local(link), &buffer, &param);
    uint64_t remote = link->traffic.remote_address;
    ucp_rkey_h rkey = (ucp_rkey_h)link->traffic.rkey;

    param.cb.send = sent;
    switch (link->traffic.op) {
    case LAB_TAG:
        return track_send(link, ucx.ucp_tag_send_nbx(link->ep, buffer, count, link->send_tag, &param));
    case LAB_AM:
        return track_send(link, ucx.ucp_am_send_nbx(link->ep, LAB_DATA_ID, NULL, 0, buffer, count, &param));
    case LAB_STREAM:
        return track_send(link, ucx.ucp_stream_send_nbx(link->ep, buffer, count, &param));
    case LAB_PUT:
        return track_send(link, ucx.ucp_put_nbx(link->ep, buffer, count, remote, rkey, &param));
    case LAB_GET:
        return track_send(link, ucx.ucp_get_nbx(link->ep, buffer, count, remote, rkey, &param));
    default:
        return track_send(link, atomic(link, buffer, &param));
    }
}

static void receive_one(lab_link *link)
{
    link->receives++;
    if (link->traffic.op == LAB_AM)
        return;

    ucp_request_param_t param;
    void *buffer;
    size_t nbytes, count = arguments(link, lab_take(link, &link->traffic.recv, &link->recv), &buffer, &param);
    if (link->traffic.op == LAB_TAG) {
        param.cb.recv = tag_received;
        track_receive(
            link, ucx.ucp_tag_recv_nbx(link->worker, buffer, count, link->recv_tag, link->recv_mask, &param));
    } else {
        param.op_attr_mask |= UCP_OP_ATTR_FIELD_FLAGS;
        param.flags = UCP_STREAM_RECV_FLAG_WAITALL;
        param.cb.recv_stream = received;
        track_receive(link, ucx.ucp_stream_recv_nbx(link->ep, buffer, count, &nbytes, &param));
    }
}

static ucs_status_t on_data(void *arg, const void *header, size_t header_length, void *data, size_t nbytes,
                            const ucp_am_recv_param_t *arrival)
{
    lab_link *link = arg;
    if (!(arrival->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV)) {
        lab_keep(link, data, nbytes);
        return UCS_OK;
    }

    ucp_request_param_t param;
    void *buffer;
    size_t count = arguments(link, lab_take(link, &link->traffic.recv, &link->recv), &buffer, &param);
    param.cb.recv_am = received;
    track_receive(link, ucx.ucp_am_recv_data_nbx(link->worker, data, buffer, count, &param));
    return UCS_INPROGRESS;
}

static ucs_status_t on_signal(void *arg, const void *header, size_t header_length, void *data, size_t nbytes,
                              const ucp_am_recv_param_t *arrival)
{
    ((lab_link *)arg)->signals++;
    return UCS_OK;
}

static ucp_request_param_t control_param(lab_link *link, uint32_t flags)
{
    return (ucp_request_param_t){
        .op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA | UCP_OP_ATTR_FIELD_FLAGS,
        .cb.send = sent,
        .user_data = link,
        .flags = flags,
    };
}

static void send_signal(lab_link *link)
{
    ucp_request_param_t param = control_param(link, UCP_AM_SEND_FLAG_EAGER);
    track_send(link, ucx.ucp_am_send_nbx(link->ep, LAB_SIGNAL_ID, NULL, 0, NULL, 0, &param));
    LAB_WAIT(link, link->sends.count == 0);
}

static void flush(lab_link *link)
{
    ucp_request_param_t param = control_param(link, 0);
    track_send(link, ucx.ucp_ep_flush_nbx(link->ep, &param));
    LAB_WAIT(link, link->sends.count == 0);
}

static void describe(void *piece, char *start, size_t nbytes, void *memh)
{
    *(ucp_dt_iov_t *)piece = (ucp_dt_iov_t){.buffer = start, .length = nbytes};
}

static void handle(lab_link *link, unsigned id, ucp_am_recv_callback_t callback)
{
    ucp_am_handler_param_t param = {
        .field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_CB |
                      UCP_AM_HANDLER_PARAM_FIELD_ARG | UCP_AM_HANDLER_PARAM_FIELD_FLAGS,
        .id = id,
        .cb = callback,
        .arg = link,
        .flags = UCP_AM_FLAG_WHOLE_MSG,
    };
    lab_fail(link, ucx.ucp_worker_set_am_recv_handler(link->worker, &param));
}

int lab_attach_ucp(lab_link *link, lab_resolver resolve, void *worker, void *ep, bool messages)
{
    static const lab_layer layer = {send_one,    receive_one,          flush,
                                    send_signal, sizeof(ucp_dt_iov_t), describe};
    FUNCTIONS(RESOLVE)
    lab_attach(link, &layer, (lab_progress)ucx.ucp_worker_progress, worker, ep);
    if (messages) {
        handle(link, LAB_DATA_ID, on_data);
        handle(link, LAB_SIGNAL_ID, on_signal);
    }
    return link->sends.status;
}
