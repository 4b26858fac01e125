/*
 * Finds the real functions behind the hooks. UCX may be loaded late, with local scope, under another name
 * and more than once, so neither RTLD_NEXT nor a library name would do: a copy is found from an address.
 */
#include "compat/libraries.h"
#include "hooks/objects.h"

#include <dlfcn.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MEMO_SIZE = 256, MEMO_COPIES = 128, WORKER_BYTES = 1 << 16 };

struct ucp_library *only_ucp;
struct uct_library *only_uct;

/* In the order of their first use. They grow under the lock, and never shrink. */
static struct ucp_library *ucp_copies;
static struct uct_library *uct_copies;
/* The copy of a caller that links to none and calls through pointers, as the bindings do. */
static struct link_map *routed;

static struct link_map *object_at(const void *address)
{
    Dl_info info;
    struct link_map *object;
    return address && dladdr1(address, &info, (void **)&object, RTLD_DL_LINKMAP) ? object : NULL;
}

static void *symbol_in(const struct link_map *object, const char *name)
{
    void *handle = object && object->l_name[0] ? dlopen(object->l_name, RTLD_LAZY | RTLD_NOLOAD) : NULL;
    void *symbol = handle ? dlsym(handle, name) : NULL;
    if (handle) {
        dlclose(handle);
    }
    return object_at(symbol) == object_at(&routed) ? NULL : symbol;
}

static bool loaded_before(const struct link_map *first, const struct link_map *second)
{
    while (second && second != first) {
        second = second->l_prev;
    }
    return second;
}

/*
 * Follows the loader: the global scope as it was when the object was loaded, then the object's own.
 * NULL if the program has no UCX, but found our hook through dlsym or a weak symbol.
 */
static void *resolve(const void *address, const char *name)
{
    struct link_map *object = object_at(address);
    void *own = symbol_in(object, name);
    if (own && object_at(own) == object) {
        return own;
    }
    void *global = dlsym(RTLD_NEXT, name);
    void *symbol = own && !(global && loaded_before(object_at(global), object_at(own))) ? own : global;
    symbol = symbol ?: symbol_in(routed, name);
    for (object = _r_debug.r_map; !symbol && object; object = object->l_next) {
        symbol = symbol_in(object, name);
    }
    dlerror();
    return symbol;
}

static void note_library(const char *version, const char *path)
{
    char *text;
    int length = asprintf(&text, "%s\t%s", version, path);
    if (length > 0) {
        session_note(TEXT_LIBRARY, text, length);
        free(text);
    }
}

static void note_ucp(const struct ucp_library *ucp)
{
    char version[40];
    snprintf(version, sizeof(version), "%u.%u.%u", ucp->major, ucp->minor, ucp->patch);
    note_library(version, ucp->path);
}

void libraries_publish(void)
{
    for (const struct ucp_library *ucp = ucp_copies; ucp; ucp = ucp->next) {
        note_ucp(ucp);
    }
    for (const struct uct_library *uct = uct_copies; uct; uct = uct->next) {
        note_library("", uct->path);
    }
    protocols_publish();
}

/* The handle is never closed: the copy must stay loaded while the probe points into it. */
static void *pin(const void *address)
{
    struct link_map *object = object_at(address);
    return object ? dlopen(object->l_name, RTLD_LAZY | RTLD_NOLOAD) : NULL;
}

intptr_t unsupported(void)
{
    return UCS_ERR_UNSUPPORTED;
}

#define LACK(name) .name = (void *)unsupported,
#define LOOK_UP(name) copy.name = dlsym(handle, #name) ?: (void *)unsupported;

static struct ucp_library no_ucp = {UCP_FUNCTIONS(LACK)};
static struct uct_library no_uct = {UCT_FUNCTIONS(LACK)};

/* A copy takes a few hundred bytes. The calls of one that got none could not be passed on, so some are kept.
 */
static void *keep(const void *copy, size_t size)
{
    static union {
        struct ucp_library ucp;
        struct uct_library uct;
    } reserve[32];
    static size_t used;
    void *kept = malloc(size) ?: used < sizeof(reserve) / sizeof(*reserve) ? &reserve[used++] : NULL;
    return kept ? memcpy(kept, copy, size) : NULL;
}

/* Where the copy is, or is to be, in its list. */
static struct ucp_library **ucp_link(const void *init)
{
    struct ucp_library **link = &ucp_copies;
    while (*link && (*link)->ucp_init_version != init) {
        link = &(*link)->next;
    }
    return link;
}

static struct ucp_library *ucp_defining(void *init)
{
    session_start_if_asked();
    lock();
    struct ucp_library *ucp = *ucp_link(init);
    unlock();
    void *handle = ucp ? NULL : pin(init);
    if (!handle) {
        return ucp ?: &no_ucp;
    }
    /* Without our lock, since this takes the loader's. Two threads may both do it, and the first one counts.
     */
    struct ucp_library copy = {.path = object_at(init)->l_name};
    UCP_FUNCTIONS(LOOK_UP)
    copy.ucp_get_version(&copy.major, &copy.minor, &copy.patch);
    abilities_check(&copy, handle);

