/* reuse stepped|crowd: threads of one worker take a request's memory back as soon as it tests complete. */
#include "../programs/lab.h"

#include <dlfcn.h>
#include <pthread.h>
#include <semaphore.h>
#include <time.h>
#include <ucontext.h>

#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

enum { ROOM = 1024, THREADS = 4, ROUNDS = 600 };
enum way { CHECK_STATUS, TAG_TEST, OLD_TEST, IS_COMPLETED, QUERY, OLD_RECEIVE, STREAM, SYNC_SEND, WAYS };

typedef struct {
    _Alignas(64) char bytes[ROOM];
} block_t;

static ucp_worker_h worker;
static ucp_ep_h ep;
static size_t request_size;

static void *request_in(block_t *block)
{
    return block->bytes + ROOM;
}

static ucp_request_param_t owning(block_t *block)
{
    return (ucp_request_param_t){.op_attr_mask = UCP_OP_ATTR_FIELD_REQUEST, .request = request_in(block)};
}

/*
 * With what is no address. The first two words, which hold the flags and the id, are spared:
 * a UCX built with assertions, as Debian's is, reads them late even without the probe.
 */
static void take_back(block_t *block)
{
    memset(block->bytes + ROOM - request_size + 16, 0xa5, request_size - 16);
}

static int is_complete(enum way way, void *request)
{
    ucp_request_attr_t attr = {.field_mask = UCP_REQUEST_ATTR_FIELD_STATUS};
    ucp_tag_recv_info_t info;
    size_t length;
    switch (way) {
    case TAG_TEST:
        return ucp_tag_recv_request_test(request, &info) != UCS_INPROGRESS;
    case OLD_TEST:
        return ucp_request_test(request, &info) != UCS_INPROGRESS;
    case IS_COMPLETED:
        return ucp_request_is_completed(request);
    case QUERY:
        return ucp_request_query(request, &attr) == UCS_OK && attr.status != UCS_INPROGRESS;
    case STREAM:
        return ucp_stream_recv_request_test(request, &length) != UCS_INPROGRESS;
    default:
        return ucp_request_check_status(request) != UCS_INPROGRESS;
    }
}

#ifdef __x86_64__
/* The completing thread runs an instruction at a time, and stops just after UCX marks the request. */
enum { TRAP_FLAG = 0x100 };

static int (*marked_complete)(void *);
static block_t watched;
static sem_t marked, tested, taken;

static void on_step(int signal, siginfo_t *info, void *context)
{
    if (marked_complete(request_in(&watched))) {
        struct timespec until;
        ((ucontext_t *)context)->uc_mcontext.gregs[REG_EFL] &= ~TRAP_FLAG;
        sem_post(&marked);
        sem_wait(&tested);
        /* Under the probe the owner waits for this thread, and then this wait runs out. */
        clock_gettime(CLOCK_REALTIME, &until);
        until.tv_sec += (until.tv_nsec + 30000000) / 1000000000;
        until.tv_nsec = (until.tv_nsec + 30000000) % 1000000000;
        sem_timedwait(&taken, &until);
    }
}

static void *own(void *way)
{
    sem_wait(&marked);
    sem_post(&tested);
    while (!is_complete((intptr_t)way, request_in(&watched))) {
        sched_yield();
    }
    take_back(&watched);
    sem_post(&taken);
    return NULL;
}

static void exchange(enum way way, int stepping)
{
    uint64_t out = 100 + way, in = 0;
    ucp_request_param_t param = owning(&watched);
    size_t length;
    pthread_t owner;
    memset(&watched, 0, sizeof(watched));
    if (way == OLD_RECEIVE) {
        OK(ucp_tag_recv_nbr(worker, &in, 8, ucp_dt_make_contig(1), way, EVERY_BIT, param.request));
    } else {
        CHECK(param.request == (way == STREAM ? ucp_stream_recv_nbx(ep, &in, 8, &length, &param)
                                : way == SYNC_SEND
                                    ? ucp_tag_send_sync_nbx(ep, &out, 8, way, &param)
                                    : ucp_tag_recv_nbx(worker, &in, 8, way, EVERY_BIT, &param)));
    }
    if (stepping) {
        sem_init(&taken, 0, 0);
        pthread_create(&owner, NULL, own, (void *)(intptr_t)way);
        __builtin_ia32_writeeflags_u64(__builtin_ia32_readeflags_u64() | TRAP_FLAG);
    }
    OK(finish(worker, way == STREAM      ? ucp_stream_send_nbx(ep, &out, 8, &plain)
                      : way == SYNC_SEND ? ucp_tag_recv_nbx(worker, &in, 8, way, EVERY_BIT, &plain)
                                         : ucp_tag_send_nbx(ep, &out, 8, way, &plain)));
    while (!marked_complete(param.request)) {
        progress(worker);
    }
    if (stepping) {
        pthread_join(owner, NULL);
        REPORT("\"is\": \"message\", \"way\": %d, \"got\": %lu", way, in);
    }
}

