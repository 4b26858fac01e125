#include "hooks/shortcut.h"

/* Whether the call needs nothing that could take a call of its own. Sets `place` as `place_of_op` would. */
INLINE bool is_plain(const struct thread *thread, const ucp_request_param_t *param, const void *caller,
                     uint32_t *place)
{
    enum {
        PLAIN = UCP_OP_ATTR_FIELD_REQUEST | UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA |
            UCP_OP_ATTR_FIELD_DATATYPE | UCP_OP_ATTR_FLAG_NO_IMM_CMPL | UCP_OP_ATTR_FLAG_FAST_CMPL |
            UCP_OP_ATTR_FLAG_MULTI_SEND,
    };
    if (UNLIKELY(!can_hurry(thread, STREAM_OP) || param->op_attr_mask & ~PLAIN || needs_hold(param) ||
                 device_domains || !thread->free_slots || thread->frame.kind != IN_NOTHING)) {
        return false;
    }
    *place = 0;
    if (thread->calls.open) {
        return true;
    }
    uint32_t site = site_at_once(caller);
    *place = with_region(thread, site);
    return site;
}

/* `fields` holds all that is known before the call. Returns the slot, which `ours` names. */
INLINE struct slot *begin(struct thread *thread, struct op_record fields, enum frame_kind frame,
                          ucp_request_param_t *ours, const ucp_request_param_t *param, void *callback)
{
    struct op_record *record = writer_take_open(&thread->writer, STREAM_OP, sizeof(*record));
    record->tag = fields.tag;
    record->ignored = fields.ignored;
    record->nbytes = fields.nbytes;
    record->posted = record->end = UNSET;
    record->link = 0;
    record->object = fields.object;
    record->site = fields.site;
    record->sequence = record->kind = 0;
    record->status = UCS_INPROGRESS;
    record->memory = UCS_MEMORY_TYPE_HOST;
    record->flags = fields.flags;
    thread->ops_begun++;
    thread->frame.cause = record;
    thread->frame.kind = frame;

    uint32_t mask = param->op_attr_mask;
    struct slot *slot = thread->free_slots;
    thread->free_slots = slot->next;
    slot->record = record;
    slot->generation = thread->writer.generation;
    slot->released = 0;
    slot->request = slot->callback = slot->hold = NULL;
    if (mask & UCP_OP_ATTR_FIELD_CALLBACK) {
        slot->callback = param->cb.send;
        slot->user_data = mask & UCP_OP_ATTR_FIELD_USER_DATA ? param->user_data : NULL;
    }
    ours->op_attr_mask = mask | UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA |
                         (fields.kind == OP_TAG_RECV ? UCP_OP_ATTR_FIELD_RECV_INFO : 0);
    ours->request = param->request;
    ours->datatype = param->datatype;
    ours->cb.send = callback;
    ours->user_data = slot;
    record->start = counter();
    COMMIT(record->kind, fields.kind);
    return slot;
}

INLINE ucs_status_ptr_t end(struct slot *slot, bool receives, ucs_status_ptr_t result)
{
    uint64_t now = counter();
    /* Field by field: the rest is large, and not read. */
    struct op op;
    op.thread = slot->owner;
    op.record = slot->record;
    op.slot = slot;
    op.one_thread = receives;
    op.buffer = NULL;
    op.outer = (struct frame){0};
    return op_close_at(&op, result, now);
}

ucs_status_ptr_t shortcut_send(ucp_ep_h ep, const void *buffer, size_t count, ucp_tag_t tag,
                               const ucp_request_param_t *param, const struct ucp_library *ucp)
{
    struct thread *thread = this_thread;
    struct op_record fields = {.kind = OP_TAG_SEND, .object = key_of(ep), .tag = tag};
    ucp_datatype_t type = datatype_of(param);
    if (UNLIKELY(type & UCP_DATATYPE_CLASS_MASK || !is_plain(thread, param, CALLER(), &fields.site))) {
        return record_tag_send(ep, buffer, count, tag, param);
    }
    ucp_request_param_t ours;
    fields.nbytes = count * (type >> UCP_DATATYPE_SHIFT);
    struct slot *slot = begin(thread, fields, IN_TAG_SEND, &ours, param, op_on_sent);
    return end(slot, false, ucp->ucp_tag_send_nbx(ep, buffer, count, tag, &ours));
}

/* Whatever the program's callback posts has causes of its own. */
static __attribute__((noinline)) void call_back(void *request, struct thread *thread,
                                                const ucp_tag_recv_info_t *info, const struct slot *slot)
{
    struct frame outer = thread->frame;
    thread->frame = (struct frame){0};
    ((ucp_tag_recv_nbx_callback_t)slot->callback)(request, UCS_OK, info, slot->user_data);
    thread->frame = outer;
}

/* For a small message that comes in one packet after the call has returned. */
static void on_received(void *request, ucs_status_t status, const ucp_tag_recv_info_t *info, void *data)
{
    struct slot *slot = data;
    struct thread *thread = slot->owner;
    const struct arrival_record *arrival = thread->frame.cause;
    if (UNLIKELY(thread != this_thread || slot->generation != session.generation || status != UCS_OK ||
                 !slot->released || (uintptr_t)__atomic_load_n(&slot->request, __ATOMIC_ACQUIRE) & 1 ||
                 thread->frame.kind != IN_ARRIVAL || arrival->packet != PACKET_EAGER_ONLY ||
                 info->length > INSTANT_COPY)) {
        op_on_tag_received(request, status, info, slot);
        return;
    }
    struct op_record *record = slot->record;
    record->tag = info->sender_tag;
    record->nbytes = info->length;
    record->link = ref_of(thread, arrival);
    record->flags = OP_ON_WORKER | OP_TAG_KNOWN | OP_DELIVERED;
    record->end = since(record->start, arrival->start);
    COMMIT(record->status, UCS_OK);
    record_close(record);
    slot_give_back(slot, thread);
    if (slot->callback) {
        call_back(request, thread, info, slot);
    }
}

ucs_status_ptr_t shortcut_receive(ucp_worker_h handle, void *buffer, size_t count, ucp_tag_t tag,
                                  ucp_tag_t mask, const ucp_request_param_t *param)
{
    struct thread *thread = this_thread;
    struct op_record fields = {
        .kind = OP_TAG_RECV, .tag = tag, .ignored = ~mask, .nbytes = UNKNOWN_BYTES, .flags = OP_ON_WORKER};
    const struct worker *worker = thread ? thread->last_worker : NULL;
    if (UNLIKELY(!worker || worker->handle != handle || !handle || worker->backlog_unknown ||
                 worker->facts.flags & OBJECT_SHARED ||
                 (worker->ucp->receives_silently && !(param->op_attr_mask & UCP_OP_ATTR_FLAG_NO_IMM_CMPL)) ||
                 !is_plain(thread, param, CALLER(), &fields.site))) {
        return record_tag_recv(handle, buffer, count, tag, mask, param);
    }
    ucp_request_param_t ours;
    ucp_tag_recv_info_t told;
    told.length = UNKNOWN_BYTES;
    ours.recv_info.tag_info = &told;
    fields.object = worker->facts.id;
    struct slot *slot = begin(thread, fields, IN_OP, &ours, param, on_received);
    ucs_status_ptr_t result = worker->ucp->ucp_tag_recv_nbx(handle, buffer, count, tag, mask, &ours);
    if (told.length != UNKNOWN_BYTES) {
        op_note_match(slot->record, result, &told);
    }
    return end(slot, true, result);
}
