/*
 * A test double of libuct with one interface, for what a program cannot make the transports of tests/doubles
 * do: a tagged rendezvous that is cancelled, completions that fail or come out of order, and huge sizes and
 * times. `drive` uses it as a program would, and prints all that the program can observe.
 */
#include <stdio.h>
#include <stdlib.h>
#include <uct/api/uct.h>
#include <unistd.h>

static uct_completion_t *queue[16];
static int queued, refusals;
static uct_iface_t iface;
static uct_ep_t ep = {&iface};
static const char library_data;
static struct {
    const void *functions;
} domain = {&library_data};

static ucs_status_t later(uct_completion_t *completion)
{
    queue[queued++] = completion;
    return UCS_INPROGRESS;
}

static void complete(int place, ucs_status_t status)
{
    uct_completion_t *completion = queue[place];
    usleep(2000);
    if (completion) {
        uct_completion_update_status(completion, status);
        if (--completion->count == 0) {
            completion->func(completion);
        }
    }
}

static ucs_status_t put_zcopy(uct_ep_h ep, const uct_iov_t *iov, size_t count, uint64_t address,
                              uct_rkey_t rkey, uct_completion_t *completion)
{
    return refusals-- > 0 ? UCS_ERR_NO_RESOURCE : later(completion);
}

static ucs_status_t get_zcopy(uct_ep_h ep, const uct_iov_t *iov, size_t count, uint64_t address,
                              uct_rkey_t rkey, uct_completion_t *completion)
{
    return completion && iov->length > 100 ? later(completion) : UCS_OK;
}

static ucs_status_t eager_short(uct_ep_h ep, uct_tag_t tag, const void *data, size_t length)
{
    return UCS_OK;
}

static ssize_t eager_bcopy(uct_ep_h ep, uct_tag_t tag, uint64_t imm, uct_pack_callback_t pack, void *arg,
                           unsigned flags)
{
    return pack(NULL, arg);
}

static ucs_status_t eager_zcopy(uct_ep_h ep, uct_tag_t tag, uint64_t imm, const uct_iov_t *iov, size_t count,
                                unsigned flags, uct_completion_t *completion)
{
    return later(completion);
}

static ucs_status_ptr_t rndv_zcopy(uct_ep_h ep, uct_tag_t tag, const void *header, unsigned header_length,
                                   const uct_iov_t *iov, size_t count, unsigned flags,
                                   uct_completion_t *completion)
{
    later(completion);
    return (void *)(intptr_t)(queued - 1);
}

static ucs_status_t rndv_cancel(uct_ep_h ep, void *handle)
{
    return UCS_OK;
}

static ucs_status_t flush(uct_ep_h ep, unsigned flags, uct_completion_t *completion)
{
    return UCS_OK;
}

/* The probe tells a UCX of 1.11 or later by this name. */
void uct_base_ep_am_short_iov(void)
{
}

ucs_status_t uct_iface_open(uct_md_h md, uct_worker_h worker, const uct_iface_params_t *params,
                            const uct_iface_config_t *config, uct_iface_h *handle)
{
    iface.ops = (uct_iface_ops_t){.ep_put_zcopy = put_zcopy,
                                  .ep_get_zcopy = get_zcopy,
                                  .ep_tag_eager_short = eager_short,
                                  .ep_tag_eager_bcopy = eager_bcopy,
                                  .ep_tag_eager_zcopy = eager_zcopy,
                                  .ep_tag_rndv_zcopy = rndv_zcopy,
                                  .ep_tag_rndv_cancel = rndv_cancel,
                                  .ep_flush = flush};
    *handle = &iface;
    return UCS_OK;
}

ucs_status_t uct_ep_get_sgl_zcopy(uct_ep_h ep, void *const *buffers, const size_t *lengths,
                                  const uct_mem_h *memhs, const uint64_t *addresses, const uct_rkey_t *rkeys,
                                  const size_t *counts, const size_t *strides, size_t count,
                                  uct_completion_t *completion)
{
    return UCS_OK;
}

ucs_status_t uct_ep_put_sgl_zcopy(uct_ep_h ep, void *const *buffers, const size_t *lengths,
                                  const uct_mem_h *memhs, const uint64_t *addresses, const uct_rkey_t *rkeys,
                                  const size_t *counts, const size_t *strides, size_t count,
                                  uct_completion_t *completion)
{
    return later(completion);
}

static void done(uct_completion_t *completion)
{
    printf("completed %d %d\n", completion->count, completion->status);
}

static size_t pack_20(void *packet, void *arg)
{
    return 20;
}

#define BYTES(n) (&(uct_iov_t){.length = (n), .count = 1}), 1
#define SHOW(call) printf("returned %ld\n", (long)(call))

void drive(const char *scenario)
{
    uct_iface_params_t params = {.open_mode = UCT_IFACE_OPEN_MODE_DEVICE,
                                 .mode.device = {"double", "card:1"}};
    uct_completion_t one = {done, 1, UCS_OK}, two = one, three = one, shared = {done, 3, UCS_OK};
    uct_iface_h opened;
    uct_iface_open((uct_md_h)&domain, NULL, &params, NULL, &opened);

    switch (scenario[0]) {
    case 't':
        SHOW(uct_ep_tag_rndv_zcopy(&ep, 1, "h", 1, BYTES(4000), 0, &one));
        SHOW(uct_ep_tag_rndv_zcopy(&ep, 1, "h", 1, BYTES(5000), 0, &two));
        SHOW(uct_ep_tag_eager_short(&ep, 1, "0123456789", 10));
        SHOW(uct_ep_tag_eager_bcopy(&ep, 1, 0, pack_20, NULL, 0));
        SHOW(uct_ep_tag_eager_zcopy(&ep, 1, 0, BYTES(300), 0, &three));
        SHOW(uct_ep_tag_rndv_cancel(&ep, (void *)0));
        complete(1, UCS_OK);
        complete(2, UCS_OK);
        break;
    case 's':
        refusals = 2;
        for (int bytes = 1; bytes <= 5; bytes++) {
            SHOW(uct_ep_put_zcopy(&ep, BYTES(bytes), 0, 0, &shared));
        }
        complete(2, UCS_ERR_IO_ERROR);
        complete(0, UCS_OK);
        puts("one to go");
        complete(1, UCS_ERR_CANCELED);
        break;
    case 'a':
        SHOW(uct_ep_get_zcopy(&ep, BYTES(8), 0, 0, &one));
        SHOW(uct_ep_get_zcopy(&ep, BYTES(1000), 0, 0, NULL));
        SHOW(uct_ep_get_zcopy(&ep, BYTES(2000), 0, 0, NULL));
        break;
    case 'n':
        for (int place = 0; place < 3; place++) {
            SHOW(uct_ep_put_zcopy(&ep, BYTES(8), 0, 0, NULL));
            complete(place, UCS_OK);
        }
        break;
    case 'g':
        SHOW(uct_ep_put_sgl_zcopy(&ep, NULL, (size_t[]){10, 200}, NULL, NULL, NULL, (size_t[]){3, 1}, NULL, 2,
                                  &one));
        complete(0, UCS_OK);
        SHOW(uct_ep_get_sgl_zcopy(&ep, NULL, (size_t[]){7, 50}, NULL, NULL, NULL, NULL, NULL, 2, NULL));
        break;
    case 'h':
        SHOW(uct_ep_put_zcopy(&ep, BYTES((size_t)5 << 30), 0, 0, &one));
        sleep(5);
        complete(0, UCS_OK);
        break;
    }
    fflush(stdout);
}
