/* The steps that every hook of a UCT operation takes: begin, call the transport, finish. */
#pragma once

#include "hooks/objects.h"
#include "hooks/slot.h"
#include "totals/routes.h"

#pragma GCC visibility push(hidden)

struct transfer {
    struct iface *iface;
    enum uct_op op;
    enum method method;
    bool wireup;
    uint8_t packet;
    size_t nbytes;
    /* The rest is set at level `events` only. */
    struct thread *thread;
    struct transfer_record *record;
    struct slot *slot;
    uct_ep_h counted_on;
    bool without_completion;
    struct frame outer;
};

void transfer_record_begin(struct transfer *transfer, uct_ep_h ep, const void *pointer);
void transfer_record_finish(struct transfer *transfer, ucs_status_t status);
/* Records a late completion and lets go of its slot. */
void transfer_end(struct slot *slot, ucs_status_t status);
uct_completion_t *transfer_follow_slowly(struct transfer *transfer, uct_completion_t *completion);

INLINE void tally(struct iface *iface, enum uct_op op, enum method method, size_t nbytes, ucs_status_t status)
{
    struct cell *cell = &iface->tally->cells[op][method];
    if (LIKELY(status >= 0)) {
        cell->count++;
        cell->nbytes += nbytes;
    } else if (status == UCS_ERR_NO_RESOURCE) {
        cell->no_resource++;
    }
}

/* `pointer` is an argument that may lie inside the UCP request: a completion, or a pack callback's argument.
 */
INLINE void transfer_begin(struct transfer *transfer, uct_ep_h ep, enum uct_op op, enum method method,
                           size_t nbytes, const void *pointer)
{
    transfer->iface = iface_of(ep->iface);
    transfer->op = op;
    transfer->method = method;
    transfer->wireup = false;
    transfer->packet = PACKET_NONE;
    transfer->nbytes = nbytes;
    transfer->record = NULL;
    if ((transfer->thread = recorder())) {
        transfer_record_begin(transfer, ep, pointer);
    }
}

/* The completion to give the transport in place of the caller's. */
INLINE uct_completion_t *transfer_follow(struct transfer *transfer, uct_completion_t *completion)
{
    return transfer->record ? transfer_follow_slowly(transfer, completion) : completion;
}

INLINE ucs_status_t transfer_finish(struct transfer *transfer, ucs_status_t status)
{
    if (level() != LEVEL_OFF) {
        tally(transfer->iface, transfer->wireup ? UOP_WIREUP : transfer->op, transfer->method,
              transfer->nbytes, status);
    }
    if (transfer->record) {
        transfer_record_finish(transfer, status);
    } else if (level() == LEVEL_PROFILE && status >= 0) {
        route_transfer(transfer->iface, transfer->op, transfer->method, transfer->packet, transfer->nbytes);
    }
    return status;
}

/* For calls that return the packed length, or an error. */
INLINE ssize_t transfer_finish_packed(struct transfer *transfer, ssize_t result)
{
    transfer->nbytes = result < 0 ? 0 : result;
    transfer_finish(transfer, result < 0 ? (ucs_status_t)result : UCS_OK);
    return result;
}

INLINE size_t iov_bytes(const uct_iov_t *iov, size_t count)
{
    size_t total = 0;
    for (size_t i = 0; i < count; i++) {
        total += iov[i].length * iov[i].count;
    }
    return total;
}

/* A missing entry stays missing. */
#define SWAP(name) (ops->ep_##name = ops->ep_##name ? on_##name : NULL)

void uct_am_hook(uct_iface_ops_t *ops, const struct uct_library *uct);
void uct_rma_hook(uct_iface_ops_t *ops);
void uct_tag_hook(uct_iface_ops_t *ops);

#pragma GCC visibility pop
