/*
 * rocm_copy, after src/uct/rocm/copy and rocm/base/rocm_signal.c. The CPU makes small copies. A large one
 * goes to the GPU, whose signal the call waits for, unless it has a completion: then polling finds it, in
 * order.
 */
#include "module.h"

enum {
    TO_HOST_BYTES = 256,
    TO_DEVICE_BYTES = 1 << 20,
    SIGNALS = 1024,
    SIGNALS_PER_POLL = 16,
    POLLS_PER_COPY = 3
};

struct signal {
    void *to;
    const void *from;
    size_t length;
    int polls_left;
    uct_completion_t *completion;
};

struct copier {
    struct port port;
    bool async;
    struct signal queue[SIGNALS];
    unsigned head, tail;
};

static ucs_status_t by_cpu(void *to, const void *from, size_t length)
{
    memcpy(to, from, length);
    return UCS_OK;
}

static ucs_status_t enqueue(struct copier *copier, struct signal signal, ucs_status_t if_full)
{
    if (copier->tail - copier->head == SIGNALS) {
        return if_full;
    }
    copier->queue[copier->tail++ % SIGNALS] = signal;
    return UCS_INPROGRESS;
}

static ucs_status_t by_gpu(uct_ep_h ep, void *to, const void *from, size_t length,
                           uct_completion_t *completion)
{
    struct copier *copier = port_of(ep->iface);
    if (!(is_on_gpu(to) || is_on_gpu(from)) || !completion || !copier->async) {
        return by_cpu(to, from, length);
    }
    return enqueue(copier, (struct signal){to, from, length, POLLS_PER_COPY, completion}, UCS_ERR_IO_ERROR);
}

/* A short call is never left open: past the threshold it waits for the signal. */
static ucs_status_t put_short(uct_ep_h ep, const void *buffer, unsigned length, uint64_t remote,
                              uct_rkey_t key)
{
    return by_gpu(ep, (void *)remote, buffer, length, NULL);
}

static ucs_status_t get_short(uct_ep_h ep, void *buffer, unsigned length, uint64_t remote, uct_rkey_t key)
{
    return by_gpu(ep, buffer, (void *)remote, length, NULL);
}

static ucs_status_t put_zcopy(uct_ep_h ep, const uct_iov_t *iov, size_t count, uint64_t remote,
                              uct_rkey_t key, uct_completion_t *completion)
{
    size_t length = iov->length * iov->count;
    return length < TO_DEVICE_BYTES ? by_cpu((void *)remote, iov->buffer, length)
                                    : by_gpu(ep, (void *)remote, iov->buffer, length, completion);
}

static ucs_status_t get_zcopy(uct_ep_h ep, const uct_iov_t *iov, size_t count, uint64_t remote,
                              uct_rkey_t key, uct_completion_t *completion)
{
    size_t length = iov->length * iov->count;
    return length < TO_HOST_BYTES ? by_cpu(iov->buffer, (void *)remote, length)
                                  : by_gpu(ep, iov->buffer, (void *)remote, length, completion);
}

static ucs_status_t flush_iface(uct_iface_h iface, unsigned flags, uct_completion_t *completion)
{
    struct copier *copier = port_of(iface);
    return completion ? UCS_ERR_UNSUPPORTED : copier->head == copier->tail ? UCS_OK : UCS_INPROGRESS;
}

/* A signal that is set already waits its turn behind the copies. */
static ucs_status_t flush(uct_ep_h ep, unsigned flags, uct_completion_t *completion)
{
    ucs_status_t status = flush_iface(ep->iface, flags, NULL);
    if (status == UCS_OK || !completion) {
        return status;
    }
    return enqueue(port_of(ep->iface), (struct signal){.completion = completion}, UCS_ERR_NO_MEMORY);
}

