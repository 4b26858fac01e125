/*
 * Hooks for what the program does to a request: test, free and cancel it.
 *
 * UCX marks a request complete before it reads the callback from it. One of UCX's own requests is safe
 * meanwhile, since freeing it takes the worker's lock. One that the caller owns may be reused as soon as
 * another thread sees the mark, and the program, which asked for no callback, is right to do so. So such a
 * request is held from its call until our callback is done with it, and a test that finds it complete waits
 * for that.
 */
#include "hooks/op.h"

#include <sched.h>

enum { BUCKET_BITS = 12, BUCKET_SIZE = 8 };

/* Ends the wait for a hold that was left at this address by a request that never completed. */
static const uint64_t LONGEST_WAIT_NS = 5000000000;

/* Kept apart from the requests, so that neither their layout nor their copy of UCX need be known. */
static void *held[1 << BUCKET_BITS][BUCKET_SIZE] __attribute__((aligned(64)));
static bool ever_held;

static void **bucket_of(const void *request)
{
    return held[(uintptr_t)request * 0x9e3779b97f4a7c15 >> (64 - BUCKET_BITS)];
}

static void **hold_on(const void *request)
{
    void **bucket = bucket_of(request);
#pragma GCC unroll 8
    for (int i = 0; i < BUCKET_SIZE; i++) {
        if (__atomic_load_n(&bucket[i], __ATOMIC_ACQUIRE) == request) {
            return &bucket[i];
        }
    }
    return NULL;
}

/* Relaxed: a thread learns of a request from the one that posted it, and that orders these stores too. */
void **request_hold(void *request)
{
    if (UNLIKELY(!ever_held)) {
        __atomic_store_n(&ever_held, true, __ATOMIC_RELAXED);
    }
    void **hold = hold_on(request), **bucket = bucket_of(request);
    for (int i = 0; !hold && i < BUCKET_SIZE; i++) {
        void *none = NULL;
        if (__atomic_compare_exchange_n(&bucket[i], &none, request, false, __ATOMIC_RELAXED,
                                        __ATOMIC_RELAXED)) {
            hold = &bucket[i];
        }
    }
    return hold;
}

/* It waits for the probe's code alone, which needs no lock that the program could hold. */
static void wait_until_let_go(void *request)
{
    void **hold = hold_on(request);
    uint64_t began = hold ? clock_ns(CLOCK_MONOTONIC) : 0;
    for (unsigned spins = 0; hold && __atomic_load_n(hold, __ATOMIC_ACQUIRE) == request; spins++) {
        if (clock_ns(CLOCK_MONOTONIC) - began > LONGEST_WAIT_NS) {
            __atomic_compare_exchange_n(hold, &request, NULL, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED);
            return;
        }
        if (spins > 20) {
            sched_yield();
        }
    }
}

/* Among several copies of UCX the caller decides: nothing in a request of its own names one. */
#define TEST_HOOK(type, name, parameters, arguments, is_complete)                                            \
    static __attribute__((noinline)) type slow_##name(UNWRAP parameters, const void *caller)                 \
    {                                                                                                        \
        static struct call_site sites[MAX_CALL_SITES];                                                       \
        struct ucp_library *ucp = only_ucp;                                                                  \
        __typeof__(name) *test = ucp ? ucp->name : function_for(sites, caller, #name);                       \
        if (!test) {                                                                                         \
            return UCS_ERR_UNSUPPORTED;                                                                      \
        }                                                                                                    \
        type result = test arguments;                                                                        \
        if (ever_held && (is_complete)) {                                                                    \
            wait_until_let_go(request);                                                                      \
        }                                                                                                    \
        return result;                                                                                       \
    }                                                                                                        \
    EXPORT type name parameters                                                                              \
    {                                                                                                        \
        struct ucp_library *ucp = only_ucp;                                                                  \
        return LIKELY(ucp && ucp->name && !ever_held) ? ucp->name arguments                                  \
                                                      : slow_##name(UNWRAP arguments, CALLER());             \
    }
#define UNWRAP(...) __VA_ARGS__

/* clang-format off */
TEST_HOOK(ucs_status_t, ucp_request_check_status, (void *request), (request), result != UCS_INPROGRESS)
TEST_HOOK(ucs_status_t, ucp_tag_recv_request_test, (void *request, ucp_tag_recv_info_t *info),
          (request, info), result != UCS_INPROGRESS)
TEST_HOOK(ucs_status_t, ucp_stream_recv_request_test, (void *request, size_t *length),
          (request, length), result != UCS_INPROGRESS)
TEST_HOOK(ucs_status_t, ucp_request_test, (void *request, ucp_tag_recv_info_t *info),
          (request, info), result != UCS_INPROGRESS)
TEST_HOOK(int, ucp_request_is_completed, (void *request), (request), result)
TEST_HOOK(ucs_status_t, ucp_request_query, (void *request, ucp_request_attr_t *attr), (request, attr),
          result == UCS_OK && attr->field_mask & UCP_REQUEST_ATTR_FIELD_STATUS && attr->status != UCS_INPROGRESS)
/* clang-format on */

/* The slot is the request's user data. Its place differs by version, so it is looked for. */
static __attribute__((noinline)) void free_pending(struct ucp_library *ucp, void *request)
{
    for (size_t back = 1; back <= ucp->request_bytes / sizeof(void *); back++) {
        struct slot *slot = slot_holding(((void **)request)[-(ptrdiff_t)back]);
        void *expected = request;
        if (slot && __atomic_compare_exchange_n(&slot->request, &expected, (char *)request + 1, false,
                                                __ATOMIC_ACQ_REL, __ATOMIC_RELAXED)) {
            ucp->ucp_request_release(request);
            return;
        }
    }
    ucp->ucp_request_free(request);
}

/* Freeing a pending request cancels its callback. Ours is kept, by releasing instead, and skips theirs. */
static __attribute__((noinline)) void free_any(void *request, struct ucp_library *ucp, const void *caller)
{
    ucp = LIKELY(ucp) ? ucp : ucp_of_request_slowly(request, caller);
    if (slots_made && UNLIKELY(ucp->ucp_request_check_status(request) == UCS_INPROGRESS)) {
        free_pending(ucp, request);
    } else {
        ucp->ucp_request_free(request);
    }
}

EXPORT void ucp_request_free(void *request)
{
    struct ucp_library *ucp = only_ucp;
    if (LIKELY(ucp && !slots_made)) {
        ucp->ucp_request_free(request);
    } else {
        free_any(request, ucp, CALLER());
    }
}

/* A receive also ends as cancelled when its message's sender has gone, and that one has taken a message. */
EXPORT void ucp_request_cancel(ucp_worker_h worker, void *request)
{
    struct thread *thread = recorder();
    struct frame outer = thread ? enter(thread, IN_CANCEL, NULL) : (struct frame){0};
    UCP_OF_WORKER(worker)->ucp_request_cancel(worker, request);
    if (thread) {
        thread->frame = outer;
    }
}
