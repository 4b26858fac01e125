/* Hooks for UCP's calls that move no data. Their records are ops, in a stream of their own. */
#include "hooks/op.h"

#define UCP_OF_CONTEXT(context) (LIKELY(only_ucp) ? only_ucp : ucp_of_context(context, CALLER()))

/* Tells whether UCX's ucp_ep_destroy came through our hook of the newer call. */
static __thread unsigned closes __attribute__((tls_model("initial-exec")));

static void describe(struct op_record *record, size_t nbytes, uint8_t memory)
{
    record->nbytes = nbytes;
    record->memory = memory;
}

/* For calls that are over when they return. The record is written first, so that one that hangs is seen. */
static struct op_record *begin(struct op_record fields, size_t nbytes, uint8_t memory)
{
    struct thread *thread = recorder();
    if (!thread) {
        return NULL;
    }
    struct op_record *record = append_open(thread, STREAM_CONTROL, sizeof(*record));
    record->tag = fields.tag;
    record->object = fields.object;
    record->flags = fields.flags;
    record->posted = record->end = UNSET;
    record->status = UCS_INPROGRESS;
    describe(record, nbytes, memory);
    record->start = fields.start ?: ticks();
    COMMIT(record->kind, fields.kind);
    return record;
}

static ucs_status_t end(struct op_record *record, ucs_status_t status)
{
    if (record) {
        uint64_t now = ticks();
        record->posted = since(record->start, now);
        record->end = since(record->start, now);
        COMMIT(record->status, status);
        record_close(record);
    }
    return status;
}

static struct op_record on_worker(enum op_kind kind, ucp_worker_h worker, ucp_ep_h ep)
{
    return (struct op_record){.kind = kind, .tag = recorder() ? worker_id(worker) : 0, .object = key_of(ep)};
}

EXPORT ucs_status_t ucp_ep_create(ucp_worker_h worker, const ucp_ep_params_t *params, ucp_ep_h *handle)
{
    struct ucp_library *ucp = UCP_OF_WORKER(worker);
    struct op_record *record = begin(on_worker(OP_EP_CREATE, worker, NULL), UNKNOWN_BYTES, MEMORY_UNSEEN);
    ucs_status_t status = endpoints_create(ucp, worker, params, handle);
    if (record && status == UCS_OK) {
        record->object = key_of(*handle);
    }
    return end(record, status);
}

static ucs_status_ptr_t close_ep(struct ucp_library *ucp, ucp_ep_h ep, const ucp_request_param_t *param)
{
    struct thread *thread = recorder();
    if (!thread) {
        return ucp->ucp_ep_close_nbx(ep, param);
    }
    struct op op;
    closes++;
    op_open(&op, thread, ucp, on_worker(OP_EP_CLOSE, WORKER_OF_EP(ep), ep), NULL, 0, param, op_on_sent);
    return op_close(&op, ucp->ucp_ep_close_nbx(ep, op.param));
}

EXPORT ucs_status_ptr_t ucp_ep_close_nbx(ucp_ep_h ep, const ucp_request_param_t *param)
{
    return close_ep(UCP_OF_EP(ep), ep, param);
}

/* The two older forms become the newer one, for the reason that ucp_legacy.c gives. */
EXPORT ucs_status_ptr_t ucp_ep_close_nb(ucp_ep_h ep, unsigned mode)
{
    const ucp_request_param_t param = {.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS,
                                       .flags =
                                           mode == UCP_EP_CLOSE_MODE_FORCE ? UCP_EP_CLOSE_FLAG_FORCE : 0};
    return close_ep(UCP_OF_EP(ep), ep, &param);
}

EXPORT ucs_status_ptr_t ucp_disconnect_nb(ucp_ep_h ep)
{
    return close_ep(UCP_OF_EP(ep), ep, &(ucp_request_param_t){0});
}

/* It blocks, holding the worker's lock, so UCX runs it. It returns no status: only the inner call has one. */
EXPORT void ucp_ep_destroy(ucp_ep_h ep)
{
    struct op_record fields = on_worker(OP_EP_CLOSE, WORKER_OF_EP(ep), ep);
    unsigned before = closes;
    fields.flags = OP_UNFOLLOWED;
    fields.start = recorder() ? ticks() : 0;
    UCP_OF_EP(ep)->ucp_ep_destroy(ep);
    if (fields.start && closes == before) {
        end(begin(fields, UNKNOWN_BYTES, MEMORY_UNSEEN), UCS_OK);
    }
}

EXPORT ucs_status_t ucp_worker_fence(ucp_worker_h worker)
{
    struct ucp_library *ucp = UCP_OF_WORKER(worker);
    if (level() < LEVEL_EVENTS) {
        return ucp->ucp_worker_fence(worker);
    }
    struct op_record *record = begin(on_worker(OP_FENCE, worker, NULL), UNKNOWN_BYTES, MEMORY_UNSEEN);
    return end(record, ucp->ucp_worker_fence(worker));
}

static uint8_t memory_code(const struct ucp_library *ucp, ucs_memory_type_t type)
{
    return type < ucp->memory_type_count ? type : MEMORY_UNSEEN;
}

static ucp_mem_attr_t query(const struct ucp_library *ucp, ucp_mem_h memh)
{
    ucp_mem_attr_t held = {.field_mask = UCP_MEM_ATTR_FIELD_LENGTH | UCP_MEM_ATTR_FIELD_MEM_TYPE,
                           .length = UNKNOWN_BYTES,
                           .mem_type = UCS_MEMORY_TYPE_LAST};
    if (memh) {
        ucp->ucp_mem_query(memh, &held);
    }
    return held;
}

EXPORT ucs_status_t ucp_mem_map(ucp_context_h context, const ucp_mem_map_params_t *params, ucp_mem_h *memh)
{
    struct ucp_library *ucp = UCP_OF_CONTEXT(context);
    /* Memory that another process exported is mapped without a length. */
    size_t asked = params->field_mask & UCP_MEM_MAP_PARAM_FIELD_LENGTH ? params->length : UNKNOWN_BYTES;
    bool typed = params->field_mask & UCP_MEM_MAP_PARAM_FIELD_MEMORY_TYPE;
    struct op_record *record = begin((struct op_record){.kind = OP_MEM_MAP}, asked,
                                     typed ? memory_code(ucp, params->memory_type) : MEMORY_UNSEEN);
    ucs_status_t status = end(record, ucp->ucp_mem_map(context, params, memh));
    if (record && status == UCS_OK) {
        ucp_mem_attr_t held = query(ucp, *memh);
        describe(record, asked == UNKNOWN_BYTES ? held.length : asked, memory_code(ucp, held.mem_type));
    }
    return status;
}

EXPORT ucs_status_t ucp_mem_unmap(ucp_context_h context, ucp_mem_h memh)
{
    struct ucp_library *ucp = UCP_OF_CONTEXT(context);
    ucp_mem_attr_t held = query(ucp, recorder() ? memh : NULL);
    struct op_record *record =
        begin((struct op_record){.kind = OP_MEM_UNMAP}, held.length, memory_code(ucp, held.mem_type));
    return end(record, ucp->ucp_mem_unmap(context, memh));
}
