#include "context/regions.h"

#include <errno.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

enum {
    MAX_OPEN = 256,
    MAX_THREADS = 1 << 14,
    NAME_BITS = 15,
    MAX_NAMES = 3 << (NAME_BITS - 2),
    NAME_BYTES = 255
};

struct open_region {
    struct region_record *record; /* NULL if it has none */
    uint64_t start;
    uint32_t name, family, serial, generation;
};

struct regions {
    struct thread *thread;
    bool busy; /* guards the rest, since another thread may close a region */
    uint32_t index, serial, count;
    uint32_t too_deep; /* pushes that had no room, and are yet to be popped */
    struct open_region open[MAX_OPEN];
};

static struct regions *all[MAX_THREADS];
static uint32_t thread_count;

/* By number. A recording is told of a name when that is first used in it. */
static struct name {
    uint64_t hash;
    const char *text;
    unsigned generation;
} names[1 + MAX_NAMES];
static uint16_t numbers[1 << NAME_BITS];
static uint32_t name_count;

static uint16_t *number_for(uint64_t hash, const char *text, size_t length)
{
    size_t i = hash * 0x9e3779b97f4a7c15 >> (64 - NAME_BITS);
    for (uint16_t number; (number = __atomic_load_n(&numbers[i], __ATOMIC_ACQUIRE));
         i = (i + 1) % (1 << NAME_BITS)) {
        const struct name *name = &names[number];
        if (name->hash == hash && !strncmp(name->text, text, length) && !name->text[length]) {
            break;
        }
    }
    return &numbers[i];
}

uint32_t region_name(const char *text)
{
    uint64_t hash = 0;
    size_t length = 0;
    for (text = text ?: ""; length < NAME_BYTES && text[length]; length++) {
        hash = hash * 33 + (uint8_t)text[length];
    }
    uint32_t found = __atomic_load_n(number_for(hash, text, length), __ATOMIC_ACQUIRE);
    /* Another thread may have taken the free place for another name. */
    if (LIKELY(found && names[found].hash == hash)) {
        return found;
    }
    if (__atomic_load_n(&name_count, __ATOMIC_RELAXED) == MAX_NAMES) {
        return PLACE_LOST;
    }
    int saved_errno = errno;
    lock();
    uint16_t *number = number_for(hash, text, length);
    char *copy = *number || name_count == MAX_NAMES ? NULL : strndup(text, length);
    if (copy) {
        names[name_count + 1] = (struct name){hash, copy, 0};
        COMMIT(name_count, name_count + 1);
        COMMIT(*number, name_count);
    }
    found = *number ?: PLACE_LOST;
    unlock();
    errno = saved_errno;
    return found;
}

bool region_name_exists(uintptr_t number)
{
    return number == PLACE_LOST || number - 1 < __atomic_load_n(&name_count, __ATOMIC_ACQUIRE);
}

static void publish(uint32_t number)
{
    static unsigned loss_generation;
    unsigned *told = number == PLACE_LOST ? &loss_generation : &names[number].generation;
    if (LIKELY(__atomic_load_n(told, __ATOMIC_ACQUIRE) == session.generation)) {
        return;
    }
    int saved_errno = errno;
    lock();
    if (*told != session.generation && number == PLACE_LOST) {
        const char *loss = "its regions had more names than can be told apart, and the later ones are null";
        session_note(TEXT_UNOBSERVED, loss, strlen(loss));
    } else if (*told != session.generation) {
        char line[NAME_BYTES + 16];
        session_note(TEXT_REGION, line, snprintf(line, sizeof(line), "%u\t%s", number, names[number].text));
    }
    COMMIT(*told, session.generation);
    unlock();
    errno = saved_errno;
}

/* Whoever holds it waits for no other lock. */
static void hold(struct regions *regions)
{
    while (__atomic_test_and_set(&regions->busy, __ATOMIC_ACQUIRE)) {
        sched_yield();
    }
}

static void let_go(struct regions *regions)
{
    uint32_t innermost = regions->count ? regions->open[regions->count - 1].name : 0;
    __atomic_store_n(&regions->thread->place.region, innermost << PLACE_REGION, __ATOMIC_RELAXED);
    __atomic_clear(&regions->busy, __ATOMIC_RELEASE);
}

/* A thread that held one at the fork does not exist in the child. */
static void let_go_of_all(void)
{
    for (uint32_t i = 0; i < thread_count; i++) {
        let_go(all[i]);
    }
}

__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, let_go_of_all);
}

static struct regions *own_regions(void)
{
    if (LIKELY(this_thread && this_thread->place.regions)) {
        return this_thread->place.regions;
    }
    int saved_errno = errno;
    lock();
    struct thread *thread = thread_count < MAX_THREADS ? thread_get() : NULL;
    struct regions *regions = thread ? thread->place.regions : NULL;
    if (thread && !regions && (regions = map_anonymous(NULL, sizeof(*regions), PROT_READ | PROT_WRITE))) {
        regions->thread = thread;
        regions->index = thread_count++;
        thread->place.regions = regions;
        COMMIT(all[regions->index], regions);
    }
    unlock();
    errno = saved_errno;
    return regions;
}

