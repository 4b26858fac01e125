/*
 * rc_mlx5 and dc_mlx5, after src/uct/ib/mlx5/{rc,dc} and ib/rc/base, within one process.
 *
 * A call only writes to a send queue. The device reads a zcopy buffer later, and reports only the entries
 * that are signalled: polling such a report frees and completes all before it. rc leaves inline sends, and
 * zcopy messages without a completion, unsignalled, up to 64 in a row; dc signals all. A tagged message
 * arrives in pieces of one MTU, between which other senders' pieces may come. ud_mlx5 is here only for UCP to
 * connect rc with.
 */
#include "module.h"

#include <stdio.h>

enum { QUEUE = 256, MODERATION = 64, INLINE = 186, SEGMENT = 8255, MTU = 4096, TAG_HEADER = 16, PIECES = 3 };
enum opcode { NOP, SEND, WRITE, READ, TAG };

struct entry {
    enum opcode opcode;
    bool signalled;
    uint64_t where; /* an id, an address or a tag */
    /* What the call copied, then what the device is to read or fill. */
    char *copied;
    size_t copied_bytes, count, moved;
    uct_iov_t iov[PIECES];
    uct_unpack_callback_t unpack;
    void *unpack_arg;
    uct_completion_t *completion;
};

struct packet {
    struct packet *next;
    enum opcode opcode;
    uint64_t where;
    unsigned flags;
    void **context;
    size_t length;
    char bytes[];
};

struct nic {
    struct port port;
    bool is_rc, is_ud, matches_tags;
    uct_tag_unexp_eager_cb_t on_tag;
    void *tag_arg;
    struct packet *arrived, **last;
};

struct ep {
    uct_ep_t public;
    struct nic *nic, *peer;
    struct entry queue[QUEUE];
    /* freed <= reported <= executed <= posted */
    unsigned freed, reported, executed, posted, unsignalled;
    struct flush {
        unsigned after;
        uct_completion_t *completion;
    } flushes[QUEUE];
    unsigned flushes_done, flushes_asked;
    uct_pending_req_t *waiting, *last_waiting;
    void *message_context;
    struct ep *next;
};

/* For tests to read: the work that the device was given must not depend on the probe. */
unsigned signalled_entries;
static struct ep *endpoints;

#define EP(handle) ((struct ep *)(handle))
#define NEXT_WAITING(request) (*(uct_pending_req_t **)(request)->priv)

static bool is_full(struct ep *ep)
{
    return ep->posted - ep->freed == QUEUE;
}

static void post(struct ep *ep, struct entry entry)
{
    entry.signalled |= entry.completion || !ep->nic->is_rc || ep->unsignalled >= MODERATION;
    ep->unsignalled = entry.signalled ? 0 : ep->unsignalled + 1;
    signalled_entries += entry.signalled;
    ep->queue[ep->posted++ % QUEUE] = entry;
}

static size_t total(const uct_iov_t *iov, size_t count)
{
    return count ? iov->length + total(iov + 1, count - 1) : 0;
}

static char *gathered(const void *head, size_t head_bytes, const uct_iov_t *iov, size_t count)
{
    char *bytes = malloc(head_bytes + total(iov, count) + 1), *at = bytes;
    at = head_bytes ? mempcpy(at, head, head_bytes) : at;
    for (; count--; iov++) {
        at = iov->length ? mempcpy(at, iov->buffer, iov->length) : at;
    }
    return bytes;
}

static ucs_status_t post_inline(uct_ep_h ep, enum opcode opcode, uint64_t where, const uct_iov_t *iov,
                                size_t count)
{
    if (is_full(EP(ep))) {
        return UCS_ERR_NO_RESOURCE;
    }
    post(EP(ep), (struct entry){opcode, false, where, gathered(NULL, 0, iov, count), total(iov, count)});
    return UCS_OK;
}

