/* Hooks that follow UCT interfaces, whatever their transport, and swap their operation tables. */
#include "hooks/objects.h"
#include "totals/routes.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_SPARE_TALLIES = 1024 };

static struct iface *ifaces;
static uint16_t iface_ids;
/* Those of closed interfaces, for the next of the same name: level `counts` then needs constant space. */
static struct tally_record *spare_tallies[MAX_SPARE_TALLIES];
static int spare_count;

uint64_t hash_bytes(const void *bytes, size_t length)
{
    uint64_t hash = 0xcbf29ce484222325; /* FNV-1a */
    for (size_t i = 0; i < length; i++) {
        hash = (hash ^ ((const uint8_t *)bytes)[i]) * 0x100000001b3;
    }
    return hash;
}

static struct tally_record *tally_for(const struct iface_record *names)
{
    static struct tally_record nowhere;
    struct tally_record *tally;
    for (int i = 0; i < spare_count; i++) {
        tally = spare_tallies[i];
        if (!strcmp(tally->transport, names->transport) && !strcmp(tally->device, names->device)) {
            spare_tallies[i] = spare_tallies[--spare_count];
            return tally;
        }
    }
    if (!(tally = session_append(STREAM_TALLY, sizeof(*tally)))) {
        if (session.header) {
            header_flag(session.header, FILE_COUNTS_INCOMPLETE);
        }
        return &nowhere;
    }
    memcpy(tally->transport, names->transport, sizeof(tally->transport));
    memcpy(tally->device, names->device, sizeof(tally->device));
    COMMIT(tally->kind, 1);
    return tally;
}

static void iface_publish(struct iface *iface)
{
    iface->tally = tally_for(&iface->facts);
    iface->transport = transport_number(iface->facts.transport);
    iface->record = NULL;
    iface->arrived = 0;
    iface->facts.id = session.header && session.header->level == LEVEL_EVENTS ? next_id(&iface_ids) : 0;
    iface->facts.worker = iface->worker ? iface->worker->facts.id : 0;
    iface->facts.start = ticks();
    PUBLISH(iface, STREAM_IFACE);
}

void ifaces_publish(void)
{
    iface_ids = 0;
    spare_count = 0;
    for (struct iface *iface = ifaces; iface; iface = iface->next) {
        iface->facts.flags |= OBJECT_EARLIER;
        iface_publish(iface);
    }
}

static void on_close(uct_iface_h handle)
{
    struct iface *iface = iface_of(handle);
    iface->ops.iface_close(handle);
    lock();
    struct iface **link = &ifaces;
    while (*link != iface) {
        link = &(*link)->next;
    }
    *link = iface->next;
    if (iface->tally->kind && spare_count < MAX_SPARE_TALLIES) {
        spare_tallies[spare_count++] = iface->tally;
    }
    endpoints_forget(iface);
    unlock();
    free(iface);
}

struct iface *iface_find(uct_iface_h handle)
{
    return handle->ops.iface_close == on_close ? iface_of(handle) : NULL;
}

/* Addresses are learnt as their owner asks for them, so they are the very bytes that peers will get. */
static ucs_status_t learn(struct iface *iface, ucs_status_t status, uint64_t *hash, const void *address,
                          size_t bytes)
{
    if (status == UCS_OK) {
        lock();
        *hash = hash_bytes(address, bytes);
        PUBLISH(iface, STREAM_IFACE);
        unlock();
    }
    return status;
}

static ucs_status_t on_query(uct_iface_h handle, uct_iface_attr_t *attributes)
{
    struct iface *iface = iface_of(handle);
    ucs_status_t status = iface->ops.iface_query(handle, attributes);
    if (status == UCS_OK) {
        iface->device_address_bytes = attributes->device_addr_len;
        iface->address_bytes = attributes->iface_addr_len;
        iface->ep_address_bytes = attributes->ep_addr_len;
        /* Nobody asks for an empty address. */
        if (!iface->device_address_bytes) {
            learn(iface, status, &iface->facts.device_address, NULL, 0);
        }
    }
    return status;
}

