/* The table of sites. It is read with no lock, so within a recording no entry is used twice. */
#include "context/sites.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { ENTRIES = 1 << SITE_BITS, MOST_KEYS = ENTRIES / 4 * 3, FORGOTTEN = 1 };

struct known_site known_sites[ENTRIES];

static uint16_t used[MOST_KEYS];
static unsigned key_count, site_count, callers;
static int callers_asked = -1;

/* For the recordings that this process starts itself. */
EXPORT void ucxlab_probe_take_stacks(int depth)
{
    callers_asked = depth;
}

void sites_begin(void)
{
    const char *variable = getenv("UCXLAB_RECORD_STACKS");
    unsigned depth = callers_asked >= 0 ? callers_asked : variable ? atoi(variable) : 0;
    callers = depth < MAX_CALLERS ? depth : MAX_CALLERS;
    while (key_count) {
        COMMIT(known_sites[used[--key_count]].key, 0);
    }
    site_count = 0;
    modules_begin();
    if (callers) {
        char text[16];
        session_note(TEXT_STACKS, text, snprintf(text, sizeof(text), "%u", callers));
    }
}

static struct known_site *entry_for(uint64_t key)
{
    size_t i = site_index(key);
    for (uint64_t found; (found = __atomic_load_n(&known_sites[i].key, __ATOMIC_ACQUIRE)) && found != key;) {
        i = (i + 1) % ENTRIES;
    }
    return &known_sites[i];
}

uint32_t site_known(uint64_t key)
{
    const struct known_site *entry = entry_for(key);
    if (LIKELY(__atomic_load_n(&entry->key, __ATOMIC_ACQUIRE) == key)) {
        return entry->meaning;
    }
    return __atomic_load_n(&key_count, __ATOMIC_RELAXED) == MOST_KEYS ? PLACE_LOST : 0;
}

uint32_t site_learn(uint64_t key, uint32_t meaning, const char *text)
{
    lock();
    uint32_t known = site_known(key);
    if (!known) {
        char *line;
        if (text) {
            meaning = ++site_count;
            int length = asprintf(&line, "%u\t%s", meaning, text);
            if (length > 0) {
                session_note(TEXT_SITE, line, length);
                free(line);
            }
        }
        struct known_site *entry = entry_for(key);
        entry->meaning = known = meaning;
        entry->whole = text && !callers ? meaning : 0;
        COMMIT(entry->key, key);
        used[key_count] = entry - known_sites;
        COMMIT(key_count, key_count + 1);
        if (key_count == MOST_KEYS) {
            const char *loss = "it had more sites than can be told apart, and the later ones are null";
            session_note(TEXT_UNOBSERVED, loss, strlen(loss));
        }
    }
    unlock();
    return known;
}

void sites_forget(uintptr_t start, uintptr_t end)
{
    lock();
    for (unsigned i = 0; i < key_count; i++) {
        if ((known_sites[used[i]].key & ~KEY_OF_JUMP) - start < end - start) {
            COMMIT(known_sites[used[i]].key, FORGOTTEN);
        }
    }
    unlock();
}

/* Without callers, only innermost frames of the program are ever met. */
static uint32_t learn_address(uintptr_t return_address)
{
    return module_learn_site(return_address, (callers ? 0 : jump_behind(return_address)) ?: return_address);
}

INLINE uint32_t meaning_of(uintptr_t return_address)
{
    return return_address > FORGOTTEN ? site_known(return_address) ?: learn_address(return_address)
                                      : IN_LIBRARY;
}

static void take_jump(struct frames *frames, uintptr_t return_address)
{
    uint64_t key = KEY_OF_JUMP | return_address;
    uint32_t meaning = site_known(key) ?: module_learn_site(key, jump_behind(return_address));
    if (meaning < PLACE_LOST) {
        frames->sites[frames->count++] = meaning;
    }
}

bool frames_take(struct frames *frames, uintptr_t return_address)
{
    uint32_t meaning = meaning_of(return_address);
    if (meaning == IN_PYTHON) {
        python_walk(frames);
        return false;
    }
    if (meaning != IN_LIBRARY) {
        if (callers && !frames->count) {
            take_jump(frames, return_address);
        }
        frames->sites[frames->count++] = meaning;
    }
    return frames->count < frames->wanted;
}

/* Stacks that share their outer frames share those sites. */
static uint32_t site_of_stack(const struct frames *frames)
{
    uint32_t site = 0;
    for (int i = (int)frames->count - 1; i >= 0 && site != PLACE_LOST; i--) {
        uint32_t frame = frames->sites[i], caller = site;
        uint64_t key = KEY_OF_STACK | caller << SITE_BITS | frame;
        if (UNLIKELY(!(site = site_known(key)))) {
            char text[32];
            snprintf(text, sizeof(text), "stack\t%u\t%u", frame, caller);
            site = site_learn(key, 0, text);
        }
    }
    return site;
}

uint32_t site_slowly(struct thread *thread, const void *caller)
{
    int saved_errno = errno;
    uint32_t site = meaning_of((uintptr_t)caller);
    if (site > PLACE_LOST || callers) {
        struct frames frames;
        frames.count = 0;
        frames.wanted = 1 + callers;
        if (site == IN_PYTHON) {
            python_walk(&frames);
        } else {
            stack_walk(thread, &frames);
        }
        site = callers ? site_of_stack(&frames) : frames.count ? frames.sites[0] : 0;
    }
    errno = saved_errno;
    return site;
}
