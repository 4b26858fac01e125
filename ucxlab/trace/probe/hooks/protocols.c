/*
 * Hooks in UCP's table of protocols, which is private. They tell which protocol runs, and for which request,
 * also when it runs later from a progress call or the pending queue.
 */
#include "compat/libraries.h"

#include <dlfcn.h>
#include <link.h>
#include <string.h>

enum { STAGES = 8, MAX_STEPS = 01000, MAX_NAMES = 255, MAX_PROTOCOLS = 256 };

static struct {
    uct_pending_callback_t progress;
    uint8_t protocol;
} steps[MAX_STEPS];
static const char *names[MAX_NAMES];
static int step_count, name_count;

static __attribute__((noinline)) ucs_status_t run_step(uct_pending_req_t *request, int index)
{
    struct thread *thread = recorder();
    if (!thread) {
        return steps[index].progress(request);
    }
    uint32_t key = key_of(request);
    uint8_t protocol = steps[index].protocol;
    struct frame outer = enter(thread, IN_PROTOCOL, NULL);
    /* An op or an arrival starts one request. A protocol may start several: its fragments. */
    bool started_here =
        outer.kind == IN_PROTOCOL || (outer.cause && (!outer.request || outer.request == key));
    if (started_here && outer.request != key) {
        uint8_t kind;
        uint64_t origin = origin_of(thread, outer, &kind);
        mark(thread, (struct mark_record){.kind = MARK_BIND,
                                          .start = ticks(),
                                          .value = key,
                                          .ref = origin,
                                          .worker = kind,
                                          .detail = protocol});
    }
    thread->frame = (struct frame){started_here ? outer.cause : NULL, key, IN_PROTOCOL, protocol};
    ucs_status_t status = steps[index].progress(request);
    if (started_here && outer.kind != IN_PROTOCOL) {
        outer.request = key;
    }
    thread->frame = outer;
    return status;
}

/* A progress function is told nothing but the request, so each step needs an entry point of its own. */
/* clang-format off */
#define EIGHT(X, n) X(n##0) X(n##1) X(n##2) X(n##3) X(n##4) X(n##5) X(n##6) X(n##7)
#define SIXTY_FOUR(X, n) \
    EIGHT(X, n##0) EIGHT(X, n##1) EIGHT(X, n##2) EIGHT(X, n##3) \
    EIGHT(X, n##4) EIGHT(X, n##5) EIGHT(X, n##6) EIGHT(X, n##7)
#define EACH_STEP(X) \
    SIXTY_FOUR(X, 00) SIXTY_FOUR(X, 01) SIXTY_FOUR(X, 02) SIXTY_FOUR(X, 03) \
    SIXTY_FOUR(X, 04) SIXTY_FOUR(X, 05) SIXTY_FOUR(X, 06) SIXTY_FOUR(X, 07)
#define DEFINE_ENTRY(octal) \
    static ucs_status_t entry_##octal(uct_pending_req_t *request) \
    { \
        return level() < LEVEL_EVENTS ? steps[octal].progress(request) : run_step(request, octal); \
    }
#define NAME_ENTRY(octal) entry_##octal,

EACH_STEP(DEFINE_ENTRY)
static const uct_pending_callback_t entries[MAX_STEPS] = {EACH_STEP(NAME_ENTRY)};
/* clang-format on */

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

/*
 * Builds between releases may be laid out as either neighbour, so the version alone is not trusted.
 * "reconfig" comes first and has one stage: at a wrong offset it seems to have none, or two.
 */
static bool layout_holds(void **const *table, unsigned count, int first_stage)
{
    if (!count || count > MAX_PROTOCOLS || strcmp(table[0][0], "reconfig") || !table[0][first_stage] ||
        table[0][first_stage + 1]) {
        return false;
    }
    for (unsigned i = 0; i < count; i++) {
        for (void **stage = table[i] + first_stage; stage < table[i] + first_stage + STAGES; stage++) {
            if (*stage && !(permits(stage, PF_W) && permits(*stage, PF_X))) {
                return false;
            }
        }
    }
    return true;
}

static void note_name(const char *name)
{
    session_note(TEXT_PROTOCOLS, name, strlen(name));
}

void protocols_publish(void)
{
    for (int i = 0; i < name_count; i++) {
        note_name(names[i]);
    }
}

static uint8_t number_of(const char *name)
{
    int i = 0;
    while (i < name_count && strcmp(names[i], name)) {
        i++;
    }
    if (i == name_count && i < MAX_NAMES) {
        note_name(names[name_count++] = name);
    }
    return i < name_count ? i + 1 : 0;
}

bool protocols_hook(void *handle, unsigned minor)
{
    void **const *table = dlsym(handle, "ucp_protocols");
    unsigned (*get_count)(void) = dlsym(handle, "ucp_protocols_count");
    dlerror();
    int first_stage = minor == 17 ? 6 : 5;
    unsigned count = table && get_count ? get_count() : 0;
    if (!layout_holds(table, count, first_stage)) {
        return false;
    }
    lock();
    int needed = 0;
    for (unsigned i = 0; i < count * STAGES; i++) {
        needed += table[i / STAGES][first_stage + i % STAGES] != NULL;
    }
    bool fits = step_count + needed <= MAX_STEPS;
    for (unsigned i = 0; fits && i < count * STAGES; i++) {
        void **stage = &table[i / STAGES][first_stage + i % STAGES];
        if (*stage) {
            steps[step_count].progress = *stage;
            steps[step_count].protocol = number_of(table[i / STAGES][0]);
            COMMIT(*stage, (void *)entries[step_count++]);
        }
    }
    unlock();
    return fits;
}
