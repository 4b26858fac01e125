/* Hooks for UCP's operations. Each is a jump to UCX below level profile. */
#include "hooks/shortcut.h"
#include "totals/repeats.h"

/* Keeps the recording half, and its stack frame, out of the exported function. */
#define RECORDING __attribute__((noinline)) ucs_status_ptr_t

INLINE struct op_record on_ep(enum op_kind kind, ucp_ep_h ep, uint64_t tag, uint8_t flags)
{
    return (struct op_record){.kind = kind, .object = key_of(ep), .tag = tag, .flags = flags};
}

INLINE struct op_record on_worker(enum op_kind kind, ucp_worker_h worker, uint64_t tag, const void *handle)
{
    return (struct op_record){.kind = kind,
                              .object = worker_id(worker),
                              .tag = tag,
                              .link = key_of(handle),
                              .flags = OP_ON_WORKER | (handle ? OP_FROM_HANDLE : 0)};
}

RECORDING record_tag_send(ucp_ep_h ep, const void *buffer, size_t count, ucp_tag_t tag,
                          const ucp_request_param_t *param)
{
    struct ucp_library *ucp = UCP_OF_EP(ep);
    struct thread *thread = observer();
    if (!thread) {
        return ucp->ucp_tag_send_nbx(ep, buffer, count, tag, param);
    }
    struct op op;
    op_open(&op, thread, ucp, on_ep(OP_TAG_SEND, ep, tag, 0), buffer, count, param, op_on_sent);
    return op_close(&op, ucp->ucp_tag_send_nbx(ep, buffer, count, tag, op.param));
}

EXPORT ucs_status_ptr_t ucp_tag_send_nbx(ucp_ep_h ep, const void *buffer, size_t count, ucp_tag_t tag,
                                         const ucp_request_param_t *param)
{
    struct ucp_library *ucp = only_ucp;
    int now = level();
    if (UNLIKELY(!ucp)) {
        return record_tag_send(ep, buffer, count, tag, param);
    }
    if (LIKELY(now < LEVEL_PROFILE)) {
        return ucp->ucp_tag_send_nbx(ep, buffer, count, tag, param);
    }
    struct thread *thread;
    if (now == LEVEL_PROFILE && (thread = repeater(param, false, count, CALLER()))) {
        return repeat_send(ep, buffer, count, tag, param, thread);
    }
    return now == LEVEL_EVENTS ? shortcut_send(ep, buffer, count, tag, param, ucp)
                               : record_tag_send(ep, buffer, count, tag, param);
}

EXPORT ucs_status_ptr_t ucp_tag_send_sync_nbx(ucp_ep_h ep, const void *buffer, size_t count, ucp_tag_t tag,
                                              const ucp_request_param_t *param)
{
    struct ucp_library *ucp = UCP_OF_EP(ep);
    struct thread *thread = observer();
    if (!thread) {
        return ucp->ucp_tag_send_sync_nbx(ep, buffer, count, tag, param);
    }
    struct op op;
    op_open(&op, thread, ucp, on_ep(OP_TAG_SEND, ep, tag, OP_SYNC), buffer, count, param, op_on_sent);
    return op_close(&op, ucp->ucp_tag_send_sync_nbx(ep, buffer, count, tag, op.param));
}

/* A receive that completes inside its call has no callback: `info` asks UCX what it matched. */
INLINE void ask_for_info(struct op *op, ucp_tag_recv_info_t *info)
{
    info->length = UNKNOWN_BYTES;
    if (LIKELY(op->slot)) {
        op->ours.op_attr_mask |= UCP_OP_ATTR_FIELD_RECV_INFO;
        op->ours.recv_info.tag_info = info;
    }
}