    lock();
    struct ucp_library **link = ucp_link(init);
    if (!*link && (*link = keep(&copy, sizeof(copy)))) {
        note_ucp(&copy);
        abilities_note_losses(&copy);
        if (copy.can & CAN_PROTOCOLS) {
            protocols_hook(&copy.protocols);
        }
        COMMIT(only_ucp, link == &ucp_copies ? *link : NULL);
    }
    ucp = *link;
    unlock();
    return ucp ?: &no_ucp;
}

static struct uct_library *uct_defining(void *open)
{
    void *handle = pin(open);
    if (!handle) {
        return &no_uct;
    }
    struct uct_library copy = {.path = object_at(open)->l_name};
    UCT_FUNCTIONS(LOOK_UP)
    copy.short_iov_by_short = dlsym(handle, "uct_base_ep_am_short_iov");
    /* A library's code lies before its dynamic section. */
    copy.code = object_at(open)->l_addr;
    copy.code_bytes = (uintptr_t)object_at(open)->l_ld - copy.code;
    dlerror();

    session_start_if_asked();
    lock();
    struct uct_library **link = &uct_copies;
    while (*link && (*link)->uct_iface_open != open) {
        link = &(*link)->next;
    }
    if (!*link && (*link = keep(&copy, sizeof(copy)))) {
        COMMIT(only_uct, link == &uct_copies ? *link : NULL);
        note_library("", copy.path);
    }
    struct uct_library *uct = *link;
    unlock();
    return uct ?: &no_uct;
}

struct ucp_library *ucp_near(const void *address)
{
    void *init = resolve(address, "ucp_init_version");
    return init ? ucp_defining(init) : &no_ucp;
}

struct uct_library *uct_near(const void *address)
{
    /* An address and the number of its copy share one word, so that threads need no lock. */
    static uintptr_t memo[MEMO_SIZE];
    uintptr_t *entry = &memo[key_of(address) % MEMO_SIZE], known = __atomic_load_n(entry, __ATOMIC_ACQUIRE);
    if (address && known / MEMO_COPIES == (uintptr_t)address) {
        struct uct_library *uct = uct_copies;
        for (unsigned number = known % MEMO_COPIES; number; number--) {
            uct = uct->next;
        }
        return uct;
    }
    struct uct_library *uct = uct_defining(resolve(address, "uct_iface_open"));
    unsigned number = 0;
    for (struct uct_library *each = uct_copies; uct != &no_uct && each != uct; each = each->next) {
        number++;
    }
    if (uct != &no_uct && number < MEMO_COPIES) {
        COMMIT(*entry, (uintptr_t)address * MEMO_COPIES + number);
    }
    return uct;
}

void *function_for(struct call_site *sites, const void *caller, const char *name)
{
    int i = 0;
    for (const void *known;
         i < MAX_CALL_SITES && (known = __atomic_load_n(&sites[i].caller, __ATOMIC_ACQUIRE)); i++) {
        if (known == caller) {
            return sites[i].function;
        }
    }
    void *function = resolve(caller, name);
    if (!function) {
        return unsupported;
    }
    pin(function);
    pin(caller);
    lock();
    if (i < MAX_CALL_SITES && !sites[i].caller) {
        sites[i].function = function;
        COMMIT(sites[i].caller, caller);
    }
    unlock();
    return function;
}

/* A libucp that was started through dlsym passed no hook of ours, yet its own calls will. */
void libraries_notice_caller(const void *caller)
{
    struct link_map *object = object_at(caller);
    void *init = symbol_in(object, "ucp_init_version");
    dlerror();
    if (init && object_at(init) == object) {
        ucp_defining(init);
    }
}

struct ucp_library *ucp_of_worker_slowly(ucp_worker_h handle, const void *caller)
{
    struct worker *worker = worker_find(handle);
    return worker ? worker->ucp : ucp_near(caller);
}

struct ucp_library *ucp_of_request_slowly(void *request, const void *caller)
{
    /* The word before UCX's part of a request points to its pool, which lies inside the worker. */
    struct worker *nearest = NULL;
    uintptr_t least = WORKER_BYTES;
    for (struct worker *worker = workers; worker; worker = worker->next) {
        if (worker->handle) {
            uintptr_t pool = ((uintptr_t *)((char *)request - worker->facts.request_bytes))[-1];
            if (pool - (uintptr_t)worker->handle < least) {
                least = pool - (uintptr_t)worker->handle;
                nearest = worker;
            }
        }
    }
    return nearest ? nearest->ucp : ucp_near(caller);
}

/* What a caller that found `name` by dlsym should call instead of `address`. */
EXPORT void *ucxlab_probe_route(const char *name, void *address)
{
    if (!address) {
        return NULL;
    }
    if (!strcmp(name, "ucp_init_version") || !routed) {
        routed = object_at(address);
    }
    void *probe = dlopen(object_at(&routed)->l_name, RTLD_LAZY | RTLD_NOLOAD), *hook = NULL;
    if (probe) {
        hook = dlsym(probe, name);
        dlclose(probe);
    }
    dlerror();
    return hook ?: address;
}

/* The enum ability of the copy that the bindings use. */
EXPORT unsigned ucxlab_probe_abilities(void)
{
    return ucp_near(routed ? routed->l_ld : NULL)->can;
}

EXPORT int ucxlab_probe_saw_ucx(void)
{
    return uct_copies != NULL;
}