static ssize_t post_packed(uct_ep_h ep, enum opcode opcode, uint64_t where, uct_pack_callback_t pack,
                           void *arg)
{
    if (is_full(EP(ep))) {
        return UCS_ERR_NO_RESOURCE;
    }
    char *bytes = malloc(SEGMENT);
    size_t length = pack(bytes, arg);
    post(EP(ep), (struct entry){opcode, true, where, bytes, length});
    return length;
}

static ucs_status_t post_zcopy(uct_ep_h ep, struct entry entry, const uct_iov_t *iov, size_t count,
                               uct_completion_t *completion)
{
    for (size_t i = 0; i < count; i++) {
        if (i == PIECES || (iov[i].length && !iov[i].memh)) {
            abort(); /* a release build checks neither, and the device would fail the queue */
        }
        entry.iov[entry.count++] = iov[i];
    }
    if (is_full(EP(ep))) {
        free(entry.copied);
        return UCS_ERR_NO_RESOURCE;
    }
    entry.completion = completion;
    post(EP(ep), entry);
    return UCS_INPROGRESS;
}

static ucs_status_t am_short_iov(uct_ep_h ep, uint8_t id, const uct_iov_t *iov, size_t count)
{
    return post_inline(ep, SEND, id, iov, count);
}

static ucs_status_t am_short(uct_ep_h ep, uint8_t id, uint64_t header, const void *payload, unsigned length)
{
    return post_inline(ep, SEND, id, (uct_iov_t[]){{&header, sizeof(header)}, {(void *)payload, length}}, 2);
}

static ssize_t am_bcopy(uct_ep_h ep, uint8_t id, uct_pack_callback_t pack, void *arg, unsigned flags)
{
    return post_packed(ep, SEND, id, pack, arg);
}

static ucs_status_t am_zcopy(uct_ep_h ep, uint8_t id, const void *header, unsigned header_bytes,
                             const uct_iov_t *iov, size_t count, unsigned flags, uct_completion_t *completion)
{
    struct entry entry = {SEND, false, id, gathered(header, header_bytes, NULL, 0), header_bytes};
    return post_zcopy(ep, entry, iov, count, completion);
}

static ucs_status_t put_short(uct_ep_h ep, const void *buffer, unsigned length, uint64_t remote,
                              uct_rkey_t key)
{
    return post_inline(ep, WRITE, remote, &(uct_iov_t){(void *)buffer, length}, 1);
}

static ssize_t put_bcopy(uct_ep_h ep, uct_pack_callback_t pack, void *arg, uint64_t remote, uct_rkey_t key)
{
    return post_packed(ep, WRITE, remote, pack, arg);
}

static ucs_status_t put_zcopy(uct_ep_h ep, const uct_iov_t *iov, size_t count, uint64_t remote,
                              uct_rkey_t key, uct_completion_t *completion)
{
    return post_zcopy(ep, (struct entry){WRITE, true, remote}, iov, count, completion);
}

static ucs_status_t get_bcopy(uct_ep_h ep, uct_unpack_callback_t unpack, void *arg, size_t length,
                              uint64_t remote, uct_rkey_t key, uct_completion_t *completion)
{
    struct entry entry = {READ, true, remote, malloc(length), length, .unpack = unpack, .unpack_arg = arg};
    return post_zcopy(ep, entry, NULL, 0, completion);
}

static ucs_status_t get_zcopy(uct_ep_h ep, const uct_iov_t *iov, size_t count, uint64_t remote,
                              uct_rkey_t key, uct_completion_t *completion)
{
    return post_zcopy(ep, (struct entry){READ, true, remote}, iov, count, completion);
}

static ucs_status_t tag_eager_zcopy(uct_ep_h ep, uct_tag_t tag, uint64_t imm, const uct_iov_t *iov,
                                    size_t count, unsigned flags, uct_completion_t *completion)
{
    return post_zcopy(ep, (struct entry){TAG, false, tag}, iov, count, completion);
}

