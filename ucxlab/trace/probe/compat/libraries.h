/* The copies of UCX in this process, and which of them a call belongs to. */
#pragma once

#include "compat/private.h"
#include "compat/tables.h"

#pragma GCC visibility push(hidden)

/* clang-format off */
#define UCP_FUNCTIONS(X) \
    X(ucp_tag_send_nbx) X(ucp_tag_recv_nbx) X(ucp_request_free) X(ucp_worker_progress) \
    X(ucp_request_check_status) X(ucp_request_release) X(ucp_tag_send_sync_nbx) X(ucp_tag_msg_recv_nbx) \
    X(ucp_tag_probe_nb) X(ucp_am_send_nbx) X(ucp_am_recv_data_nbx) X(ucp_stream_send_nbx) \
    X(ucp_stream_recv_nbx) X(ucp_stream_recv_data_nb) X(ucp_put_nbx) X(ucp_get_nbx) X(ucp_atomic_op_nbx) \
    X(ucp_ep_flush_nbx) X(ucp_worker_flush_nbx) X(ucp_worker_arm) X(ucp_worker_wait) \
    X(ucp_worker_set_am_recv_handler) X(ucp_worker_set_am_handler) \
    X(ucp_init_version) X(ucp_cleanup) X(ucp_context_query) X(ucp_worker_create) X(ucp_worker_destroy) \
    X(ucp_ep_create) X(ucp_get_version) X(ucp_config_read) X(ucp_config_print) X(ucp_config_release) \
    X(ucp_request_cancel) X(ucs_memtype_cache_lookup) \
    X(ucp_tag_recv_request_test) X(ucp_stream_recv_request_test) X(ucp_request_test) \
    X(ucp_request_is_completed) X(ucp_request_query) \
    X(ucp_ep_close_nbx) X(ucp_ep_destroy) X(ucp_worker_fence) X(ucp_mem_map) X(ucp_mem_unmap) X(ucp_mem_query) \
    X(ucp_tag_send_nb) X(ucp_tag_send_nbr) X(ucp_tag_send_sync_nb) X(ucp_tag_recv_nb) X(ucp_tag_recv_nbr) \
    X(ucp_tag_msg_recv_nb) X(ucp_am_send_nb) X(ucp_stream_send_nb) X(ucp_stream_recv_nb) X(ucp_put_nb) \
    X(ucp_put_nbi) X(ucp_put) X(ucp_get_nb) X(ucp_get_nbi) X(ucp_get) X(ucp_atomic_fetch_nb) \
    X(ucp_atomic_post) X(ucp_ep_flush_nb) X(ucp_ep_flush) X(ucp_worker_flush_nb) X(ucp_worker_flush)

#define UCT_FUNCTIONS(X) \
    X(uct_md_detect_memory_type) X(ucs_memtype_cache_lookup) \
    X(uct_iface_open) X(uct_iface_set_am_handler) X(uct_md_open) X(uct_md_close) X(uct_md_query) \
    X(uct_md_mem_reg) X(uct_md_mem_reg_v2) X(uct_ep_connect_to_ep_v2) X(uct_ep_put_sgl_zcopy) \
    X(uct_ep_get_sgl_zcopy) X(uct_rkey_ptr) X(uct_worker_progress_register_safe) X(ucs_socket_recv_nb) \
    X(ucs_socket_connect) X(ucs_socket_accept)
/* clang-format on */

#define FUNCTION_POINTER(name) __typeof__(name) *name;

/* Stands for each function that a copy lacks. UCS_ERR_UNSUPPORTED, as a status and as one in a pointer. */
intptr_t unsupported(void);

struct ucp_library {
    UCP_FUNCTIONS(FUNCTION_POINTER)
    unsigned major, minor, patch;
    unsigned memory_type_count; /* UCX's "unknown" is one past its last type, and moved as types were added */
    size_t request_bytes;
    unsigned can; /* enum ability */
    bool untried; /* it needed the trial, which did not run to its end */
    bool receives_silently;
    struct protocol_table protocols;
    struct packet_map packets;
    const char *path;
    struct ucp_library *next;
};

struct uct_library {
    UCT_FUNCTIONS(FUNCTION_POINTER)
    void *short_iov_by_short;
    uintptr_t code, code_bytes;
    const char *path;
    struct uct_library *next;
};

/* Set while the process has exactly one copy, which needs no search. */
extern struct ucp_library *only_ucp;
extern struct uct_library *only_uct;

/* The copy that code or static data at `address` would use without the probe. */
struct ucp_library *ucp_near(const void *address);
struct uct_library *uct_near(const void *address);
struct ucp_library *ucp_of_worker_slowly(ucp_worker_h worker, const void *caller);
struct ucp_library *ucp_of_request_slowly(void *request, const void *caller);
void libraries_notice_caller(const void *caller);
void libraries_publish(void);

/* For a function of libucs, which takes no object that would name its copy. `sites` remembers the answers. */
enum { MAX_CALL_SITES = 64 };
struct call_site {
    const void *caller;
    void *function;
};
void *function_for(struct call_site *sites, const void *caller, const char *name);

/* abilities.c. `handle` is libucp's, from dlopen. */
void abilities_check(struct ucp_library *ucp, void *handle);
void abilities_note_losses(const struct ucp_library *ucp);

/* spawn.c. TRIAL_FINISHED and the abilities that passed, or 0. */
unsigned trial_run(void *handle);

/* protocols.c */
void protocols_hook(const struct protocol_table *table);
void protocols_publish(void);

/* Macros, so that the caller's address is read only when it is needed. An endpoint starts with its worker. */
#define UCP_OF_WORKER(worker) (LIKELY(only_ucp) ? only_ucp : ucp_of_worker_slowly(worker, CALLER()))
#define WORKER_OF_EP(ep) ((ep) ? *(ucp_worker_h *)(ep) : NULL)
#define UCP_OF_EP(ep) UCP_OF_WORKER(WORKER_OF_EP(ep))
#define UCT_NEAR(address) (LIKELY(only_uct) ? only_uct : uct_near(address))

#pragma GCC visibility pop