static ucs_status_t on_get_device_address(uct_iface_h handle, uct_device_addr_t *address)
{
    struct iface *iface = iface_of(handle);
    return learn(iface, iface->ops.iface_get_device_address(handle, address), &iface->facts.device_address,
                 address, iface->device_address_bytes);
}

static ucs_status_t on_get_address(uct_iface_h handle, uct_iface_addr_t *address)
{
    struct iface *iface = iface_of(handle);
    return learn(iface, iface->ops.iface_get_address(handle, address), &iface->facts.address, address,
                 iface->address_bytes);
}

/* UD's keepalive is an empty put, made through the table. It is no traffic of the program's. */
static ucs_status_t on_check(uct_ep_h ep, unsigned flags, uct_completion_t *completion)
{
    uct_iface_ops_t *ops = &ep->iface->ops;
    const struct iface *iface = iface_of(ep->iface);
    uct_ep_put_short_func_t hook = ops->ep_put_short;
    ops->ep_put_short = iface->ops.ep_put_short;
    ucs_status_t status = iface->ops.ep_check(ep, flags, completion);
    ops->ep_put_short = hook;
    return status;
}

static void follow(uct_iface_h handle, uct_md_h md, const uct_iface_params_t *params,
                   const struct uct_library *uct)
{
    /* That operation came with 1.11, and moved all that follow it in the table. */
    if (!uct->short_iov_by_short) {
        session_note_unobserved("this UCX is older than 1.11: its transports were not followed");
        return;
    }
    struct iface *iface = calloc(1, sizeof(*iface));
    if (!iface) {
        session_note_unobserved("an interface was not followed: out of memory");
        return;
    }
    snprintf(iface->facts.transport, sizeof(iface->facts.transport), "%s", params->mode.device.tl_name);
    snprintf(iface->facts.device, sizeof(iface->facts.device), "%s", params->mode.device.dev_name);
    iface->worker = this_thread ? this_thread->opening_worker : NULL;
    iface->packets = iface->worker ? &iface->worker->ucp->packets : NULL;
    /* On a shared worker an op begins before UCX's lock is taken, so it cannot give its packet's order. */
    iface->folds = iface->worker && iface->worker->ucp->can & CAN_TAG_PACKETS &&
                   !(iface->worker->facts.flags & OBJECT_SHARED);
    bool knows_types = !iface->worker || iface->worker->ucp->can & CAN_MEMORY_TYPES;
    iface->device_domain = knows_types && domain_detects_devices(md) ? md : NULL;
    iface->ops = handle->ops;
    session_start_if_asked();
    lock();
    iface->next = ifaces;
    ifaces = iface;
    iface_publish(iface);
    unlock();

    uct_iface_ops_t *ops = &handle->ops;
    ops->iface_reject = (uct_iface_reject_func_t)(void *)iface;
    ops->iface_close = on_close;
    ops->iface_query = on_query;
    ops->iface_get_device_address = ops->iface_get_device_address ? on_get_device_address : NULL;
    ops->iface_get_address = ops->iface_get_address ? on_get_address : NULL;
    ops->ep_check = ops->ep_check ? on_check : NULL;
    transfers_hook(ops, uct);
    endpoints_hook(ops);
}

EXPORT ucs_status_t uct_iface_open(uct_md_h md, uct_worker_h worker, const uct_iface_params_t *params,
                                   const uct_iface_config_t *config, uct_iface_h *handle)
{
    /* A domain starts with a pointer to its library's functions. A stub interface has neither it nor names.
     */
    struct uct_library *uct = UCT_NEAR(md ? *(void **)md : CALLER());
    ucs_status_t status = uct->uct_iface_open(md, worker, params, config, handle);
    if (status == UCS_OK && md && params->open_mode == UCT_IFACE_OPEN_MODE_DEVICE) {
        follow(*handle, md, params, uct);
    }
    return status;
}
