/* The extension's own functions, as Python calls them. cffi reads this file too, so it has no directives. */

typedef struct ucxlab_op ucxlab_op;

/* functions.c */
const char *ucxlab_function_name(unsigned index);
void ucxlab_function_bind(unsigned index, uintptr_t address);

/* operation.c */
void ucxlab_install(uintptr_t module);

/* ucp.c */
enum {
    UCXLAB_TAG_RECV,
    UCXLAB_STREAM_RECV,
    UCXLAB_AM_RECV,
    UCXLAB_GET,
    UCXLAB_TAG_SEND, /* this and the later kinds only read their buffer */
    UCXLAB_TAG_SEND_SYNC,
    UCXLAB_STREAM_SEND,
    UCXLAB_AM_SEND,
    UCXLAB_PUT,
    UCXLAB_ATOMIC, /* this and the later kinds have no buffer */
    UCXLAB_EP_FLUSH,
    UCXLAB_WORKER_FLUSH,
    UCXLAB_EP_CLOSE,
    UCXLAB_UCT
};
void ucxlab_cancel(ucp_worker_h worker, ucxlab_op *op);
void ucxlab_disown(ucxlab_op *op);
void ucxlab_ucp_am_clear(ucp_worker_h worker);
ucs_status_t ucxlab_ucp_am_handler(ucp_worker_h worker, unsigned id, uintptr_t target);
void ucxlab_on_ep_error(void *target, ucp_ep_h ep, ucs_status_t status);
void ucxlab_on_connection(ucp_conn_request_h request, void *target);

/* progress.c */
enum { UCXLAB_EVENT_EAGER, UCXLAB_EVENT_RNDV, UCXLAB_EVENT_ERROR, UCXLAB_EVENT_CONNECTION };
typedef struct ucxlab_event {
    struct ucxlab_event *next;
    int kind;
    int status;
    uintptr_t target;  /* the number under which Python expects the event */
    uintptr_t handle;  /* a rendezvous descriptor, connection request, endpoint or tag */
    uintptr_t message; /* tells apart the tagged messages that are arriving in pieces; else 0 */
    size_t header_nbytes;
    size_t nbytes;
    char bytes[]; /* the header, then an eager payload */
} ucxlab_event;
typedef struct {
    int is_uct;
    void *worker;
} ucxlab_poller;
unsigned ucxlab_spin(const ucxlab_poller *pollers, unsigned count, uintptr_t op, long ns);
extern size_t ucxlab_progress_entry_extra_bytes;
unsigned ucxlab_uct_progress(uct_worker_h worker);
ucxlab_event *ucxlab_event_take(void);

/* log.c */
void ucxlab_log_capture(int also_print);
void ucxlab_log_stop(void);
char *ucxlab_log_take(int *level);
char *ucxlab_describe_settings(uintptr_t tables, int with_docs);
char *ucxlab_describe_context(ucp_context_h context);

/* uct.c */
enum {
    UCXLAB_AM_SHORT,
    UCXLAB_AM_BCOPY,
    UCXLAB_AM_ZCOPY,
    UCXLAB_PUT_SHORT,
    UCXLAB_PUT_BCOPY,
    UCXLAB_PUT_ZCOPY,
    UCXLAB_GET_SHORT,
    UCXLAB_GET_BCOPY,
    UCXLAB_GET_ZCOPY,
    UCXLAB_TAG_ZCOPY,
    UCXLAB_FLUSH
};
typedef struct {
    uct_ep_h ep;
    uint64_t refused; /* calls that got UCS_ERR_NO_RESOURCE */
    uint64_t queued;  /* operations now in UCT's pending queue */
} ucxlab_sender;
typedef struct {
    int operation;
    ucxlab_sender *sender;
    uct_iov_t *iov; /* the header, perhaps empty, and then the payload's pieces */
    size_t pieces;
    uint64_t where; /* an active-message id, remote address or tag */
    uintptr_t rkey;
    ucxlab_op *op;
    uct_completion_t completion;
    uct_pending_req_t pending;
} ucxlab_call;
void ucxlab_uct_post(uintptr_t op, ucxlab_call *call);
void ucxlab_uct_purge(uct_ep_h ep);
ucs_status_t ucxlab_uct_open(uct_md_h md, uct_worker_h worker, const char *transport, const char *device,
                             uct_iface_config_t *config, uintptr_t target, uct_iface_h *iface);
ucs_status_t ucxlab_uct_am_handler(uct_iface_h iface, unsigned id, uintptr_t target);
ucs_status_t ucxlab_uct_allocate(uct_md_h md, size_t nbytes, int memory_type, uct_allocated_memory_t *memory);
