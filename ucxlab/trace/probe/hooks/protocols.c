/*
 * Hooks in UCP's table of protocols, which is private. They tell which protocol runs, and for which request,
 * also when it runs later from a progress call or the pending queue.
 */
#include "compat/libraries.h"
#include "totals/routes.h"

#include <string.h>

enum { MAX_STEPS = 01000, MAX_NAMES = 255 };

static struct {
    uct_pending_callback_t progress;
    uint8_t protocol;
    bool waits; /* for the endpoint to connect, after which the real protocol is chosen */
} steps[MAX_STEPS];
static const char *names[MAX_NAMES];
static int step_count, name_count;

static __attribute__((noinline)) ucs_status_t run_step(uct_pending_req_t *request, int index)
{
    struct thread *thread = observer();
    if (!thread) {
        return steps[index].progress(request);
    }
    if (thread->totals.on) {
        return route_step(thread, steps[index].progress, request,
                          steps[index].waits ? 0 : steps[index].protocol);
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
        return level() < LEVEL_PROFILE ? steps[octal].progress(request) : run_step(request, octal); \
    }
#define NAME_ENTRY(octal) entry_##octal,

EACH_STEP(DEFINE_ENTRY)
static const uct_pending_callback_t entries[MAX_STEPS] = {EACH_STEP(NAME_ENTRY)};
/* clang-format on */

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

/* Needs the lock. */
void protocols_hook(const struct protocol_table *table)
{
    int needed = 0;
    for (unsigned i = 0; i < table->count * PROTOCOL_STAGES; i++) {
        needed += table->entries[i / PROTOCOL_STAGES][table->first_stage + i % PROTOCOL_STAGES] != NULL;
    }
    if (step_count + needed > MAX_STEPS) {
        session_note_unobserved(
            "the process has too many copies of UCX: the last ones' protocol names are derived");
        return;
    }
    for (unsigned i = 0; i < table->count * PROTOCOL_STAGES; i++) {
        void **entry = table->entries[i / PROTOCOL_STAGES];
        void **stage = &entry[table->first_stage + i % PROTOCOL_STAGES];
        if (*stage) {
            steps[step_count].progress = *stage;
            steps[step_count].protocol = number_of(entry[0]);
            steps[step_count].waits = !strcmp(entry[0], "reconfig");
            COMMIT(*stage, (void *)entries[step_count++]);
        }
    }
}
