/* Hooks for UCT's puts, gets and atomics. */
#include "hooks/transfer.h"

/* A copy's two ends are looked up once it has been timed. Neither is read. */
INLINE ucs_status_t finish_copy(struct transfer *transfer, const void *local, uint64_t remote,
                                ucs_status_t status)
{
    uct_md_h domain = transfer->iface->device_domain;
    transfer_finish(transfer, status);
    if (UNLIKELY(domain) && transfer->record && status >= 0 && transfer->nbytes) {
        transfer->record->local_memory = 1 + domain_memory_type(domain, local);
        transfer->record->remote_memory = 1 + domain_memory_type(domain, (const void *)remote);
    }
    return status;
}

static ucs_status_t on_put_short(uct_ep_h ep, const void *buffer, unsigned length, uint64_t address,
                                 uct_rkey_t rkey)
{
    struct transfer transfer;
    transfer_begin(&transfer, ep, UOP_PUT, METHOD_SHORT, length, NULL);
    return finish_copy(&transfer, buffer, address,
                       transfer.iface->ops.ep_put_short(ep, buffer, length, address, rkey));
}

static ssize_t on_put_bcopy(uct_ep_h ep, uct_pack_callback_t pack, void *arg, uint64_t address,
                            uct_rkey_t rkey)
{
    struct transfer transfer;
    transfer_begin(&transfer, ep, UOP_PUT, METHOD_BCOPY, 0, arg);
    return transfer_finish_packed(&transfer, transfer.iface->ops.ep_put_bcopy(ep, pack, arg, address, rkey));
}

static ucs_status_t on_get_short(uct_ep_h ep, void *buffer, unsigned length, uint64_t address,
                                 uct_rkey_t rkey)
{
    struct transfer transfer;
    transfer_begin(&transfer, ep, UOP_GET, METHOD_SHORT, length, NULL);
    return finish_copy(&transfer, buffer, address,
                       transfer.iface->ops.ep_get_short(ep, buffer, length, address, rkey));
}

static ucs_status_t on_get_bcopy(uct_ep_h ep, uct_unpack_callback_t unpack, void *arg, size_t length,
                                 uint64_t address, uct_rkey_t rkey, uct_completion_t *completion)
{
    struct transfer transfer;
    transfer_begin(&transfer, ep, UOP_GET, METHOD_BCOPY, length, completion);
    completion = transfer_follow(&transfer, completion);
    return transfer_finish(
        &transfer, transfer.iface->ops.ep_get_bcopy(ep, unpack, arg, length, address, rkey, completion));
}

