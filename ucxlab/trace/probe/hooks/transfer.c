/* The record of one UCT operation, from the call to its completion. */
#include "hooks/transfer.h"

#include <string.h>

enum { NEAR_STACK = 1 << 16 };

void transfers_hook(uct_iface_ops_t *ops, const struct uct_library *uct)
{
    uct_am_hook(ops, uct);
    uct_rma_hook(ops);
    uct_tag_hook(ops);
}

void transfer_record_begin(struct transfer *transfer, uct_ep_h ep, const void *pointer)
{
    struct thread *thread = transfer->thread;
    struct frame outer = transfer->outer = enter(thread, IN_NOTHING, NULL);
    struct transfer_record *record = transfer->record = append_open(thread, STREAM_TRANSFER, sizeof(*record));
    transfer->slot = NULL;
    transfer->counted_on = NULL;
    transfer->without_completion = false;
    record->nbytes = record->posted = record->end = UNSET;
    record->endpoint = key_of(ep);
    record->iface = transfer->iface->facts.id;
    record->method = transfer->method;
    record->protocol = outer.protocol;
    record->status = UCS_INPROGRESS;
    record->origin = origin_of(thread, outer, &record->origin_kind);
    record->start = ticks();

    /* Without the protocol table, such a pointer is all that ties a later call to an earlier one. */
    if (pointer && outer.kind != IN_PROTOCOL && transfer->iface->packets) {
        bool on_stack = (uintptr_t)pointer - (uintptr_t)__builtin_frame_address(0) < NEAR_STACK;
        if (!outer.cause) {
            record->origin = key_of(pointer);
            record->origin_kind = ORIGIN_POINTER;
        } else if (!on_stack) {
            mark(thread, (struct mark_record){.kind = MARK_BIND,
                                              .start = record->start,
                                              .value = key_of(pointer),
                                              .ref = record->origin,
                                              .worker = ORIGIN_CAUSE});
        }
    }
    COMMIT(record->kind, 1 + transfer->op);
}

void transfer_end(struct slot *slot, ucs_status_t status)
{
    if (slot->generation == session.generation) {
        struct transfer_record *record = slot->record;
        record->end = since(record->start, ticks());
        COMMIT(record->status, status);
    }
    if (slot->link && (*slot->link = slot->next)) {
        slot->next->link = slot->link;
    }
    slot_release(slot);
}

static void on_completion(uct_completion_t *ours)
{
    struct slot *slot = (struct slot *)ours;
    uct_completion_t *theirs = slot->callback;
    ucs_status_t status = ours->status;
    transfer_end(slot, status);
    if (!theirs) {
        return;
    }
    if (status != UCS_OK && theirs->status == UCS_OK) {
        theirs->status = status;
    }
    if (--theirs->count == 0) {
        theirs->func(theirs);
    }
}

uct_completion_t *transfer_follow_slowly(struct transfer *transfer, uct_completion_t *completion)
{
    /*
     * A transport may take a missing completion as the order to finish inside the call, as ROCm's does.
     * So one is added only once this interface has been seen to finish later without one.
     */
    transfer->without_completion = !completion;
    if (!completion && !transfer->iface->completes_later[transfer->op][transfer->method]) {
        return NULL;
    }
    struct slot *slot = transfer->slot = slot_take(transfer->thread, transfer->record);
    if (!slot) {
        return completion;
    }
    slot->completion = (uct_completion_t){.func = on_completion, .count = 1, .status = UCS_OK};
    slot->callback = completion;
    slot->link = NULL;
    return &slot->completion;
}

/* There a completion makes the device report, or the peer acknowledge, a send that it otherwise would not. */
static bool is_on_verbs(const struct iface *iface)
{
    return strstr(iface->facts.transport, "_verbs") || strstr(iface->facts.transport, "_mlx5");
}

void transfer_record_finish(struct transfer *transfer, ucs_status_t status)
{
    struct transfer_record *record = transfer->record;
    struct slot *slot = transfer->slot;
    transfer->thread->frame = transfer->outer;
    if (slot && status == UCS_INPROGRESS) {
        slot_release(slot);
    } else if (slot) {
        slot_free(slot);
    } else {
        record_close(record);
    }
    if (status < 0) {
        /* A refused call is retried many times, so it must leave neither a record nor a hole. */
        COMMIT(record->kind, 0);
        if (transfer->counted_on) {
            endpoint_count(transfer->counted_on, -1);
        }
        writer_retract(&transfer->thread->writer, STREAM_TRANSFER, record, sizeof(*record));
        return;
    }
    uint64_t now = ticks();
    record->nbytes = transfer->nbytes;
    record->posted = since(record->start, now);
    if (status == UCS_OK) {
        record->end = since(record->start, now);
        COMMIT(record->status, UCS_OK);
    } else if (!slot) {
        record->unfollowed = 1;
        if (transfer->without_completion && !is_on_verbs(transfer->iface)) {
            transfer->iface->completes_later[transfer->op][transfer->method] = true;
        }
    }
}
