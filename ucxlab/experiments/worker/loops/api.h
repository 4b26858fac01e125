/* What Python sees of the timed loops. cffi reads this file too, so it holds no preprocessor lines. */

typedef enum { LAB_TAG, LAB_AM, LAB_STREAM, LAB_PUT, LAB_GET, LAB_FADD, LAB_ADD, LAB_SWAP, LAB_CSWAP } lab_op;
typedef enum { LAB_SHORT, LAB_BCOPY, LAB_ZCOPY } lab_method;
typedef enum { LAB_PING, LAB_PONG, LAB_SOURCE, LAB_SINK, LAB_DUPLEX, LAB_OVERLAP, LAB_COMPUTE } lab_role;

/* Each operation takes the next of `slots` pieces that lie `step` bytes apart, wrapping round. */
typedef struct {
    char *base;
    size_t step;
    size_t slots;
    void *memh;
} lab_buffer;

typedef struct {
    lab_op op;
    lab_method method;
    size_t nbytes;
    size_t iov;
    int window;
    bool streaming; /* a bandwidth workload: operations overlap, and UCP is told that more follow */
    bool keep;      /* copy eager active messages out, so that they can be checked */
    lab_buffer send;
    lab_buffer recv;
    uint64_t remote_address;
    uintptr_t rkey;
} lab_traffic;

typedef struct {
    lab_role role;
    uint64_t iterations;
    bool barrier;     /* start together, by a signal each way */
    bool acknowledge; /* the sink signals when it has everything */
    bool flush_each;
    uint64_t work;    /* steps of arithmetic in each iteration of LAB_OVERLAP and LAB_COMPUTE */
    uint64_t stride;  /* iterations between stamps */
    uint64_t *stamps; /* room for iterations / stride + 1 */
    uint64_t elapsed_ns;
    uint64_t elapsed_ticks;
} lab_run;

/* One process's part in a pattern of tagged messages among many. A message's tag is its sender's rank. */
typedef struct {
    int rank, size;
    void **eps; /* by rank: set for each target, and between rank 0 and every other */
    int *targets, *sources;
    int target_count, source_count;
    bool any_source; /* a receive takes whichever message comes next */
} lab_group;

typedef struct lab_link lab_link;
typedef void *(*lab_resolver)(const char *name);
typedef unsigned (*lab_progress)(void *worker);

lab_link *lab_new_link(void);
void lab_free_link(lab_link *link);

/* These return a ucs_status_t. `messages` installs the link's active-message handlers. */
int lab_attach_ucp(lab_link *link, lab_resolver resolve, void *worker, void *ep, bool messages);
int lab_attach_uct(lab_link *link, lab_resolver resolve, void *worker, void *ep, bool messages,
                   lab_progress progress);
int lab_prepare(lab_link *link, const lab_traffic *traffic);
int lab_time(lab_link *link, lab_run *run);
int lab_time_group(lab_link *link, const lab_group *group, lab_run *run);
int lab_serve(lab_link *link, int fd);

void lab_set_patience(uint64_t ns);
int lab_guard(int fd);
void lab_dismiss_children(void);
