/* Finds the MPI behind a call, which may be loaded late, with local scope and more than once. */
#include "context/library.h"

#include <dlfcn.h>
#include <link.h>
#include <stdlib.h>

enum { MAX_LIBRARIES = 8 };

static struct link_map *object_at(const void *address)
{
    Dl_info info;
    struct link_map *object;
    return address && dladdr1(address, &info, (void **)&object, RTLD_DL_LINKMAP) ? object : NULL;
}

bool same_object(const void *first, const void *second)
{
    return object_at(first) == object_at(second);
}

/* Never closed: what the probe points into must stay loaded. */
static void *pin(const struct link_map *object)
{
    return object ? dlopen(object->l_name[0] ? object->l_name : NULL, RTLD_LAZY | RTLD_NOLOAD) : NULL;
}

/* In the object and what it depends on; for the program itself, that is the global scope. */
static void *symbol_near(const struct link_map *object, const char *name)
{
    void *handle = pin(object), *symbol = handle ? dlsym(handle, name) : NULL;
    if (handle) {
        dlclose(handle);
    }
    return symbol;
}

/* A program at a fixed address that takes a function's address passes its own PLT entry off as the function.
 */
static bool is_definition(const void *address)
{
    Dl_info info;
    const Elf64_Sym *symbol = NULL;
    return address && dladdr1(address, &info, (void **)&symbol, RTLD_DL_SYMENT) &&
           (!symbol || symbol->st_shndx != SHN_UNDEF);
}

void *definition_for(const void *address, const char *name)
{
    void *symbol = dlsym(RTLD_DEFAULT, name) ?: symbol_near(object_at(address), name);
    for (struct link_map *object = _r_debug.r_map; object && !is_definition(symbol);
         object = object->l_next) {
        symbol = symbol_near(object, name);
        symbol = object_at(symbol) == object ? symbol : NULL;
    }
    dlerror();
    return symbol;
}

/* A program may hold the one true copy of the library's variables. */
static word variable(void *handle, const char *name)
{
    void *global = dlsym(RTLD_DEFAULT, name);
    return (word)(global && object_at(global) == _r_debug.r_map ? global : dlsym(handle, name));
}

static void describe_mpi(struct library *library, void *handle)
{
    bool complete = true;
#define LOOK_UP(name) complete &= !!(library->name = dlsym(handle, "PMPI_" #name))
    LOOK_UP(Initialized), LOOK_UP(Finalized), LOOK_UP(Type_size_x), LOOK_UP(Comm_rank);
    LOOK_UP(Comm_test_inter), LOOK_UP(Comm_group), LOOK_UP(Comm_remote_group), LOOK_UP(Group_size);
    LOOK_UP(Group_free), LOOK_UP(Group_translate_ranks);
    /* The standard ABI of MPI 5, which both families can be built for, has no PMPI_Comm_f2c. */
    complete &= dlsym(handle, "PMPI_Comm_f2c") || !dlsym(handle, "PMPI_Abi_get_version");
    /* A library that translates to another MPI has that one's symbols only among its dependencies. */
    if (complete && same_object(dlsym(handle, "ompi_mpi_comm_world"), library->anchor)) {
        library->family = OPEN_MPI;
        library->handle_bytes = sizeof(word);
        library->handle_mask = UINTPTR_MAX;
        library->status_bytes = sizeof(struct open_mpi_status);
        library->world = variable(handle, "ompi_mpi_comm_world");
        library->self = variable(handle, "ompi_mpi_comm_self");
        library->no_communicator = variable(handle, "ompi_mpi_comm_null");
        library->no_request = variable(handle, "ompi_request_null");
        library->in_place = 1;
        library->any_source = -1;
    } else if (complete && same_object(dlsym(handle, "MPIR_Dup_fn"), library->anchor)) {
        library->family = MPICH;
        library->handle_bytes = sizeof(uint32_t);
        library->handle_mask = UINT32_MAX;
        library->status_bytes = sizeof(struct mpich_status);
        library->world = 0x44000000;
        library->self = 0x44000001;
        library->no_communicator = 0x04000000;
        library->no_request = 0x2c000000;
        library->in_place = UINTPTR_MAX;
        library->no_status = 1;
        library->any_source = -2;
    } else {
        session_note_unobserved("this MPI is of neither Open MPI's nor MPICH's family: its calls have no "
                                "communicators, peers, tags, sizes or requests");
    }
}

static const struct library *library_at(void *anchor, bool shmem)
{
    static struct library libraries[MAX_LIBRARIES];
    static int count;
    struct library made = {.anchor = anchor};
    void *handle = pin(object_at(anchor));
    if (shmem) {
        made.family = OPENSHMEM;
        made.my_pe = dlsym(handle, "pshmem_my_pe") ?: anchor;
        made.n_pes = dlsym(handle, "pshmem_n_pes") ?: dlsym(handle, "shmem_n_pes");
    } else {
        describe_mpi(&made, handle);
    }
    lock();
    int i = 0;
    while (i < count && libraries[i].anchor != anchor) {
        i++;
    }
    if (i == count && count < MAX_LIBRARIES) {
        libraries[count++] = made;
    }
    unlock();
    return i < MAX_LIBRARIES ? &libraries[i] : NULL;
}

/* A stub of MPI has no profiling interface. A preloaded tool is often linked to no MPI, but its caller is. */
const struct library *library_behind(const void *function, const void *caller, bool shmem)
{
    const char *name = shmem ? "shmem_my_pe" : "PMPI_Init";
    void *anchor = symbol_near(object_at(function), name) ?: symbol_near(object_at(caller), name);
    pin(object_at(function));
    const struct library *library = is_definition(anchor) ? library_at(anchor, shmem) : NULL;
    dlerror();
    return library;
}
