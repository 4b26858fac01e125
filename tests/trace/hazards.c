/* hazards keepalive|fork: sequences of calls that a careless hook turns into a crash or a deadlock. */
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

/* ucp_rkey_ptr, then the registration of keepalive, from every depth of stack: neither is a rendezvous. */
static void keepalive(void)
{
    ucp_worker_h peer = open_worker(context, UCS_THREAD_MODE_SINGLE);
    blob_t key, address;
    ucp_mem_attr_t region = {.field_mask = UCP_MEM_ATTR_FIELD_ADDRESS};
    OK(ucp_mem_query(expose(context, NULL, 4096, &key), &region));
    copy_address(peer, &address);
    for (int depth = 1; depth < 8000; depth += 250) {
        ucp_worker_h worker = open_worker(context, UCS_THREAD_MODE_SINGLE);
        ucp_ep_params_t params = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS |
                                                UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE,
                                  .address = (const ucp_address_t *)&address,
                                  .err_mode = UCP_ERR_HANDLING_MODE_PEER};
        ucp_rkey_h rkey;
        ucp_ep_h ep;
        OK(ucp_ep_rkey_unpack(connect_to(worker, &address), &key, &rkey));
        map_at_depth(rkey, region.address, depth);
        OK(ucp_ep_create(worker, &params, &ep));
        loop_message((loop_t){context, worker, connect_workers(worker, worker)}, 1 << 20, 7, &plain);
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
    CHECK(start(prefix, 2, 1 << 28) == 0);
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
    } else {
        open_worker(context, UCS_THREAD_MODE_SINGLE);
        fork_beside_registrations(argv[2]);
    }
    return 0;
}
