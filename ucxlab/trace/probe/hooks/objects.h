/*
 * The contexts, workers, interfaces and endpoints that are open. They are followed even while nothing is
 * recorded, so that a recording can start around them. Each holds `facts`, copied to `record` in the file.
 */
#pragma once

#include "compat/libraries.h"

#pragma GCC visibility push(hidden)

struct am_handler {
    struct am_handler *next;
    struct worker *worker;
    void *callback, *arg;
    unsigned id;
};

/* Reused and never freed, so that the list can be searched without the lock. */
struct worker {
    ucp_worker_h handle;
    struct worker *next;
    struct ucp_library *ucp;
    struct worker_record *record;
    uint64_t last_poll, last_seen;
    bool armed, in_use;
    bool backlog_unknown;
    ucs_callback_t copy_segment;
    struct am_handler *am_handlers;
    struct worker_record facts;
};

struct arrival_handler {
    uct_am_callback_t callback;
    void *arg;
    struct iface *iface;
    uint8_t id;
    uint8_t carrier; /* the interface's `transport`, if these packets hold payload */
    bool is_whole_tag_message;
};

struct iface {
    struct tally_record *tally;
    const struct packet_map *packets; /* NULL unless UCP opened it: then all is payload */
    bool folds;                       /* an inline send may share its op's record */
    uint8_t transport;                /* its name's number in totals */
    uint32_t arrived;                 /* the last `sequence` */
    bool completes_later[UOP_COUNT][METHOD_COUNT];
    uct_md_h device_domain; /* set for a transport that copies between the host's memory and a device's */
    struct iface_record facts;
    uct_iface_ops_t ops; /* the transport's own */
    struct iface *next;
    struct worker *worker;
    struct iface_record *record;
    size_t device_address_bytes, address_bytes, ep_address_bytes;
    struct slot *rendezvous; /* open in hardware */
    struct arrival_handler handlers[UCT_AM_ID_MAX];
};

/* Reused within its bucket and never freed, so that a bucket can be searched without the lock. */
struct endpoint {
    struct endpoint *next;
    uct_ep_h handle;
    struct iface *iface;
    struct endpoint_record *record;
    struct endpoint_record facts;
};

enum { ENDPOINT_BUCKETS = 4093 };

extern struct endpoint *endpoint_buckets[ENDPOINT_BUCKETS];
extern struct worker *workers;
/* Set for good once a worker has been made that more than one thread may use. */
extern bool threads_share_workers;
/* Open memory domains that can detect a device's memory. With none, UCX takes all memory to be the host's. */
extern int device_domains;
bool domain_detects_devices(uct_md_h handle);
/* The ucs_memory_type_t of an address that the domain's own transport has just been given. */
uint8_t domain_memory_type(uct_md_h handle, const void *address);
/* The name of the TCP connection that this thread opened last. */
extern __thread uint64_t last_dialed __attribute__((tls_model("initial-exec")));

/* Writes every open object to the recording that has just begun, or unties them from one that has ended. */
void objects_publish(void);
void worker_add_flags(struct worker *worker, enum object_flag flags);
bool worker_has_unexpected(const struct worker *worker, ucp_tag_t tag, ucp_tag_t mask);
void worker_look_for_backlog(struct worker *worker);
struct ucp_library *ucp_of_context(ucp_context_h handle, const void *caller);
void ifaces_publish(void);
void endpoints_publish(void);

struct iface *iface_find(uct_iface_h handle);
void transfers_hook(uct_iface_ops_t *ops, const struct uct_library *uct);
void endpoints_hook(uct_iface_ops_t *ops);
void endpoints_forget(const struct iface *iface);
ucs_status_t endpoints_create(struct ucp_library *ucp, ucp_worker_h worker, const ucp_ep_params_t *params,
                              ucp_ep_h *handle);

uint64_t hash_bytes(const void *bytes, size_t length);

INLINE struct worker *worker_find(ucp_worker_h handle)
{
    struct thread *thread = this_thread;
    struct worker *worker = thread ? thread->last_worker : NULL;
    if (LIKELY(worker && worker->handle == handle && handle)) {
        return worker;
    }
    for (worker = handle ? workers : NULL; worker && worker->handle != handle; worker = worker->next) {
    }
    if (thread) {
        thread->last_worker = worker;
    }
    return worker;
}

INLINE struct endpoint *endpoint_find(uct_ep_h handle)
{
    struct endpoint *endpoint =
        __atomic_load_n(&endpoint_buckets[key_of(handle) % ENDPOINT_BUCKETS], __ATOMIC_ACQUIRE);
    while (endpoint && __atomic_load_n(&endpoint->handle, __ATOMIC_RELAXED) != handle) {
        endpoint = endpoint->next;
    }
    return endpoint;
}

/* Numbers a packet before it is sent, since a handler may send more inside the call. -1 takes that back. */
INLINE uint32_t endpoint_count(uct_ep_h handle, int packets)
{
    struct endpoint *endpoint = endpoint_find(handle);
    struct endpoint_record *record = endpoint ? endpoint->record : NULL;
    return LIKELY(record) ? record->sent = endpoint->facts.sent += packets : 0;
}

/* Before the first tag message or receive of a recording, on a thread that may use the worker. */
INLINE void worker_before_matching(struct worker *worker)
{
    if (worker && UNLIKELY(worker->backlog_unknown)) {
        worker_look_for_backlog(worker);
    }
}

INLINE uint16_t worker_id(ucp_worker_h handle)
{
    struct worker *worker = worker_find(handle);
    return worker ? worker->facts.id : 0;
}

/* Kept in `iface_reject`, a slot of the operation table that no transport fills and nothing calls. */
INLINE struct iface *iface_of(uct_iface_h handle)
{
    return (struct iface *)(void *)handle->ops.iface_reject;
}

/* Copies an object's facts to its record, which is made if there is none. Needs the lock. */
#define PUBLISH(object, stream)                                                                              \
    do {                                                                                                     \
        (object)->record = (object)->record ?: session_append(stream, sizeof((object)->facts));              \
        if ((object)->record) {                                                                              \
            (object)->facts.kind = (object)->record->kind;                                                   \
            *(object)->record = (object)->facts;                                                             \
            COMMIT((object)->record->kind, 1);                                                               \
        }                                                                                                    \
    } while (0)

/* Ids are numbered anew in each recording. Running out of them stops events, as the size cap does. */
INLINE uint16_t next_id(uint16_t *counter)
{
    if (*counter == UINT16_MAX) {
        session_stop_events((struct stop){.cause = STOP_TOO_MANY_OBJECTS});
        return 0;
    }
    return ++*counter;
}

#pragma GCC visibility pop
