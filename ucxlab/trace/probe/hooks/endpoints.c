/* Hooks that learn where each UCT endpoint leads. That names the peer however the connection was made. */
#include "hooks/objects.h"

#include <netinet/in.h>
#include <stdlib.h>
#include <string.h>

struct endpoint *endpoint_buckets[ENDPOINT_BUCKETS];

static void drop(struct endpoint *endpoint)
{
    if (endpoint) {
        COMMIT(endpoint->handle, NULL);
    }
}

/* Needs the lock. */
static struct endpoint *add(uct_ep_h handle)
{
    struct endpoint **bucket = &endpoint_buckets[key_of(handle) % ENDPOINT_BUCKETS], *endpoint = *bucket;
    drop(endpoint_find(handle));
    while (endpoint && endpoint->handle) {
        endpoint = endpoint->next;
    }
    if (!endpoint && (endpoint = calloc(1, sizeof(*endpoint)))) {
        endpoint->next = *bucket;
        COMMIT(*bucket, endpoint);
    }
    if (endpoint) {
        endpoint->facts = (struct endpoint_record){.key = key_of(handle)};
        COMMIT(endpoint->handle, handle);
    }
    return endpoint;
}

static void endpoint_publish(struct endpoint *endpoint)
{
    endpoint->record = NULL;
    endpoint->facts.sent = 0;
    endpoint->facts.iface = endpoint->iface->facts.id;
    endpoint->facts.start = ticks();
    PUBLISH(endpoint, STREAM_ENDPOINT);
}

void endpoints_publish(void)
{
    for (int i = 0; i < ENDPOINT_BUCKETS; i++) {
        for (struct endpoint *endpoint = endpoint_buckets[i]; endpoint; endpoint = endpoint->next) {
            if (endpoint->handle) {
                endpoint->facts.flags |= OBJECT_EARLIER;
                endpoint_publish(endpoint);
            }
        }
    }
}

void endpoints_forget(const struct iface *iface)
{
    for (int i = 0; i < ENDPOINT_BUCKETS; i++) {
        for (struct endpoint *endpoint = endpoint_buckets[i]; endpoint; endpoint = endpoint->next) {
            if (endpoint->iface == iface) {
                drop(endpoint);
            }
        }
    }
}

/* The lengths of a peer's addresses, which need not be those of our own. 0 where UCX does not say. */
struct lengths {
    size_t device, address;
};

static size_t device_bytes(const struct iface *iface, const uint8_t *device, struct lengths given)
{
    /* tcp's starts with a flag for loopback and a family. A listener never sets the flag, and gives less. */
    if (!strcmp(iface->facts.transport, "tcp") && !(device[0] & 1)) {
        return 2 + (device[1] == AF_INET6 ? sizeof(struct in6_addr) : sizeof(struct in_addr));
    }
    return given.device ?: iface->device_address_bytes;
}

static void aim(struct endpoint *endpoint, const void *device, const void *address, struct lengths given,
                size_t own_address_bytes)
{
    endpoint->facts.peer_device_address =
        hash_bytes(device, device ? device_bytes(endpoint->iface, device, given) : 0);
    endpoint->facts.peer_address = hash_bytes(address, address ? given.address ?: own_address_bytes : 0);
}

static struct lengths lengths_in(const uct_ep_params_t *params)
{
    struct lengths given = {0};
#if UCP_API_VERSION >= UCP_VERSION(1, 18)
    given.device = params->field_mask & UCT_EP_PARAM_FIELD_DEV_ADDR_LENGTH ? params->dev_addr_length : 0;
    given.address = params->field_mask & UCT_EP_PARAM_FIELD_IFACE_ADDR_LENGTH ? params->iface_addr_length : 0;
#else
    (void)params;
#endif
    return given;
}

/* Follows a call before which `last_dialed` was cleared. */
static void note_dialed(uct_ep_h handle)
{
    struct thread *thread = last_dialed ? recorder() : NULL;
    if (thread) {
        mark(thread, (struct mark_record){
                         .kind = MARK_DIALED, .start = ticks(), .value = last_dialed, .ref = key_of(handle)});
    }
}

static ucs_status_t on_create(const uct_ep_params_t *params, uct_ep_h *handle)
{
    struct iface *iface = iface_of(params->iface);
    last_dialed = 0;
    ucs_status_t status = iface->ops.ep_create(params, handle);
    if (status != UCS_OK) {
        return status;
    }
    session_start_if_asked();
    lock();
    struct endpoint *endpoint = add(*handle);
    if (endpoint) {
        endpoint->iface = iface;
        endpoint->facts.flags = this_thread && this_thread->opening_worker ? OBJECT_STAGING : 0;
        if (params->field_mask & UCT_EP_PARAM_FIELD_DEV_ADDR &&
            params->field_mask & UCT_EP_PARAM_FIELD_IFACE_ADDR) {
            aim(endpoint, params->dev_addr, params->iface_addr, lengths_in(params), iface->address_bytes);
        }
        endpoint_publish(endpoint);
    }
    unlock();
    note_dialed(*handle);
    struct thread *thread = this_thread;
    if (thread && thread->lanes && thread->lane_count < MAX_LANES) {
        thread->lanes[thread->lane_count++] = *handle;
    }
    return status;
}

