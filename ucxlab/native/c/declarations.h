/* The part of UCX's API that Python calls, for cffi. Each "..." is filled in from UCX's own headers. */
// clang-format off
void free(void *);
char *getenv(const char *);

typedef int... ucs_status_t;
typedef int... ucs_memory_type_t;
typedef int... ucs_thread_mode_t;
typedef int... ucp_err_handling_mode_t;
typedef int... socklen_t;
struct sockaddr;
struct sockaddr_storage { ...; };
typedef struct { const struct sockaddr *addr; socklen_t addrlen; ...; } ucs_sock_addr_t;

const char *ucs_status_string(ucs_status_t);
ucs_status_t ucs_global_opts_set_value(const char *, const char *);

/* UCP */
typedef struct ucp_context *ucp_context_h;
typedef struct ucp_worker *ucp_worker_h;
typedef struct ucp_ep *ucp_ep_h;
typedef struct ucp_mem *ucp_mem_h;
typedef struct ucp_rkey *ucp_rkey_h;
typedef struct ucp_listener *ucp_listener_h;
typedef struct ucp_conn_request *ucp_conn_request_h;
typedef struct ucp_recv_desc *ucp_tag_message_h;
typedef struct ucp_config ucp_config_t;
typedef struct ucp_address ucp_address_t;

typedef struct { uint64_t field_mask; uint64_t features; ...; } ucp_params_t;
typedef struct { uint64_t field_mask; uint64_t memory_types; ...; } ucp_context_attr_t;
typedef struct { uint64_t field_mask; ucs_thread_mode_t thread_mode; uint64_t flags; ...; } ucp_worker_params_t;
typedef struct {
    uint64_t field_mask; ucp_address_t *address; size_t address_length; size_t max_am_header; ...;
} ucp_worker_attr_t;
typedef struct { void (*cb)(void *, ucp_ep_h, ucs_status_t); void *arg; ...; } ucp_err_handler_t;
typedef struct {
    uint64_t field_mask; const ucp_address_t *address; ucp_err_handling_mode_t err_mode;
    ucp_err_handler_t err_handler; unsigned flags; ucs_sock_addr_t sockaddr; ucp_conn_request_h conn_request; ...;
} ucp_ep_params_t;
typedef struct { void (*cb)(ucp_conn_request_h, void *); void *arg; ...; } ucp_listener_conn_handler_t;
typedef struct {
    uint64_t field_mask; ucs_sock_addr_t sockaddr; ucp_listener_conn_handler_t conn_handler; ...;
} ucp_listener_params_t;
typedef struct { uint64_t field_mask; struct sockaddr_storage sockaddr; ...; } ucp_listener_attr_t;
typedef struct {
    uint64_t field_mask; void *address; size_t length; unsigned flags; unsigned prot;
    ucs_memory_type_t memory_type; ...;
} ucp_mem_map_params_t;
typedef struct { uint64_t field_mask; void *address; ...; } ucp_mem_attr_t;
typedef struct { uint64_t sender_tag; size_t length; ...; } ucp_tag_recv_info_t;

