/* Hooks for UCT's active messages. */
#include "compat/wire.h"
#include "hooks/transfer.h"

struct packer {
    uct_pack_callback_t pack;
    void *arg;
    struct transfer_record *record;
    const struct packet_map *packets;
    uint8_t id;
};

/* Returns whether the packet's header is wanted. */
INLINE bool am_begin(struct transfer *transfer, uct_ep_h ep, uint8_t id, enum method method, size_t nbytes,
                     const void *pointer)
{
    transfer_begin(transfer, ep, UOP_AM, method, nbytes, id == PACKET_WIREUP ? NULL : pointer);
    transfer->wireup = id == PACKET_WIREUP;
    if (level() == LEVEL_PROFILE && transfer->iface->packets) {
        transfer->packet = transfer->iface->packets->kinds[id];
        return UNLIKELY(tells_size(transfer->packet)) && route_unsized();
    }
    if (!transfer->record || !transfer->iface->packets) {
        return false;
    }
    if (transfer->iface->packets->kinds[id] && !transfer->wireup) {
        transfer->counted_on = ep;
        transfer->record->wire.sequence = endpoint_count(ep, 1);
    }
    return true;
}

/* With no record, the level is profile, and the header is wanted for the size of a generic datatype. */
INLINE void read_header(struct transfer_record *record, const struct packet_map *packets, uint8_t id,
                        const void *header, size_t length)
{
    struct route *route;
    struct wire wire = {0};
    if (LIKELY(record)) {
        record->packet = wire_read(record, &record->wire, packets, id, header, length);
    } else if (wire_read(NULL, &wire, packets, id, header, length) && (route = route_unsized())) {
        route->nbytes = wire.size;
    }
}

static void read_pieces(struct transfer *transfer, uint8_t id, const uct_iov_t *pieces, size_t count)
{
    char header[LONGEST_HEADER] = {0};
    size_t wanted = header_bytes(transfer->iface->packets->kinds[id]), have = 0;
    for (size_t i = 0; i < count && have < wanted; i++) {
        size_t bytes = pieces[i].length < wanted - have ? pieces[i].length : wanted - have;
        if (bytes) {
            memcpy(header + have, pieces[i].buffer, bytes);
        }
        have += bytes;
    }
    read_header(transfer->record, transfer->iface->packets, id, header,
                have == wanted ? transfer->nbytes : 0);
}

static __attribute__((noinline)) ucs_status_t record_am_short(uct_ep_h ep, uint8_t id, uint64_t header,
                                                              const void *payload, unsigned length)
{
    struct transfer transfer;
    if (am_begin(&transfer, ep, id, METHOD_SHORT, sizeof(header) + length, NULL)) {
        uct_iov_t pieces[] = {{.buffer = &header, .length = sizeof(header)},
                              {.buffer = (void *)payload, .length = length}};
        read_pieces(&transfer, id, pieces, 2);
    }
    return transfer_finish(&transfer, transfer.iface->ops.ep_am_short(ep, id, header, payload, length));
}

static __attribute__((noinline)) ucs_status_t tally_am_short(uct_ep_h ep, uint8_t id, uint64_t header,
                                                             const void *payload, unsigned length)
{
    struct iface *iface = iface_of(ep->iface);
    if (UNLIKELY(id == PACKET_WIREUP)) {
        return record_am_short(ep, id, header, payload, length);
    }
    ucs_status_t status = iface->ops.ep_am_short(ep, id, header, payload, length);
    tally(iface, UOP_AM, METHOD_SHORT, sizeof(header) + length, status);
    return status;
}

/* An inline tag send is nothing but this call, so its record and clock reads serve both. */
static __attribute__((noinline)) ucs_status_t fold_am_short(uct_ep_h ep, uint8_t id, uint64_t header,
                                                            const void *payload, unsigned length)
{
    struct iface *iface = iface_of(ep->iface);
    struct thread *thread = this_thread;
    if (UNLIKELY(!thread || thread->frame.kind != IN_TAG_SEND || thread->frame.request || !iface->folds ||
                 id != PACKET_EAGER_ONLY)) {
        return record_am_short(ep, id, header, payload, length);
    }
    struct op_record *op = thread->frame.cause;
    op->link = key_of(ep);
    op->sequence = endpoint_count(ep, 1);
    ucs_status_t status = iface->ops.ep_am_short(ep, id, header, payload, length);
    tally(iface, UOP_AM, METHOD_SHORT, sizeof(header) + length, status);
    if (LIKELY(status == UCS_OK)) {
        op->nbytes = length;
        op->flags |= OP_FOLDED;
    } else {
        endpoint_count(ep, -1);
    }
    return status;
}

