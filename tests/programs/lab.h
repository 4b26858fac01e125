/* What the UCP test programs share. They use only what UCX 1.13 has, and know nothing of the probe. */
#pragma once

#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <ucp/api/ucp.h>
#include <unistd.h>

#define CHECK(condition)                                                                                     \
    do {                                                                                                     \
        if (!(condition)) {                                                                                  \
            fprintf(stderr, "%s:%d: %s is false\n", __FILE__, __LINE__, #condition);                         \
            _exit(1);                                                                                        \
        }                                                                                                    \
    } while (0)
#define OK(call) CHECK((call) == UCS_OK)
#define LENGTH(array) (sizeof(array) / sizeof(*(array)))

/* One line of JSON, written whole, so that processes can share standard output. */
#define REPORT(format, ...) dprintf(STDOUT_FILENO, "{\"pid\": %d, " format "}\n", getpid(), __VA_ARGS__)

#define EVERY_BIT UINT64_MAX
#define MOST_RANKS 4
#define LIFETIME_S 240

static const ucp_request_param_t plain;

static inline uint64_t random_below(uint64_t *state, uint64_t limit)
{
    *state = *state * 6364136223846793005u + 1442695040888963407u;
    return (*state >> 33) % limit;
}

/* A payload is its serial number, then bytes that depend on both that and their place. */
static inline uint8_t payload_byte(uint64_t serial, size_t at)
{
    return at < sizeof serial ? serial >> 8 * at : serial * 31 + at + (at >> 8) + (at >> 16);
}

static inline void *fill(void *buffer, size_t size, uint64_t serial)
{
    for (size_t at = 0; at < size; at++) {
        ((uint8_t *)buffer)[at] = payload_byte(serial, at);
    }
    return buffer;
}

static inline int intact(const void *buffer, size_t size, uint64_t serial)
{
    size_t at = 0;

    while (at < size && ((const uint8_t *)buffer)[at] == payload_byte(serial, at)) {
        at++;
    }
    return at == size;
}

static inline ucp_context_h open_context(uint64_t features)
{
    ucp_params_t params = {.field_mask = UCP_PARAM_FIELD_FEATURES, .features = features};
    ucp_context_h context;

    alarm(LIFETIME_S);
    OK(ucp_init(&params, NULL, &context));
    return context;
}

static inline ucp_worker_h open_worker(ucp_context_h context, ucs_thread_mode_t mode)
{
    ucp_worker_params_t params = {.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE, .thread_mode = mode};
    ucp_worker_attr_t granted = {.field_mask = UCP_WORKER_ATTR_FIELD_THREAD_MODE};
    ucp_worker_h worker;

    OK(ucp_worker_create(context, &params, &worker));
    OK(ucp_worker_query(worker, &granted));
    CHECK(granted.thread_mode == mode);
    return worker;
}

typedef struct {
    char bytes[4096];
} blob_t;

static inline void copy_address(ucp_worker_h worker, blob_t *to)
{
    ucp_address_t *address;
    size_t size;

    OK(ucp_worker_get_address(worker, &address, &size));
    CHECK(size <= sizeof *to);
    memcpy(to, address, size);
    ucp_worker_release_address(worker, address);
}

static inline ucp_ep_h connect_to(ucp_worker_h worker, const blob_t *address)
{
    ucp_ep_params_t params = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS,
                              .address = (const ucp_address_t *)address};
    ucp_ep_h ep;

    OK(ucp_ep_create(worker, &params, &ep));
    return ep;
}

static inline ucp_ep_h connect_workers(ucp_worker_h from, ucp_worker_h to)
{
    blob_t address;

    copy_address(to, &address);
    return connect_to(from, &address);
}

/* With no buffer, UCX allocates one. */
static inline ucp_mem_h expose(ucp_context_h context, void *buffer, size_t size, blob_t *key)
{
    ucp_mem_map_params_t params = {.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS |
                                                 UCP_MEM_MAP_PARAM_FIELD_LENGTH |
                                                 UCP_MEM_MAP_PARAM_FIELD_FLAGS,
                                   .address = buffer,
                                   .length = size,
                                   .flags = buffer ? 0 : UCP_MEM_MAP_ALLOCATE};
    ucp_mem_h memory;
    void *packed;

    OK(ucp_mem_map(context, &params, &memory));
    OK(ucp_rkey_pack(context, memory, &packed, &size));
    CHECK(size <= sizeof *key);
    memcpy(key, packed, size);
    ucp_rkey_buffer_release(packed);
    return memory;
}

static inline void on_active_message(ucp_worker_h worker, unsigned id, ucp_am_recv_callback_t handler)
{
    ucp_am_handler_param_t params = {
        .field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_CB, .id = id, .cb = handler};

    OK(ucp_worker_set_am_recv_handler(worker, &params));
}

#ifndef REST
#define REST() usleep(20)
#endif

/* Sleeps after a long idle spell: there may be more processes than cores. */
static inline void progress(ucp_worker_h worker)
{
    static _Thread_local unsigned idle;

    idle = ucp_worker_progress(worker) ? 0 : idle + 1;
    if (idle > 200) {
        REST();
    }
}

static inline ucs_status_t finish(ucp_worker_h worker, ucs_status_ptr_t request)
{
    ucs_status_t status;

    if (!UCS_PTR_IS_PTR(request)) {
        return UCS_PTR_STATUS(request);
    }
    while ((status = ucp_request_check_status(request)) == UCS_INPROGRESS) {
        progress(worker);
    }
    ucp_request_free(request);
    return status;
}

/* A worker that sends to itself. */
typedef struct {
    ucp_context_h context;
    ucp_worker_h worker;
    ucp_ep_h ep;
} loop_t;

static inline loop_t loop_open(void)
{
    loop_t loop = {.context = open_context(UCP_FEATURE_TAG)};

    loop.worker = open_worker(loop.context, UCS_THREAD_MODE_SINGLE);
    loop.ep = connect_workers(loop.worker, loop.worker);
    return loop;
}

/* One receive and one send, both finished on return. */
static inline void loop_message(loop_t loop, size_t size, ucp_tag_t tag, const ucp_request_param_t *receive)
{
    void *out = fill(malloc(size), size, tag), *in = calloc(size, 1);
    void *request = ucp_tag_recv_nbx(loop.worker, in, size, tag, EVERY_BIT, receive);

    OK(finish(loop.worker, ucp_tag_send_nbx(loop.ep, out, size, tag, &plain)));
    OK(finish(loop.worker, request));
    CHECK(intact(in, size, tag));
    free(out);
    free(in);
}

static inline void loop_close(loop_t loop)
{
    OK(finish(loop.worker, ucp_ep_close_nbx(loop.ep, &plain)));
    ucp_worker_destroy(loop.worker);
    ucp_cleanup(loop.context);
}

static inline void join_child(void)
{
    int status;

    CHECK(wait(&status) > 0 && status == 0);
}
