/* A UCT program that sends zcopy messages with no completion, as `ucx_perftest -t am_bw -D zcopy` does. */
#include <stdio.h>
#include <uct/api/uct.h>

void send_without_completions(uct_ep_h ep, int count)
{
    static char payload[1000];
    uct_iov_t iov = {.buffer = payload, .length = sizeof(payload), .memh = payload, .count = 1};
    while (count--) {
        printf("%d", uct_ep_am_zcopy(ep, 0, NULL, 0, &iov, 1, 0, NULL));
    }
    puts("");
    fflush(stdout);
}
