/*
 * A communicator's key follows from its parent's, from how many the parent had made before, and from its
 * members. MPI makes all members agree on each of those.
 */
#include "context/communicators.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct communicator *communicators[COMMUNICATOR_BUCKETS];

static const char *const family_names[] = {[OPEN_MPI] = "open_mpi", [MPICH] = "mpich", [OPENSHMEM] = "shmem"};

static uint64_t mix(uint64_t key, uint64_t value)
{
    key = (key + value + 1) * 0x9e3779b97f4a7c15;
    return key ^ key >> 29;
}

static uint64_t mix_text(uint64_t key, const char *text)
{
    while (text && *text) {
        key = mix(key, *text++);
    }
    return key;
}

/* Tells the runs of one trace apart, where the launcher names them. */
static uint64_t job_key(void)
{
    const char *namespace = getenv("PMIX_NAMESPACE");
    return namespace ? mix_text(0, namespace) : mix_text(0, getenv("SLURM_STEP_ID"));
}

/* Writes a group's ranks in the world as runs of "first:stride:count", and frees it. Returns their hash. */
static uint64_t write_group(const struct library *library, word group, word world, FILE *text, int *size)
{
    library->Group_size(group, size);
    int count = *size, *own = calloc(2 * count + 1, sizeof(int)), *ranks = own + count;
    uint64_t hash = 0;
    for (int i = 0; own && i < count; i++) {
        own[i] = ranks[i] = i;
    }
    /* Open MPI takes quadratic time to translate, which the world and its copies are spared. */
    if (own && group != world) {
        library->Group_translate_ranks(group, count, own, world, ranks);
    }
    for (int first = 0, end; own && first < count; first = end) {
        int stride = first + 1 < count ? ranks[first + 1] - ranks[first] : 0;
        for (end = first + 1; end < count && ranks[end] - ranks[end - 1] == stride; end++) {
        }
        fprintf(text, "%d:%d:%d ", ranks[first], stride, end - first);
        hash = mix(mix(mix(hash, ranks[first]), stride), end - first);
    }
    free(own);
    library->Group_free(&group);
    return hash;
}

/* Fills in all but its name. The key is the hash of its members, the same on both sides of an
 * intercommunicator. */
static bool inspect(const struct library *library, word handle, struct communicator *found)
{
    int initialized = 0, finalized = 0, inter = 0, remote_size;
    size_t length;
    word world = 0, group = 0;
    *found = (struct communicator){.handle = handle, .library = library};
    /* A program that uses sessions has no world. */
    library->Initialized(&initialized);
    library->Finalized(&finalized);
    FILE *text = initialized && !finalized ? open_memstream(&found->members, &length) : NULL;
    if (!text) {
        return false;
    }
    library->Comm_rank(handle, &found->rank);
    library->Comm_test_inter(handle, &inter);
    library->Comm_group(library->world, &world);
    library->Comm_group(handle, &group);
    found->key = write_group(library, group, world, text, &found->size);
    fputc('\t', text);
    if ((found->inter = inter)) {
        library->Comm_remote_group(handle, &group);
        found->key += write_group(library, group, world, text, &remote_size);
    }
    library->Group_free(&world);
    return !fclose(text);
}

static struct communicator *add(struct communicator made)
{
    static uint32_t last_id;
    struct communicator **bucket = &communicators[bucket_of(made.handle, COMMUNICATOR_BUCKETS)];
    word handle = made.handle;
    lock();
    struct communicator *node = communicator_find(made.library, handle);
    for (struct communicator *each = *bucket; each && !node; each = each->next) {
        node = each->handle ? NULL : each;
    }
    if (!node && (node = calloc(1, sizeof(*node)))) {
        node->next = *bucket;
        COMMIT(*bucket, node);
    }
    if (node) {
        free(node->members);
        made.handle = 0;
        made.next = node->next;
        made.id = ++last_id;
        *node = made;
        COMMIT(node->handle, handle);
    } else {
        free(made.members);
    }
    unlock();
    return node;
}

/* One whose making was not seen. Of two threads that meet it at once, the first describes it. */
struct communicator *communicator_adopt(const struct library *library, word handle)
{
    struct communicator made, *known = communicator_find(library, handle);
    if (known) {
        return known;
    }
    if (library->family == OPENSHMEM) {
        made = (struct communicator){
            .handle = handle, .library = library, .rank = library->my_pe(), .name = "SHMEM_TEAM_WORLD"};
        if (!library->n_pes || asprintf(&made.members, "0:1:%d \t", library->n_pes()) < 0) {
            return NULL;
        }
    } else if (inspect(library, handle, &made)) {
        made.name = handle == library->world  ? "MPI_COMM_WORLD"
                    : handle == library->self ? "MPI_COMM_SELF"
                                              : "";
    } else {
        return NULL;
    }
    made.key = mix_text(made.key, made.name);
    lock();
    if ((known = communicator_find(library, handle))) {
        free(made.members);
    }
    known = known ?: add(made);
    unlock();
    return known;
}

void communicators_begin(const struct library *library)
{
    communicator_adopt(library, library->world);
    communicator_adopt(library, library->self);
}

/* How often this key was asked for before. */
static uint64_t count_made(uint64_t key)
{
    static struct tally {
        uint64_t key, count;
        struct tally *next;
    } *tallies[COMMUNICATOR_BUCKETS];
    lock();
    struct tally **place = &tallies[bucket_of(key, COMMUNICATOR_BUCKETS)];
    while (*place && (*place)->key != key) {
        place = &(*place)->next;
    }
    if (!*place && (*place = calloc(1, sizeof(**place)))) {
        (*place)->key = key;
    }
    uint64_t count = *place ? (*place)->count++ : 0;
    unlock();
    return count;
}

struct communicator *communicator_made(const struct library *library, const struct function *function,
                                       struct communicator *parent, word handle, int tag)
{
    if (!parent) {
        return NULL;
    }
    bool by_members = place_of(function, NEW_GROUPING);
    uint64_t lineage = by_members ? 0 : mix(parent->key, parent->children++);
    struct communicator made = *parent;
    if (handle == library->no_communicator) {
        return NULL;
    }
    /* A window cannot be asked, nor can a copy that is still being made. */
    if (place_of(function, NEW_COPY) ? !(made.members = strdup(parent->members))
                                     : !inspect(library, handle, &made)) {
        return NULL;
    }
    made.key = by_members ? mix(mix(made.key, tag), count_made(mix(made.key, tag))) : mix(lineage, made.key);
    made.handle = handle;
    made.name = function->name;
    made.children = made.generation = 0;
    return add(made);
}

void communicator_forget(struct communicator *communicator, uint32_t id)
{
    lock();
    if (communicator && communicator->id == id) {
        COMMIT(communicator->handle, 0);
    }
    unlock();
}

void communicator_publish(struct communicator *communicator)
{
    const struct library *library = communicator->library;
    const struct communicator *world =
        communicator_adopt(library, library->family == OPENSHMEM ? ALL_PES_HANDLE : library->world);
    char *line;
    lock();
    if (world && communicator->generation != session.generation && !session.stopped_at) {
        int length = asprintf(&line, "%u\t%" PRIx64 "\t%" PRIx64 "\t%s\t%d\t%s\t%s", communicator->id,
                              communicator->key, mix(job_key(), world->key), family_names[library->family],
                              world->rank, communicator->name, communicator->members);
        if (length > 0) {
            session_note(TEXT_COMMUNICATOR, line, length);
            free(line);
        }
    }
    COMMIT(communicator->generation, session.generation);
    unlock();
}
