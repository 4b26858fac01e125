/*
 * shortcut plain|serialized|typed: every way for a tag message to end. Naming the memory's type avoids the
 * shortcut.
 */
#include "../programs/lab.h"

#include <stdbool.h>

enum { ROUNDS = 4, LARGEST = 1 << 18 };
enum way { EXPECTED, UNEXPECTED, TRUNCATED, LATE_TRUNCATED, CALLED_BACK, FREED, CANCELLED, OWNED, WAYS };

static loop_t loop;
static ucp_request_param_t base;
static char out[LARGEST], in[LARGEST];

static void *send_one(size_t size, ucp_tag_t tag)
{
    return ucp_tag_send_nbx(loop.ep, fill(out, size, tag), size, tag, &base);
}

static void on_message(void *request, ucs_status_t status, const ucp_tag_recv_info_t *info, void *data)
{
    REPORT("\"is\": \"callback\", \"status\": %d, \"nbytes\": %zu, \"data\": \"%s\"", status, info->length,
           (char *)data);
}

static void exchange(enum way way, size_t size, ucp_tag_t tag)
{
    static _Alignas(64) char room[1024];
    ucp_request_param_t param = base;
    if (way == CALLED_BACK || way == FREED) {
        param.op_attr_mask |= UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA;
        param.cb.recv = on_message;
        param.user_data = way == FREED ? "freed" : "kept";
    } else if (way == OWNED) {
        param.op_attr_mask |= UCP_OP_ATTR_FIELD_REQUEST | UCP_OP_ATTR_FLAG_NO_IMM_CMPL;
        param.request = room + sizeof room;
    }
    bool early = way == UNEXPECTED || way == LATE_TRUNCATED, cut = way == TRUNCATED || way == LATE_TRUNCATED;
    void *sent = early ? send_one(size, tag) : NULL;
    for (int i = 0; i < 10; i++) {
        ucp_worker_progress(loop.worker);
    }
    void *request = ucp_tag_recv_nbx(loop.worker, in, cut ? size / 2 : size, tag & ~1, ~UINT64_C(1), &param);
    if (way == FREED) {
        ucp_request_free(request);
    }
    if (way == CANCELLED) {
        ucp_request_cancel(loop.worker, request);
    } else if (!early) {
        sent = send_one(size, tag);
    }
    OK(finish(loop.worker, sent));
    for (int i = 0; i < 10; i++) {
        ucp_worker_progress(loop.worker);
    }
    int status = way == FREED   ? UCS_OK
                 : way == OWNED ? ucp_request_check_status(request)
                                : finish(loop.worker, request);
    REPORT("\"is\": \"end\", \"status\": %d, \"intact\": %d", status, !status && intact(in, size, tag));
}

int main(int argc, char **argv)
{
    const size_t sizes[] = {8, 1000, LARGEST};
    base.op_attr_mask = argv[1][0] == 't' ? UCP_OP_ATTR_FIELD_MEMORY_TYPE : 0;
    loop.context = open_context(UCP_FEATURE_TAG);
    loop.worker =
        open_worker(loop.context, argv[1][0] == 's' ? UCS_THREAD_MODE_SERIALIZED : UCS_THREAD_MODE_SINGLE);
    loop.ep = connect_workers(loop.worker, loop.worker);
    for (ucp_tag_t i = 0; i < ROUNDS * WAYS * LENGTH(sizes); i++) {
        exchange(i % WAYS, sizes[i / WAYS % LENGTH(sizes)], 2 * i + 1);
    }
    loop_close(loop);
    return 0;
}