#define ZCOPY_HOOK(name, op)                                                                                 \
    static ucs_status_t on_##name(uct_ep_h ep, const uct_iov_t *iov, size_t count, uint64_t address,         \
                                  uct_rkey_t rkey, uct_completion_t *completion)                             \
    {                                                                                                        \
        struct transfer transfer;                                                                            \
        transfer_begin(&transfer, ep, op, METHOD_ZCOPY, iov_bytes(iov, count), completion);                  \
        completion = transfer_follow(&transfer, completion);                                                 \
        const void *buffer = count ? iov->buffer : NULL;                                                     \
        return finish_copy(&transfer, buffer, address,                                                       \
                           transfer.iface->ops.ep_##name(ep, iov, count, address, rkey, completion));        \
    }

ZCOPY_HOOK(put_zcopy, UOP_PUT)
ZCOPY_HOOK(get_zcopy, UOP_GET)

#define ATOMIC_HOOKS(bits)                                                                                   \
    static ucs_status_t on_atomic##bits##_post(uct_ep_h ep, unsigned opcode, uint##bits##_t value,           \
                                               uint64_t address, uct_rkey_t rkey)                            \
    {                                                                                                        \
        struct transfer transfer;                                                                            \
        transfer_begin(&transfer, ep, UOP_ATOMIC, METHOD_SHORT, sizeof(value), NULL);                        \
        return transfer_finish(                                                                              \
            &transfer, transfer.iface->ops.ep_atomic##bits##_post(ep, opcode, value, address, rkey));        \
    }                                                                                                        \
    static ucs_status_t on_atomic##bits##_fetch(uct_ep_h ep, unsigned opcode, uint##bits##_t value,          \
                                                uint##bits##_t *result, uint64_t address, uct_rkey_t rkey,   \
                                                uct_completion_t *completion)                                \
    {                                                                                                        \
        struct transfer transfer;                                                                            \
        transfer_begin(&transfer, ep, UOP_ATOMIC, METHOD_SHORT, sizeof(value), completion);                  \
        completion = transfer_follow(&transfer, completion);                                                 \
        return transfer_finish(&transfer, transfer.iface->ops.ep_atomic##bits##_fetch(                       \
                                              ep, opcode, value, result, address, rkey, completion));        \
    }                                                                                                        \
    static ucs_status_t on_atomic_cswap##bits(uct_ep_h ep, uint##bits##_t compare, uint##bits##_t swap,      \
                                              uint64_t address, uct_rkey_t rkey, uint##bits##_t *result,     \
                                              uct_completion_t *completion)                                  \
    {                                                                                                        \
        struct transfer transfer;                                                                            \
        transfer_begin(&transfer, ep, UOP_ATOMIC, METHOD_SHORT, sizeof(swap), completion);                   \
        completion = transfer_follow(&transfer, completion);                                                 \
        return transfer_finish(&transfer, transfer.iface->ops.ep_atomic_cswap##bits(                         \
                                              ep, compare, swap, address, rkey, result, completion));        \
    }

ATOMIC_HOOKS(32)
ATOMIC_HOOKS(64)

/* A scatter-gather call passes the operation table by. It counts as one zcopy call. */
static ucs_status_t scatter_gather(__typeof__(uct_ep_put_sgl_zcopy) *call, enum uct_op op,
                                   SCATTER_GATHER_PARAMETERS)
{
    struct iface *iface = iface_find(ep->iface);
    if (!iface) {
        return call(SCATTER_GATHER_ARGUMENTS);
    }
    if (iface->worker && !(iface->worker->ucp->can & CAN_SCATTER_GATHER)) {
        session_note_unobserved(
            "this UCX's scatter-gather calls failed the probe's check: they are not counted");
        return call(SCATTER_GATHER_ARGUMENTS);
    }
    struct transfer transfer;
    transfer_begin(&transfer, ep, op, METHOD_ZCOPY, scatter_gather_bytes(lengths, counts, count), completion);
    completion = transfer_follow(&transfer, completion);
    return transfer_finish(&transfer, call(SCATTER_GATHER_ARGUMENTS));
}

EXPORT ucs_status_t uct_ep_put_sgl_zcopy(SCATTER_GATHER_PARAMETERS)
{
    return scatter_gather(UCT_NEAR(ep->iface->ops.ep_flush)->uct_ep_put_sgl_zcopy, UOP_PUT,
                          SCATTER_GATHER_ARGUMENTS);
}

EXPORT ucs_status_t uct_ep_get_sgl_zcopy(SCATTER_GATHER_PARAMETERS)
{
    return scatter_gather(UCT_NEAR(ep->iface->ops.ep_flush)->uct_ep_get_sgl_zcopy, UOP_GET,
                          SCATTER_GATHER_ARGUMENTS);
}

void uct_rma_hook(uct_iface_ops_t *ops)
{
    SWAP(put_short);
    SWAP(put_bcopy);
    SWAP(put_zcopy);
    SWAP(get_short);
    SWAP(get_bcopy);
    SWAP(get_zcopy);
    SWAP(atomic32_post);
    SWAP(atomic64_post);
    SWAP(atomic32_fetch);
    SWAP(atomic64_fetch);
    SWAP(atomic_cswap32);
    SWAP(atomic_cswap64);
}
