/* A function whose frame changes size is called along two paths. A send's tag says which. */
#include "lab.h"

static loop_t loop;

void with_array(size_t bytes, ucp_tag_t tag)
{
    char array[bytes];
    array[0] = 0;
    OK(finish(loop.worker, ucp_tag_send_nbx(loop.ep, array, 1, tag, &plain)));
    OK(finish(loop.worker, ucp_tag_recv_nbx(loop.worker, array, 1, tag, EVERY_BIT, &plain)));
}

void detour(size_t bytes)
{
    with_array(bytes, 2);
}

int main(void)
{
    loop = loop_open();
    for (size_t bytes = 16; bytes <= 256; bytes += 16) {
        with_array(bytes, 1);
    }
    for (size_t bytes = 256; bytes; bytes -= 16) {
        detour(bytes);
    }
    loop_close(loop);
    return 0;
}
