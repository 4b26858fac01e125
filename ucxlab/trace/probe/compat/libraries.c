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

enum { MAX_COPIES = 16, OLDEST_MINOR = 13, NEWEST_MINOR = 22, MEMO_SIZE = 256, WORKER_BYTES = 1 << 16 };

struct ucp_library *only_ucp;
struct uct_library *only_uct;

static struct ucp_library ucp_copies[MAX_COPIES];
static struct uct_library uct_copies[MAX_COPIES];
static int ucp_count, uct_count;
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

/* Follows the loader: the global scope as it was when the object was loaded, then the object's own. */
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
    if (!symbol) {
        fprintf(stderr, "ucxlab: the program called UCX, but no library in it defines %s\n", name);
        abort();
    }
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
    for (int i = 0; i < ucp_count; i++) {
        note_ucp(&ucp_copies[i]);
    }
    for (int i = 0; i < uct_count; i++) {
        note_library("", uct_copies[i].path);
    }
    protocols_publish();
}

/* The handle is never closed: the copy must stay loaded while the probe points into it. */
static void *pin(void *symbol, const char **path)
{
    *path = object_at(symbol)->l_name;
    return dlopen(*path, RTLD_LAZY | RTLD_NOLOAD);
}

static void too_many_copies(void)
{
    fprintf(stderr, "ucxlab: more than %d copies of UCX in one process\n", MAX_COPIES);
    abort();
}

static unsigned count_memory_types(const char *const *names)
{
    unsigned count = 0;
    while (names && count < UCS_MEMORY_TYPE_LAST && names[count] && strcmp(names[count], "unknown")) {
        count++;
    }
    return count;
}

#define LOOK_UP(name) copy.name = dlsym(handle, #name);

static struct ucp_library *ucp_defining(void *init)
{
    struct ucp_library copy = {0};
    void *handle = pin(init, &copy.path);
    UCP_FUNCTIONS(LOOK_UP)
    copy.memory_type_count = count_memory_types(dlsym(handle, "ucs_memory_type_names"));
    dlerror();
    copy.ucp_get_version(&copy.major, &copy.minor, &copy.patch);
    copy.known = copy.major == 1 && copy.minor >= OLDEST_MINOR && copy.minor <= NEWEST_MINOR;

    session_start_if_asked();
    lock();
    int i = 0;
    while (i < ucp_count && ucp_copies[i].ucp_init_version != init) {
        i++;
    }
    if (i == MAX_COPIES) {
        too_many_copies();
    }
    bool fresh = i == ucp_count;
    if (fresh) {
        ucp_copies[ucp_count++] = copy;
        COMMIT(only_ucp, i ? NULL : ucp_copies);
        note_ucp(&copy);
    }
    unlock();
    if (fresh && !copy.known) {
        session_note_unobserved(
            "this version of UCX is unknown to the probe: no protocol names, packet kinds, "
            "messages or rkey_ptr segments");
    } else if (fresh && !protocols_hook(handle, copy.minor)) {
        session_note_unobserved("UCX's protocol table has an unknown layout: protocol names are derived");
    }
    return &ucp_copies[i];
}

static struct uct_library *uct_defining(void *open)
{
    struct uct_library copy = {0};
    void *handle = pin(open, &copy.path);
    UCT_FUNCTIONS(LOOK_UP)
    copy.short_iov_by_short = dlsym(handle, "uct_base_ep_am_short_iov");
    /* A library's code lies before its dynamic section. */
    copy.code = object_at(open)->l_addr;
    copy.code_bytes = (uintptr_t)object_at(open)->l_ld - copy.code;
    dlerror();

    session_start_if_asked();
    lock();
    int i = 0;
    while (i < uct_count && uct_copies[i].uct_iface_open != open) {
        i++;
    }
    if (i == MAX_COPIES) {
        too_many_copies();
    }
    if (i == uct_count) {
        uct_copies[uct_count++] = copy;
        COMMIT(only_uct, i ? NULL : uct_copies);
        note_library("", copy.path);
    }
    unlock();
    return &uct_copies[i];
}

struct ucp_library *ucp_near(const void *address)
{
    return ucp_defining(resolve(address, "ucp_init_version"));
}

struct uct_library *uct_near(const void *address)
{
    /* An address and its copy share one word, so that threads need no lock. */
    static uintptr_t memo[MEMO_SIZE];
    uintptr_t *entry = &memo[key_of(address) % MEMO_SIZE], known = __atomic_load_n(entry, __ATOMIC_ACQUIRE);
    if (address && known / MAX_COPIES == (uintptr_t)address) {
        return &uct_copies[known % MAX_COPIES];
    }
    struct uct_library *uct = uct_defining(resolve(address, "uct_iface_open"));
    COMMIT(*entry, (uintptr_t)address * MAX_COPIES + (uct - uct_copies));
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
    const char *path;
    void *function = resolve(caller, name);
    pin(function, &path);
    /* Code that was compiled at run time belongs to no library. */
    if (object_at(caller)) {
        pin((void *)caller, &path);
    }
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
    void *probe = dlopen(object_at(&routed)->l_name, RTLD_LAZY | RTLD_NOLOAD), *hook = dlsym(probe, name);
    dlclose(probe);
    dlerror();
    return hook ?: address;
}

EXPORT int ucxlab_probe_saw_ucx(void)
{
    return uct_count > 0;
}
