/*
 * Hooks for UCP's older calls. UCX builds them on the _nbx forms, but a build linked with -Bsymbolic, as
 * Ubuntu's is, would pass our hooks by. So from level profile up, they are turned into _nbx calls here,
 * with the parameters that every version from 1.13 to 1.22 gives them.
 */
#include "hooks/op.h"

enum {
    CALLBACK = UCP_OP_ATTR_FIELD_CALLBACK,
    TYPED = UCP_OP_ATTR_FIELD_DATATYPE,
    OWN_REQUEST = UCP_OP_ATTR_FIELD_REQUEST,
    DEFERRED = UCP_OP_ATTR_FLAG_NO_IMM_CMPL,
    FLAGS = UCP_OP_ATTR_FIELD_FLAGS,
};

#define PARAM(mask, ...) (&(ucp_request_param_t){.op_attr_mask = (mask), __VA_ARGS__})
/* A UCX may be old enough to lack the `newer` call. */
#define UNLESS_RECORDING(library, newer, call)                                                               \
    struct ucp_library *ucp = library;                                                                       \
    if (level() < LEVEL_PROFILE || (void *)ucp->newer == unsupported) {                                      \
        return ucp->call;                                                                                    \
    }

static ucs_status_t status_of(ucs_status_ptr_t result)
{
    return UCS_PTR_IS_PTR(result) ? UCS_INPROGRESS : UCS_PTR_RAW_STATUS(result);
}

static ucs_status_t without_request(ucs_status_ptr_t result)
{
    if (UCS_PTR_IS_PTR(result)) {
        ucp_request_free(result);
    }
    return status_of(result);
}

EXPORT ucs_status_ptr_t ucp_tag_send_nb(ucp_ep_h ep, const void *buffer, size_t count, ucp_datatype_t type,
                                        ucp_tag_t tag, ucp_send_callback_t cb)
{
    UNLESS_RECORDING(UCP_OF_EP(ep), ucp_tag_send_nbx, ucp_tag_send_nb(ep, buffer, count, type, tag, cb))
    return ucp_tag_send_nbx(ep, buffer, count, tag,
                            PARAM(TYPED | CALLBACK, .datatype = type, .cb.send = (void *)cb));
}

EXPORT ucs_status_t ucp_tag_send_nbr(ucp_ep_h ep, const void *buffer, size_t count, ucp_datatype_t type,
                                     ucp_tag_t tag, void *request)
{
    UNLESS_RECORDING(UCP_OF_EP(ep), ucp_tag_send_nbx, ucp_tag_send_nbr(ep, buffer, count, type, tag, request))
    return status_of(ucp_tag_send_nbx(
        ep, buffer, count, tag,
        PARAM(TYPED | OWN_REQUEST | UCP_OP_ATTR_FLAG_FAST_CMPL, .datatype = type, .request = request)));
}

EXPORT ucs_status_ptr_t ucp_tag_send_sync_nb(ucp_ep_h ep, const void *buffer, size_t count,
                                             ucp_datatype_t type, ucp_tag_t tag, ucp_send_callback_t cb)
{
    UNLESS_RECORDING(UCP_OF_EP(ep), ucp_tag_send_sync_nbx,
                     ucp_tag_send_sync_nb(ep, buffer, count, type, tag, cb))
    return ucp_tag_send_sync_nbx(ep, buffer, count, tag,
                                 PARAM(TYPED | CALLBACK, .datatype = type, .cb.send = (void *)cb));
}

EXPORT ucs_status_ptr_t ucp_tag_recv_nb(ucp_worker_h worker, void *buffer, size_t count, ucp_datatype_t type,
                                        ucp_tag_t tag, ucp_tag_t mask, ucp_tag_recv_callback_t cb)
{
    UNLESS_RECORDING(UCP_OF_WORKER(worker), ucp_tag_recv_nbx,
                     ucp_tag_recv_nb(worker, buffer, count, type, tag, mask, cb))
    return ucp_tag_recv_nbx(worker, buffer, count, tag, mask,
                            PARAM(TYPED | CALLBACK | DEFERRED, .datatype = type, .cb.recv = (void *)cb));
}

EXPORT ucs_status_t ucp_tag_recv_nbr(ucp_worker_h worker, void *buffer, size_t count, ucp_datatype_t type,
                                     ucp_tag_t tag, ucp_tag_t mask, void *request)
{
    UNLESS_RECORDING(UCP_OF_WORKER(worker), ucp_tag_recv_nbx,
                     ucp_tag_recv_nbr(worker, buffer, count, type, tag, mask, request))
    ucs_status_ptr_t result =
        ucp_tag_recv_nbx(worker, buffer, count, tag, mask,
                         PARAM(TYPED | OWN_REQUEST | DEFERRED, .datatype = type, .request = request));
    return UCS_PTR_IS_ERR(result) ? UCS_PTR_STATUS(result) : UCS_OK;
}

