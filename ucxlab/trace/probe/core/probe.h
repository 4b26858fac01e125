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
    uint64_t stopped_at; /* if not 0, events that began after these ticks are kept only while open */
    uint64_t millisecond;
    uint64_t max_bytes;
    bool keeps_last;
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

/* A run of free slots. */
struct cursor {
    char *next, *end;
};

enum {
    MAX_PAGES = 24,
    SWEEP_SLOTS = PACK_ROWS,
    PACK_ROOM = BLOCK_BYTES - sizeof(struct chunk_header),
    LARGEST_SLOT = 2048,
};

struct page {
    char *begin, *end;
};

/* One thread's pages of one stream. Of cells, only the last is remembered. */
struct ring {
    char *at, *swept; /* between them, slots are free unless they hold a record */
    bool all_free;
    unsigned page, count, pause;
    size_t bytes;
    size_t free, taken; /* slots, as this round has found them */
    struct page pages[MAX_PAGES];
};

/* One thread's way into the file. */
struct writer {
    unsigned generation, rings_generation;
    uint32_t thread_id;
    char *base;
    struct cursor cursors[STREAM_COUNT];
    struct ring rings[STREAM_COUNT];
    /* Takes the records that the file cannot, so that hooks need no second path. */
    struct {
        struct slot_header header;
        char record[LARGEST_SLOT - sizeof(struct slot_header)];
    } scratch;
    /* Not on the stack, which may be a fibre's. */
    char *finished[SWEEP_SLOTS], *alike[SWEEP_SLOTS], *others[SWEEP_SLOTS];
    uint64_t packed[PACK_ROOM / 8 + 1];
};

/* session.c. The lock guards starting, stopping, growing the file and the lists of objects: never an event.
 */
void lock(void);
void unlock(void);
void session_start_if_asked(void);
/* Marks the file as closed. It waits for no lock, whose holder may never run again. */
void session_exit(void);
void session_note(enum text_kind kind, const char *text, size_t length);
void session_note_unobserved(const char *what);
void *session_append(enum stream stream, size_t size);
/* Every stream stops at once: what is kept is then a prefix of the run, and the events that are open. */
void session_stop_events(struct stop why);
void header_flag(struct file_header *header, enum file_flag flag);
void header_seen(struct file_header *header, struct clock_pair now);
/* Stops events, and keeps the first cause. */
void stop_note(struct stop *place, struct stop why);

/* Whatever is built on core/ defines these three, which are called with the lock held. */
uint64_t recording_measure_cost(void); /* ticks for 1,000 events */
void recording_began(void);
void recording_ended(void);

/* exit.c */
void exit_watch(void);

/* file.c */
int file_open(const char *prefix, enum level level, bool repeatedly);
/* The checksums are those of the header and the pages. */
void file_detach(bool with_checksums);
void *map_anonymous(void *at, size_t length, int protection);
/* The most address space that one of the probe's mappings may take from the program. */
size_t address_space_share(void);

/* guard.c. Puts the probe's handler of SIGBUS in front again. Safe in a signal handler. */
void guard_renew(void);

/* writer.c */
void writer_attach(struct writer *writer);
void writer_prepare(struct writer *writer);
char *writer_take_slowly(struct writer *writer, enum stream stream);
/* Takes back a record that has been closed, and whose `kind` is 0 again. */
void writer_retract(struct writer *writer, enum stream stream, void *record, size_t size);

/* identity.c */
void identity_fill(struct file_header *header);
void identity_note(void);
ssize_t read_text(const char *path, char *text, size_t capacity);

INLINE int level(void)
{
    return __atomic_load_n(&session.level, __ATOMIC_RELAXED);
}

INLINE struct slot_header *slot_header_of(const void *record)
{
    return (struct slot_header *)record - 1;
}

/*
 * Space for one record, zeroed. It stays writable after the recording has stopped. An event must be finished
 * before this writer next appends to the same stream, for its space may then be used again.
 */
INLINE void *writer_append(struct writer *writer, enum stream stream, size_t size)
{
    struct cursor *cursor = &writer->cursors[stream];
    char *slot = cursor->next;
    if (UNLIKELY(slot == cursor->end)) {
        slot = writer_take_slowly(writer, stream);
    } else {
        cursor->next = slot + sizeof(struct slot_header) + size;
    }
    /* Word by word: for more than 64 bytes, the compiler would choose a string instruction that is slow to
     * start. */
    uint64_t __attribute__((may_alias)) *words = (void *)(slot + sizeof(struct slot_header));
#pragma GCC unroll 16
    for (size_t i = 0; i < size / 8; i++) {
        words[i] = 0;
    }
    return words;
}

/* The same for an event that stays in place, and may be changed, until `record_close`. */
INLINE void *writer_append_open(struct writer *writer, enum stream stream, size_t size)
{
    void *record = writer_append(writer, stream, size);
    slot_header_of(record)->open = 1;
    return record;
}

/* The same where the cursor is known to have room. The caller sets every field, for only `kind` is 0. */
INLINE void *writer_take_open(struct writer *writer, enum stream stream, size_t size)
{
    struct slot_header *slot = (struct slot_header *)writer->cursors[stream].next;
    writer->cursors[stream].next = (char *)(slot + 1) + size;
    slot->open = 1;
    return slot + 1;
}

/* Once, on any thread. Its writer's thread may use the record until it next appends to that stream. */
INLINE void record_close(void *record)
{
    COMMIT(slot_header_of(record)->open, 0);
}

/* 0 for NULL, and for a record that the file could not take. */
INLINE uint64_t writer_ref(const struct writer *writer, const void *record)
{
    (void)writer;
    return record ? slot_header_of(record)->ref : 0;
}

INLINE uint32_t key_of(const void *object)
{
    return (uintptr_t)object >> 3;
}

#pragma GCC visibility pop