INLINE ucs_status_ptr_t close_receive(struct op *op, ucs_status_ptr_t result,
                                      const ucp_request_param_t *param, const ucp_tag_recv_info_t *told,
                                      const ucp_tag_recv_info_t *peeked)
{
    if (told->length != UNKNOWN_BYTES && param->op_attr_mask & UCP_OP_ATTR_FIELD_RECV_INFO) {
        *param->recv_info.tag_info = *told;
    }
    const ucp_tag_recv_info_t *info = told->length != UNKNOWN_BYTES ? told : peeked;
    if (info) {
        op_note_match(op->record, result, info);
    }
    return op_close(op, result);
}

RECORDING record_tag_recv(ucp_worker_h worker, void *buffer, size_t count, ucp_tag_t tag, ucp_tag_t mask,
                          const ucp_request_param_t *param)
{
    struct ucp_library *ucp = UCP_OF_WORKER(worker);
    struct thread *thread = observer();
    if (!thread) {
        return ucp->ucp_tag_recv_nbx(worker, buffer, count, tag, mask, param);
    }
    struct op op;
    ucp_tag_recv_info_t told, peeked;
    struct worker *known = worker_find(worker);
    if (!thread->totals.on) {
        worker_before_matching(known);
    }
    bool one_thread = known && !(known->facts.flags & OBJECT_SHARED);
    /* Before 1.16 UCX does not tell. A look at the queue does, unless another thread may take the message. */
    bool seen = UNLIKELY(ucp->receives_silently) && one_thread &&
                !(param->op_attr_mask & UCP_OP_ATTR_FLAG_NO_IMM_CMPL) &&
                ucp->ucp_tag_probe_nb(worker, tag, mask, 0, &peeked);
    struct op_record fields = on_worker(OP_TAG_RECV, worker, tag, NULL);
    fields.ignored = ~mask;
    op_open(&op, thread, ucp, fields, buffer, count, param, op_on_tag_received);
    op.one_thread = one_thread;
    ask_for_info(&op, &told);
    return close_receive(&op, ucp->ucp_tag_recv_nbx(worker, buffer, count, tag, mask, op.param), param, &told,
                         seen ? &peeked : NULL);
}

EXPORT ucs_status_ptr_t ucp_tag_recv_nbx(ucp_worker_h worker, void *buffer, size_t count, ucp_tag_t tag,
                                         ucp_tag_t mask, const ucp_request_param_t *param)
{
    struct ucp_library *ucp = only_ucp;
    int now = level();
    if (LIKELY(ucp && now < LEVEL_PROFILE)) {
        return ucp->ucp_tag_recv_nbx(worker, buffer, count, tag, mask, param);
    }
    if (now == LEVEL_PROFILE && ucp && repeater(param, true, count, CALLER())) {
        return repeat_receive(worker, buffer, count, tag, mask, param);
    }
    return now == LEVEL_EVENTS ? shortcut_receive(worker, buffer, count, tag, mask, param)
                               : record_tag_recv(worker, buffer, count, tag, mask, param);
}

EXPORT ucp_tag_message_h ucp_tag_probe_nb(ucp_worker_h worker, ucp_tag_t tag, ucp_tag_t mask, int remove,
                                          ucp_tag_recv_info_t *info)
{
    if (remove && recorder()) {
        worker_before_matching(worker_find(worker));
    }
    ucp_tag_message_h message = UCP_OF_WORKER(worker)->ucp_tag_probe_nb(worker, tag, mask, remove, info);
    struct thread *thread = message && remove ? observer() : NULL;
    if (thread && thread->totals.on) {
        totals_note_descriptor(message, info->length, true);
    } else if (thread) {
        mark(thread, (struct mark_record){.kind = MARK_CLAIM,
                                          .start = ticks(),
                                          .value = info->sender_tag,
                                          .ref = key_of(message),
                                          .worker = worker_id(worker)});
    }
    return message;
}

