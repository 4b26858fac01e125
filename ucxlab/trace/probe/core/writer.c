/*
 * A thread's records lie in a ring of mapped pages, so they outlive SIGKILL. Before a stretch of the ring is
 * used again, its finished events are packed into the open block. Open ones stay where they are.
 */
#include "core/file.h"

#include <errno.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
    /* With the first page, a ring of this size stays in the fastest caches. */
    USUAL_PAGE = 16 << 10,
    /* Tallies are set aside before any event, so that counts stay exact on a full disk. */
    TALLY_PAGE = 32 << 10,
    LARGEST_CELL_PAGE = 256 << 10,
    /* Appends that a ring full of open events refuses before it is searched again. */
    PAUSE = 4096,
};

INLINE size_t slot_bytes(enum stream stream)
{
    return sizeof(struct slot_header) + streams[stream].size;
}

INLINE uint8_t *kind_in(char *slot, size_t kind_offset)
{
    return (uint8_t *)slot + sizeof(struct slot_header) + kind_offset;
}

INLINE bool is_open(const char *slot)
{
    return __atomic_load_n(&((const struct slot_header *)slot)->open, __ATOMIC_ACQUIRE);
}

INLINE uint64_t start_in(const char *slot)
{
    uint64_t start;
    memcpy(&start, slot + sizeof(struct slot_header), sizeof(start));
    return start;
}

static struct file_header *header_of(const struct writer *writer)
{
    return (struct file_header *)writer->base;
}

static bool is_current(const struct writer *writer)
{
    return writer->generation == session.generation && session.header;
}

/* Frees the slots, and gives each the ref of its next record. */
static void stamp(const struct writer *writer, enum stream stream, char *const *slots, size_t count)
{
    uint64_t serial = 1 + __atomic_fetch_add(&header_of(writer)->serials[stream], count, __ATOMIC_RELAXED);
    size_t kind_offset = streams[stream].kind_offset;
    uint32_t thread = writer->thread_id;
#pragma GCC unroll 4
    for (size_t i = 0; i < count; i++) {
        struct slot_header *slot = (struct slot_header *)slots[i];
        /* The old record must be gone before it could be read under a new ref. */
        *kind_in((char *)slot, kind_offset) = 0;
        COMMIT(slot->ref, (serial + i) << 8 | (stream + 1));
        slot->thread = thread;
    }
}

/* Needs the lock. */
static struct stop add_page(enum stream stream, size_t bytes, struct page *page)
{
    struct chunk_header *chunk;
    struct stop failure = file_reserve(bytes, &chunk);
    if (failure.cause) {
        return failure;
    }
    size_t size = slot_bytes(stream);
    *page = (struct page){(char *)(chunk + 1), (char *)(chunk + 1) + (bytes - sizeof(*chunk)) / size * size};
    /* A slot without this is damaged. */
    for (char *slot = page->begin; slot < page->end; slot += size) {
        ((struct slot_header *)slot)->ref = stream + 1;
    }
    file_publish(chunk, (struct chunk_header){.length = bytes,
                                              .type = streams[stream].cells ? CHUNK_CELLS : CHUNK_EVENTS,
                                              .stream = stream,
                                              .slot_bytes = size});
    return failure;
}

static void *take_cell(struct writer *writer, enum stream stream)
{
    struct ring *ring = &writer->rings[stream];
    char *slot = NULL;
    lock();
    struct stop failure = {0};
    if (is_current(writer) && ring->at == ring->pages[0].end) {
        size_t bytes = stream == STREAM_TALLY ? TALLY_PAGE : round_up(ring->bytes / 4 + 1, PAGE_BYTES);
        bytes = bytes < LARGEST_CELL_PAGE ? bytes : LARGEST_CELL_PAGE;
        if (!(failure = add_page(stream, bytes, &ring->pages[0])).cause) {
            ring->at = ring->pages[0].begin;
            ring->bytes += bytes;
        }
    }
    if (failure.cause) {
        session_stop_events(failure);
        if (stream == STREAM_TALLY) {
            stop_note(&session.header->counts_stopped, failure);
        }
    } else if (is_current(writer)) {
        slot = ring->at;
        ring->at += slot_bytes(stream);
        stamp(writer, stream, &slot, 1);
    }
    unlock();
    return slot;
}

