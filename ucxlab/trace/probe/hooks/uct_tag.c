/* Hooks for tag matching in hardware. */
#include "hooks/transfer.h"

INLINE void tag_begin(struct transfer *transfer, uct_ep_h ep, enum method method, enum packet packet,
                      uct_tag_t tag, size_t nbytes, const void *pointer)
{
    transfer_begin(transfer, ep, UOP_TAG, method, nbytes, pointer);
    transfer->packet = packet;
    if (transfer->record) {
        transfer->record->packet = packet;
        transfer->record->wire.label = tag;
    }
}

static ucs_status_t on_tag_eager_short(uct_ep_h ep, uct_tag_t tag, const void *data, size_t length)
{
    struct transfer transfer;
    tag_begin(&transfer, ep, METHOD_SHORT, PACKET_NONE, tag, length, NULL);
    return transfer_finish(&transfer, transfer.iface->ops.ep_tag_eager_short(ep, tag, data, length));
}

static ssize_t on_tag_eager_bcopy(uct_ep_h ep, uct_tag_t tag, uint64_t imm, uct_pack_callback_t pack,
                                  void *arg, unsigned flags)
{
    struct transfer transfer;
    tag_begin(&transfer, ep, METHOD_BCOPY, PACKET_NONE, tag, 0, arg);
    return transfer_finish_packed(&transfer,
                                  transfer.iface->ops.ep_tag_eager_bcopy(ep, tag, imm, pack, arg, flags));
}

static ucs_status_t on_tag_eager_zcopy(uct_ep_h ep, uct_tag_t tag, uint64_t imm, const uct_iov_t *iov,
                                       size_t count, unsigned flags, uct_completion_t *completion)
{
    struct transfer transfer;
    tag_begin(&transfer, ep, METHOD_ZCOPY, PACKET_NONE, tag, iov_bytes(iov, count), completion);
    completion = transfer_follow(&transfer, completion);
    return transfer_finish(
        &transfer, transfer.iface->ops.ep_tag_eager_zcopy(ep, tag, imm, iov, count, flags, completion));
}

/* The completion of a cancelled rendezvous never fires, so open ones are listed, to be found by handle. */
static ucs_status_ptr_t on_tag_rndv_zcopy(uct_ep_h ep, uct_tag_t tag, const void *header,
                                          unsigned header_length, const uct_iov_t *iov, size_t count,
                                          unsigned flags, uct_completion_t *completion)
{
    struct transfer transfer;
    tag_begin(&transfer, ep, METHOD_ZCOPY, PACKET_OFFLOAD_RTS, tag, iov_bytes(iov, count), completion);
    completion = transfer_follow(&transfer, completion);
    ucs_status_ptr_t handle =
        transfer.iface->ops.ep_tag_rndv_zcopy(ep, tag, header, header_length, iov, count, flags, completion);
    struct slot *slot = transfer.record ? transfer.slot : NULL;
    if (slot && !UCS_PTR_IS_ERR(handle) && !slot->released) {
        slot->handle = handle;
        slot->link = &transfer.iface->rendezvous;
        if ((slot->next = *slot->link)) {
            slot->next->link = &slot->next;
        }
        *slot->link = slot;
    }
    /* The handle may be NULL: it is the transport's index of the operation. */
    transfer_finish(&transfer, UCS_PTR_IS_ERR(handle) ? UCS_PTR_STATUS(handle) : UCS_INPROGRESS);
    return handle;
}

static ucs_status_t on_tag_rndv_cancel(uct_ep_h ep, void *handle)
{
    struct iface *iface = iface_of(ep->iface);
    ucs_status_t status = iface->ops.ep_tag_rndv_cancel(ep, handle);
    struct slot *slot = iface->rendezvous;
    while (slot && slot->handle != handle) {
        slot = slot->next;
    }
    if (slot && status == UCS_OK) {
        transfer_end(slot, UCS_ERR_CANCELED);
    }
    return status;
}

static ucs_status_t on_tag_rndv_request(uct_ep_h ep, uct_tag_t tag, const void *header,
                                        unsigned header_length, unsigned flags)
{
    struct transfer transfer;
    tag_begin(&transfer, ep, METHOD_SHORT, PACKET_OFFLOAD_RTS, tag, header_length, NULL);
    return transfer_finish(&transfer,
                           transfer.iface->ops.ep_tag_rndv_request(ep, tag, header, header_length, flags));
}

void uct_tag_hook(uct_iface_ops_t *ops)
{
    SWAP(tag_eager_short);
    SWAP(tag_eager_bcopy);
    SWAP(tag_eager_zcopy);
    SWAP(tag_rndv_zcopy);
    SWAP(tag_rndv_cancel);
    SWAP(tag_rndv_request);
}
