/* The steps that every hook of a UCP operation takes: open, call UCX with our callback, close. */
#pragma once

#include "context/sites.h"
#include "hooks/objects.h"
#include "hooks/slot.h"
#include "totals/ops.h"

#include <string.h>

#pragma GCC visibility push(hidden)

#define UNKNOWN_BYTES UNSET

/* Copying this much to host memory takes less time than reading the clock again. */
enum { INSTANT_COPY = 256 };

struct op {
    struct thread *thread;
    struct ucp_library *ucp;
    struct op_record *record;
    struct slot *slot;
    bool one_thread;    /* its callback cannot run while its call returns */
    const void *buffer; /* set if its type of memory is still to be found */
    struct frame outer;
    const ucp_request_param_t *param; /* what to pass on */
    ucp_request_param_t ours;
    /* At level profile. The hooks write what a receive got to `stand_in`. */
    unsigned generation;
    struct pending *pending;
    struct pending unfollowed;
    struct op_record stand_in;
};

void op_on_sent(void *request, ucs_status_t status, void *slot);
void op_on_tag_received(void *request, ucs_status_t status, const ucp_tag_recv_info_t *info, void *slot);
void op_on_received(void *request, ucs_status_t status, size_t length, void *slot);
size_t op_iov_bytes(const ucp_dt_iov_t *iov, size_t count);
void op_note_memory(struct op *op, const void *buffer, const ucp_request_param_t *param);
uint8_t op_detect_memory(const struct op *op);
/* For calls that are over when they return. */
void op_whole(struct thread *thread, struct op_record fields, size_t nbytes, uint64_t end);

/* Makes tests of a request that the caller owns wait for our callback. NULL if too many are held. */
void **request_hold(void *request);

INLINE bool needs_hold(const ucp_request_param_t *param)
{
    return param->op_attr_mask & UCP_OP_ATTR_FIELD_REQUEST && threads_share_workers;
}

/* After this, the request's memory may be the program's again. */
INLINE void request_let_go(struct slot *slot)
{
    if (UNLIKELY(slot->hold)) {
        COMMIT(*slot->hold, NULL);
        slot->hold = NULL;
    }
}

INLINE ucp_datatype_t datatype_of(const ucp_request_param_t *param)
{
    return param->op_attr_mask & UCP_OP_ATTR_FIELD_DATATYPE ? param->datatype : ucp_dt_make_contig(1);
}

/* Only the program's own callbacks could size a generic datatype; the reader takes that from the packets. */
INLINE size_t payload_bytes(const void *buffer, size_t count, const ucp_request_param_t *param)
{
    ucp_datatype_t datatype = datatype_of(param);
    switch (datatype & UCP_DATATYPE_CLASS_MASK) {
    case UCP_DATATYPE_CONTIG:
        return count * (datatype >> UCP_DATATYPE_SHIFT);
    case UCP_DATATYPE_IOV:
        return op_iov_bytes(buffer, count);
    default:
        return UNKNOWN_BYTES;
    }
}

