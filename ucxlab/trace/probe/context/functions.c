/* The one table from which every wrapper is made. `enum role` explains the signatures. */
#include "context/functions.h"

#include <stdio.h>
#include <string.h>

struct row {
    const char *name, *kind, *signature;
    uint16_t flags;
};

#define SEND(name, later)                                                                                    \
    {#name, "send", ".ntpgc", 0}, {#later, "isend", ".ntpgcr", 0}, {#name "_init", "persistent", ".ntpgcr", 0}
#define ALL_RANKS(name, later, signature)                                                                    \
    {#name, "collective", signature, COLLECTIVE}, {#later, "icollective", signature "r", COLLECTIVE},        \
    {                                                                                                        \
        #name "_init", "persistent_collective", signature ".r", COLLECTIVE                                   \
    }
#define ONE_SIDED(name, later, signature)                                                                    \
    {#name, "one_sided", signature, 0}, {#later, "one_sided", signature "r", 0}
#define MAKES(name, signature) {#name, "communicator", signature, CHANGES_COMMUNICATORS}
#define SYNCHRONIZES(name, signature) {#name, "synchronization", signature, 0}
#define FILE_CALL(name) {"File_" #name, "io", "", 0}
#define FILE_CALLS(verb)                                                                                     \
    FILE_CALL(verb), FILE_CALL(verb##_at), FILE_CALL(verb##_all), FILE_CALL(verb##_at_all),                  \
        FILE_CALL(verb##_shared)
#define TWO_PARTS(name) FILE_CALL(name##_begin), FILE_CALL(name##_end)

/* clang-format off */
static const struct row mpi_rows[] = {
    {"Init", "setup", "", STARTS_LIBRARY | CHANGES_COMMUNICATORS},
    {"Init_thread", "setup", "", STARTS_LIBRARY | CHANGES_COMMUNICATORS},
    {"Finalize", "setup", "", 0}, {"Abort", "setup", "c", 0}, {"Buffer_detach", "setup", "", 0},
    {"Session_init", "setup", "", 0}, {"Session_finalize", "setup", "", 0},

    SEND(Send, Isend), SEND(Ssend, Issend), SEND(Bsend, Ibsend), SEND(Rsend, Irsend),
    {"Recv", "receive", "...pgcs", RECEIVES}, {"Mrecv", "receive", "...hs", RECEIVES},
    {"Irecv", "ireceive", "...pgcr", RECEIVES}, {"Imrecv", "ireceive", "...hr", RECEIVES},
    {"Recv_init", "persistent", "...pgcr", RECEIVES},
    {"Psend_init", "persistent", "....pgc.r", 0}, {"Precv_init", "persistent", "....pgc.r", RECEIVES},
    {"Pready", "request", "", 0}, {"Pready_range", "request", "", 0}, {"Pready_list", "request", "", 0},
    {"Parrived", "test", "..f", POLLS},
    {"Sendrecv", "sendrecv", ".ntpg...PGcs", 0}, {"Sendrecv_replace", "sendrecv", ".ntpgPGcs", 0},
    {"Isendrecv", "isend", ".ntpg.....cr", 0}, {"Isendrecv_replace", "isend", ".ntpg..cr", 0},
    {"Probe", "probe", "pgcs", 0}, {"Iprobe", "iprobe", "pgcfs", POLLS},
    {"Mprobe", "probe", "pgchs", 0}, {"Improbe", "iprobe", "pgcfhs", POLLS},

    {"Start", "start", "q", STARTS_REQUESTS}, {"Startall", "start", "kq", STARTS_REQUESTS},
    {"Wait", "wait", "qs", 0}, {"Waitall", "wait", "kqs", 0},
    {"Waitany", "wait", "kqis", 0}, {"Waitsome", "wait", "kqojs", 0},
    {"Test", "test", "qfs", POLLS}, {"Testall", "test", "kqfs", POLLS},
    {"Testany", "test", "kqifs", POLLS}, {"Testsome", "test", "kqojs", POLLS},
    {"Request_get_status", "test", ".f", POLLS},
    {"Request_free", "request", "q", 0}, {"Cancel", "request", "", 0},

    ALL_RANKS(Barrier, Ibarrier, "c"),
    ALL_RANKS(Bcast, Ibcast, ".ntpc"),
    ALL_RANKS(Reduce, Ireduce, "..nt.pc"),
    ALL_RANKS(Allreduce, Iallreduce, "..nt.c"),
    ALL_RANKS(Scan, Iscan, "..nt.c"),
    ALL_RANKS(Exscan, Iexscan, "..nt.c"),
    ALL_RANKS(Reduce_scatter, Ireduce_scatter, "..vt.c"),
    ALL_RANKS(Reduce_scatter_block, Ireduce_scatter_block, "..et.c"),
    ALL_RANKS(Gather, Igather, "bnt.NTpc"),
    ALL_RANKS(Gatherv, Igatherv, "bnt.M.Tpc"),
    ALL_RANKS(Scatter, Iscatter, ".NTbntpc"),
    ALL_RANKS(Scatterv, Iscatterv, ".M.Tbntpc"),
    ALL_RANKS(Allgather, Iallgather, "bnt.NTc"),
    ALL_RANKS(Allgatherv, Iallgatherv, "bnt.M.Tc"),
    ALL_RANKS(Alltoall, Ialltoall, "bet.ETc"),
    ALL_RANKS(Alltoallv, Ialltoallv, "bv.t.V.Tc"),
    ALL_RANKS(Alltoallw, Ialltoallw, "bv.u.V.Uc"),
    ALL_RANKS(Neighbor_allgather, Ineighbor_allgather, ".nt...c"),
    ALL_RANKS(Neighbor_allgatherv, Ineighbor_allgatherv, ".nt....c"),
    ALL_RANKS(Neighbor_alltoall, Ineighbor_alltoall, "......c"),
    ALL_RANKS(Neighbor_alltoallv, Ineighbor_alltoallv, "........c"),
    ALL_RANKS(Neighbor_alltoallw, Ineighbor_alltoallw, "........c"),

    ONE_SIDED(Put, Rput, ".ntp...w"), ONE_SIDED(Get, Rget, ".ntp...w"),
    ONE_SIDED(Accumulate, Raccumulate, ".ntp....w"),
    ONE_SIDED(Get_accumulate, Rget_accumulate, "....ntp....w"),
    {"Fetch_and_op", "one_sided", "..tp..w", 0}, {"Compare_and_swap", "one_sided", "...tp.w", 0},
    SYNCHRONIZES(Win_fence, ".w"), SYNCHRONIZES(Win_sync, "w"),
    SYNCHRONIZES(Win_post, "..w"), SYNCHRONIZES(Win_start, "..w"),
    SYNCHRONIZES(Win_complete, "w"), SYNCHRONIZES(Win_wait, "w"), {"Win_test", "test", "wf", POLLS},
    SYNCHRONIZES(Win_lock, ".p.w"), SYNCHRONIZES(Win_unlock, "pw"),
    SYNCHRONIZES(Win_lock_all, ".w"), SYNCHRONIZES(Win_unlock_all, "w"),
    SYNCHRONIZES(Win_flush, "pw"), SYNCHRONIZES(Win_flush_all, "w"),
    SYNCHRONIZES(Win_flush_local, "pw"), SYNCHRONIZES(Win_flush_local_all, "w"),

    MAKES(Comm_dup, "cy"), MAKES(Comm_dup_with_info, "c.y"),
    MAKES(Comm_idup, "cyr"), MAKES(Comm_idup_with_info, "c.yr"),
    MAKES(Comm_split, "c..z"), MAKES(Comm_split_type, "c...z"),
    MAKES(Comm_create, "c.z"), MAKES(Comm_create_group, "c.gZ"),
    MAKES(Intercomm_create, "c...gZ"), MAKES(Intercomm_merge, "c.z"),
    MAKES(Cart_create, "c....z"), MAKES(Cart_sub, "c.z"), MAKES(Graph_create, "c....z"),
    MAKES(Dist_graph_create, "c.......z"), MAKES(Dist_graph_create_adjacent, "c........z"),
    MAKES(Comm_spawn, ".....c"), MAKES(Comm_spawn_multiple, "......c"),
    MAKES(Comm_accept, "...c"), MAKES(Comm_connect, "...c"), MAKES(Comm_join, ""),
    MAKES(Comm_create_from_group, ""), MAKES(Intercomm_create_from_groups, ""),
    MAKES(Comm_free, "x"), MAKES(Comm_disconnect, "x"),
    MAKES(Win_create, "....cy"), MAKES(Win_create_dynamic, ".cy"),
    MAKES(Win_allocate, "...c.y"), MAKES(Win_allocate_shared, "...c.y"), MAKES(Win_free, "x"),

    {"File_open", "io", "c", 0}, FILE_CALL(close), FILE_CALL(sync), FILE_CALL(set_view), FILE_CALL(set_size),
    FILE_CALLS(read), FILE_CALLS(write), FILE_CALLS(iread), FILE_CALLS(iwrite),
    FILE_CALL(read_ordered), TWO_PARTS(read_all), TWO_PARTS(read_at_all), TWO_PARTS(read_ordered),
    FILE_CALL(write_ordered), TWO_PARTS(write_all), TWO_PARTS(write_at_all), TWO_PARTS(write_ordered),
    FILE_CALL(preallocate), FILE_CALL(seek_shared), FILE_CALL(set_atomicity),
};

/* A name is shmem_[ctx_][TYPE_]NAME[mem|BITS][_signal][_nbi]. "=" is a value, which takes no place if real. */
static const struct row shmem_rows[] = {
    {"init", "setup", "", 0}, {"init_thread", "setup", "", 0},
    {"finalize", "setup", "", 0}, {"malloc", "setup", "", 0}, {"calloc", "setup", "", 0},
    {"align", "setup", "", 0}, {"realloc", "setup", "", 0}, {"free", "setup", "", 0},
    {"put", "one_sided", "..np", 0}, {"get", "one_sided", "..np", 0},
    {"iput", "one_sided", "....np", 0}, {"iget", "one_sided", "....np", 0},
    {"put_signal", "one_sided", "..n...p", 0},
    {"p", "one_sided", ".=p", 0}, {"g", "one_sided", ".p", RETURNS_REAL},
#define ATOMIC(name, former, signature, flags) \
    {"atomic_" #name, "one_sided", signature, flags}, {#former, "one_sided", signature, flags}
    ATOMIC(fetch, fetch, ".p", RETURNS_REAL), ATOMIC(set, set, ".=p", 0),
    ATOMIC(swap, swap, ".=p", RETURNS_REAL), ATOMIC(compare_swap, cswap, "...p", 0),
    ATOMIC(inc, inc, ".p", 0), ATOMIC(fetch_inc, finc, ".p", 0),
    ATOMIC(add, add, "..p", 0), ATOMIC(fetch_add, fadd, "..p", 0),
    {"atomic_and", "one_sided", "..p", 0}, {"atomic_fetch_and", "one_sided", "..p", 0},
    {"atomic_or", "one_sided", "..p", 0}, {"atomic_fetch_or", "one_sided", "..p", 0},
    {"atomic_xor", "one_sided", "..p", 0}, {"atomic_fetch_xor", "one_sided", "..p", 0},
    {"barrier_all", "collective", "", ALL_PES}, {"sync_all", "collective", "", ALL_PES},
    {"barrier", "collective", "", 0}, {"sync", "collective", "", 0}, {"broadcast", "collective", "", 0},
    {"collect", "collective", "", 0}, {"fcollect", "collective", "", 0}, {"alltoall", "collective", "", 0},
    {"alltoalls", "collective", "", 0}, {"team_sync", "collective", "", 0},
    {"sync_deprecated", "collective", "", 0},
#define REDUCES(name) {#name "_to_all", "collective", "", 0}, {#name "_reduce", "collective", "", 0}
    REDUCES(sum), REDUCES(prod), REDUCES(min), REDUCES(max), REDUCES(and), REDUCES(or), REDUCES(xor),
    {"team_split_strided", "communicator", "", 0}, {"team_split_2d", "communicator", "", 0},
    {"team_destroy", "communicator", "", 0},
    {"quiet", "synchronization", "", ALL_PES}, {"fence", "synchronization", "", 0},
    {"set_lock", "synchronization", "", 0}, {"clear_lock", "synchronization", "", 0},
    {"wait", "wait", "", 0}, {"wait_until", "wait", "", 0}, {"signal_wait_until", "wait", "", 0},
    {"wait_until_all", "wait", "", 0}, {"wait_until_any", "wait", "", 0}, {"wait_until_some", "wait", "", 0},
    {"test", "test", "", POLLS}, {"test_all", "test", "", POLLS},
};

/* Not long double, which travels in registers and stack slots of its own. */
static const struct type {
    const char *prefix;
    uint8_t bytes;
    bool real;
} shmem_types[] = {
    {"float_", 4, true}, {"double_", 8, true}, {"char_", 1, 0}, {"schar_", 1, 0}, {"uchar_", 1, 0},
    {"short_", 2, 0}, {"ushort_", 2, 0}, {"int_", 4, 0}, {"uint_", 4, 0}, {"long_", 8, 0}, {"ulong_", 8, 0},
    {"longlong_", 8, 0}, {"ulonglong_", 8, 0}, {"int8_", 1, 0}, {"uint8_", 1, 0}, {"int16_", 2, 0},
    {"uint16_", 2, 0}, {"int32_", 4, 0}, {"uint32_", 4, 0}, {"int64_", 8, 0}, {"uint64_", 8, 0},
    {"size_", 8, 0}, {"ptrdiff_", 8, 0},
}, shmem_sizes[] = {{"mem", 1, 0}, {"128", 16, 0}, {"64", 8, 0}, {"32", 4, 0}, {"16", 2, 0}, {"8", 1, 0}};
/* clang-format on */

#define EACH(item, array) for (__typeof__(&(array)[0]) item = (array); item < (&(array))[1]; item++)

enum { MAX_FUNCTIONS = 2048, MAX_NAME = sizeof(((struct function *)0)->name) };

static bool skip(const char **text, const char *prefix)
{
    bool found = !strncmp(*text, prefix, strlen(prefix));
    *text += found ? strlen(prefix) : 0;
    return found;
}

static bool chop(char *text, const char *suffix)
{
    size_t length = strlen(text), end = strlen(suffix);
    bool found = length > end && !strcmp(text + length - end, suffix);
    text[found ? length - end : length] = 0;
    return found;
}

/* `place` is that of the first argument that the signature describes. */
static struct function *intern(struct function made, const struct row *row, int place, bool real)
{
    static struct function functions[MAX_FUNCTIONS];
    static int count;
    for (int i = 0; i < count; i++) {
        if (!strcmp(functions[i].name, made.name)) {
            return &functions[i];
        }
    }
    if (count == MAX_FUNCTIONS) {
        return NULL;
    }
    for (const char *role = row->signature; *role; role++) {
        if (*role >= 'A') {
            made.place[(*role == WINDOW ? COMMUNICATOR : *role) - 'A'] = place;
            made.flags |= *role == WINDOW ? ON_WINDOW : 0;
        }
        place += !(*role == '=' && real);
    }
    made.id = count + 1;
    made.kind = row->kind;
    made.flags |= real ? row->flags : row->flags & ~RETURNS_REAL;
    functions[count] = made;
    return &functions[count++];
}

bool team_contexts;

static struct function *shmem_named(const char *symbol)
{
    struct function made = {.flags = SHMEM};
    const char *rest = symbol + strlen("shmem_");
    team_contexts |= !strcmp(rest, "team_create_ctx");
    made.flags |= skip(&rest, "ctx_") ? ON_CONTEXT : 0;
    int place = made.flags & ON_CONTEXT ? 2 : 1;
    bool real = false;
    EACH(type, shmem_types)
    {
        if (!made.element_bytes && skip(&rest, type->prefix)) {
            made.element_bytes = type->bytes;
            real = type->real;
        }
    }
    char name[MAX_NAME];
    strcpy(name, rest);
    /* A non-blocking atomic takes the address for its result first. */
    if (chop(name, "_nbi") && skip(&rest, "atomic_")) {
        place++;
    }
    bool signals = chop(name, "_signal");
    EACH(size, shmem_sizes)
    {
        if (!made.element_bytes && chop(name, size->prefix)) {
            made.element_bytes = size->bytes;
        }
    }
    strcat(name, signals ? "_signal" : "");
    EACH(row, shmem_rows)
    {
        if (!strcmp(name, row->name)) {
            strcpy(made.name, symbol);
            return intern(made, row, place, real);
        }
    }
    return NULL;
}

struct function *function_named(const char *symbol, uint8_t *spelling)
{
    bool shmem = !strncmp(symbol, "shmem_", strlen("shmem_"));
    *spelling = skip(&symbol, "P") ? PROFILING : 0;
    const char *rest = symbol;
    bool lower = skip(&rest, "mpi_");
    if (!(shmem || lower || skip(&rest, "MPI_")) || strlen(symbol) >= MAX_NAME) {
        return NULL;
    }
    if (shmem) {
        return shmem_named(symbol);
    }
    char name[MAX_NAME];
    strcpy(name, rest);
    if (lower) {
        /* Without an underscore at its end, it is likelier to belong to a library of multi-precision
         * integers. */
        if (!chop(name, "__") && !chop(name, "_")) {
            return NULL;
        }
        *spelling |= chop(name, "_large") ? LARGE_COUNT : 0;
        (void)(chop(name, "_f08") || chop(name, "_f08ts") || chop(name, "_fts") || chop(name, "_cptr"));
    }
    *spelling |= (lower ? FORTRAN : 0) | (chop(name, "_c") ? LARGE_COUNT : 0);
    name[0] &= lower ? ~0x20 : ~0;
    EACH(row, mpi_rows)
    {
        if (!strcmp(name, row->name)) {
            struct function made = {.name = "MPI_"};
            strcat(made.name, row->name);
            return intern(made, row, 1, false);
        }
    }
    return NULL;
}

void function_publish(struct function *function)
{
    lock();
    if (function->generation != session.generation) {
        char line[2 * MAX_NAME];
        session_note(
            TEXT_FUNCTION, line,
            snprintf(line, sizeof(line), "%u\t%s\t%s", function->id, function->kind, function->name));
        COMMIT(function->generation, session.generation);
    }
    unlock();
}