EXPORT ucs_status_ptr_t ucp_tag_msg_recv_nbx(ucp_worker_h worker, void *buffer, size_t count,
                                             ucp_tag_message_h message, const ucp_request_param_t *param)
{
    struct ucp_library *ucp = UCP_OF_WORKER(worker);
    struct thread *thread = observer();
    if (!thread) {
        return ucp->ucp_tag_msg_recv_nbx(worker, buffer, count, message, param);
    }
    struct op op;
    ucp_tag_recv_info_t told;
    op_open(&op, thread, ucp, on_worker(OP_TAG_RECV, worker, 0, message), buffer, count, param,
            op_on_tag_received);
    ask_for_info(&op, &told);
    ucp_tag_recv_info_t probed = {.length = UNKNOWN_BYTES};
    bool recalled = op.pending && totals_recall_descriptor(message, &probed.length);
    return close_receive(&op, ucp->ucp_tag_msg_recv_nbx(worker, buffer, count, message, op.param), param,
                         &told, recalled ? &probed : NULL);
}

EXPORT ucs_status_ptr_t ucp_am_send_nbx(ucp_ep_h ep, unsigned id, const void *header, size_t header_length,
                                        const void *buffer, size_t count, const ucp_request_param_t *param)
{
    struct ucp_library *ucp = UCP_OF_EP(ep);
    struct thread *thread = observer();
    if (!thread) {
        return ucp->ucp_am_send_nbx(ep, id, header, header_length, buffer, count, param);
    }
    struct op op;
    op_open(&op, thread, ucp, on_ep(OP_AM_SEND, ep, id, 0), buffer, count, param, op_on_sent);
    return op_close(&op, ucp->ucp_am_send_nbx(ep, id, header, header_length, buffer, count, op.param));
}

EXPORT ucs_status_ptr_t ucp_am_recv_data_nbx(ucp_worker_h worker, void *descriptor, void *buffer,
                                             size_t count, const ucp_request_param_t *param)
{
    struct ucp_library *ucp = UCP_OF_WORKER(worker);
    struct thread *thread = observer();
    size_t length = UNKNOWN_BYTES;
    if (!thread || (thread->totals.on && !totals_recall_descriptor(descriptor, &length))) {
        return ucp->ucp_am_recv_data_nbx(worker, descriptor, buffer, count, param);
    }
    struct op op;
    op_open(&op, thread, ucp, on_worker(OP_AM_RECV, worker, 0, descriptor), buffer, count, param,
            op_on_received);
    ucs_status_ptr_t result = ucp->ucp_am_recv_data_nbx(worker, descriptor, buffer, count, op.param);
    if (op.pending && !result) {
        op.record->nbytes = length;
    }
    return op_close(&op, result);
}

EXPORT ucs_status_ptr_t ucp_stream_send_nbx(ucp_ep_h ep, const void *buffer, size_t count,
                                            const ucp_request_param_t *param)
{
    struct ucp_library *ucp = UCP_OF_EP(ep);
    struct thread *thread = observer();
    if (!thread) {
        return ucp->ucp_stream_send_nbx(ep, buffer, count, param);
    }
    struct op op;
    op_open(&op, thread, ucp, on_ep(OP_STREAM_SEND, ep, 0, 0), buffer, count, param, op_on_sent);
    return op_close(&op, ucp->ucp_stream_send_nbx(ep, buffer, count, op.param));
}

EXPORT ucs_status_ptr_t ucp_stream_recv_nbx(ucp_ep_h ep, void *buffer, size_t count, size_t *length,
                                            const ucp_request_param_t *param)
{
    struct ucp_library *ucp = UCP_OF_EP(ep);
    struct thread *thread = observer();
    if (!thread) {
        return ucp->ucp_stream_recv_nbx(ep, buffer, count, length, param);
    }
    struct op op;
    op_open(&op, thread, ucp, on_ep(OP_STREAM_RECV, ep, 0, 0), buffer, count, param, op_on_received);
    ucs_status_ptr_t result = ucp->ucp_stream_recv_nbx(ep, buffer, count, length, op.param);
    if (!result) {
        op.record->nbytes = *length;
    }
    return op_close(&op, result);
}

