#include "compat/tables.h"
#include "core/records.h"

#include <dlfcn.h>
#include <link.h>
#include <string.h>
#include <ucp/api/ucp.h>
#include <uct/api/uct.h>

#define LENGTH(array) (sizeof(array) / sizeof(*(array)))

/* As the library's symbol table gives it. */
static size_t size_of(const void *object)
{
    Dl_info info;
    const ElfW(Sym) *symbol = NULL;
    bool found = object && dladdr1(object, &info, (void **)&symbol, RTLD_DL_SYMENT);
    return found && symbol && info.dli_saddr == object ? symbol->st_size : 0;
}

struct place {
    uintptr_t address;
    int permissions;
};

static int find_permissions(struct dl_phdr_info *object, size_t size, void *arg)
{
    (void)size;
    struct place *place = arg;
    int frozen = 0;
    for (int i = 0; i < object->dlpi_phnum; i++) {
        const ElfW(Phdr) *segment = &object->dlpi_phdr[i];
        if (place->address - object->dlpi_addr - segment->p_vaddr < segment->p_memsz) {
            place->permissions |= segment->p_type == PT_LOAD ? segment->p_flags : 0;
            frozen |= segment->p_type == PT_GNU_RELRO ? PF_W : 0;
        }
    }
    place->permissions &= ~frozen;
    return place->permissions;
}

static bool permits(const void *address, int permission)
{
    struct place place = {(uintptr_t)address, 0};
    dl_iterate_phdr(find_permissions, &place);
    return place.permissions & permission;
}

static unsigned first_stage_for(size_t entry_bytes)
{
    switch (entry_bytes) {
    case 112: /* 1.13 */
    case 120: /* with `reset` at the end */
        return 5;
    case 128: /* 1.17, with both `probe` and `init` */
        return 6;
    default:
        return 0;
    }
}

bool protocol_table_find(void *handle, struct protocol_table *table)
{
    void **reconfig = dlsym(handle, "ucp_reconfig_proto");
    table->entries = dlsym(handle, "ucp_protocols");
    table->count = size_of(table->entries) / sizeof(*table->entries);
    unsigned first = table->first_stage = first_stage_for(size_of(reconfig));
    /* "reconfig" has one stage: at a wrong offset it seems to have none, or two. */
    if (!first || !table->count || table->entries[0] != reconfig || !reconfig[first] || reconfig[first + 1]) {
        return false;
    }
    for (unsigned i = 0; i < table->count; i++) {
        void **entry = table->entries[i];
        if (!permits(entry, PF_W) || !permits(entry[0], PF_R)) {
            return false;
        }
        for (void **stage = entry + first; stage < entry + first + PROTOCOL_STAGES; stage++) {
            if (*stage && !(permits(stage, PF_W) && permits(*stage, PF_X))) {
                return false;
            }
        }
    }
    return !strcmp(reconfig[0], "reconfig");
}

enum { RENDEZVOUS = CAN_TAG_PACKETS | CAN_AM_PACKETS };

#define HANDLER(name) "ucp_am_handler_UCP_AM_ID_" #name

