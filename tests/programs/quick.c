/*
 * quick COUNT [wait|odd|overtaken]: a worker sends itself COUNT 8-byte messages as fast as it can.
 * With `wait`, the next receive polls for 50 ms before its message is sent, and one more never gets any.
 * With `odd`, every 5,000th message departs from the rest in one of several ways.
 * With `overtaken`, one receive stays open through 5,000 others and their polls, and then for 50 ms more.
 */
#include "lab.h"

#include <stdbool.h>

static uint64_t sent, received;

static void *receive(loop_t loop)
{
    return ucp_tag_recv_nbx(loop.worker, &received, sizeof(received), 7, EVERY_BIT, &plain);
}

static void on_received(void *request, ucs_status_t status, const ucp_tag_recv_info_t *info, void *calls)
{
    (void)request, (void)status, (void)info;
    ++*(uint64_t *)calls;
}

/* One line posts every send, and one every receive, so that the odd ones meet what the probe remembers. */
static void with_odd_ones(loop_t loop, uint64_t count)
{
    enum { PLAIN, SHORTER, LARGE, TRUNCATED, CALLED_BACK, CANCELLED, FREED, WAYS };
    static char out[1 << 20], in[1 << 20];
    uint64_t calls = 0;
    ucp_request_param_t called = {.op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA,
                                  .cb.recv = on_received,
                                  .user_data = &calls};
    for (uint64_t i = 1; i <= count; i++) {
        unsigned way = i % 5000 ? PLAIN : i / 5000 % WAYS, early = i % 5000 == 0 && i / 5000 / WAYS % 2;
        /* UCX does not tell the length of a message that is truncated within the call. */
        early &= way != TRUNCATED;
        size_t size = way == SHORTER ? 7 : way == LARGE ? sizeof(out) : 8;
        void *send = NULL, *request = NULL;
        for (unsigned turn = 0; turn < 2; turn++) {
            if (turn == early) {
                request = ucp_tag_recv_nbx(loop.worker, in, way == TRUNCATED ? 4 : size, 7, EVERY_BIT,
                                           way == CALLED_BACK ? &called : &plain);
                if (way == FREED && UCS_PTR_IS_PTR(request)) {
                    ucp_request_free(request);
                    request = NULL;
                }
            } else if (way == CANCELLED) {
                continue;
            } else {
                send = ucp_tag_send_nbx(loop.ep, out, size, 7, &plain);
            }
        }
        if (way == CANCELLED) {
            ucp_request_cancel(loop.worker, request);
        }
        OK(finish(loop.worker, send));
        ucs_status_t status = finish(loop.worker, request);
        if (way != PLAIN) {
            REPORT("\"is\": \"odd\", \"status\": %d, \"calls\": %d", status, (int)calls);
        }
    }
}

static void with_one_overtaken(loop_t loop, uint64_t count)
{
    void *slow = NULL;
    for (uint64_t i = 0; i < count; i++) {
        bool lags = i == count - 5000;
        void *request = ucp_tag_recv_nbx(loop.worker, &received, sizeof(received), lags, EVERY_BIT, &plain);
        if (lags) {
            slow = request;
            continue;
        }
        OK(finish(loop.worker, ucp_tag_send_nbx(loop.ep, &sent, sizeof(sent), 0, &plain)));
        OK(finish(loop.worker, request));
        ucp_worker_progress(loop.worker);
    }
    usleep(50000);
    OK(finish(loop.worker, ucp_tag_send_nbx(loop.ep, &sent, 1, 1, &plain)));
    OK(finish(loop.worker, slow));
}

int main(int argc, char **argv)
{
    loop_t loop = loop_open();
    uint64_t count = strtoull(argv[1], NULL, 10), waits = argc > 2 && !strcmp(argv[2], "wait");
    if (argc > 2 && !waits) {
        (strcmp(argv[2], "odd") ? with_one_overtaken : with_odd_ones)(loop, count);
        count = 0;
    }
    for (sent = 0; sent < count + waits; sent++) {
        void *request = receive(loop);
        for (int poll = 0; sent == count && poll < 50; poll++) {
            ucp_worker_progress(loop.worker);
            usleep(1000);
        }
        OK(finish(loop.worker, ucp_tag_send_nbx(loop.ep, &sent, sizeof(sent), 7, &plain)));
        OK(finish(loop.worker, request));
        CHECK(received == sent);
    }
    if (waits) {
        void *request = receive(loop);
        REPORT("\"is\": \"%s\"", "waiting");
        finish(loop.worker, request);
    }
    loop_close(loop);
    return 0;
}