/* The path of the quickest sends at level profile. */
static __attribute__((noinline)) ucs_status_t count_am_short(uct_ep_h ep, uint8_t id, uint64_t header,
                                                             const void *payload, unsigned length)
{
    struct iface *iface = iface_of(ep->iface);
    const struct thread *thread = this_thread;
    if (UNLIKELY(!thread || thread->frame.kind != IN_COUNTED_OP || !iface->folds ||
                 id != PACKET_EAGER_ONLY)) {
        return record_am_short(ep, id, header, payload, length);
    }
    struct route *route = thread->frame.cause;
    ucs_status_t status = iface->ops.ep_am_short(ep, id, header, payload, length);
    tally(iface, UOP_AM, METHOD_SHORT, sizeof(header) + length, status);
    if (LIKELY(status == UCS_OK)) {
        route->all = (struct route){.transport = iface->transport,
                                    .transfer = transfer_key(UOP_AM, METHOD_SHORT),
                                    .packet = PACKET_EAGER_ONLY}
                         .all;
    }
    return status;
}

static ucs_status_t on_am_short(uct_ep_h ep, uint8_t id, uint64_t header, const void *payload,
                                unsigned length)
{
    int now = level();
    return now == LEVEL_OFF       ? iface_of(ep->iface)->ops.ep_am_short(ep, id, header, payload, length)
           : now == LEVEL_COUNTS  ? tally_am_short(ep, id, header, payload, length)
           : now == LEVEL_PROFILE ? count_am_short(ep, id, header, payload, length)
                                  : fold_am_short(ep, id, header, payload, length);
}

static ucs_status_t on_am_short_iov(uct_ep_h ep, uint8_t id, const uct_iov_t *iov, size_t count)
{
    struct transfer transfer;
    if (am_begin(&transfer, ep, id, METHOD_SHORT, iov_bytes(iov, count), NULL)) {
        read_pieces(&transfer, id, iov, count);
    }
    return transfer_finish(&transfer, transfer.iface->ops.ep_am_short_iov(ep, id, iov, count));
}

static size_t pack_and_read(void *packet, void *arg)
{
    const struct packer *packer = arg;
    size_t length = packer->pack(packet, packer->arg);
    read_header(packer->record, packer->packets, packer->id, packet, length);
    return length;
}

static ssize_t on_am_bcopy(uct_ep_h ep, uint8_t id, uct_pack_callback_t pack, void *arg, unsigned flags)
{
    struct transfer transfer;
    struct packer packer;
    if (am_begin(&transfer, ep, id, METHOD_BCOPY, 0, arg)) {
        packer = (struct packer){pack, arg, transfer.record, transfer.iface->packets, id};
        pack = pack_and_read;
        arg = &packer;
    }
    return transfer_finish_packed(&transfer, transfer.iface->ops.ep_am_bcopy(ep, id, pack, arg, flags));
}

static ucs_status_t on_am_zcopy(uct_ep_h ep, uint8_t id, const void *header, unsigned header_length,
                                const uct_iov_t *iov, size_t count, unsigned flags,
                                uct_completion_t *completion)
{
    struct transfer transfer;
    /* The iov is never read: it may be a device's memory. */
    if (am_begin(&transfer, ep, id, METHOD_ZCOPY, header_length + iov_bytes(iov, count), completion)) {
        read_pieces(&transfer, id, &(uct_iov_t){.buffer = (void *)header, .length = header_length}, 1);
    }
    completion = transfer_follow(&transfer, completion);
    return transfer_finish(&transfer, transfer.iface->ops.ep_am_zcopy(ep, id, header, header_length, iov,
                                                                      count, flags, completion));
}

void uct_am_hook(uct_iface_ops_t *ops, const struct uct_library *uct)
{
    SWAP(am_short);
    SWAP(am_bcopy);
    SWAP(am_zcopy);
    /* UCT's fallback calls am_short through the table, where it is counted already. */
    if ((void *)ops->ep_am_short_iov != uct->short_iov_by_short) {
        SWAP(am_short_iov);
    }
}