static const struct {
    const char *handler;
    uint8_t id;
    uint8_t abilities; /* that read its header; none if only its kind is recorded */
    uint8_t same_as;   /* for a packet that only some releases have */
} PACKETS[] = {
    {HANDLER(WIREUP), PACKET_WIREUP, 0, 0},
    {HANDLER(STREAM_DATA), PACKET_STREAM, 0, 0},
    {HANDLER(PUT), PACKET_PUT, 0, 0},
    {HANDLER(CMPL), PACKET_COMPLETION, 0, 0},
    {HANDLER(EAGER_ONLY), PACKET_EAGER_ONLY, CAN_TAG_PACKETS, 0},
    {HANDLER(EAGER_FIRST), PACKET_EAGER_FIRST, CAN_TAG_PACKETS, 0},
    {HANDLER(EAGER_MIDDLE), PACKET_EAGER_MIDDLE, CAN_TAG_PACKETS, 0},
    {HANDLER(EAGER_SYNC_ONLY), PACKET_SYNC_ONLY, CAN_TAG_PACKETS, 0},
    {HANDLER(EAGER_SYNC_FIRST), PACKET_SYNC_FIRST, CAN_TAG_PACKETS, 0},
    {HANDLER(EAGER_SYNC_ACK), PACKET_SYNC_ACK, CAN_TAG_PACKETS, 0},
    {HANDLER(OFFLOAD_SYNC_ACK), PACKET_OFFLOAD_SYNC_ACK, CAN_TAG_PACKETS, 0},
    {HANDLER(RNDV_RTS), PACKET_RTS, RENDEZVOUS, 0},
    {HANDLER(RNDV_ATS), PACKET_ATS, RENDEZVOUS, 0},
    {HANDLER(RNDV_RTR), PACKET_RTR, RENDEZVOUS, 0},
    {HANDLER(RNDV_DATA), PACKET_DATA, RENDEZVOUS, 0},
    {HANDLER(RNDV_ATP), PACKET_ATP, RENDEZVOUS, 0},
    {HANDLER(GET_REQ), PACKET_GET_REQUEST, CAN_RMA_PACKETS, 0},
    {HANDLER(GET_REP), PACKET_GET_REPLY, CAN_RMA_PACKETS, 0},
    {HANDLER(ATOMIC_REQ), PACKET_ATOMIC_REQUEST, CAN_RMA_PACKETS, 0},
    {HANDLER(ATOMIC_REP), PACKET_ATOMIC_REPLY, CAN_RMA_PACKETS, 0},
    {HANDLER(AM_SINGLE), PACKET_AM_ONLY, CAN_AM_PACKETS, 0},
    {HANDLER(AM_FIRST), PACKET_AM_FIRST, CAN_AM_PACKETS, 0},
    {HANDLER(AM_MIDDLE), PACKET_AM_MIDDLE, CAN_AM_PACKETS, 0},
    {HANDLER(AM_SINGLE_REPLY), PACKET_AM_ONLY_REPLY, CAN_AM_PACKETS, 0},
    /* From 1.21, on endpoints with failover. They differ only in that the receiver drops duplicates. */
    {HANDLER(AM_FIRST_PSN), 27, CAN_AM_PACKETS, PACKET_AM_FIRST},
    {HANDLER(AM_MIDDLE_PSN), 28, CAN_AM_PACKETS, PACKET_AM_MIDDLE},
};

unsigned packet_map_fill(void *handle, unsigned wanted, struct packet_map *map)
{
    /* A handler starts with the features of UCP that it serves. */
    const uint64_t *const *handlers = dlsym(handle, "ucp_am_handlers");
    size_t count = size_of(handlers) / sizeof(*handlers);
    count = count < UCT_AM_ID_MAX ? count : UCT_AM_ID_MAX;
    unsigned held = wanted & (RENDEZVOUS | CAN_RMA_PACKETS);
    uint32_t in_place = 0;
    for (size_t i = 0; i < LENGTH(PACKETS); i++) {
        const void *handler = dlsym(handle, PACKETS[i].handler);
        if (handler && PACKETS[i].id < count && handlers[PACKETS[i].id] == handler) {
            in_place |= 1u << PACKETS[i].id;
        } else if (handler || !PACKETS[i].same_as) {
            held &= ~PACKETS[i].abilities;
        }
    }
    *map = (struct packet_map){0};
    for (size_t id = 0; id < count; id++) {
        if (handlers[id] && !(in_place >> id & 1)) {
            map->unknown |= 1u << id;
            /* Receives are matched in the order of arrival, so one unread tag message would shift the rest.
             */
            if (!permits(handlers[id], PF_R) || *handlers[id] & UCP_FEATURE_TAG) {
                held &= ~CAN_TAG_PACKETS;
            }
        }
    }
    for (size_t i = 0; i < LENGTH(PACKETS); i++) {
        if (in_place >> PACKETS[i].id & 1 && (!PACKETS[i].abilities || PACKETS[i].abilities & held)) {
            map->kinds[PACKETS[i].id] = PACKETS[i].same_as ?: PACKETS[i].id;
        }
    }
    return held;
}

unsigned memory_types_count(void *handle)
{
    /* As in native/releases.py. A release has the first so many, then "unknown", or types that came later. */
    static const char *const NAMES[] = {"host", "cuda",    "cuda-managed", "rocm",       "rocm-managed",
                                        "rdma", "ze-host", "ze-device",    "ze-managed", "gaudi"};
    enum { IN_EVERY_RELEASE = 5 };
    const char *const *names = dlsym(handle, "ucs_memory_type_names");
    size_t most = size_of(names) / sizeof(*names);
    unsigned count = 0;
    while (count < most && count < LENGTH(NAMES) && permits(names[count], PF_R) &&
           !strcmp(names[count], NAMES[count])) {
        count++;
    }
    return count < IN_EVERY_RELEASE ? 0 : count;
}
