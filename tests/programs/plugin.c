/* A library that a host opens late and with local scope, bringing its UCX along. */
#include "lab.h"

#include <dlfcn.h>
#include <execinfo.h>

static loop_t loop;

/* Tells which copy of UCX really did the work: those whose code is on the stack. */
static void report_callers(void *request, ucs_status_t status, const ucp_tag_recv_info_t *info, void *data)
{
    void *frames[64];
    int depth = backtrace(frames, LENGTH(frames));
    Dl_info found;

    for (int i = 0; i < depth; i++) {
        if (dladdr(frames[i], &found) && strstr(found.dli_fname, "/libuc") &&
            !strstr(found.dli_fname, "libucxlab")) {
            REPORT("\"is\": \"caller\", \"library\": \"%s\"", found.dli_fname);
        }
    }
}

void plugin_open(void)
{
    loop = loop_open();
}

void plugin_message(int size, int tag)
{
    ucp_request_param_t param = {.op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK, .cb.recv = report_callers};

    loop_message(loop, size, tag, &param);
}

void plugin_close(void)
{
    loop_close(loop);
}
