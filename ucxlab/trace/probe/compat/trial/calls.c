/* Makes UCX call what the probe hooks beyond its public interface, and looks at the calls. */
#include "compat/trial/trial.h"

#include <stdlib.h>

enum { SEGMENT_BYTES = 32 << 10, SEGMENTS = 8 };

static int calls;

static uct_pending_callback_t announce;

static ucs_status_t on_announce(uct_pending_req_t *request)
{
    calls++;
    return announce(request);
}

void try_protocols(void)
{
    struct protocol_table table;
    REQUIRE(protocol_table_find(libucp, &table));
    for (unsigned i = 0; i < table.count; i++) {
        if (!strcmp(table.entries[i][0], "tag/rndv")) {
            announce = table.entries[i][table.first_stage];
            table.entries[i][table.first_stage] = on_announce;
        }
    }
    putenv("UCX_PROTO_ENABLE=y");
    loop_open(UCP_FEATURE_TAG);
    loop_send_tag(0, BUFFER_BYTES, false);
    REQUIRE(calls);
}

static const char *mapping_stack;
static ucs_callback_t copy_segment;

EXPORT ucs_status_t uct_rkey_ptr(uct_component_h component, uct_rkey_bundle_t *rkey, uint64_t address,
                                 void **pointer)
{
    mapping_stack = __builtin_frame_address(0);
    return UCX(uct_rkey_ptr)(component, rkey, address, pointer);
}

static unsigned on_segment(void *worker)
{
    calls++;
    return copy_segment(worker);
}

EXPORT void uct_worker_progress_register_safe(uct_worker_h worker, ucs_callback_t callback, void *arg,
                                              unsigned flags, uct_worker_cb_id_t *id)
{
    if (mapping_stack && arg == loop.worker &&
        labs(mapping_stack - (const char *)__builtin_frame_address(0)) < SAME_CALLER_BYTES) {
        copy_segment = callback;
        callback = on_segment;
    }
    mapping_stack = NULL;
    UCX(uct_worker_progress_register_safe)(worker, callback, arg, flags, id);
}

void try_segments(void)
{
    putenv("UCX_RKEY_PTR_SEG_SIZE=32k");
    loop_open(UCP_FEATURE_TAG);
    loop_send_tag(0, SEGMENTS * SEGMENT_BYTES, false);
    REQUIRE(calls == SEGMENTS);
}

void try_memory_types(void)
{
    struct roomy_memory_info found;
    REQUIRE(memory_types_count(libucp));
    putenv("UCX_MEMTYPE_CACHE=y");
    REQUIRE(UCX(ucs_memtype_cache_lookup)(target, 1, &found.info) == UCS_ERR_NO_ELEM);
    UCX(ucs_memtype_cache_update)(target, sizeof(target), UCS_MEMORY_TYPE_ROCM, UCS_SYS_DEVICE_ID_UNKNOWN, 0);
    OK(UCX(ucs_memtype_cache_lookup)(target, 1, &found.info));
    REQUIRE(found.info.type == UCS_MEMORY_TYPE_ROCM);
}

/* Only hardware has a scatter-gather put, so the transport is made to claim one, which never runs. */
static const size_t LENGTHS[] = {100, 3000};

/*
 * The attributes are a mask and a word for each of its bits, whose order changed in 1.23. The first three are
 * numbers of pieces or flags, of which the lowest offers the put. One value suits them all.
 */
EXPORT ucs_status_t uct_iface_query_v2(uct_iface_h iface, uint64_t *attributes)
{
    ucs_status_t status = UCX(uct_iface_query_v2)(iface, attributes);
    for (int bit = 0; alter_interface && bit < 3; bit++) {
        if (attributes[0] & UCS_BIT(bit)) {
            attributes[1 + bit] = 257;
        }
    }
    return status;
}

static void with_put_zcopy(uct_iface_attr_t *attributes)
{
    attributes->cap.flags |= UCT_IFACE_FLAG_PUT_ZCOPY;
    attributes->cap.put.max_zcopy = BUFFER_BYTES;
    attributes->cap.put.max_iov = 1;
}

EXPORT ucs_status_t uct_ep_put_sgl_zcopy(SCATTER_GATHER_PARAMETERS)
{
    (void)ep, (void)memhs, (void)rkeys, (void)strides, (void)spare;
    REQUIRE(count == 2 && buffers[0] == source && addresses[0] == (uintptr_t)target);
    REQUIRE(scatter_gather_bytes(lengths, counts, count) == LENGTHS[0] + LENGTHS[1]);
    REQUIRE(completion->count == 1 && completion->status == UCS_OK);
    calls++;
    return UCS_OK;
}

void try_scatter_gather(void)
{
    alter_interface = with_put_zcopy;
    loop_open(UCP_FEATURE_RMA);
    ucp_rkey_h key = loop_expose();
    ucp_dt_local_sgl_t local = {
        .field_mask = UCP_DT_LOCAL_SGL_FIELD_BUFFERS | UCP_DT_LOCAL_SGL_FIELD_LENGTHS,
        .buffers = (void *[]){source, source + LENGTHS[0]},
        .lengths = LENGTHS,
    };
    ucp_dt_remote_sgl_t remote = {
        .field_mask = UCP_DT_REMOTE_SGL_FIELD_REMOTE_ADDRS | UCP_DT_REMOTE_SGL_FIELD_LENGTHS |
                      UCP_DT_REMOTE_SGL_FIELD_RKEYS,
        .remote_addrs = (uint64_t[]){(uintptr_t)target, (uintptr_t)target + LENGTHS[0]},
        .lengths = LENGTHS,
        .rkeys = (ucp_rkey_h[]){key, key},
    };
    ucp_request_param_t param = {
        .op_attr_mask = UCP_OP_ATTR_FIELD_DATATYPE | UCP_OP_ATTR_FIELD_REMOTE_DATATYPE |
                        UCP_OP_ATTR_FIELD_REMOTE | UCP_OP_ATTR_FIELD_REMOTE_COUNT,
        .datatype = ucp_dt_make_sgl(),
        .remote_datatype = ucp_dt_make_sgl(),
        .remote = &remote,
        .remote_count = 2,
    };
    loop_finish(UCX(ucp_put_nbx)(loop.ep, &local, 2, UCP_REMOTE_ADDR_INVALID, UCP_RKEY_INVALID, &param));
    REQUIRE(calls == 1);
}
