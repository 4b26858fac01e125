/* Which of the program's lines made a call. Each gets a number when it is first seen in a recording. */
#pragma once

#include "hooks/thread.h"

#pragma GCC visibility push(hidden)

enum { SITE_BITS = 16, MAX_CALLERS = 64 };

/* What a frame is, if not one of the program's sites. */
enum { IN_LIBRARY = PLACE_LOST + 1, IN_PYTHON };

/* A key is a return address, or one of these bits with what tells it from others of its kind. */
#define KEY_OF_JUMP (UINT64_C(1) << 61)
#define KEY_OF_PYTHON (UINT64_C(1) << 62)
#define KEY_OF_STACK (UINT64_C(1) << 63)

struct known_site {
    uint64_t key;
    uint32_t whole; /* its number, if no other frame needs to be looked at; otherwise 0 */
    uint32_t meaning;
};

extern struct known_site known_sites[1 << SITE_BITS];

/* The program's frames, innermost first. */
struct frames {
    unsigned count, wanted;
    uint16_t sites[1 + MAX_CALLERS];
};

/* sites.c. A meaning is a site's number, PLACE_LOST, IN_LIBRARY or IN_PYTHON. */
void sites_begin(void);
uint32_t site_slowly(struct thread *thread, const void *caller);
/* 0 for a key that is new. */
uint32_t site_known(uint64_t key);
/* Returns the key's meaning: the one given, or if there is a `text`, the number of a site that it describes.
 */
uint32_t site_learn(uint64_t key, uint32_t meaning, const char *text);
void sites_forget(uintptr_t start, uintptr_t end);
/* Returns whether the next frame is wanted too. */
bool frames_take(struct frames *frames, uintptr_t return_address);

/* modules.c */
struct dl_phdr_info;
void modules_begin(void);
uint32_t module_learn_site(uint64_t key, uintptr_t return_address);
bool is_programs_code(uintptr_t address);
/* Whether a pointer at `slot` lies in memory that the module of `code` has mapped. */
bool module_holds(uintptr_t code, uintptr_t slot);
/* It may lie where another was unloaded. */
void module_loaded(const struct dl_phdr_info *info);
/* Whether the file belongs to Python's bindings of UCX or MPI. */
bool is_in_bindings(const char *path);

/* jumps.c. For the program's innermost frame: the end of the jump by which what it called went on, or 0. */
uintptr_t jump_behind(uintptr_t return_address);

/* stacks.c and python.c */
void stack_walk(struct thread *thread, struct frames *frames);
void python_walk(struct frames *frames);

INLINE size_t site_index(uint64_t key)
{
    return key * 0x9e3779b97f4a7c15 >> (64 - SITE_BITS);
}

/* 0 if it takes more than one look. */
INLINE uint32_t site_at_once(const void *caller)
{
    const struct known_site *known = &known_sites[site_index((uintptr_t)caller)];
    return LIKELY(__atomic_load_n(&known->key, __ATOMIC_ACQUIRE) == (uintptr_t)caller) ? known->whole : 0;
}

INLINE uint32_t with_region(const struct thread *thread, uint32_t site)
{
    return site | __atomic_load_n(&thread->place.region, __ATOMIC_RELAXED);
}

/* The site and the region of a call that returns to `caller`. */
INLINE uint32_t place_here(struct thread *thread, const void *caller)
{
    uint32_t site = site_at_once(caller);
    return with_region(thread, LIKELY(site) ? site : site_slowly(thread, caller));
}

/* An operation within a call of MPI has that call's place, and none of its own. */
INLINE uint32_t place_of_op(struct thread *thread, const void *caller)
{
    return thread->calls.open ? 0 : place_here(thread, caller);
}

#pragma GCC visibility pop