/* Replaces the caller's callback with `callback`, in a copy of its parameters. */
INLINE void op_follow(struct op *op, const ucp_request_param_t *param, void *callback)
{
    enum {
        OLD_FIELDS = UCP_OP_ATTR_FIELD_REMOTE_DATATYPE - 1,
        REMOTE = UCP_OP_ATTR_FIELD_REMOTE_DATATYPE | UCP_OP_ATTR_FIELD_REMOTE |
            UCP_OP_ATTR_FIELD_REMOTE_COUNT,
        FLAGS = UCP_OP_ATTR_FLAG_NO_IMM_CMPL | UCP_OP_ATTR_FLAG_FAST_CMPL | UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL |
            UCP_OP_ATTR_FLAG_MULTI_SEND,
    };
    uint32_t mask = param->op_attr_mask;
    /* A bit that is not known may name a field beyond the end of our struct. */
    struct slot *slot = op->slot =
        mask & ~(OLD_FIELDS | REMOTE | FLAGS) ? NULL : slot_take(op->thread, op->record);
    bool held = needs_hold(param);
    if (LIKELY(slot)) {
        slot->hold = UNLIKELY(held) ? request_hold(param->request) : NULL;
        if (UNLIKELY(held && !slot->hold)) {
            slot->record = NULL;
            slot_free(slot);
            slot = op->slot = NULL;
        }
    }
    if (UNLIKELY(!slot)) {
        op->param = param;
        return;
    }
    slot->request = NULL;
    slot->callback = mask & UCP_OP_ATTR_FIELD_CALLBACK ? (void *)param->cb.send : NULL;
    slot->user_data = mask & UCP_OP_ATTR_FIELD_USER_DATA ? param->user_data : NULL;
    /* Field by field, since the caller's struct ends wherever its own version of UCX ended it. */
    ucp_request_param_t *ours = &op->ours;
    ours->op_attr_mask = mask | UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA;
    ours->flags = param->flags;
    ours->request = param->request;
    ours->cb.send = callback;
    ours->datatype = param->datatype;
    ours->user_data = slot;
    ours->reply_buffer = param->reply_buffer;
    ours->memory_type = param->memory_type;
    ours->recv_info = param->recv_info;
    ours->memh = mask & UCP_OP_ATTR_FIELD_MEMH ? param->memh : NULL;
    if (UNLIKELY(mask & REMOTE)) {
        ours->remote_datatype = param->remote_datatype;
        ours->remote = param->remote;
        ours->remote_count = param->remote_count;
    }
    op->param = ours;
}

INLINE void op_open_counted(struct op *op, struct thread *thread, struct op_record fields, size_t nbytes,
                            const ucp_request_param_t *param, void *callback)
{
    op->thread = thread;
    op->generation = thread->writer.generation;
    op->record = NULL;
    op->one_thread = false;
    thread->ops_begun++;
    op_follow(op, param, callback);
    op->record = &op->stand_in;
    op->stand_in.kind = callback != op_on_sent;
    op->stand_in.nbytes = nbytes;
    op->pending = LIKELY(op->slot) ? &op->slot->pending : &op->unfollowed;
    op->outer = thread->frame;
    thread->frame = (struct frame){.cause = &op->pending->route, .kind = IN_COUNTED_OP};
    pending_begin(thread, op->pending, op_place(thread, fields.site),
                  fields.kind | (fields.flags & OP_SYNC ? TOTAL_SYNC : 0), nbytes);
}

/* `fields` holds the kind, object, tag, ignored bits, link and flags. */
INLINE void op_open(struct op *op, struct thread *thread, struct ucp_library *ucp, struct op_record fields,
                    const void *buffer, size_t count, const ucp_request_param_t *param, void *callback)
{
    bool control = fields.kind == OP_EP_CLOSE, no_data = control || fields.kind == OP_FLUSH;
    bool sends = callback == op_on_sent && !no_data;
    size_t nbytes = sends ? payload_bytes(buffer, count, param) : UNKNOWN_BYTES;
    /* Where the hook was called by another of ours, that frame is passed over like a library's. */
    fields.site = control ? 0 : place_of_op(thread, CALLER());
    if (thread->totals.on) {
        op_open_counted(op, thread, fields, nbytes, param, callback);
        return;
    }
    op->pending = NULL;
    struct op_record *record = append_open(thread, control ? STREAM_CONTROL : STREAM_OP, sizeof(*record));
    op->thread = thread;
    op->ucp = ucp;
    op->record = record;
    op->buffer = NULL;
    op->one_thread = false;
    thread->ops_begun++;
    record->tag = fields.tag;
    record->ignored = fields.ignored;
    record->nbytes = nbytes;
    record->posted = record->end = UNSET;
    record->object = fields.object;
    record->site = fields.site;
    record->link = fields.link;
    record->status = UCS_INPROGRESS;
    record->flags = fields.flags;
    record->memory = no_data ? MEMORY_UNSEEN : UCS_MEMORY_TYPE_HOST;
    if (UNLIKELY(param->op_attr_mask & UCP_OP_ATTR_FIELD_MEMORY_TYPE || device_domains) && buffer && count) {
        op_note_memory(op, buffer, param);
    }
    op_follow(op, param, callback);
    op->outer = enter(thread, fields.kind == OP_TAG_SEND ? IN_TAG_SEND : IN_OP, no_data ? NULL : record);
    record->start = ticks();
    COMMIT(record->kind, fields.kind);
}