static ucs_status_t flush(uct_ep_h handle, unsigned flags, uct_completion_t *completion)
{
    struct ep *ep = EP(handle);
    if (is_full(ep)) {
        return UCS_ERR_NO_RESOURCE;
    }
    if (ep->freed == ep->posted) {
        return UCS_OK;
    }
    if (ep->unsignalled) {
        post(ep, (struct entry){NOP, true});
    }
    if (completion) {
        ep->flushes[ep->flushes_asked++ % QUEUE] = (struct flush){ep->posted, completion};
    }
    return UCS_INPROGRESS;
}

static ucs_status_t flush_iface(uct_iface_h iface, unsigned flags, uct_completion_t *completion)
{
    ucs_status_t status = UCS_OK;
    for (struct ep *ep = endpoints; ep && !completion; ep = ep->next) {
        if (ep->public.iface == iface && flush(&ep->public, flags, NULL) != UCS_OK) {
            status = UCS_INPROGRESS;
        }
    }
    return completion ? UCS_ERR_UNSUPPORTED : status;
}

/* Whether the entry is done with: a tagged message takes a step per piece. */
static bool execute(struct ep *ep, struct entry *entry)
{
    size_t length = entry->copied_bytes + total(entry->iov, entry->count), piece = length - entry->moved;
    if (entry->opcode == READ) {
        char *remote = (char *)entry->where;
        for (size_t i = 0; i < entry->count; remote += entry->iov[i++].length) {
            memcpy(entry->iov[i].buffer, remote, entry->iov[i].length);
        }
        return !entry->unpack || memcpy(entry->copied, remote, length);
    }
    char *bytes = gathered(entry->copied, entry->copied_bytes, entry->iov, entry->count);
    if (entry->opcode == WRITE) {
        memcpy((void *)entry->where, bytes, length);
    } else if (entry->opcode != NOP) {
        size_t room = entry->opcode == TAG ? MTU - (entry->moved ? 0 : TAG_HEADER) : piece;
        unsigned flags =
            (entry->moved ? 0 : UCT_CB_PARAM_FLAG_FIRST) | (piece > room ? UCT_CB_PARAM_FLAG_MORE : 0);
        piece = piece > room ? room : piece;
        struct packet *packet = *ep->peer->last = malloc(sizeof(*packet) + piece);
        *packet = (struct packet){NULL, entry->opcode, entry->where, flags, &ep->message_context, piece};
        memcpy(packet->bytes, bytes + entry->moved, piece);
        ep->peer->last = &packet->next;
    }
    free(bytes);
    return (entry->moved += piece) == length;
}

/* The device works whoever polls, a step for each endpoint in turn. */
static void run_device(void)
{
    for (struct ep *ep = endpoints; ep; ep = ep->next) {
        struct entry *entry = &ep->queue[ep->executed % QUEUE];
        if (ep->executed != ep->posted && execute(ep, entry)) {
            ep->executed++;
            if (entry->signalled) {
                ep->reported = ep->executed;
            }
        }
    }
}

static void retire(struct ep *ep, unsigned until, ucs_status_t status)
{
    while (ep->freed != until) {
        struct entry entry = ep->queue[ep->freed++ % QUEUE];
        if (entry.unpack && status == UCS_OK) {
            entry.unpack(entry.unpack_arg, entry.copied, entry.copied_bytes);
        }
        free(entry.copied);
        complete(entry.completion, status);
        while (ep->flushes_done != ep->flushes_asked &&
               ep->flushes[ep->flushes_done % QUEUE].after == ep->freed) {
            complete(ep->flushes[ep->flushes_done++ % QUEUE].completion, status);
        }
    }
}

static void resume(struct ep *ep)
{
    while (ep->waiting && !is_full(ep)) {
        uct_pending_req_t *request = ep->waiting;
        ep->waiting = NEXT_WAITING(request);
        if (request->func(request) != UCS_OK) {
            ep->last_waiting = (NEXT_WAITING(request) = ep->waiting) ? ep->last_waiting : request;
            ep->waiting = request;
            return;
        }
    }
}

