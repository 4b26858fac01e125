/* What UCX exports, but installs no header for or changes from release to release. */
#pragma once

#include "hooks/thread.h"

#include <ucs/memory/memtype_cache.h>

ucs_status_t ucs_socket_connect(int fd, const struct sockaddr *peer);
ucs_status_t ucs_socket_accept(int listener, struct sockaddr *peer, socklen_t *length, int *fd);
/* The arguments after the buffer differ by release; all are words, and are passed on as they came. */
ucs_status_t ucs_socket_recv_nb(int fd, void *buffer, uintptr_t b, uintptr_t c, uintptr_t d, uintptr_t e);
ucs_status_t uct_md_mem_reg_v2(uct_md_h md, void *address, size_t length, const void *params,
                               uct_mem_h *memh);
ucs_status_t uct_ep_connect_to_ep_v2(uct_ep_h ep, const uct_device_addr_t *device,
                                     const uct_ep_addr_t *address, const void *params);

/* The stack after the last known argument. It is passed on, so that a release may add some. */
struct spare_arguments {
    uintptr_t a, b;
};

#define SCATTER_GATHER_PARAMETERS                                                                            \
    uct_ep_h ep, void *const *buffers, const size_t *lengths, const uct_mem_h *memhs,                        \
        const uint64_t *addresses, const uct_rkey_t *rkeys, const size_t *counts, const size_t *strides,     \
        size_t count, uct_completion_t *completion, struct spare_arguments spare
#define SCATTER_GATHER_ARGUMENTS                                                                             \
    ep, buffers, lengths, memhs, addresses, rkeys, counts, strides, count, completion, spare

/* From 1.22 and 1.23. */
ucs_status_t uct_ep_put_sgl_zcopy(SCATTER_GATHER_PARAMETERS);
ucs_status_t uct_ep_get_sgl_zcopy(SCATTER_GATHER_PARAMETERS);

INLINE size_t scatter_gather_bytes(const size_t *lengths, const size_t *counts, size_t count)
{
    size_t total = 0;
    for (size_t i = 0; i < count; i++) {
        total += lengths[i] * (counts ? counts[i] : 1);
    }
    return total;
}

/* With room for the members that later releases add. */
struct roomy_memory_info {
    ucs_memory_info_t info;
    char spare[64];
};
