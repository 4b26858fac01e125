/* The recording: its state, its file, and writing records to it. Nothing in core/ knows what is recorded. */
#pragma once

#include "core/clock.h"
#include "core/records.h"

#include <stddef.h>
#include <sys/types.h>

#pragma GCC visibility push(hidden)

#define EXPORT __attribute__((visibility("default")))
#define INLINE static inline __attribute__((always_inline))
#define LIKELY(x) __builtin_expect(!!(x), 1)
#define UNLIKELY(x) __builtin_expect(!!(x), 0)
#define CALLER() __builtin_return_address(0)

/* Makes a record visible to a reader, after all its other fields. */
#define COMMIT(field, value) __atomic_store_n(&(field), (value), __ATOMIC_RELEASE)

/* A size or a time that is not known, or not yet. */
#define UNSET UINT64_MAX

/* Beyond enum level: a forked child, which opens a file of its own if it ever uses UCX. */
enum { LEVEL_FORKED = LEVEL_EVENTS + 1 };

struct session {
    int level;
    unsigned generation; /* changes whenever a recording starts or stops */
    bool full;
    uint64_t millisecond;
    uint64_t max_bytes;
    struct file_header *header; /* the start of the mapped file */
    size_t span;
};

extern struct session session;

/* Events are packed once they are finished. Cells stay where they are, and may change for ever. */
struct stream_kind {
    uint16_t size, kind_offset;
    bool cells;
    uint8_t level; /* the lowest that writes it */
};

extern const struct stream_kind streams[STREAM_COUNT];

struct cursor {
    char *next, *end;
    uint32_t chunk_bytes;
};

/* One thread's way into the file. */
struct writer {
    unsigned generation;
    uint32_t thread_id;
    char *base;
    size_t span;
    struct cursor cursors[STREAM_COUNT];
    /* Takes the records that the file cannot, so that hooks need no second path. */
    union {
        struct total_record largest;
        char bytes[1];
    } scratch;
};

/* session.c. The lock guards starting, stopping, growing the file and the lists of objects: never an event.
 */
void lock(void);
void unlock(void);
void session_start_if_asked(void);
void session_note(enum text_kind kind, const char *text, size_t length);
void session_note_unobserved(const char *what);
void *session_append(enum stream stream, size_t size);
/* Every stream stops at once: what is kept is then a prefix of the run, and can still be joined. */
void session_stop_events(struct stop why);
void header_flag(struct file_header *header, enum file_flag flag);
void header_seen(struct file_header *header, struct clock_pair now);
/* Keeps the first. */
void stop_note(struct stop *place, struct stop why);

/* Whatever is built on core/ defines these three, which are called with the lock held. */
uint64_t recording_measure_cost(void); /* ticks for 1,000 events */
void recording_began(void);
void recording_ended(void);

/* exit.c */
void exit_watch(void);

/* file.c */
int file_open(const char *prefix, uint64_t max_bytes, bool repeatedly);
void file_detach(void);
void writer_attach(struct writer *writer);
void writer_prepare(struct writer *writer);
void *writer_grow(struct writer *writer, enum stream stream, size_t size);
/* Takes back the record that was appended last, whose `kind` is 0 again. */
void writer_retract(struct writer *writer, enum stream stream, void *record, size_t size);
void *map_anonymous(void *at, size_t length, int protection);
/* The most address space that one of the probe's mappings may take from the program. */
size_t address_space_share(void);

/* identity.c */
void identity_fill(struct file_header *header);
void identity_note(void);
ssize_t read_text(const char *path, char *text, size_t capacity);

INLINE int level(void)
{
    return __atomic_load_n(&session.level, __ATOMIC_RELAXED);
}

/*
 * Space for one record, zeroed. It stays writable after the recording has stopped. An event must be finished
 * before this writer next appends to the same stream, for its space may then be used again.
 */
INLINE void *writer_append(struct writer *writer, enum stream stream, size_t size)
{
    struct cursor *cursor = &writer->cursors[stream];
    char *record = cursor->next;
    if (UNLIKELY((size_t)(cursor->end - record) < size || session.full)) {
        return writer_grow(writer, stream, size);
    }
    cursor->next = record + size;
    __builtin_prefetch(record + 256, 1);
    return record;
}

/* The same for an event that stays in place, and may be changed, until `record_close`. */
INLINE void *writer_append_open(struct writer *writer, enum stream stream, size_t size)
{
    return writer_append(writer, stream, size);
}

/* Once, on any thread. Its writer's thread may use the record until it next appends to that stream. */
INLINE void record_close(void *record)
{
    (void)record;
}

/* 0 for anything that is not in this recording's file. */
INLINE uint64_t writer_ref(const struct writer *writer, const void *record)
{
    size_t offset = (uintptr_t)record - (uintptr_t)writer->base;
    return offset < writer->span ? offset >> 3 : 0;
}

INLINE uint32_t key_of(const void *object)
{
    return (uintptr_t)object >> 3;
}

#pragma GCC visibility pop