EXPORT ucs_status_ptr_t ucp_tag_msg_recv_nb(ucp_worker_h worker, void *buffer, size_t count,
                                            ucp_datatype_t type, ucp_tag_message_h message,
                                            ucp_tag_recv_callback_t cb)
{
    UNLESS_RECORDING(UCP_OF_WORKER(worker), ucp_tag_msg_recv_nbx,
                     ucp_tag_msg_recv_nb(worker, buffer, count, type, message, cb))
    return ucp_tag_msg_recv_nbx(worker, buffer, count, message,
                                PARAM(TYPED | CALLBACK | DEFERRED, .datatype = type, .cb.recv = (void *)cb));
}

EXPORT ucs_status_ptr_t ucp_am_send_nb(ucp_ep_h ep, uint16_t id, const void *buffer, size_t count,
                                       ucp_datatype_t type, ucp_send_callback_t cb, unsigned flags)
{
    UNLESS_RECORDING(UCP_OF_EP(ep), ucp_am_send_nbx, ucp_am_send_nb(ep, id, buffer, count, type, cb, flags))
    return ucp_am_send_nbx(ep, id, NULL, 0, buffer, count,
                           PARAM(TYPED | CALLBACK | FLAGS, .datatype = type, .cb.send = (void *)cb,
                                 .flags = flags | UCP_AM_SEND_FLAG_EAGER));
}

EXPORT ucs_status_ptr_t ucp_stream_send_nb(ucp_ep_h ep, const void *buffer, size_t count, ucp_datatype_t type,
                                           ucp_send_callback_t cb, unsigned flags)
{
    UNLESS_RECORDING(UCP_OF_EP(ep), ucp_stream_send_nbx,
                     ucp_stream_send_nb(ep, buffer, count, type, cb, flags))
    return ucp_stream_send_nbx(
        ep, buffer, count,
        PARAM(TYPED | CALLBACK | FLAGS, .datatype = type, .cb.send = (void *)cb, .flags = flags));
}

EXPORT ucs_status_ptr_t ucp_stream_recv_nb(ucp_ep_h ep, void *buffer, size_t count, ucp_datatype_t type,
                                           ucp_stream_recv_callback_t cb, size_t *length, unsigned flags)
{
    UNLESS_RECORDING(UCP_OF_EP(ep), ucp_stream_recv_nbx,
                     ucp_stream_recv_nb(ep, buffer, count, type, cb, length, flags))
    return ucp_stream_recv_nbx(
        ep, buffer, count, length,
        PARAM(TYPED | CALLBACK | FLAGS, .datatype = type, .cb.recv_stream = (void *)cb, .flags = flags));
}

EXPORT ucs_status_ptr_t ucp_put_nb(ucp_ep_h ep, const void *buffer, size_t length, uint64_t address,
                                   ucp_rkey_h rkey, ucp_send_callback_t cb)
{
    UNLESS_RECORDING(UCP_OF_EP(ep), ucp_put_nbx, ucp_put_nb(ep, buffer, length, address, rkey, cb))
    return ucp_put_nbx(ep, buffer, length, address, rkey, PARAM(CALLBACK, .cb.send = (void *)cb));
}

EXPORT ucs_status_t ucp_put_nbi(ucp_ep_h ep, const void *buffer, size_t length, uint64_t address,
                                ucp_rkey_h rkey)
{
    UNLESS_RECORDING(UCP_OF_EP(ep), ucp_put_nbx, ucp_put_nbi(ep, buffer, length, address, rkey))
    return without_request(ucp_put_nbx(ep, buffer, length, address, rkey, PARAM(0)));
}

EXPORT ucs_status_ptr_t ucp_get_nb(ucp_ep_h ep, void *buffer, size_t length, uint64_t address,
                                   ucp_rkey_h rkey, ucp_send_callback_t cb)
{
    UNLESS_RECORDING(UCP_OF_EP(ep), ucp_get_nbx, ucp_get_nb(ep, buffer, length, address, rkey, cb))
    return ucp_get_nbx(ep, buffer, length, address, rkey, PARAM(CALLBACK, .cb.send = (void *)cb));
}

