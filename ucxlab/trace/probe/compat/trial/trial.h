/* What the checks of the trial share: UCX's functions, and a worker that sends to itself. */
#pragma once

#include "compat/private.h"
#include "compat/wire.h"

#include <dlfcn.h>
#include <unistd.h>

/* Each check has a process of its own, so to fail it simply leaves. */
#define REQUIRE(condition) ((condition) ? (void)0 : fail(__FILE__, __LINE__, #condition))
#define OK(call) REQUIRE((call) == UCS_OK)
/* UCX's function of that name, also where the trial interposes it. */
#define UCX(name) ((__typeof__(name) *)ucx_function(#name))

/* What arrived, as the probe would have recorded it. */
struct arrival {
    uint8_t kind;
    struct wire wire;
};

struct loop {
    ucp_context_h context;
    ucp_worker_h worker;
    ucp_ep_h ep;
};

enum { BUFFER_BYTES = 1 << 18 };

extern void *libucp;
extern struct loop loop;
extern char source[BUFFER_BYTES], target[BUFFER_BYTES];
extern const ucp_request_param_t plain;
/* If set, alters what the transport says that it can do. */
extern void (*alter_interface)(uct_iface_attr_t *attributes);

_Noreturn void fail(const char *file, int line, const char *condition);
void *ucx_function(const char *name);
void loop_open(uint64_t features);
/* A key to `target`. */
ucp_rkey_h loop_expose(void);
void loop_finish(ucs_status_ptr_t request);
void loop_send_tag(ucp_tag_t tag, size_t nbytes, bool sync);

/* packets.c */
void try_tag_packets(void);
void try_am_packets(void);
void try_rma_packets(void);

/* calls.c */
void try_protocols(void);
void try_segments(void);
void try_memory_types(void);
void try_scatter_gather(void);
