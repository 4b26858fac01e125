/* Stands in for a device's tag offload: notes what it is given, and completes when told to. */
#include <string.h>
#include <uct/api/uct.h>

uint64_t seen_tag;
char seen_bytes[16];
static uct_completion_t *completion;

static ucs_status_t tag_eager_zcopy(uct_ep_h ep, uct_tag_t tag, uint64_t imm, const uct_iov_t *iov,
                                    size_t count, unsigned flags, uct_completion_t *done)
{
    char *at = seen_bytes;
    for (size_t i = 0; i < count; at += iov[i++].length)
        memcpy(at, iov[i].buffer, iov[i].length);
    seen_tag = tag;
    completion = done;
    return UCS_INPROGRESS;
}

void install(uct_iface_h iface)
{
    iface->ops.ep_tag_eager_zcopy = tag_eager_zcopy;
}

void complete(void)
{
    if (--completion->count == 0)
        completion->func(completion);
}