static void stepped(void)
{
    marked_complete = dlsym(dlopen("libucp.so.0", RTLD_LAZY), "ucp_request_is_completed");
    sem_init(&marked, 0, 0);
    sem_init(&tested, 0, 0);
    sigaction(SIGTRAP, &(struct sigaction){.sa_sigaction = on_step, .sa_flags = SA_SIGINFO}, NULL);
    for (int way = 0; way < WAYS; way++) {
        exchange(way, 0); /* choosing a protocol would be millions of steps */
        exchange(way, 1);
    }
}
#else
static void stepped(void)
{
    abort();
}
#endif

static atomic_long arrived, called_back, cancelled;

static void count_and_free(void *request, ucs_status_t status, const ucp_tag_recv_info_t *info, void *tag)
{
    CHECK(status == UCS_OK && info->sender_tag == (uintptr_t)tag && info->length == 8);
    called_back++;
    ucp_request_free(request);
}

static void never(void *request, ucs_status_t status, const ucp_tag_recv_info_t *info, void *unused)
{
    CHECK(!"the callback of a freed request ran");
}

static void *receive_with(ucp_tag_recv_nbx_callback_t callback, uint64_t *in, ucp_tag_t tag)
{
    ucp_request_param_t param = {.op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA,
                                 .cb.recv = callback,
                                 .user_data = (void *)tag};
    return ucp_tag_recv_nbx(worker, in, 8, tag, EVERY_BIT, &param);
}

/* On shared memory, a request is completed by whichever thread polls next. */
static void *mingle(void *number)
{
    for (uint64_t round = 0; round < ROUNDS; round++) {
        uint64_t tag = ((uintptr_t)number * ROUNDS + round) * 4, in[4] = {0};
        block_t block;
        ucp_request_param_t param = owning(&block);
        CHECK(ucp_tag_recv_nbx(worker, &in[0], 8, tag, EVERY_BIT, &param) == param.request);
        receive_with(count_and_free, &in[1], tag + 1);
        ucp_request_free(receive_with(never, &in[2], tag + 2));
        void *unwanted = ucp_tag_recv_nbx(worker, &in[3], 8, tag + 3, EVERY_BIT, &plain);
        void *sent = ucp_tag_send_sync_nbx(ep, &tag, 8, tag, &plain);
        while (!is_complete(round % OLD_RECEIVE, param.request)) {
            progress(worker);
        }
        take_back(&block);
        OK(finish(worker, sent));
        OK(finish(worker, ucp_tag_send_sync_nbx(ep, &tag, 8, tag + 1, &plain)));
        OK(finish(worker, ucp_tag_send_sync_nbx(ep, &tag, 8, tag + 2, &plain)));
        ucp_request_cancel(worker, unwanted);
        cancelled += finish(worker, unwanted) == UCS_ERR_CANCELED;
        arrived += (in[0] == tag) + (in[1] == tag) + (in[2] == tag);
    }
    return NULL;
}

static void crowd(void)
{
    pthread_t threads[THREADS];
    for (uintptr_t i = 0; i < THREADS; i++) {
        pthread_create(&threads[i], NULL, mingle, (void *)(i + 1));
    }
    for (int i = 0; i < THREADS; i++) {
        pthread_join(threads[i], NULL);
    }
    REPORT("\"is\": \"total\", \"arrived\": %ld, \"called_back\": %ld, \"cancelled\": %ld", arrived + 0,
           called_back + 0, cancelled + 0);
}

int main(int argc, char **argv)
{
    ucp_context_h context = open_context(UCP_FEATURE_TAG | UCP_FEATURE_STREAM);
    ucp_context_attr_t attr = {.field_mask = UCP_ATTR_FIELD_REQUEST_SIZE};
    OK(ucp_context_query(context, &attr));
    CHECK((request_size = attr.request_size) <= ROOM);
    worker = open_worker(context, UCS_THREAD_MODE_MULTI);
    ep = connect_workers(worker, worker);
    argv[1][0] == 's' ? stepped() : crowd();
    return 0;
}
