/* Built under the name of a library that is not the program's own, whose frames are to be passed over. */
#include "lab.h"

static loop_t loop;

loop_t library_loop(void)
{
    return loop = loop.context ? loop : loop_open();
}

/* Its frames have no fixed size. */
static __attribute__((noinline)) void descend(int depth, int tag)
{
    volatile char room[16 + 48 * (tag % 3)];

    room[0] = 0;
    depth ? descend(depth - 1, tag) : loop_message(library_loop(), 8, tag, &plain);
    CHECK(!room[0]);
}

void library_message(int tag)
{
    descend(3, tag);
}

void library_close(void)
{
    loop_close(loop);
}
