/* Operations on UCT. Its calls are inline and go through the interface's own table. */
#include "link.h"

#include <string.h>

typedef struct {
    char *start;
    size_t nbytes;
} span;

static size_t pack(void *destination, void *arg)
{
    const span *source = arg;
    memcpy(destination, source->start, source->nbytes);
    return source->nbytes;
}

static void unpack(void *destination, const void *data, size_t nbytes)
{
    memcpy(destination, data, nbytes);
}

static inline ucs_status_t status_of(ssize_t packed)
{
    return packed < 0 ? (ucs_status_t)packed : UCS_OK;
}

static inline ucs_status_t try_am(lab_link *link, lab_slot slot)
{
    const lab_traffic *t = &link->traffic;
    uint64_t header;

    switch (t->method) {
    case LAB_SHORT:
        memcpy(&header, slot.start, sizeof(header));
        return uct_ep_am_short(link->ep, LAB_DATA_ID, header, slot.start + sizeof(header),
                               t->nbytes - sizeof(header));
    case LAB_BCOPY:
        return status_of(uct_ep_am_bcopy(link->ep, LAB_DATA_ID, pack, &(span){slot.start, t->nbytes}, 0));
    default:
        return uct_ep_am_zcopy(link->ep, LAB_DATA_ID, NULL, 0, slot.pieces, t->iov, 0, &link->sends);
    }
}

static inline ucs_status_t try_put(lab_link *link, lab_slot slot)
{
    const lab_traffic *t = &link->traffic;

    switch (t->method) {
    case LAB_SHORT:
        return uct_ep_put_short(link->ep, slot.start, t->nbytes, t->remote_address, t->rkey);
    case LAB_BCOPY:
        return status_of(
            uct_ep_put_bcopy(link->ep, pack, &(span){slot.start, t->nbytes}, t->remote_address, t->rkey));
    default:
        return uct_ep_put_zcopy(link->ep, slot.pieces, t->iov, t->remote_address, t->rkey, &link->sends);
    }
}

static inline ucs_status_t try_get(lab_link *link, lab_slot slot)
{
    const lab_traffic *t = &link->traffic;

    switch (t->method) {
    case LAB_SHORT:
        return uct_ep_get_short(link->ep, slot.start, t->nbytes, t->remote_address, t->rkey);
    case LAB_BCOPY:
        return uct_ep_get_bcopy(link->ep, unpack, slot.start, t->nbytes, t->remote_address, t->rkey,
                                &link->sends);
    default:
        return uct_ep_get_zcopy(link->ep, slot.pieces, t->iov, t->remote_address, t->rkey, &link->sends);
    }
}

/* False if the transport has no room now. */
static inline bool try_send(lab_link *link, lab_slot slot)
{
    lab_op op = link->traffic.op;

    link->sends.count++;
    ucs_status_t status = op == LAB_AM    ? try_am(link, slot)
                          : op == LAB_PUT ? try_put(link, slot)
                                          : try_get(link, slot);
    if (status != UCS_INPROGRESS)
        link->sends.count--;
    if (status == UCS_ERR_NO_RESOURCE)
        return false;
    lab_fail(link, status);
    return true;
}

static bool settled(lab_link *link, ucs_status_t status)
{
    if (status == UCS_INPROGRESS || status == UCS_ERR_NO_RESOURCE)
        return false;
    lab_fail(link, status);
    return true;
}

static void send_one(lab_link *link)
{
    lab_slot slot = lab_take_local(link);
    LAB_WAIT(link, try_send(link, slot));
}

static void receive_one(lab_link *link)
{
    link->receives++;
}

static void flush(lab_link *link)
{
    LAB_WAIT(link, settled(link, uct_ep_flush(link->ep, 0, NULL)));
}

static void send_signal(lab_link *link)
{
    char byte = 0;
    LAB_WAIT(link,
             settled(link, status_of(uct_ep_am_bcopy(link->ep, LAB_SIGNAL_ID, pack, &(span){&byte, 1}, 0))));
}

static void describe(void *piece, char *start, size_t nbytes, void *memh)
{
    *(uct_iov_t *)piece = (uct_iov_t){.buffer = start, .length = nbytes, .memh = memh, .count = 1};
}

static ucs_status_t on_data(void *arg, void *data, size_t nbytes, unsigned flags)
{
    lab_keep(arg, data, nbytes);
    return UCS_OK;
}

static ucs_status_t on_signal(void *arg, void *data, size_t nbytes, unsigned flags)
{
    ((lab_link *)arg)->signals++;
    return UCS_OK;
}

/* `progress` stands for uct_worker_progress, which is inline over a structure that differs by version. */
int lab_attach_uct(lab_link *link, lab_resolver resolve, void *worker, void *ep, bool messages,
                   lab_progress progress)
{
    static const lab_layer layer = {send_one, receive_one, flush, send_signal, sizeof(uct_iov_t), describe};
    __typeof__(uct_iface_set_am_handler) *handle = resolve("uct_iface_set_am_handler");
    uct_iface_h iface = ((uct_ep_h)ep)->iface;

    if (!handle)
        return UCS_ERR_UNSUPPORTED;
    lab_attach(link, &layer, progress, worker, ep);
    if (messages) {
        lab_fail(link, handle(iface, LAB_DATA_ID, on_data, link, 0));
        lab_fail(link, handle(iface, LAB_SIGNAL_ID, on_signal, link, 0));
    }
    return link->sends.status;
}