static unsigned poll(uct_iface_h iface)
{
    struct nic *nic = port_of(iface);
    unsigned found = 0;
    run_device();
    for (struct packet *packet; (packet = nic->arrived); found++) {
        if (!(nic->arrived = packet->next)) {
            nic->last = &nic->arrived;
        }
        if (packet->opcode == TAG) {
            nic->on_tag(nic->tag_arg, packet->bytes, packet->length, packet->flags, packet->where, 0,
                        packet->context);
        } else {
            __auto_type handler = nic->port.iface->handlers[packet->where];
            handler.call(handler.arg, packet->bytes, packet->length, 0);
        }
        free(packet);
    }
    for (struct ep *ep = endpoints; ep; ep = ep->next) {
        if (ep->nic == nic) {
            found += ep->reported != ep->freed;
            retire(ep, ep->reported, UCS_OK);
            resume(ep);
        }
    }
    return found;
}

static ucs_status_t pending_add(uct_ep_h handle, uct_pending_req_t *request, unsigned flags)
{
    struct ep *ep = EP(handle);
    if (!is_full(ep)) {
        return UCS_ERR_BUSY;
    }
    NEXT_WAITING(request) = NULL;
    *(ep->waiting ? &NEXT_WAITING(ep->last_waiting) : &ep->waiting) = request;
    ep->last_waiting = request;
    return UCS_OK;
}

static void pending_purge(uct_ep_h ep, uct_pending_purge_callback_t purged, void *arg)
{
    for (uct_pending_req_t *request; (request = EP(ep)->waiting);) {
        EP(ep)->waiting = NEXT_WAITING(request);
        purged(request, arg);
    }
}

static ucs_status_t connect_to(uct_ep_h ep, const uct_device_addr_t *device, const uct_ep_addr_t *address)
{
    memcpy(&EP(ep)->peer, address, sizeof(void *));
    return UCS_OK;
}

static ucs_status_t ep_address(uct_ep_h ep, uct_ep_addr_t *address)
{
    memcpy(address, &EP(ep)->nic, sizeof(void *));
    return UCS_OK;
}

static ucs_status_t ep_create(const uct_ep_params_t *params, uct_ep_h *handle)
{
    struct ep *ep = calloc(1, sizeof(*ep));
    *handle = &ep->public;
    ep->public.iface = params->iface;
    ep->nic = port_of(params->iface);
    ep->next = endpoints;
    endpoints = ep;
    return ep->nic->is_rc ? UCS_OK : connect_to(*handle, NULL, (const void *)params->iface_addr);
}

/* It stays allocated, since packets on their way point into it. */
static void ep_destroy(uct_ep_h handle)
{
    struct ep *ep = EP(handle), **link = &endpoints;
    for (unsigned at = ep->freed; at != ep->posted; at++) {
        if (ep->queue[at % QUEUE].completion) {
            puts("destroyed with an uncompleted operation");
        }
    }
    retire(ep, ep->reported = ep->executed = ep->posted, UCS_ERR_CANCELED);
    while (*link != ep) {
        link = &(*link)->next;
    }
    *link = ep->next;
}