static unsigned poll(uct_iface_h iface)
{
    struct copier *copier = port_of(iface);
    unsigned found = 0;
    for (unsigned at = copier->head; at != copier->tail; at++) {
        struct signal *signal = &copier->queue[at % SIGNALS];
        if (signal->polls_left && --signal->polls_left == 0 && !broken("signal before the copy")) {
            by_cpu(signal->to, signal->from, signal->length);
        }
    }
    while (copier->head != copier->tail && !copier->queue[copier->head % SIGNALS].polls_left &&
           found < SIGNALS_PER_POLL) {
        complete(copier->queue[copier->head++ % SIGNALS].completion, UCS_OK);
        found++;
    }
    return found;
}

static ucs_status_t query(uct_iface_h iface, uct_iface_attr_t *attributes)
{
    *attributes = (uct_iface_attr_t){.cap.flags = UCT_IFACE_FLAG_CONNECT_TO_IFACE | UCT_IFACE_FLAG_PENDING |
                                                  UCT_IFACE_FLAG_PUT_SHORT | UCT_IFACE_FLAG_GET_SHORT |
                                                  UCT_IFACE_FLAG_PUT_ZCOPY | UCT_IFACE_FLAG_GET_ZCOPY,
                                     .cap.put = {.max_short = UINT32_MAX,
                                                 .max_zcopy = SIZE_MAX,
                                                 .opt_zcopy_align = 1,
                                                 .align_mtu = 1,
                                                 .max_iov = 1},
                                     .cap.get = {.max_short = UINT32_MAX,
                                                 .max_zcopy = SIZE_MAX,
                                                 .opt_zcopy_align = 1,
                                                 .align_mtu = 1,
                                                 .max_iov = 1},
                                     .iface_addr_len = sizeof(void *),
                                     .latency.c = 1e-7,
                                     .bandwidth.dedicated = 7e9,
                                     .max_num_eps = SIZE_MAX,
                                     .dev_num_paths = 1};
    return UCS_OK;
}

static int is_itself(uct_iface_h iface, const uct_device_addr_t *device, const uct_iface_addr_t *address)
{
    void *port = port_of(iface);
    return !memcmp(address, &port, sizeof(port));
}

static ucs_status_t ep_create(const uct_ep_params_t *params, uct_ep_h *ep)
{
    *ep = malloc(sizeof(**ep));
    (*ep)->iface = params->iface;
    return UCS_OK;
}

static ucs_status_t has_no_queue()
{
    return UCS_ERR_BUSY;
}

static ucs_status_t open_iface(uct_md_h md, uct_worker_h worker, const uct_iface_params_t *params,
                               const uct_iface_config_t *config, uct_iface_h *iface)
{
    const uct_iface_ops_t ops = {
        .ep_put_short = put_short,
        .ep_get_short = get_short,
        .ep_put_zcopy = put_zcopy,
        .ep_get_zcopy = get_zcopy,
        .ep_flush = flush,
        .ep_pending_add = (void *)has_no_queue,
        .ep_pending_purge = (void *)succeed,
        .ep_create = ep_create,
        .ep_destroy = (void *)free,
        .iface_flush = flush_iface,
        .iface_progress = poll,
        .iface_query = query,
        .iface_is_reachable = is_itself,
    };
    struct copier *copier = port_open(sizeof(*copier), &ops, md, worker, params, config, iface);
    copier->async = ((const struct config *)config)->async_zcopy;
    return UCS_OK;
}

static ucs_status_t devices(uct_md_h md, struct device **found, unsigned *count)
{
    return one_device("rocm_cpy", UCT_DEVICE_TYPE_ACC, found, count);
}

__attribute__((constructor)) static void add(void)
{
    static struct transport transport = {"rocm_copy", devices, open_iface};
    ucs_config_field_t async = {"ENABLE_ASYNC_ZCOPY", "y", "", offsetof(struct config, async_zcopy),
                                UCS_CONFIG_TYPE_BOOL};
    transport_add(&transport, true, "ROCM_COPY_", async);
}
