/*
 * loop COUNT [clocks|stalls]: receives and sends COUNT 8-byte tag messages on self, and prints the
 * nanoseconds for each. `clocks` also reads the cycle counter as often as the probe does. `stalls` prints
 * the 99.99th percentile of the calls' times instead.
 */
#include "core/clock.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <ucp/api/ucp.h>

bool clock_uses_counter = true;

static void check(int good, const char *what)
{
    if (!good) {
        fprintf(stderr, "%s failed\n", what);
        exit(1);
    }
}

static double exchange(ucp_worker_h worker, ucp_ep_h ep, uint64_t count)
{
    static const ucp_request_param_t plain;
    struct timespec from, to;
    clock_gettime(CLOCK_MONOTONIC, &from);
    for (uint64_t sent = 0, received = -1; sent < count; sent++) {
        void *request = ucp_tag_recv_nbx(worker, &received, sizeof(received), 7, UINT64_MAX, &plain);
        check(!ucp_tag_send_nbx(ep, &sent, sizeof(sent), 7, &plain) && received == sent, "an exchange");
        ucp_request_free(request);
    }
    clock_gettime(CLOCK_MONOTONIC, &to);
    return ((to.tv_sec - from.tv_sec) * 1e9 + (to.tv_nsec - from.tv_nsec)) / count;
}

static volatile uint64_t reading;

static double exchange_with_clocks(ucp_worker_h worker, ucp_ep_h ep, uint64_t count)
{
    static const ucp_request_param_t plain;
    uint64_t from = clock_ns(CLOCK_MONOTONIC);
    for (uint64_t sent = 0, received = -1; sent < count; sent++) {
        reading = ticks();
        void *request = ucp_tag_recv_nbx(worker, &received, sizeof(received), 7, UINT64_MAX, &plain);
        reading = ticks();
        reading = ticks();
        check(!ucp_tag_send_nbx(ep, &sent, sizeof(sent), 7, &plain) && received == sent, "an exchange");
        reading = ticks();
        ucp_request_free(request);
        reading = ticks();
    }
    return (double)(clock_ns(CLOCK_MONOTONIC) - from) / count;
}

enum { BUCKET_NS = 50, BUCKETS = 100000 };

static uint32_t calls[BUCKETS];

static uint64_t note_call(uint64_t from)
{
    uint64_t now = clock_ns(CLOCK_MONOTONIC), bucket = (now - from) / BUCKET_NS;
    calls[bucket < BUCKETS ? bucket : BUCKETS - 1]++;
    return now;
}

static double stalls(ucp_worker_h worker, ucp_ep_h ep, uint64_t count)
{
    static const ucp_request_param_t plain;
    uint64_t now = clock_ns(CLOCK_MONOTONIC), slower = 0;
    for (uint64_t sent = 0, received = -1; sent < count; sent++) {
        void *request = ucp_tag_recv_nbx(worker, &received, sizeof(received), 7, UINT64_MAX, &plain);
        now = note_call(now);
        check(!ucp_tag_send_nbx(ep, &sent, sizeof(sent), 7, &plain) && received == sent, "an exchange");
        ucp_request_free(request);
        now = note_call(now);
    }
    int bucket = BUCKETS - 1;
    while (bucket && (slower += calls[bucket]) <= 2 * count / 10000) {
        bucket--;
    }
    return (bucket + 1) * BUCKET_NS;
}

int main(int argc, char **argv)
{
    check(argc == 2 || argc == 3, "reading COUNT");
    __typeof__(exchange) *run = argc == 2                    ? exchange
                                : !strcmp(argv[2], "clocks") ? exchange_with_clocks
                                                             : stalls;
    ucp_params_t features = {.field_mask = UCP_PARAM_FIELD_FEATURES, .features = UCP_FEATURE_TAG};
    ucp_ep_params_t peer = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS};
    ucp_context_h context;
    ucp_worker_h worker;
    ucp_ep_h ep;
    size_t length;
    check(ucp_init(&features, NULL, &context) == UCS_OK, "ucp_init");
    check(ucp_worker_create(context, &(ucp_worker_params_t){0}, &worker) == UCS_OK, "ucp_worker_create");
    check(ucp_worker_get_address(worker, (ucp_address_t **)&peer.address, &length) == UCS_OK, "an address");
    check(ucp_ep_create(worker, &peer, &ep) == UCS_OK, "ucp_ep_create");
    exchange(worker, ep, 1);
    printf("%.3f\n", run(worker, ep, strtoull(argv[1], NULL, 10) - 1));
    ucp_worker_release_address(worker, (ucp_address_t *)peer.address);
    ucp_worker_destroy(worker);
    ucp_cleanup(context);
    return 0;
}