/* Opening a region starts no recording: a forked child, for one, may never use UCX. */
static struct thread *recording_thread(void)
{
    return level() == LEVEL_FORKED ? NULL : observer();
}

/* NULL at level profile, which needs only the name. */
static struct region_record *begin_record(struct thread *thread, uint32_t name, uint32_t depth,
                                          uint64_t start)
{
    publish(name);
    if (thread->totals.on) {
        return NULL;
    }
    struct region_record *record = append_open(thread, STREAM_REGION, sizeof(*record));
    *record = (struct region_record){.start = start, .end = UNSET, .name = name, .depth = depth};
    COMMIT(record->kind, 1);
    return record;
}

uint64_t region_open(uint32_t name, uint32_t family)
{
    struct regions *regions = own_regions();
    struct thread *thread = recording_thread();
    if (UNLIKELY(!regions)) {
        return 0;
    }
    struct open_region region = {
        .name = name, .family = family, .serial = ++regions->serial ?: ++regions->serial};
    /* Other threads only take away. */
    uint32_t depth = __atomic_load_n(&regions->count, __ATOMIC_RELAXED);
    if (UNLIKELY(depth == MAX_OPEN)) {
        regions->too_deep += family != BY_HANDLE;
        session_note_unobserved(
            "more than 256 regions were open on one thread, and the inner ones are left out");
        return 0;
    }
    if (thread) {
        region.generation = thread->writer.generation;
        region.record = begin_record(thread, name, depth, region.start = ticks());
    }
    hold(regions);
    regions->open[regions->count++] = region;
    let_go(regions);
    return (uint64_t)regions->index << 32 | region.serial;
}

/* Closes the one with that serial, or if that is 0, the last of that family. */
static bool close_last(struct regions *regions, uint32_t serial, uint32_t family)
{
    /* So that one which was open all along gets its record. */
    recording_thread();
    hold(regions);
    int i = regions->count - 1;
    while (i >= 0 && (serial ? regions->open[i].serial != serial : regions->open[i].family != family)) {
        i--;
    }
    if (i >= 0) {
        struct open_region *region = &regions->open[i];
        if (region->record && region->generation == session.generation) {
            COMMIT(region->record->end, since(region->start, ticks()));
            record_close(region->record);
        }
        memmove(region, region + 1, (--regions->count - i) * sizeof(*region));
    }
    let_go(regions);
    return i >= 0;
}

void region_close(uint64_t handle)
{
    struct regions *regions =
        handle >> 32 < MAX_THREADS ? __atomic_load_n(&all[handle >> 32], __ATOMIC_ACQUIRE) : NULL;
    if (regions && (uint32_t)handle) {
        close_last(regions, handle, BY_HANDLE);
    }
}

int region_count(uint32_t family)
{
    struct regions *regions = own_regions();
    int count = 0;
    if (regions) {
        hold(regions);
        for (uint32_t i = 0; i < regions->count; i++) {
            count += regions->open[i].family == family;
        }
        let_go(regions);
    }
    return count;
}

int region_pop(uint32_t family)
{
    struct regions *regions = own_regions();
    if (regions && regions->too_deep) {
        regions->too_deep--;
    } else if (!regions || !close_last(regions, 0, family)) {
        return -1;
    }
    return family >= FAMILY_OF_NVTX ? region_count(family) : 0;
}

/* Called with the probe's lock, so it may take that again while it holds the thread's own. */
void regions_resume(struct thread *thread)
{
    struct regions *regions = thread->place.regions;
    if (regions) {
        hold(regions);
        for (uint32_t i = 0; i < regions->count; i++) {
            struct open_region *region = &regions->open[i];
            region->generation = thread->writer.generation;
            region->record =
                begin_record(thread, region->name, i, region->start = session.header->start.ticks);
        }
        let_go(regions);
    }
}

void regions_abandon(struct thread *thread)
{
    struct regions *regions = thread->place.regions;
    if (regions) {
        hold(regions);
        while (regions->count) {
            const struct open_region *region = &regions->open[--regions->count];
            if (region->record && region->generation == session.generation) {
                record_close(region->record);
            }
        }
        regions->too_deep = 0;
        let_go(regions);
    }
}

/* For Python, whose generators and tasks may close regions in any order. */
EXPORT uint64_t ucxlab_probe_region_open(const char *name)
{
    return region_open(region_name(name), BY_HANDLE);
}

EXPORT void ucxlab_probe_region_close(uint64_t handle)
{
    region_close(handle);
}

/* For ucxlab.h. */
EXPORT void ucxlab_probe_region_push(const char *name)
{
    region_open(region_name(name), FAMILY_OF_HEADER);
}

EXPORT void ucxlab_probe_region_pop(void)
{
    region_pop(FAMILY_OF_HEADER);
}
