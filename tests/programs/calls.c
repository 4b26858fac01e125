/*
 * calls SCENARIO: the less usual ways to call UCP, between two workers of one thread.
 * It reports each operation as it posts it, with the size and status that it then checks, and each callback.
 */
#include "lab.h"

enum { SMALL = 24, MEDIUM = 3000, LARGE = 400000, AM_ID = 5 };

static const size_t sizes[] = {SMALL, MEDIUM, LARGE};
static ucp_context_h context;
static ucp_worker_h sender, receiver;
static ucp_ep_h ep, back;
static blob_t key;
static ucp_rkey_h rkey;
static _Alignas(8) uint8_t out[LARGE], in[LARGE];
static int callbacks;

#define EACH_SIZE(size) for (size_t i_ = 0, size; i_ < LENGTH(sizes) && (size = sizes[i_]); i_++)
#define REMOTE ((uintptr_t)in)

static void expect(const char *op, long nbytes, long tag, ucs_status_t status)
{
    REPORT("\"is\": \"call\", \"op\": \"%s\", \"nbytes\": %ld, \"tag\": %ld, \"status\": \"%s\"", op, nbytes,
           tag, status == UCS_OK ? "ok" : ucs_status_string(status));
}

/* UNSAID stands for a tag or size that the operation does not have. */
#define UNSAID (-1)
#define CALL(op, nbytes, tag, call) (expect(op, nbytes, tag, UCS_OK), call)

static void progress_both(void)
{
    ucp_worker_progress(sender);
    progress(receiver);
}

static ucs_status_t await(void *request)
{
    while (UCS_PTR_IS_PTR(request) && ucp_request_check_status(request) == UCS_INPROGRESS) {
        progress_both();
    }
    return finish(sender, request);
}

static void await_callbacks(int total)
{
    while (callbacks < total) {
        progress_both();
    }
}

static void called(const char *name, ucs_status_t status)
{
    REPORT("\"is\": \"callback\", \"name\": \"%s\", \"status\": \"%d\"", name, status);
    callbacks++;
}

static void fresh(size_t size)
{
    fill(out, size, size);
    memset(in, 0, size);
}

static void arrived(size_t size)
{
    CHECK(intact(in, size, size));
}

static void *send_tag(size_t size, ucp_tag_t tag, const ucp_request_param_t *param)
{
    return CALL("tag_send", size, tag, ucp_tag_send_nbx(ep, out, size, tag, param));
}

static void *receive_tag(size_t size, ucp_tag_t tag, const ucp_request_param_t *param)
{
    return CALL("tag_recv", size, tag, ucp_tag_recv_nbx(receiver, in, LARGE, tag, EVERY_BIT, param));
}

static void await_payload(size_t size)
{
    while (!intact(in, size, size)) {
        progress_both();
    }
}

static void both_arrive(void *first, void *second, size_t size)
{
    OK(await(first));
    OK(await(second));
    arrived(size);
}

static ucp_tag_message_h probe(ucp_tag_t tag, int removes)
{
    ucp_tag_recv_info_t info;
    ucp_tag_message_h message;

    while (!(message = ucp_tag_probe_nb(receiver, tag, EVERY_BIT, removes, &info))) {
        progress_both();
    }
    return message;
}

static void flush(void)
{
    OK(await(CALL("flush", UNSAID, UNSAID, ucp_worker_flush_nbx(sender, &plain))));
}

#include "calls_current.h"
#include "calls_older.h"

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        void (*run)(void);
    } scenarios[] = {{"older-tag", older_tag},
                     {"older-rma", older_rma},
                     {"older-stream", older_stream},
                     {"own-requests", own_requests},
                     {"freed", freed},
                     {"from-callbacks", from_callbacks},
                     {"iov", iov},
                     {"generic", generic},
                     {"failures", failures},
                     {"unexpected", unexpected},
                     {"streams", streams},
                     {"atomics", atomics},
                     {"blocking", blocking},
                     {"older-am", older_am},
                     {"active-messages", active_messages}};
    size_t chosen = 0;
    ucp_mem_h memory;

    while (strcmp(scenarios[chosen].name, argv[1]) != 0) {
        CHECK(++chosen < LENGTH(scenarios));
    }
    context = open_context(UCP_FEATURE_TAG | UCP_FEATURE_STREAM | UCP_FEATURE_AM | UCP_FEATURE_RMA |
                           UCP_FEATURE_AMO64);
    sender = open_worker(context, UCS_THREAD_MODE_SINGLE);
    receiver = open_worker(context, UCS_THREAD_MODE_SINGLE);
    ep = connect_workers(sender, receiver);
    back = connect_workers(receiver, sender);
    memory = expose(context, in, sizeof in, &key);
    flush();
    OK(ucp_ep_rkey_unpack(ep, &key, &rkey));

    scenarios[chosen].run();

    ucp_rkey_destroy(rkey);
    OK(await(ucp_ep_close_nbx(ep, &plain)));
    OK(await(ucp_ep_close_nbx(back, &plain)));
    OK(ucp_mem_unmap(context, memory));
    ucp_worker_destroy(sender);
    ucp_worker_destroy(receiver);
    ucp_cleanup(context);
    return 0;
}
