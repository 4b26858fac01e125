/* The record of one UCP operation after its call: its completion. */
#include "hooks/op.h"

size_t op_iov_bytes(const ucp_dt_iov_t *iov, size_t count)
{
    size_t total = 0;
    for (size_t i = 0; i < count; i++) {
        total += iov[i].length;
    }
    return total;
}

void op_note_memory(struct op *op, const void *buffer, const ucp_request_param_t *param)
{
    if (param->op_attr_mask & UCP_OP_ATTR_FIELD_MEMORY_TYPE &&
        param->memory_type < op->ucp->memory_type_count) {
        op->record->memory = param->memory_type;
        return;
    }
    unsigned class = datatype_of(param) & UCP_DATATYPE_CLASS_MASK;
    if (device_domains && class != UCP_DATATYPE_GENERIC) {
        op->record->memory = MEMORY_UNSEEN;
        op->buffer = class == UCP_DATATYPE_CONTIG ? buffer
                     : class == UCP_DATATYPE_IOV  ? ((const ucp_dt_iov_t *)buffer)->buffer
                                                  : NULL;
    }
}

/* Asked after the call, when UCX has put its own verdict into its cache. */
uint8_t op_detect_memory(const struct op *op)
{
    struct roomy_memory_info found;
    if (!(op->ucp->can & CAN_MEMORY_TYPES)) {
        return MEMORY_UNSEEN;
    }
    ucs_status_t status = op->ucp->ucs_memtype_cache_lookup(op->buffer, 1, &found.info);
    if (status == UCS_ERR_NO_ELEM) {
        return UCS_MEMORY_TYPE_HOST;
    }
    return status == UCS_OK && found.info.type < op->ucp->memory_type_count ? found.info.type : MEMORY_UNSEEN;
}

void op_whole(struct thread *thread, struct op_record fields, size_t nbytes, uint64_t end)
{
    fields.site = place_of_op(thread, CALLER());
    if (thread->totals.on) {
        total_whole(thread, fields, nbytes, end);
        return;
    }
    struct op_record *record = append(thread, STREAM_OP, sizeof(*record));
    uint8_t kind = fields.kind;
    fields.kind = 0;
    fields.memory = kind == OP_FLUSH || (device_domains && kind != OP_AM_RECV && kind != OP_STREAM_RECV)
                        ? MEMORY_UNSEEN
                        : UCS_MEMORY_TYPE_HOST;
    fields.nbytes = nbytes;
    fields.posted = since(fields.start, end);
    fields.end = since(fields.start, end);
    *record = fields;
    COMMIT(record->kind, kind);
}

/* The program's callback, and the frame to run it in: whatever it posts has causes of its own. */
struct completion {
    void *callback, *user_data;
    struct thread *thread;
    struct frame outer;
};

INLINE struct completion complete(struct slot *slot, ucs_status_t status, const ucp_tag_recv_info_t *info,
                                  size_t nbytes, bool receives)
{
    struct completion done = {slot->callback, slot->user_data, observer(), {0}};
    if (UNLIKELY((uintptr_t)__atomic_load_n(&slot->request, __ATOMIC_ACQUIRE) & 1)) {
        done.callback = NULL;
    }
    if (done.thread) {
        done.outer = enter(done.thread, IN_NOTHING, NULL);
    }
    bool current = done.thread && slot->generation == done.thread->writer.generation;
    if (current && done.thread->totals.on) {
        bool told = info && (status == UCS_OK || status == UCS_ERR_MESSAGE_TRUNCATED);
        pending_end_later(done.thread, &slot->pending, status, receives, told ? info->length : nbytes,
                          done.outer);
    } else if (LIKELY(current)) {
        struct op_record *record = slot->record;
        const struct arrival_record *arrival = done.outer.kind == IN_ARRIVAL ? done.outer.cause : NULL;
        uint64_t now = 0;
        if (done.outer.kind == IN_CANCEL) {
            record->flags |= OP_WITHDRAWN;
        } else if (info && (status == UCS_OK || status == UCS_ERR_MESSAGE_TRUNCATED)) {
            record->tag = info->sender_tag;
            record->flags |= OP_TAG_KNOWN;
            nbytes = info->length;
            if (arrival && (arrival->packet == PACKET_EAGER_ONLY || arrival->packet == PACKET_SYNC_ONLY)) {
                record->link = ref_of(done.thread, arrival);
                record->flags |= OP_DELIVERED;
                now = nbytes <= INSTANT_COPY && record->memory == UCS_MEMORY_TYPE_HOST ? arrival->start : 0;
            }
        }
        if (nbytes != UNKNOWN_BYTES) {
            record->nbytes = nbytes;
        }
        record->end = since(record->start, now ?: ticks());
        COMMIT(record->status, status);
    }
    request_let_go(slot);
    slot_release(slot);
    return done;
}

INLINE void resume(const struct completion *done)
{
    if (done->thread) {
        done->thread->frame = done->outer;
    }
}

void op_on_sent(void *request, ucs_status_t status, void *slot)
{
    struct completion done = complete(slot, status, NULL, UNKNOWN_BYTES, false);
    if (done.callback) {
        ((ucp_send_nbx_callback_t)done.callback)(request, status, done.user_data);
    }
    resume(&done);
}

void op_on_tag_received(void *request, ucs_status_t status, const ucp_tag_recv_info_t *info, void *slot)
{
    struct completion done = complete(slot, status, info, UNKNOWN_BYTES, true);
    if (done.callback) {
        ((ucp_tag_recv_nbx_callback_t)done.callback)(request, status, info, done.user_data);
    }
    resume(&done);
}

void op_on_received(void *request, ucs_status_t status, size_t length, void *slot)
{
    struct completion done = complete(slot, status, NULL, status == UCS_OK ? length : UNKNOWN_BYTES, true);
    if (done.callback) {
        ((ucp_stream_recv_nbx_callback_t)done.callback)(request, status, length, done.user_data);
    }
    resume(&done);
}

/* Times the hook of a send around nothing, writing to memory. The best round is the undisturbed one. */
uint64_t recording_measure_cost(void)
{
    enum { ROUNDS = 5, CALLS = 200 };
    static uint64_t records[CALLS][(sizeof(struct slot_header) + sizeof(struct op_record)) / 8];
    static struct thread thread;
    static struct slot slot;
    const ucp_request_param_t param = {0};
    uint64_t best = UINT64_MAX;
    /* As within a call of MPI, for there is no recording yet to tell of a site. */
    static struct call_record call;
    thread.calls.open = &call;
    for (int round = 0; round < ROUNDS; round++) {
        thread.writer.cursors[STREAM_OP] = (struct cursor){(char *)records, (char *)(records + CALLS)};
        uint64_t start = ticks();
        for (int i = 0; i < CALLS; i++) {
            struct op op;
            thread.free_slots = &slot;
            op_open(&op, &thread, NULL, (struct op_record){.kind = OP_TAG_SEND}, NULL, 0, &param, op_on_sent);
            op.slot = NULL;
            op_close(&op, NULL);
        }
        uint64_t took = ticks() - start;
        best = took < best ? took : best;
    }
    return best * 1000 / CALLS;
}