static ucs_status_t query(uct_iface_h iface, uct_iface_attr_t *attributes)
{
    struct nic *nic = port_of(iface);
    uint64_t rma = UCT_IFACE_FLAG_AM_ZCOPY | UCT_IFACE_FLAG_PUT_SHORT | UCT_IFACE_FLAG_PUT_BCOPY |
                   UCT_IFACE_FLAG_PUT_ZCOPY | UCT_IFACE_FLAG_GET_BCOPY | UCT_IFACE_FLAG_GET_ZCOPY;
    *attributes = (uct_iface_attr_t){
        .cap.flags = UCT_IFACE_FLAG_AM_SHORT | UCT_IFACE_FLAG_AM_BCOPY | UCT_IFACE_FLAG_PENDING |
                     UCT_IFACE_FLAG_CB_SYNC | (nic->is_ud ? UCT_IFACE_FLAG_CB_ASYNC : rma) |
                     (nic->is_rc ? UCT_IFACE_FLAG_CONNECT_TO_EP : UCT_IFACE_FLAG_CONNECT_TO_IFACE) |
                     (nic->matches_tags ? UCT_IFACE_FLAG_TAG_EAGER_ZCOPY : 0),
        .cap.am = {.max_short = INLINE,
                   .max_bcopy = SEGMENT,
                   .max_zcopy = SEGMENT,
                   .max_hdr = 138,
                   .max_iov = PIECES,
                   .opt_zcopy_align = 512,
                   .align_mtu = MTU},
        .cap.put = {.max_short = INLINE,
                    .max_bcopy = SEGMENT,
                    .max_zcopy = 1 << 30,
                    .max_iov = PIECES,
                    .opt_zcopy_align = 512,
                    .align_mtu = MTU},
        /* A smaller reply would come inside its report, where only bcopy looks for it. */
        .cap.get = {.max_bcopy = SEGMENT,
                    .min_zcopy = 65,
                    .max_zcopy = 1 << 30,
                    .max_iov = PIECES,
                    .opt_zcopy_align = 512,
                    .align_mtu = MTU},
        .cap.tag.eager = {.max_zcopy = 1 << 20, .max_iov = PIECES},
        .iface_addr_len = sizeof(void *),
        .ep_addr_len = sizeof(void *),
        .latency.c = nic->is_ud ? 5e-6 : 1e-6,
        .overhead = 4e-8,
        .bandwidth.shared = nic->is_ud ? 1e9 : 1e10,
        .max_num_eps = SIZE_MAX,
        .dev_num_paths = 1};
    return UCS_OK;
}

static ucs_status_t open_iface(uct_md_h md, uct_worker_h worker, const uct_iface_params_t *params,
                               const uct_iface_config_t *config, uct_iface_h *iface)
{
    const uint64_t both = UCT_IFACE_PARAM_FIELD_HW_TM_EAGER_CB | UCT_IFACE_PARAM_FIELD_HW_TM_RNDV_CB;
    const uct_iface_ops_t ops = {
        .ep_am_short = am_short,
        .ep_am_short_iov = am_short_iov,
        .ep_am_bcopy = am_bcopy,
        .ep_am_zcopy = am_zcopy,
        .ep_put_short = put_short,
        .ep_put_bcopy = put_bcopy,
        .ep_put_zcopy = put_zcopy,
        .ep_get_bcopy = get_bcopy,
        .ep_get_zcopy = get_zcopy,
        .ep_tag_eager_zcopy = tag_eager_zcopy,
        .ep_flush = flush,
        .ep_pending_add = pending_add,
        .ep_pending_purge = pending_purge,
        .ep_create = ep_create,
        .ep_destroy = ep_destroy,
        .ep_get_address = ep_address,
        .ep_connect_to_ep = connect_to,
        .iface_flush = flush_iface,
        .iface_progress = poll,
        .iface_query = query,
        .iface_is_reachable = (void *)yes,
    };
    struct nic *nic = port_open(sizeof(*nic), &ops, md, worker, params, config, iface);
    nic->port.internal.connect = connect_to;
    nic->is_rc = params->mode.device.tl_name[0] == 'r';
    nic->is_ud = params->mode.device.tl_name[0] == 'u';
    nic->matches_tags = ((const struct config *)config)->tag_matching &&
                        (params->field_mask & both) == both && !nic->is_ud && !broken("no tag matching");
    nic->on_tag = params->eager_cb;
    nic->tag_arg = params->eager_arg;
    nic->last = &nic->arrived;
    return UCS_OK;
}

static ucs_status_t devices(uct_md_h md, struct device **found, unsigned *count)
{
    return one_device("mlx5_0:1", UCT_DEVICE_TYPE_NET, found, count);
}

__attribute__((constructor)) static void add(void)
{
    static struct transport transports[] = {
        {"rc_mlx5", devices, open_iface}, {"dc_mlx5", devices, open_iface}, {"ud_mlx5", devices, open_iface}};
    ucs_config_field_t matching = {"TM_ENABLE", "n", "", offsetof(struct config, tag_matching),
                                   UCS_CONFIG_TYPE_BOOL};
    for (int i = 0; i < 3; i++) {
        transport_add(&transports[i], false, "RC_", matching);
    }
}