/* A poll: only a call that returns data is an operation. */
EXPORT ucs_status_ptr_t ucp_stream_recv_data_nb(ucp_ep_h ep, size_t *length)
{
    ucs_status_ptr_t data = UCP_OF_EP(ep)->ucp_stream_recv_data_nb(ep, length);
    struct thread *thread = UCS_PTR_IS_PTR(data) ? observer() : NULL;
    if (thread) {
        struct op_record fields = on_ep(OP_STREAM_RECV, ep, 0, 0);
        fields.start = ticks();
        op_whole(thread, fields, *length, fields.start);
    }
    return data;
}

EXPORT ucs_status_ptr_t ucp_put_nbx(ucp_ep_h ep, const void *buffer, size_t count, uint64_t address,
                                    ucp_rkey_h rkey, const ucp_request_param_t *param)
{
    struct ucp_library *ucp = UCP_OF_EP(ep);
    struct thread *thread = observer();
    if (!thread) {
        return ucp->ucp_put_nbx(ep, buffer, count, address, rkey, param);
    }
    struct op op;
    op_open(&op, thread, ucp, on_ep(OP_PUT, ep, 0, 0), buffer, count, param, op_on_sent);
    return op_close(&op, ucp->ucp_put_nbx(ep, buffer, count, address, rkey, op.param));
}

EXPORT ucs_status_ptr_t ucp_get_nbx(ucp_ep_h ep, void *buffer, size_t count, uint64_t address,
                                    ucp_rkey_h rkey, const ucp_request_param_t *param)
{
    struct ucp_library *ucp = UCP_OF_EP(ep);
    struct thread *thread = observer();
    if (!thread) {
        return ucp->ucp_get_nbx(ep, buffer, count, address, rkey, param);
    }
    struct op op;
    op_open(&op, thread, ucp, on_ep(OP_GET, ep, 0, 0), buffer, count, param, op_on_sent);
    return op_close(&op, ucp->ucp_get_nbx(ep, buffer, count, address, rkey, op.param));
}

EXPORT ucs_status_ptr_t ucp_atomic_op_nbx(ucp_ep_h ep, ucp_atomic_op_t opcode, const void *buffer,
                                          size_t count, uint64_t address, ucp_rkey_h rkey,
                                          const ucp_request_param_t *param)
{
    struct ucp_library *ucp = UCP_OF_EP(ep);
    struct thread *thread = observer();
    if (!thread) {
        return ucp->ucp_atomic_op_nbx(ep, opcode, buffer, count, address, rkey, param);
    }
    struct op op;
    op_open(&op, thread, ucp, on_ep(OP_ATOMIC, ep, 0, 0), buffer, count, param, op_on_sent);
    /* UCX frees a pending one that fetches nothing and returns UCS_OK, so no callback of ours is left. */
    return op_close(&op, ucp->ucp_atomic_op_nbx(ep, opcode, buffer, count, address, rkey, op.param));
}

EXPORT ucs_status_ptr_t ucp_ep_flush_nbx(ucp_ep_h ep, const ucp_request_param_t *param)
{
    struct ucp_library *ucp = UCP_OF_EP(ep);
    struct thread *thread = observer();
    if (!thread) {
        return ucp->ucp_ep_flush_nbx(ep, param);
    }
    struct op op;
    op_open(&op, thread, ucp, on_ep(OP_FLUSH, ep, 0, 0), NULL, 0, param, op_on_sent);
    return op_close(&op, ucp->ucp_ep_flush_nbx(ep, op.param));
}

EXPORT ucs_status_ptr_t ucp_worker_flush_nbx(ucp_worker_h worker, const ucp_request_param_t *param)
{
    struct ucp_library *ucp = UCP_OF_WORKER(worker);
    struct thread *thread = observer();
    if (!thread) {
        return ucp->ucp_worker_flush_nbx(worker, param);
    }
    struct op op;
    op_open(&op, thread, ucp, on_worker(OP_FLUSH, worker, 0, NULL), NULL, 0, param, op_on_sent);
    return op_close(&op, ucp->ucp_worker_flush_nbx(worker, op.param));
}
