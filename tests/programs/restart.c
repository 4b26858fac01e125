/* restart PREFIX: one recording at level profile ends, and the next begins, in the middle of a send. */
#include "lab.h"

#include <stdbool.h>

__attribute__((weak)) int ucxlab_probe_start(const char *prefix, int level, uint64_t max_bytes,
                                             bool keep_last);
__attribute__((weak)) void ucxlab_probe_stop(void);

enum { LEVEL_PROFILE = 2 };

static loop_t loop;
static uint64_t word;
static bool restarted;

/* In a real program, another thread would do this. */
static void on_received(void *request, ucs_status_t status, const ucp_tag_recv_info_t *info, void *prefix)
{
    (void)request, (void)status, (void)info;
    ucxlab_probe_stop();
    restarted = !ucxlab_probe_start(prefix, LEVEL_PROFILE, 1 << 20, false);
    CHECK(!ucp_tag_send_nbx(loop.ep, &word, sizeof(word), 2, &plain));
}

int main(int argc, char **argv)
{
    ucp_request_param_t called = {.op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA,
                                  .cb.recv = on_received,
                                  .user_data = argv[1]};
    loop = loop_open();
    CHECK(!ucxlab_probe_start(argv[1], LEVEL_PROFILE, 1 << 20, false));
    void *request = ucp_tag_recv_nbx(loop.worker, &word, sizeof(word), 1, EVERY_BIT, &called);
    ucp_request_param_t as_request = {.op_attr_mask = UCP_OP_ATTR_FLAG_NO_IMM_CMPL};
    void *send = ucp_tag_send_sync_nbx(loop.ep, &word, sizeof(word), 1, &as_request);
    CHECK(restarted && UCS_PTR_IS_PTR(send));
    OK(finish(loop.worker, send));
    OK(finish(loop.worker, request));
    OK(finish(loop.worker, ucp_tag_recv_nbx(loop.worker, &word, sizeof(word), 2, EVERY_BIT, &plain)));
    ucxlab_probe_stop();
    loop_close(loop);
    return 0;
}