/* The ring doubles when open events crowd it. If it cannot, it serves for as long as any slot is free. */
static struct stop grow(struct writer *writer, enum stream stream, size_t bytes)
{
    struct ring *ring = &writer->rings[stream];
    struct stop failure = file_cap_reached();
    lock();
    for (; is_current(writer) && ring->count < MAX_PAGES && bytes >= PAGE_BYTES && failure.cause;
         bytes /= 2) {
        bytes -= bytes % PAGE_BYTES;
        if (!(failure = add_page(stream, bytes, &ring->pages[ring->count])).cause) {
            ring->count++;
            ring->bytes += bytes;
        }
    }
    unlock();
    return failure;
}

/* Returns whether the recording took them. */
static bool save(struct writer *writer, enum stream stream, char *const *rows, size_t count)
{
    size_t length = pack(writer->packed, stream, rows, count, slot_bytes(stream) / 8);
    uint64_t first = UINT64_MAX, last = 0;
#pragma GCC unroll 4
    for (size_t i = 0; i < count; i++) {
        uint64_t start = start_in(rows[i]);
        first = start < first ? start : first;
        last = start > last ? start : last;
    }
    lock();
    if (is_current(writer) && !session.stopped_at) {
        struct stop failure = blocks_add(writer->packed, length, count, first, last);
        if (failure.cause) {
            session_stop_events(failure);
        }
    }
    bool saved = is_current(writer) && !session.stopped_at;
    unlock();
    return saved;
}

/* Packs those of `finished` that hold records, a kind at a time. */
static bool save_all(struct writer *writer, enum stream stream, char *const *finished, size_t count)
{
    size_t kind_offset = streams[stream].kind_offset, most = pack_most_rows(slot_bytes(stream) / 8);
    char **alike = writer->alike, **others = writer->others;
    for (; count; finished = others) {
        uint8_t kind = *kind_in(finished[0], kind_offset);
        size_t same = 0, rest = 0;
        alike[same++] = finished[0];
#pragma GCC unroll 4
        for (size_t i = 1; i < count; i++) {
            char *slot = finished[i];
            if (*kind_in(slot, kind_offset) == kind) {
                alike[same++] = slot;
            } else {
                others[rest++] = slot;
            }
        }
        for (size_t done = 0; kind && done < same; done += most) {
            if (!save(writer, stream, alike + done, same - done < most ? same - done : most)) {
                return false;
            }
        }
        count = rest;
    }
    return true;
}

/* Once events have stopped, those that began before stay in the ring. Returns how many slots are free. */
static size_t drop_later(struct writer *writer, enum stream stream, char **finished, size_t count)
{
    size_t free = 0, dropped = 0;
    for (size_t i = 0; i < count; i++) {
        bool written = *kind_in(finished[i], streams[stream].kind_offset);
        if (!written || start_in(finished[i]) > session.stopped_at) {
            finished[free++] = finished[i];
            dropped += written;
        }
    }
    __atomic_fetch_add(&header_of(writer)->dropped, dropped, __ATOMIC_RELAXED);
    return free;
}

/* Frees what it can of the next stretch of the ring. */
static void sweep(struct writer *writer, enum stream stream)
{
    struct ring *ring = &writer->rings[stream];
    size_t size = slot_bytes(stream), count = 0;
    char **finished = writer->finished, *slot = ring->at = ring->swept, *end = ring->pages[ring->page].end;
    size_t left = (end - slot) / size, seen = left < SWEEP_SLOTS ? left : SWEEP_SLOTS;
#pragma GCC unroll 4
    for (size_t i = 0; i < seen; i++, slot += size) {
        finished[count] = slot;
        count += !is_open(slot);
    }
    ring->swept = slot;
    if (session.stopped_at || !save_all(writer, stream, finished, count)) {
        count = drop_later(writer, stream, finished, count);
    }
    stamp(writer, stream, finished, count);
    ring->all_free = count == seen;
    ring->free += count;
    ring->taken += seen - count;
}

