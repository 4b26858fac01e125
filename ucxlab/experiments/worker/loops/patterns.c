/* The timed traffic patterns, the same on UCP and UCT, and how they wait. */
#include "link.h"

#include <poll.h>
#include <sched.h>
#include <time.h>

static uint64_t patience_ns;

static uint64_t now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000ull + now.tv_nsec;
}

/* Cheaper than the clock. Each run measures its own ticks per nanosecond, so no rate is assumed. */
static inline uint64_t ticks(void)
{
#if defined(__x86_64__)
    return __builtin_ia32_rdtsc();
#elif defined(__aarch64__)
    uint64_t count;
    __asm__ volatile("isb; mrs %0, cntvct_el0" : "=r"(count));
    return count;
#else
    return now_ns();
#endif
}

void lab_set_patience(uint64_t ns)
{
    patience_ns = ns;
}

/* Two processes that spin on shared cores would each wait a whole time slice for the other. */
bool lab_rest(lab_link *link, lab_idle *idle)
{
    uint64_t now = now_ns();
    if (!idle->since_ns)
        idle->since_ns = now;
    if (now - idle->since_ns < patience_ns)
        return false;
    if (lab_abandoned)
        lab_fail(link, UCS_ERR_CANCELED);
    sched_yield();
    return true;
}

/* Progress, for the other side's sake, until `fd` can be read. */
int lab_serve(lab_link *link, int fd)
{
    struct pollfd control = {.fd = fd, .events = POLLIN};
    lab_idle idle = {0};
    while (lab_ok(link) && !(lab_poll(link, &idle) && poll(&control, 1, 0) > 0))
        ;
    return link->sends.status;
}

static inline void post_send(lab_link *link)
{
    LAB_WAIT(link, link->sends.count < link->traffic.window);
    link->layer->send(link);
}

static inline void post_receive(lab_link *link)
{
    LAB_WAIT(link, link->receives < link->traffic.window);
    link->layer->receive(link);
}

static void await_signal(lab_link *link)
{
    LAB_WAIT(link, link->signals > 0);
    link->signals--;
}

/* A put tells its target nothing, so in a ping-pong its last byte carries a count to watch for. */
static inline void ping(lab_link *link)
{
    const lab_traffic *traffic = &link->traffic;
    if (traffic->op == LAB_PUT)
        traffic->send.base[link->send.next * traffic->send.step + traffic->nbytes - 1] = ++link->sent_mark;
    post_send(link);
}

static inline void await_ping(lab_link *link)
{
    if (link->traffic.op == LAB_PUT) {
        volatile uint8_t *mark = (uint8_t *)link->traffic.recv.base + link->traffic.nbytes - 1;
        uint8_t expected = ++link->seen_mark;
        LAB_WAIT(link, *mark == expected);
    } else {
        link->layer->receive(link);
        LAB_WAIT(link, link->receives <= 0);
    }
}

/* Keeps the processor from running the instructions on either side of it at once. */
static inline void serialize(void)
{
#if defined(__x86_64__)
    __builtin_ia32_lfence();
#elif defined(__aarch64__)
    __asm__ volatile("isb");
#endif
}

/* A fixed amount of work and not of time, so that whatever takes the core meanwhile makes it longer. */
__attribute__((noinline)) static void compute(uint64_t steps)
{
    serialize();
    for (uint64_t i = 0, value = 1; i < steps; i++) {
        value *= value;
        __asm__ volatile("" : "+r"(value));
    }
    serialize();
}

static inline void iterate(lab_link *link, const lab_run *run)
{
    switch (run->role) {
    case LAB_PING:
        ping(link);
        await_ping(link);
        break;
    case LAB_PONG:
        await_ping(link);
        ping(link);
        break;
    case LAB_OVERLAP:
        post_receive(link);
        post_send(link);
        if (run->work)
            compute(run->work);
        LAB_WAIT(link, link->sends.count == 0 && link->receives <= 0);
        break;
    case LAB_COMPUTE:
        compute(run->work);
        break;
    case LAB_SINK:
        post_receive(link);
        break;
    case LAB_DUPLEX:
        post_receive(link);
        /* fall through */
    case LAB_SOURCE:
        post_send(link);
        if (run->flush_each)
            link->layer->flush(link);
        /* A latency is stamped once its operation is over, not once it is posted. */
        if (!link->traffic.streaming)
            LAB_WAIT(link, link->sends.count == 0 && link->receives <= 0);
    }
}

static void finish(lab_link *link, const lab_run *run)
{
    LAB_WAIT(link, link->sends.count == 0 && link->receives <= 0);
    if (link->traffic.op >= LAB_PUT && link->traffic.op != LAB_GET)
        link->layer->flush(link);
    if (run->acknowledge && run->role == LAB_SINK)
        link->layer->signal(link);
    else if (run->acknowledge)
        await_signal(link);
}

int lab_time(lab_link *link, lab_run *run)
{
    if (run->barrier) {
        link->layer->signal(link);
        await_signal(link);
    }

    uint64_t *stamp = run->stamps, until_stamp = run->stride;
    uint64_t start_ns = now_ns();
    *stamp++ = ticks();
    for (uint64_t i = 0; i < run->iterations && lab_ok(link); i++) {
        iterate(link, run);
        if (--until_stamp == 0) {
            *stamp++ = ticks();
            until_stamp = run->stride;
        }
    }
    finish(link, run);
    run->elapsed_ticks = ticks() - run->stamps[0];
    run->elapsed_ns = now_ns() - start_ns;
    return link->sends.status;
}

static void signal_rank(lab_link *link, const lab_group *group, int rank)
{
    link->ep = group->eps[rank];
    link->layer->signal(link);
}

/* Rank 0 returns once every other has come here. The others do not wait. */
static void report_to_first(lab_link *link, const lab_group *group)
{
    if (group->rank)
        return signal_rank(link, group, 0);
    for (int rank = 1; rank < group->size; rank++)
        await_signal(link);
}

/* The others return once rank 0 has come here. */
static void release_by_first(lab_link *link, const lab_group *group)
{
    if (group->rank)
        return await_signal(link);
    for (int rank = 1; rank < group->size; rank++)
        signal_rank(link, group, rank);
}

/* A message for each target and from each source. The buffers have a slot for each, in the same order. */
static inline void group_round(lab_link *link, const lab_group *group)
{
    for (int i = 0; i < group->source_count || i < group->target_count; i++) {
        if (i < group->source_count) {
            link->recv_tag = group->sources[i];
            post_receive(link);
        }
        if (i < group->target_count) {
            link->ep = group->eps[group->targets[i]];
            post_send(link);
        }
    }
}

/* With `barrier`, rank 0's time encloses the traffic of all, so that no two clocks need agree. */
int lab_time_group(lab_link *link, const lab_group *group, lab_run *run)
{
    link->send_tag = group->rank;
    link->recv_mask = group->any_source ? 0 : UINT64_MAX;
    if (run->barrier)
        report_to_first(link, group);
    uint64_t start_ns = now_ns();
    if (run->barrier)
        release_by_first(link, group);
    for (uint64_t i = 0; i < run->iterations && lab_ok(link); i++)
        group_round(link, group);
    LAB_WAIT(link, link->sends.count == 0 && link->receives <= 0);
    if (run->barrier)
        report_to_first(link, group);
    run->elapsed_ns = now_ns() - start_ns;
    return link->sends.status;
}
