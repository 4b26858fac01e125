/*
 * quick COUNT [wait]: a worker sends itself COUNT 8-byte messages as fast as it can.
 * With `wait`, the next receive polls for 50 ms before its message is sent, and one more never gets any.
 */
#include "lab.h"

static uint64_t sent, received;

static void *receive(loop_t loop)
{
    return ucp_tag_recv_nbx(loop.worker, &received, sizeof(received), 7, EVERY_BIT, &plain);
}

int main(int argc, char **argv)
{
    loop_t loop = loop_open();
    uint64_t count = strtoull(argv[1], NULL, 10), waits = argc > 2;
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
