/* loop COUNT: receives and sends COUNT 8-byte tag messages on self, and prints the nanoseconds for each. */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <ucp/api/ucp.h>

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

int main(int argc, char **argv)
{
    check(argc == 2, "reading COUNT");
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
    printf("%.3f\n", exchange(worker, ep, strtoull(argv[1], NULL, 10) - 1));
    ucp_worker_release_address(worker, (ucp_address_t *)peer.address);
    ucp_worker_destroy(worker);
    ucp_cleanup(context);
    return 0;
}
