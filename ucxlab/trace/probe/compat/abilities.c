/* Decides what the probe may do on one copy of UCX, and tells the trace what it may not. */
#include "compat/libraries.h"

#include <dlfcn.h>

#define UNFIT(what, lost) "this UCX's " what " failed the probe's check: " lost

static const struct {
    enum ability ability;
    const char *loss;
} LOSSES[] = {
    {CAN_PROTOCOLS, UNFIT("table of protocols", "protocol names are derived")},
    {CAN_TAG_PACKETS, UNFIT("tag packets", "they have no kind, and make no messages")},
    {CAN_AM_PACKETS, UNFIT("active-message packets", "they have no kind, and make no messages")},
    {CAN_RMA_PACKETS, UNFIT("packets for emulated gets and atomics", "they have no kind")},
    {CAN_SEGMENTS, UNFIT("rkey_ptr copies", "there are no segments")},
    {CAN_MEMORY_TYPES, UNFIT("types of memory", "memory_type may be null")},
    /* Few programs make scatter-gather calls, so their hooks report that loss. */
};

void abilities_check(struct ucp_library *ucp, void *handle)
{
    ucp->receives_silently = release_receives_silently(ucp->major, ucp->minor);
    ucp->memory_type_count = memory_types_count(handle);
    ucp->can = CAN_SEGMENTS | CAN_SCATTER_GATHER | packet_map_fill(handle, CAN_ALL, &ucp->packets) |
               (protocol_table_find(handle, &ucp->protocols) ? CAN_PROTOCOLS : 0) |
               (ucp->memory_type_count ? CAN_MEMORY_TYPES : 0);
    if (ucp->can != CAN_ALL || !release_is_verified(ucp->major, ucp->minor)) {
        unsigned passed = trial_run(handle);
        ucp->untried = !(passed & TRIAL_FINISHED);
        ucp->can &= passed;
        packet_map_fill(handle, ucp->can, &ucp->packets);
    }
    if (!dlsym(handle, "uct_ep_put_sgl_zcopy")) {
        ucp->can &= ~CAN_SCATTER_GATHER;
    }
    dlerror();
}

void abilities_note_losses(const struct ucp_library *ucp)
{
    if (ucp->untried) {
        session_note_unobserved("the probe could not run ucxlab_trial to check this UCX: no protocol names, "
                                "packet kinds, messages, rkey_ptr segments or detected types of memory");
        return;
    }
    for (size_t i = 0; i < sizeof(LOSSES) / sizeof(*LOSSES); i++) {
        if (!(ucp->can & LOSSES[i].ability)) {
            session_note_unobserved(LOSSES[i].loss);
        }
    }
}