/* Returns why not, if there is no slot to be had. */
static struct stop next_page(struct writer *writer, enum stream stream)
{
    struct ring *ring = &writer->rings[stream];
    struct stop failure = {0};
    if (++ring->page >= ring->count) {
        ring->page = ring->count;
        /* Once events have stopped, the ring is full of those that it must keep, and the cap is near. */
        unsigned thrift = session.stopped_at ? 4 : 1;
        if (ring->taken >= ring->free * thrift * thrift) {
            failure =
                grow(writer, stream, ring->bytes > thrift * PAGE_BYTES ? ring->bytes / thrift : PAGE_BYTES);
        } else if (ring->count == 1 && !session.stopped_at && file_has_room(4 * USUAL_PAGE)) {
            grow(writer, stream, USUAL_PAGE);
        }
        if (ring->page == ring->count) {
            failure = ring->free ? (struct stop){0} : failure;
            ring->page = ring->free = ring->taken = 0;
        }
    }
    ring->at = ring->swept = ring->pages[ring->page].begin;
    return failure;
}

/* Points the cursor at the next run of free slots. */
static struct stop find_room(struct writer *writer, enum stream stream)
{
    struct ring *ring = &writer->rings[stream];
    size_t size = slot_bytes(stream), kind_offset = streams[stream].kind_offset;
    for (;;) {
        char *begin = ring->at, *end = ring->all_free ? ring->swept : begin;
        /* An event that was open at the sweep still has its kind, even if it has been closed since. */
        while (end < ring->swept && !*kind_in(end, kind_offset) && !is_open(end)) {
            end += size;
        }
        if (end > begin) {
            writer->cursors[stream] = (struct cursor){begin, ring->at = end};
            return (struct stop){0};
        }
        if (begin < ring->swept) {
            ring->at += size;
            continue;
        }
        struct stop failure =
            ring->swept == ring->pages[ring->page].end ? next_page(writer, stream) : (struct stop){0};
        if (failure.cause) {
            return failure;
        }
        uint64_t began = ticks();
        sweep(writer, stream);
        __atomic_fetch_add(&header_of(writer)->packing_ticks, ticks() - began, __ATOMIC_RELAXED);
    }
}

static bool make_room(struct writer *writer, enum stream stream)
{
    struct ring *ring = &writer->rings[stream];
    if (!is_current(writer) || (ring->pause && ring->pause--)) {
        return false;
    }
    struct stop failure = find_room(writer, stream);
    if (failure.cause && is_current(writer)) {
        ring->pause = PAUSE;
        session_stop_events(failure);
    }
    return !failure.cause;
}

char *writer_take_slowly(struct writer *writer, enum stream stream)
{
    int saved_errno = errno;
    char *slot = NULL;
    if (streams[stream].cells) {
        slot = take_cell(writer, stream);
    } else if (make_room(writer, stream)) {
        slot = writer->cursors[stream].next;
        writer->cursors[stream].next += slot_bytes(stream);
    } else if (is_current(writer)) {
        header_flag(header_of(writer), FILE_OPEN_INCOMPLETE);
        __atomic_fetch_add(&header_of(writer)->dropped, 1, __ATOMIC_RELAXED);
    }
    errno = saved_errno;
    return slot ?: (char *)&writer->scratch;
}

void writer_attach(struct writer *writer)
{
    /* A thread that follows one that has ended takes over its rings, but not the slots stamped for it. */
    if (writer->rings_generation != session.generation) {
        memset(writer->rings, 0, sizeof(writer->rings));
    }
    for (int stream = 0; stream < STREAM_COUNT; stream++) {
        if (!streams[stream].cells) {
            writer->rings[stream].at = writer->rings[stream].swept;
        }
    }
    memset(writer->cursors, 0, sizeof(writer->cursors));
    writer->thread_id = syscall(SYS_gettid);
    writer->base = (char *)session.header;
    writer->generation = writer->rings_generation = session.generation;
    guard_renew();
}

/* A thread's first pages are made before its first clock read, or they would be timed as its first operation.
 */
void writer_prepare(struct writer *writer)
{
    for (int stream = 0; stream < STREAM_COUNT; stream++) {
        if (!streams[stream].cells && stream != STREAM_REGION && !writer->rings[stream].count) {
            make_room(writer, stream);
        }
    }
}

void writer_retract(struct writer *writer, enum stream stream, void *record, size_t size)
{
    struct cursor *cursor = &writer->cursors[stream];
    if (cursor->next == (char *)record + size) {
        cursor->next = (char *)slot_header_of(record);
    } else if (slot_header_of(record) == &writer->scratch.header && is_current(writer)) {
        __atomic_fetch_sub(&header_of(writer)->dropped, 1, __ATOMIC_RELAXED);
    }
}