static void on_destroy(uct_ep_h handle)
{
    lock();
    drop(endpoint_find(handle));
    unlock();
    iface_of(handle->iface)->ops.ep_destroy(handle);
}

static ucs_status_t on_get_address(uct_ep_h handle, uct_ep_addr_t *address)
{
    struct iface *iface = iface_of(handle->iface);
    ucs_status_t status = iface->ops.ep_get_address(handle, address);
    lock();
    struct endpoint *endpoint = endpoint_find(handle);
    /* The first is the one that the peer connects by: tcp's changes once it is connected. */
    if (endpoint && status == UCS_OK && !endpoint->facts.address) {
        endpoint->facts.address = hash_bytes(address, iface->ep_address_bytes);
        PUBLISH(endpoint, STREAM_ENDPOINT);
    }
    unlock();
    return status;
}

static ucs_status_t connected(uct_ep_h handle, const void *device, const void *address, struct lengths given,
                              ucs_status_t status)
{
    lock();
    struct endpoint *endpoint = endpoint_find(handle);
    if (endpoint && status == UCS_OK) {
        aim(endpoint, device, address, given, endpoint->iface->ep_address_bytes);
        endpoint->facts.flags |= OBJECT_PEER_IS_EP;
        PUBLISH(endpoint, STREAM_ENDPOINT);
    }
    unlock();
    note_dialed(handle);
    return status;
}

static ucs_status_t on_connect(uct_ep_h handle, const uct_device_addr_t *device, const uct_ep_addr_t *address)
{
    last_dialed = 0;
    return connected(handle, device, address, (struct lengths){0},
                     iface_of(handle->iface)->ops.ep_connect_to_ep(handle, device, address));
}

/* From 1.14 on, UCP connects through this, which passes the operation table by. */
EXPORT ucs_status_t uct_ep_connect_to_ep_v2(uct_ep_h handle, const uct_device_addr_t *device,
                                            const uct_ep_addr_t *address, const void *params)
{
    struct uct_library *uct = UCT_NEAR(handle->iface->ops.ep_flush);
    /* The parameters start with a mask, and the two lengths that its first bits stand for. */
    const uint64_t *words = params;
    uint64_t mask = words ? words[0] : 0;
    struct lengths given = {mask & 1 ? words[1] : 0, mask & 2 ? words[2] : 0};
    /* After a listener, the device's address is there but its length is 0: we may read only tcp's. */
    bool unsized = mask & 1 && !given.device && strcmp(iface_of(handle->iface)->facts.transport, "tcp");
    last_dialed = 0;
    return connected(handle, unsized ? NULL : device, address, given,
                     uct->uct_ep_connect_to_ep_v2(handle, device, address, params));
}

void endpoints_hook(uct_iface_ops_t *ops)
{
    ops->ep_create = ops->ep_create ? on_create : NULL;
    ops->ep_destroy = ops->ep_destroy ? on_destroy : NULL;
    ops->ep_get_address = ops->ep_get_address ? on_get_address : NULL;
    ops->ep_connect_to_ep = ops->ep_connect_to_ep ? on_connect : NULL;
}

/* Ties a UCP endpoint to its lanes, so that an operation has a peer before any packet has left. */
ucs_status_t endpoints_create(struct ucp_library *ucp, ucp_worker_h worker, const ucp_ep_params_t *params,
                              ucp_ep_h *handle)
{
    struct thread *thread = thread_get();
    if (!thread || thread->lanes) {
        return ucp->ucp_ep_create(worker, params, handle);
    }
    uct_ep_h lanes[MAX_LANES];
    uint64_t start = ticks();
    thread->lanes = lanes;
    thread->lane_count = 0;
    ucs_status_t status = ucp->ucp_ep_create(worker, params, handle);
    thread->lanes = NULL;
    if (status != UCS_OK) {
        return status;
    }
    struct worker *owner = worker_find(worker);
    if (owner && params->field_mask & UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE &&
        params->err_mode != UCP_ERR_HANDLING_MODE_NONE) {
        worker_add_flags(owner, OBJECT_PEER_ERRORS);
    }
    lock();
    for (int i = 0; i < thread->lane_count; i++) {
        struct endpoint *endpoint = endpoint_find(lanes[i]);
        if (endpoint) {
            endpoint->facts.owner = key_of(*handle);
            PUBLISH(endpoint, STREAM_ENDPOINT);
        }
    }
    unlock();
    if (recorder()) {
        mark(thread, (struct mark_record){.kind = MARK_CONNECT,
                                          .start = start,
                                          .value = key_of(*handle),
                                          .worker = worker_id(worker)});
    }
    return status;
}
