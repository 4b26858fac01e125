/* hazards keepalive|lost|fork: calls that a careless probe turns into a crash, a deadlock or wrong pairs. */
#include "../programs/lab.h"

#include <alloca.h>
#include <dlfcn.h>
#include <pthread.h>

static ucp_context_h context;
static atomic_int stop;

static __attribute__((noinline)) void map_at_depth(ucp_rkey_h rkey, void *address, int depth)
{
    volatile char *room = alloca(depth);
    void *pointer;
    room[0] = 0;
    OK(ucp_rkey_ptr(rkey, (uintptr_t)address, &pointer));
}

static ucp_ep_h connect_watchfully(ucp_worker_h from, ucp_worker_h to)
{
    blob_t address;
    ucp_ep_params_t params = {.field_mask =
                                  UCP_EP_PARAM_FIELD_REMOTE_ADDRESS | UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE,
                              .address = (const ucp_address_t *)&address,
                              .err_mode = UCP_ERR_HANDLING_MODE_PEER};
    ucp_ep_h ep;
    copy_address(to, &address);
    OK(ucp_ep_create(from, &params, &ep));
    return ep;
}

/* ucp_rkey_ptr, then the registration of keepalive, from every depth of stack: neither is a rendezvous. */
static void keepalive(void)
{
    ucp_worker_h peer = open_worker(context, UCS_THREAD_MODE_SINGLE);
    blob_t key;
    ucp_mem_attr_t region = {.field_mask = UCP_MEM_ATTR_FIELD_ADDRESS};
    OK(ucp_mem_query(expose(context, NULL, 4096, &key), &region));
    for (int depth = 1; depth < 12800; depth += 400) {
        ucp_worker_h worker = open_worker(context, UCS_THREAD_MODE_SINGLE);
        ucp_rkey_h rkey;
        OK(ucp_ep_rkey_unpack(connect_workers(worker, peer), &key, &rkey));
        map_at_depth(rkey, region.address, depth);
        connect_watchfully(worker, peer);
        loop_message((loop_t){context, worker, connect_workers(worker, worker)}, 1 << 20, 7, &plain);
    }
}

static void settle(ucp_worker_h *workers)
{
    for (int i = 0; i < 1500; i++) {
        progress(workers[i % 3]);
    }
}

/* Two receives end as cancelled: the first took the message of a sender that has gone, the second took none.
 */
static void lost_sender(void)
{
    static char out[1 << 20], in[1 << 20];
    const ucp_request_param_t force = {.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS,
                                       .flags = UCP_EP_CLOSE_FLAG_FORCE};
    ucp_worker_h workers[3];
    for (int i = 0; i < 3; i++) {
        workers[i] = open_worker(context, UCS_THREAD_MODE_SINGLE);
    }
    ucp_worker_h receiver = workers[0];
    ucp_ep_h doomed = connect_watchfully(workers[1], receiver),
             back = connect_watchfully(receiver, workers[1]);
    ucp_ep_h sound = connect_watchfully(workers[2], receiver);
    ucp_tag_recv_info_t info;
    ucp_tag_send_nbx(doomed, out, sizeof(out), 7, &plain);
    while (!ucp_tag_probe_nb(receiver, 7, EVERY_BIT, 0, &info)) {
        settle(workers);
    }
    ucp_ep_close_nbx(doomed, &force);
    ucp_ep_close_nbx(back, &force);
    settle(workers);
    CHECK(finish(receiver, ucp_tag_recv_nbx(receiver, in, sizeof(in), 7, EVERY_BIT, &plain)) ==
          UCS_ERR_CANCELED);
    ucp_request_cancel(receiver, ucp_tag_recv_nbx(receiver, in, sizeof(in), 7, EVERY_BIT, &plain));
    for (int i = 0; i < 3; i++) {
        void *sent = ucp_tag_send_nbx(sound, out, sizeof(out), 7, &plain);
        void *received = ucp_tag_recv_nbx(receiver, in, sizeof(in), 7, EVERY_BIT, &plain);
        while (ucp_request_check_status(received) == UCS_INPROGRESS) {
            settle(workers);
        }
        OK(finish(workers[2], sent));
    }
}

static void *keep_registering(void *unused)
{
    for (int i = 0; i < 100000 && !stop; i++) {
        blob_t key;
        void *buffer = mmap(NULL, 1 << 16, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        OK(ucp_mem_unmap(context, expose(context, buffer, 1 << 16, &key)));
        munmap(buffer, 1 << 16);
    }
    return NULL;
}

/* UCX's handlers for fork take the lock that it holds while it registers memory. */
static void fork_beside_registrations(const char *prefix)
{
    int (*start)(const char *, int, uint64_t) = dlsym(RTLD_DEFAULT, "ucxlab_probe_start");
    CHECK(start(prefix, 3, 1 << 28) == 0);
    for (int round = 0; round < 200; round++) {
        pthread_t thread;
        stop = 0;
        pthread_create(&thread, NULL, keep_registering, NULL);
        for (int i = 0; i < 3; i++) {
            if (fork() == 0) {
                _exit(0);
            }
            wait(NULL);
        }
        stop = 1;
        pthread_join(thread, NULL);
    }
}

int main(int argc, char **argv)
{
    context = open_context(UCP_FEATURE_TAG | UCP_FEATURE_RMA);
    if (argv[1][0] == 'k') {
        keepalive();
    } else if (argv[1][0] == 'l') {
        lost_sender();
    } else {
        open_worker(context, UCS_THREAD_MODE_SINGLE);
        fork_beside_registrations(argv[2]);
    }
    return 0;
}
