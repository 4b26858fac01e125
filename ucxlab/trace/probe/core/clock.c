#include "core/probe.h"

#include <string.h>

bool clock_uses_counter;

struct clock_pair clock_read_both(void)
{
    /* The tightest of a few tries, so that an interrupt cannot bend the timeline. */
    struct clock_pair best = {0, 0};
    uint64_t narrowest = UINT64_MAX;
    for (int i = 0; i < 4; i++) {
        uint64_t before = ticks(), ns = clock_ns(CLOCK_MONOTONIC), width = ticks() - before;
        if (width < narrowest) {
            narrowest = width;
            best = (struct clock_pair){clock_uses_counter ? before + width / 2 : ns, ns};
        }
    }
    return best;
}

uint64_t clock_choose(void)
{
    static uint64_t millisecond;
    if (millisecond) {
        return millisecond;
    }
    /* The kernel keeps a counter as its clock source only while it is invariant and in step on all cores. */
    char source[32];
    read_text("/sys/devices/system/clocksource/clocksource0/current_clocksource", source, sizeof(source));
#if defined(__x86_64__)
    clock_uses_counter = !strcmp(source, "tsc\n");
#elif defined(__aarch64__)
    clock_uses_counter = !strcmp(source, "arch_sys_counter\n");
#endif
    struct clock_pair from = clock_read_both(), to;
    do {
        to = clock_read_both();
    } while (to.ns - from.ns < 50000);
    return millisecond = (to.ticks - from.ticks) * 1000000 / (to.ns - from.ns);
}