ucs_status_t ucp_config_read(const char *, const char *, ucp_config_t **);
void ucp_config_release(ucp_config_t *);
ucs_status_t ucp_init_version(unsigned, unsigned, const ucp_params_t *, const ucp_config_t *, ucp_context_h *);
ucs_status_t ucp_context_query(ucp_context_h, ucp_context_attr_t *);
void ucp_cleanup(ucp_context_h);
ucs_status_t ucp_worker_create(ucp_context_h, const ucp_worker_params_t *, ucp_worker_h *);
ucs_status_t ucp_worker_query(ucp_worker_h, ucp_worker_attr_t *);
void ucp_worker_release_address(ucp_worker_h, ucp_address_t *);
ucs_status_t ucp_worker_fence(ucp_worker_h);
void ucp_worker_destroy(ucp_worker_h);
ucp_tag_message_h ucp_tag_probe_nb(ucp_worker_h, uint64_t, uint64_t, int, ucp_tag_recv_info_t *);
void ucp_am_data_release(ucp_worker_h, void *);
ucs_status_t ucp_ep_create(ucp_worker_h, const ucp_ep_params_t *, ucp_ep_h *);
ucs_status_t ucp_listener_create(ucp_worker_h, const ucp_listener_params_t *, ucp_listener_h *);
ucs_status_t ucp_listener_query(ucp_listener_h, ucp_listener_attr_t *);
ucs_status_t ucp_listener_reject(ucp_listener_h, ucp_conn_request_h);
void ucp_listener_destroy(ucp_listener_h);
ucs_status_t ucp_mem_map(ucp_context_h, const ucp_mem_map_params_t *, ucp_mem_h *);
ucs_status_t ucp_mem_query(const ucp_mem_h, ucp_mem_attr_t *);
ucs_status_t ucp_mem_unmap(ucp_context_h, ucp_mem_h);
ucs_status_t ucp_rkey_pack(ucp_context_h, ucp_mem_h, void **, size_t *);
void ucp_rkey_buffer_release(void *);
ucs_status_t ucp_ep_rkey_unpack(ucp_ep_h, const void *, ucp_rkey_h *);
ucs_status_t ucp_rkey_ptr(ucp_rkey_h, uint64_t, void **);
void ucp_rkey_destroy(ucp_rkey_h);

/* UCT */
typedef int... ucs_async_mode_t;
typedef int... uct_device_type_t;
typedef int... uct_alloc_method_t;
typedef struct ucs_async_context ucs_async_context_t;
typedef struct uct_component *uct_component_h;
typedef struct uct_md *uct_md_h;
typedef struct uct_worker *uct_worker_h;
typedef struct uct_iface *uct_iface_h;
typedef struct uct_ep *uct_ep_h;
typedef struct uct_md_config uct_md_config_t;
typedef struct uct_iface_config uct_iface_config_t;
typedef struct uct_device_addr uct_device_addr_t;
typedef struct uct_iface_addr uct_iface_addr_t;
typedef struct uct_ep_addr uct_ep_addr_t;

typedef struct { char md_name[...]; ...; } uct_md_resource_desc_t;
typedef struct {
    uint64_t field_mask; unsigned md_resource_count; uct_md_resource_desc_t *md_resources; uint64_t flags; ...;
} uct_component_attr_t;
typedef struct { char tl_name[...]; char dev_name[...]; uct_device_type_t dev_type; ...; } uct_tl_resource_desc_t;
typedef struct {
    struct {
        uint64_t max_alloc; size_t max_reg;
        uint64_t flags, reg_mem_types, detect_mem_types, alloc_mem_types, access_mem_types;
    } cap;
    size_t rkey_packed_size; ...;
} uct_md_attr_t;
typedef struct { double dedicated, shared; ...; } uct_ppn_bandwidth_t;
typedef struct { double c, m; ...; } ucs_linear_func_t;
typedef struct {
    struct {
        struct { size_t max_short, max_bcopy, min_zcopy, max_zcopy, opt_zcopy_align, align_mtu, max_iov; } put;
        struct { size_t max_short, max_bcopy, min_zcopy, max_zcopy, opt_zcopy_align, align_mtu, max_iov; } get;
        struct {
            size_t max_short, max_bcopy, min_zcopy, max_zcopy, opt_zcopy_align, align_mtu, max_hdr, max_iov;
        } am;
        struct {
            struct { size_t min_recv, max_zcopy, max_iov, max_outstanding; } recv;
            struct { size_t max_short, max_bcopy, max_zcopy, max_iov; } eager;
            struct { size_t max_zcopy, max_hdr, max_iov; } rndv;
        } tag;
        struct { uint64_t op_flags, fop_flags; } atomic32;
        struct { uint64_t op_flags, fop_flags; } atomic64;
        uint64_t flags, event_flags;
    } cap;
    size_t device_addr_len, iface_addr_len, ep_addr_len;
    double overhead; uct_ppn_bandwidth_t bandwidth; ucs_linear_func_t latency; ...;
} uct_iface_attr_t;
typedef struct {
    uint64_t field_mask; uct_iface_h iface; const uct_device_addr_t *dev_addr; const uct_iface_addr_t *iface_addr;
    ...;
} uct_ep_params_t;
typedef struct { void *address; void *memh; ...; } uct_allocated_memory_t;
typedef struct { uintptr_t rkey; ...; } uct_rkey_bundle_t;
typedef struct { void *buffer; size_t length; void *memh; size_t stride; unsigned count; ...; } uct_iov_t;
typedef struct { void *buffer; size_t length; ...; } ucp_dt_iov_t;
typedef struct { ...; } uct_completion_t;
typedef struct { ...; } uct_pending_req_t;