/* The call has returned `request`, and lets go of its slot. */
INLINE void op_leave_open(const struct op *op, void *request)
{
    struct slot *slot = op->slot;
    if (__atomic_load_n(&slot->released, __ATOMIC_ACQUIRE)) {
        /* The program's callback may have freed the request, which may serve another operation by now. */
        slot_free(slot);
    } else {
        __atomic_store_n(&slot->request, request, __ATOMIC_RELAXED);
        if (op->one_thread) {
            slot->released = 1;
        } else {
            slot_release(slot);
        }
    }
}

INLINE ucs_status_ptr_t op_close_counted(struct op *op, ucs_status_ptr_t result)
{
    struct thread *thread = op->thread;
    struct slot *slot = op->slot;
    bool receives = op->stand_in.kind;
    thread->frame = op->outer;
    if (UNLIKELY(op->generation != thread->writer.generation)) {
        /* The thread joined another recording during the call, and its totals of the old one are gone. */
    } else if (!UCS_PTR_IS_PTR(result)) {
        pending_end_at_once(thread, op->pending, UCS_PTR_RAW_STATUS(result), receives, op->stand_in.nbytes);
    } else if (LIKELY(slot)) {
        pending_left_open(op->pending, receives ? UNKNOWN_BYTES : op->stand_in.nbytes);
    } else {
        pending_abandon(thread, op->pending);
    }
    if (LIKELY(slot) && UCS_PTR_IS_PTR(result)) {
        op_leave_open(op, result);
    } else if (LIKELY(slot)) {
        request_let_go(slot);
        slot_free(slot);
    }
    return result;
}

/* What a receive that ended within its call has matched. */
INLINE void op_note_match(struct op_record *record, ucs_status_ptr_t result, const ucp_tag_recv_info_t *info)
{
    if (!result || result == UCS_STATUS_PTR(UCS_ERR_MESSAGE_TRUNCATED)) {
        record->tag = info->sender_tag;
        record->nbytes = info->length;
        record->flags |= OP_TAG_KNOWN;
    }
}

INLINE ucs_status_ptr_t op_close_at(struct op *op, ucs_status_ptr_t result, uint64_t now)
{
    struct thread *thread = op->thread;
    struct op_record *record = op->record;
    bool ran_protocol = thread->frame.request;
    thread->frame = op->outer;
    record->posted = since(record->start, now);
    if (UNLIKELY(op->buffer)) {
        record->memory = op_detect_memory(op);
    }
    if (!UCS_PTR_IS_PTR(result)) {
        record->end = since(record->start, now);
        COMMIT(record->status, UCS_PTR_RAW_STATUS(result));
        if (LIKELY(op->slot)) {
            request_let_go(op->slot);
            slot_free(op->slot);
        } else {
            record_close(record);
        }
        return result;
    }
    if (UNLIKELY(!op->slot)) {
        record->flags |= OP_UNFOLLOWED;
        record_close(record);
    } else {
        op_leave_open(op, result);
    }
    if (!ran_protocol && record->kind != OP_TAG_RECV && record->status == UCS_INPROGRESS) {
        mark(thread, (struct mark_record){.kind = MARK_REQUEST,
                                          .start = record->start,
                                          .value = key_of(result),
                                          .ref = ref_of(thread, record)});
    }
    return result;
}

INLINE ucs_status_ptr_t op_close(struct op *op, ucs_status_ptr_t result)
{
    return op->pending ? op_close_counted(op, result) : op_close_at(op, result, ticks());
}

#pragma GCC visibility pop
