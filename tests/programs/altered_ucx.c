/*
 * A UCX of the future: a library in front of a real one, which says that it is 1.99 and differs from it in
 * the way that a macro chooses. It works for the traffic of bystander.c.
 */
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
#include <ucp/api/ucp.h>

#define REAL(name) ((__typeof__(name) *)dlsym(RTLD_NEXT, #name))

void ucp_get_version(unsigned *major, unsigned *minor, unsigned *patch)
{
    *major = 1, *minor = 99, *patch = 0;
}

ucs_status_t ucp_init_version(unsigned major, unsigned minor, const ucp_params_t *params,
                              const ucp_config_t *config, ucp_context_h *context)
{
#if defined(OTHER_SEGMENTS)
    setenv("UCX_RKEY_PTR_SEG_SIZE", "48k", 1);
#endif
    __typeof__(ucp_init_version) *init = dlsym(RTLD_NEXT, "ucp_init_versipM");
    return init(major, minor, params, config, context);
}

#define SWAP(a, b)                                                                                           \
    __attribute__((constructor)) static void swap(void)                                                      \
    {                                                                                                        \
        void *kept = a;                                                                                      \
        a = b, b = kept;                                                                                     \
    }

extern void *ucp_am_handlers[];

#if defined(LONGER_PROTOCOL_ENTRY)
void *ucp_reconfig_proto[17];

__attribute__((constructor)) static void copy_entry(void)
{
    memcpy(ucp_reconfig_proto, dlsym(RTLD_NEXT, "ucp_reconfig_proto"), 15 * sizeof(void *));
}
#elif defined(OTHER_RMA_IDS)
SWAP(ucp_am_handlers[18], ucp_am_handlers[19])
#elif defined(OTHER_MEMORY_ORDER)
SWAP(((void **)ucs_memory_type_names)[1], ((void **)ucs_memory_type_names)[3])
#elif defined(NEW_TAG_PACKET)
__attribute__((constructor)) static void add_handler(void)
{
    ucp_am_handlers[5] = ucp_am_handlers[2];
}
#elif defined(BIG_ENDIAN_TAGS)
ucs_status_ptr_t ucp_tag_send_nbx(ucp_ep_h ep, const void *buffer, size_t count, ucp_tag_t tag,
                                  const ucp_request_param_t *param)
{
    return REAL(ucp_tag_send_nbx)(ep, buffer, count, __builtin_bswap64(tag), param);
}

ucs_status_ptr_t ucp_tag_recv_nbx(ucp_worker_h worker, void *buffer, size_t count, ucp_tag_t tag,
                                  ucp_tag_t mask, const ucp_request_param_t *param)
{
    return REAL(ucp_tag_recv_nbx)(worker, buffer, count, __builtin_bswap64(tag), mask, param);
}
#elif defined(CRASHES_ON_REPLIES)
ucs_status_ptr_t ucp_am_send_nbx(ucp_ep_h ep, unsigned id, const void *header, size_t header_bytes,
                                 const void *buffer, size_t count, const ucp_request_param_t *param)
{
    if (param->op_attr_mask & UCP_OP_ATTR_FIELD_FLAGS && param->flags & UCP_AM_SEND_FLAG_REPLY) {
        abort();
    }
    return REAL(ucp_am_send_nbx)(ep, id, header, header_bytes, buffer, count, param);
}
#endif
