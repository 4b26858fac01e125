/*
 * control: rank 0 makes each call that moves no data, well and badly, while rank 1 only answers.
 * It closes an endpoint in each of UCP's ways, and lets a close that is pending wait for PAUSE_US.
 */
#include "team.h"

#include <time.h>

enum { PAUSE_US = 20000, MAPPED = 1 << 20 };
enum way { CALLBACK, POLLED, FREED_EARLY, OWN_REQUEST, CLOSE_NB, DISCONNECT_NB, DESTROY, WAYS };

static int callbacks;

static void closed(void *request, ucs_status_t status, void *data)
{
    CHECK(status == UCS_OK && data == &callbacks);
    callbacks++;
}

static uint64_t now_ns(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000ul + now.tv_nsec;
}

static void close_by(enum way way)
{
    static char own[4096] __attribute__((aligned(64)));
    const ucp_request_param_t with_callback = {.op_attr_mask =
                                                   UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA,
                                               .cb.send = closed,
                                               .user_data = &callbacks};
    const ucp_request_param_t in_own = {.op_attr_mask = UCP_OP_ATTR_FIELD_REQUEST, .request = own + 2048};
    ucp_ep_h ep = connect_to(worker, &board->addresses[1]);
    void *request = NULL;
    uint64_t began = now_ns();

    /* A tcp connection is not up until this worker has progressed, so the close cannot finish at once. */
    switch (way) {
    case CLOSE_NB:
        request = ucp_ep_close_nb(ep, UCP_EP_CLOSE_MODE_FLUSH);
        break;
    case DISCONNECT_NB:
        request = ucp_disconnect_nb(ep);
        break;
    case DESTROY:
        ucp_ep_destroy(ep);
        break;
    default:
        request = ucp_ep_close_nbx(ep, way == POLLED        ? &plain
                                       : way == OWN_REQUEST ? &in_own
                                                            : &with_callback);
    }
    CHECK(way == DESTROY || UCS_PTR_IS_PTR(request));
    usleep(PAUSE_US);
    if (way == FREED_EARLY) {
        ucp_request_free(request);
    } else if (way == OWN_REQUEST) {
        while (ucp_request_check_status(request) == UCS_INPROGRESS) {
            progress(worker);
        }
    } else {
        OK(finish(worker, request));
    }
    REPORT("\"is\": \"close\", \"took_ns\": %lu, \"callbacks\": %d", now_ns() - began, callbacks);
}

static void map_memory(void)
{
    ucp_mem_map_params_t nowhere = {.field_mask = UCP_MEM_MAP_PARAM_FIELD_LENGTH, .length = 5ul << 30};
    blob_t key;
    ucp_mem_h memory = expose(context, aligned_alloc(MAPPED, MAPPED), MAPPED, &key);

    OK(ucp_mem_unmap(context, memory));
    CHECK(ucp_mem_map(context, &nowhere, &memory) == UCS_ERR_INVALID_PARAM);
}

int main(void)
{
    ucp_ep_h ep;

    team_start(2, UCP_FEATURE_TAG | UCP_FEATURE_RMA);
    if (rank == 0) {
        map_memory();
        CHECK(ucp_ep_create(worker, &(ucp_ep_params_t){0}, &ep) == UCS_ERR_INVALID_PARAM);
        OK(ucp_worker_fence(worker));
        for (enum way way = 0; way < WAYS; way++) {
            close_by(way);
        }
        /* Only an endpoint that handles its peer's errors may be closed by force. */
        ep = connect_workers(worker, worker);
        CHECK(ucp_ep_close_nb(ep, UCP_EP_CLOSE_MODE_FORCE) == UCS_STATUS_PTR(UCS_ERR_INVALID_PARAM));
    }
    team_stop(&ep, rank == 0);
    return 0;
}