EXPORT ucs_status_t ucp_get_nbi(ucp_ep_h ep, void *buffer, size_t length, uint64_t address, ucp_rkey_h rkey)
{
    UNLESS_RECORDING(UCP_OF_EP(ep), ucp_get_nbx, ucp_get_nbi(ep, buffer, length, address, rkey))
    return without_request(ucp_get_nbx(ep, buffer, length, address, rkey, PARAM(0)));
}

EXPORT ucs_status_ptr_t ucp_atomic_fetch_nb(ucp_ep_h ep, ucp_atomic_fetch_op_t opcode, uint64_t value,
                                            void *result, size_t size, uint64_t address, ucp_rkey_h rkey,
                                            ucp_send_callback_t cb)
{
    UNLESS_RECORDING(UCP_OF_EP(ep), ucp_atomic_op_nbx,
                     ucp_atomic_fetch_nb(ep, opcode, value, result, size, address, rkey, cb))
    return ucp_atomic_op_nbx(ep, (ucp_atomic_op_t)opcode, &value, 1, address, rkey,
                             PARAM(TYPED | CALLBACK | UCP_OP_ATTR_FIELD_REPLY_BUFFER,
                                   .datatype = ucp_dt_make_contig(size), .cb.send = (void *)cb,
                                   .reply_buffer = result));
}

EXPORT ucs_status_ptr_t ucp_ep_flush_nb(ucp_ep_h ep, unsigned flags, ucp_send_callback_t cb)
{
    UNLESS_RECORDING(UCP_OF_EP(ep), ucp_ep_flush_nbx, ucp_ep_flush_nb(ep, flags, cb))
    return ucp_ep_flush_nbx(ep, PARAM(CALLBACK, .cb.send = (void *)cb));
}

EXPORT ucs_status_ptr_t ucp_worker_flush_nb(ucp_worker_h worker, unsigned flags, ucp_send_callback_t cb)
{
    UNLESS_RECORDING(UCP_OF_WORKER(worker), ucp_worker_flush_nbx, ucp_worker_flush_nb(worker, flags, cb))
    return ucp_worker_flush_nbx(worker, PARAM(CALLBACK, .cb.send = (void *)cb));
}

/* The blocking calls differ between versions, so UCX runs them. They get a record if no inner hook made one.
 */
struct blocking {
    struct thread *thread;
    uint64_t ops_begun, start;
};

static struct blocking block(void)
{
    struct thread *thread = observer();
    return thread ? (struct blocking){thread, thread->ops_begun, ticks()} : (struct blocking){0};
}

static ucs_status_t unblock(struct blocking call, enum op_kind kind, uint32_t object, uint8_t flags,
                            size_t nbytes, ucs_status_t status)
{
    if (call.thread && observer() && (kind == OP_FLUSH || call.thread->ops_begun == call.ops_begun)) {
        op_whole(call.thread,
                 (struct op_record){
                     .kind = kind, .start = call.start, .object = object, .flags = flags, .status = status},
                 nbytes, ticks());
    }
    return status;
}

EXPORT ucs_status_t ucp_put(ucp_ep_h ep, const void *buffer, size_t length, uint64_t address, ucp_rkey_h rkey)
{
    struct blocking call = block();
    return unblock(call, OP_PUT, key_of(ep), 0, length,
                   UCP_OF_EP(ep)->ucp_put(ep, buffer, length, address, rkey));
}

EXPORT ucs_status_t ucp_get(ucp_ep_h ep, void *buffer, size_t length, uint64_t address, ucp_rkey_h rkey)
{
    struct blocking call = block();
    return unblock(call, OP_GET, key_of(ep), 0, length,
                   UCP_OF_EP(ep)->ucp_get(ep, buffer, length, address, rkey));
}

EXPORT ucs_status_t ucp_atomic_post(ucp_ep_h ep, ucp_atomic_post_op_t opcode, uint64_t value, size_t size,
                                    uint64_t address, ucp_rkey_h rkey)
{
    struct blocking call = block();
    return unblock(call, OP_ATOMIC, key_of(ep), 0, size,
                   UCP_OF_EP(ep)->ucp_atomic_post(ep, opcode, value, size, address, rkey));
}

EXPORT ucs_status_t ucp_ep_flush(ucp_ep_h ep)
{
    struct blocking call = block();
    return unblock(call, OP_FLUSH, key_of(ep), 0, UNKNOWN_BYTES, UCP_OF_EP(ep)->ucp_ep_flush(ep));
}

EXPORT ucs_status_t ucp_worker_flush(ucp_worker_h worker)
{
    struct blocking call = block();
    return unblock(call, OP_FLUSH, worker_id(worker), OP_ON_WORKER, UNKNOWN_BYTES,
                   UCP_OF_WORKER(worker)->ucp_worker_flush(worker));
}
