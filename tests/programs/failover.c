/* Three active messages of many fragments, between two workers whose endpoint has failover. Needs 1.21. */
#include "lab.h"

enum { SIZE = 300000 };

static int received;

static ucs_status_t on_message(void *arg, const void *header, size_t header_bytes, void *data, size_t length,
                               const ucp_am_recv_param_t *param)
{
    CHECK(length == SIZE && intact(data, length, received++));
    return UCS_OK;
}

static void on_error(void *arg, ucp_ep_h ep, ucs_status_t status)
{
}

int main(void)
{
    static char buffer[SIZE];
    ucp_context_h context = open_context(UCP_FEATURE_AM);
    ucp_worker_h near = open_worker(context, UCS_THREAD_MODE_SINGLE);
    ucp_worker_h far = open_worker(context, UCS_THREAD_MODE_SINGLE);
    blob_t address;
    ucp_ep_params_t params = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS |
                                            UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE |
                                            UCP_EP_PARAM_FIELD_ERR_HANDLER,
                              .address = (const ucp_address_t *)&address,
                              .err_mode = UCP_ERR_HANDLING_MODE_FAILOVER,
                              .err_handler.cb = on_error};
    ucp_request_param_t eager = {.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS, .flags = UCP_AM_SEND_FLAG_EAGER};
    ucp_ep_h ep;

    copy_address(far, &address);
    on_active_message(far, 1, on_message);
    OK(ucp_ep_create(near, &params, &ep));
    for (int i = 0; i < 3; i++) {
        void *request = ucp_am_send_nbx(ep, 1, NULL, 0, fill(buffer, SIZE, i), SIZE, &eager);
        CHECK(!UCS_PTR_IS_ERR(request));
        while (received <= i || (request && ucp_request_check_status(request) == UCS_INPROGRESS)) {
            progress(near);
            progress(far);
        }
        OK(finish(near, request));
    }
}
