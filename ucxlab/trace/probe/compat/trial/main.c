/*
 * ucxlab_trial LIBRARY...: loads a UCX, libucp last, and sends messages to itself to see whether what the
 * probe would read is what was sent. The exit status is TRIAL_FINISHED and the abilities that passed.
 */
#include "compat/trial/trial.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>

enum { CPU_SECONDS = 2, CHECK_SECONDS = 4, MOST_POLLS = 10000 };

static const struct {
    enum ability ability;
    const char *name;
    void (*run)(void);
} CHECKS[] = {
    {CAN_PROTOCOLS, "protocols", try_protocols},
    {CAN_TAG_PACKETS, "tag_packets", try_tag_packets},
    {CAN_AM_PACKETS, "am_packets", try_am_packets},
    {CAN_RMA_PACKETS, "rma_packets", try_rma_packets},
    {CAN_SEGMENTS, "segments", try_segments},
    {CAN_MEMORY_TYPES, "memory_types", try_memory_types},
    {CAN_SCATTER_GATHER, "scatter_gather", try_scatter_gather},
};

/* No device, network or module is touched, whatever the site's ucx.conf says, and a crash ends at once. */
static char *const SETTINGS[] = {
    "UCX_TLS=self",
    "UCX_NET_DEVICES=lo",
    "UCX_MODULES=none",
    "UCX_VFS_ENABLE=n",
    "UCX_HANDLE_ERRORS=none",
    "UCX_LOG_LEVEL=fatal",
    "UCX_LOG_FILE=stderr",
    "UCX_STATS_DEST=",
    "UCX_PROFILE_MODE=",
    "UCX_MEMTRACK_DEST=",
    "UCX_MEM_BISTRO_GRACE_DURATION=0",
    "UCX_RNDV_THRESH=64k",
};

void *libucp;
struct loop loop;
char source[BUFFER_BYTES], target[BUFFER_BYTES];
const ucp_request_param_t plain;
void (*alter_interface)(uct_iface_attr_t *attributes);

void fail(const char *file, int line, const char *condition)
{
    fprintf(stderr, "%s:%d: %s is false\n", file, line, condition);
    _exit(1);
}

void *ucx_function(const char *name)
{
    void *function = dlsym(libucp, name);
    if (!function) {
        fail(__FILE__, __LINE__, name);
    }
    return function;
}

EXPORT ucs_status_t uct_iface_query(uct_iface_h iface, uct_iface_attr_t *attributes)
{
    ucs_status_t status = UCX(uct_iface_query)(iface, attributes);
    if (alter_interface) {
        alter_interface(attributes);
    }
    return status;
}

void loop_open(uint64_t features)
{
    ucp_params_t context = {.field_mask = UCP_PARAM_FIELD_FEATURES, .features = features};
    OK(UCX(ucp_init_version)(UCP_API_MAJOR, UCP_API_MINOR, &context, NULL, &loop.context));
    OK(UCX(ucp_worker_create)(loop.context, &(ucp_worker_params_t){0}, &loop.worker));
    ucp_worker_attr_t own = {.field_mask = UCP_WORKER_ATTR_FIELD_ADDRESS};
    OK(UCX(ucp_worker_query)(loop.worker, &own));
    ucp_ep_params_t ep = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS, .address = own.address};
    OK(UCX(ucp_ep_create)(loop.worker, &ep, &loop.ep));
    loop_finish(UCX(ucp_ep_flush_nbx)(loop.ep, &plain));
}

ucp_rkey_h loop_expose(void)
{
    ucp_mem_map_params_t params = {
        .field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH,
        .address = target,
        .length = sizeof(target),
    };
    ucp_mem_h memory;
    ucp_rkey_h key;
    void *packed;
    size_t nbytes;
    OK(UCX(ucp_mem_map)(loop.context, &params, &memory));
    OK(UCX(ucp_rkey_pack)(loop.context, memory, &packed, &nbytes));
    OK(UCX(ucp_ep_rkey_unpack)(loop.ep, packed, &key));
    return key;
}

void loop_finish(ucs_status_ptr_t request)
{
    REQUIRE(!UCS_PTR_IS_ERR(request));
    for (int i = 0; request && i < MOST_POLLS && UCX(ucp_request_check_status)(request) == UCS_INPROGRESS;
         i++) {
        UCX(ucp_worker_progress)(loop.worker);
    }
    REQUIRE(!request || UCX(ucp_request_check_status)(request) == UCS_OK);
}

void loop_send_tag(ucp_tag_t tag, size_t nbytes, bool sync)
{
    void *receive = UCX(ucp_tag_recv_nbx)(loop.worker, target, nbytes, tag, UINT64_MAX, &plain);
    loop_finish(
        (sync ? UCX(ucp_tag_send_sync_nbx) : UCX(ucp_tag_send_nbx))(loop.ep, source, nbytes, tag, &plain));
    loop_finish(receive);
}

/* In a child, so that a crash or a hang costs only this check. */
static bool passes(void (*run)(void))
{
    pid_t pid = fork();
    if (!pid) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        signal(SIGALRM, SIG_DFL);
        alarm(CHECK_SECONDS);
        run();
        _exit(0);
    }
    int status;
    REQUIRE(pid > 0 && waitpid(pid, &status, 0) == pid);
    return !status;
}

int main(int count, char **paths)
{
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    setrlimit(RLIMIT_CPU, &(struct rlimit){CPU_SECONDS, CPU_SECONDS});
    for (size_t i = 0; i < sizeof(SETTINGS) / sizeof(*SETTINGS); i++) {
        putenv(SETTINGS[i]);
    }
    /* Only the last must open: some builds let libucm be opened only by libucs. */
    for (int i = 1; i < count; i++) {
        libucp = dlopen(paths[i], RTLD_LAZY | RTLD_LOCAL);
    }
    if (!libucp) {
        fprintf(stderr, "%s\n", dlerror() ?: "usage: ucxlab_trial LIBRARY...");
        return 1;
    }
    unsigned passed = TRIAL_FINISHED;
    for (size_t i = 0; i < sizeof(CHECKS) / sizeof(*CHECKS); i++) {
        passed |= passes(CHECKS[i].run) ? CHECKS[i].ability : 0;
        dprintf(STDOUT_FILENO, "%s %s\n", CHECKS[i].name, passed & CHECKS[i].ability ? "yes" : "no");
    }
    _exit(passed);
}
