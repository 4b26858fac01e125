/* UCX is reached only through this table, so the extension is tied to no one build. Each pointer has the type
 * that UCX's headers give its function, and every function is in UCX 1.13. */
#pragma once

// clang-format off
#define UCXLAB_FUNCTIONS(X) \
    X(ucs_async_context_create) X(ucs_async_context_destroy) X(ucs_config_parser_print_all_opts) \
    X(ucs_global_opts_set_value) X(ucs_log_push_handler) X(ucs_status_string) \
    X(ucp_am_data_release) X(ucp_am_recv_data_nbx) X(ucp_am_send_nbx) X(ucp_atomic_op_nbx) X(ucp_cleanup) \
    X(ucp_config_read) X(ucp_config_release) X(ucp_context_print_info) X(ucp_context_query) \
    X(ucp_ep_close_nbx) X(ucp_ep_create) X(ucp_ep_flush_nbx) X(ucp_ep_rkey_unpack) X(ucp_get_nbx) \
    X(ucp_init_version) X(ucp_listener_create) X(ucp_listener_destroy) \
    X(ucp_listener_query) X(ucp_listener_reject) X(ucp_mem_map) X(ucp_mem_query) X(ucp_mem_unmap) \
    X(ucp_put_nbx) X(ucp_request_cancel) X(ucp_request_free) X(ucp_rkey_buffer_release) X(ucp_rkey_destroy) \
    X(ucp_rkey_pack) X(ucp_rkey_ptr) X(ucp_stream_recv_nbx) X(ucp_stream_send_nbx) X(ucp_tag_probe_nb) \
    X(ucp_tag_recv_nbx) X(ucp_tag_send_nbx) X(ucp_tag_send_sync_nbx) X(ucp_worker_create) \
    X(ucp_worker_destroy) X(ucp_worker_fence) X(ucp_worker_flush_nbx) X(ucp_worker_progress) \
    X(ucp_worker_query) X(ucp_worker_release_address) X(ucp_worker_set_am_recv_handler) \
    X(uct_component_query) X(uct_config_release) X(uct_ep_connect_to_ep) X(uct_ep_create) X(uct_ep_destroy) \
    X(uct_ep_get_address) X(uct_iface_close) X(uct_iface_get_address) X(uct_iface_get_device_address) \
    X(uct_iface_is_reachable) X(uct_iface_open) X(uct_iface_query) X(uct_iface_set_am_handler) \
    X(uct_md_close) X(uct_md_config_read) X(uct_md_iface_config_read) X(uct_md_mem_dereg) X(uct_md_mem_reg) \
    X(uct_md_mkey_pack) X(uct_md_open) X(uct_md_query) X(uct_md_query_tl_resources) X(uct_mem_alloc) \
    X(uct_mem_free) X(uct_query_components) X(uct_release_component_list) X(uct_release_tl_resource_list) \
    X(uct_rkey_ptr) X(uct_rkey_release) X(uct_rkey_unpack) X(uct_worker_create) X(uct_worker_destroy) \
    X(uct_md_detect_memory_type)
// clang-format on

#define UCXLAB_POINTER(name) __typeof__(name) *name;

extern struct ucxlab_functions {
    UCXLAB_FUNCTIONS(UCXLAB_POINTER)
} ucx;