ucs_status_t ucs_async_context_create(ucs_async_mode_t, ucs_async_context_t **);
void ucs_async_context_destroy(ucs_async_context_t *);
ucs_status_t uct_query_components(uct_component_h **, unsigned *);
void uct_release_component_list(uct_component_h *);
ucs_status_t uct_component_query(uct_component_h, uct_component_attr_t *);
ucs_status_t uct_md_config_read(uct_component_h, const char *, const char *, uct_md_config_t **);
ucs_status_t uct_md_iface_config_read(uct_md_h, const char *, const char *, const char *, uct_iface_config_t **);
void uct_config_release(void *);
ucs_status_t uct_md_open(uct_component_h, const char *, const uct_md_config_t *, uct_md_h *);
ucs_status_t uct_md_query(uct_md_h, uct_md_attr_t *);
ucs_status_t uct_md_query_tl_resources(uct_md_h, uct_tl_resource_desc_t **, unsigned *);
void uct_release_tl_resource_list(uct_tl_resource_desc_t *);
void uct_md_close(uct_md_h);
ucs_status_t uct_worker_create(ucs_async_context_t *, ucs_thread_mode_t, uct_worker_h *);
void uct_worker_destroy(uct_worker_h);
ucs_status_t uct_iface_query(uct_iface_h, uct_iface_attr_t *);
ucs_status_t uct_iface_get_device_address(uct_iface_h, uct_device_addr_t *);
ucs_status_t uct_iface_get_address(uct_iface_h, uct_iface_addr_t *);
int uct_iface_is_reachable(const uct_iface_h, const uct_device_addr_t *, const uct_iface_addr_t *);
void uct_iface_progress_enable(uct_iface_h, unsigned);
void uct_iface_close(uct_iface_h);
ucs_status_t uct_ep_create(const uct_ep_params_t *, uct_ep_h *);
ucs_status_t uct_ep_get_address(uct_ep_h, uct_ep_addr_t *);
ucs_status_t uct_ep_connect_to_ep(uct_ep_h, const uct_device_addr_t *, const uct_ep_addr_t *);
ucs_status_t uct_ep_fence(uct_ep_h, unsigned);
void uct_ep_destroy(uct_ep_h);
ucs_status_t uct_md_mem_reg(uct_md_h, void *, size_t, unsigned, void **);
ucs_status_t uct_md_mem_dereg(uct_md_h, void *);
ucs_status_t uct_mem_free(const uct_allocated_memory_t *);
ucs_status_t uct_md_detect_memory_type(uct_md_h, const void *, size_t, ucs_memory_type_t *);
ucs_status_t uct_md_mkey_pack(uct_md_h, void *, void *);
ucs_status_t uct_rkey_unpack(uct_component_h, const void *, uct_rkey_bundle_t *);
ucs_status_t uct_rkey_ptr(uct_component_h, uct_rkey_bundle_t *, uint64_t, void **);
ucs_status_t uct_rkey_release(uct_component_h, const uct_rkey_bundle_t *);
