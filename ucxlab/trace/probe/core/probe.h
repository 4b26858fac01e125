/* What every hook uses: the state of the recording, and of the calling thread. */
#pragma once

#include "core/clock.h"
#include "core/records.h"

#include <stddef.h>
#include <sys/types.h>
#include <ucp/api/ucp.h>
#include <uct/api/uct.h>

#pragma GCC visibility push(hidden)

#define EXPORT __attribute__((visibility("default")))
#define INLINE static inline __attribute__((always_inline))
#define LIKELY(x) __builtin_expect(!!(x), 1)
#define UNLIKELY(x) __builtin_expect(!!(x), 0)
#define CALLER() __builtin_return_address(0)

/* Makes a record visible to a reader, after all its other fields. */
#define COMMIT(field, value) __atomic_store_n(&(field), (value), __ATOMIC_RELEASE)

/* Beyond enum level: a forked child, which opens a file of its own if it ever uses UCX. */
enum { LEVEL_FORKED = LEVEL_EVENTS + 1 };

struct session {
    int level;
    unsigned generation; /* changes whenever a recording starts or stops */
    bool full;
    bool ever_followed; /* some request may carry a callback of ours */
    uint64_t millisecond;
    struct file_header *header; /* the start of the mapped file */
    size_t span;
};

extern struct session session;

enum frame_kind { IN_NOTHING, IN_OP, IN_TAG_SEND, IN_ARRIVAL, IN_PROTOCOL, IN_SEGMENT, IN_CANCEL };

/* Why the thread is inside UCX just now. Hooks save it, set their own and put it back. */
struct frame {
    void *cause; /* an op's, arrival's or segment's record */
    uint32_t request;
    uint8_t kind;
    uint8_t protocol;
};

/* Stands in for the caller's completion or callback while an operation is pending. */
struct slot {
    union {
        uct_completion_t completion;
        struct {
            void *request; /* with the low bit set once the program has freed it */
            void *user_data;
        };
    };
    void *callback; /* the caller's function, or its uct_completion_t */
    void *record;
    struct slot *next;
    struct thread *owner;
    void *handle;       /* of a rendezvous in hardware, */
    struct slot **link; /* and what points to it in its interface's list */
    unsigned generation;
    int released;
};

enum { MAX_LANES = 16 };

struct cursor {
    char *next, *end;
    uint32_t chunk_bytes;
};

struct thread {
    unsigned generation;
    uint32_t id;
    char *base;
    size_t span;
    struct frame frame;
    struct slot *free_slots;
    struct worker *last_worker;
    uint64_t ops_begun;
    uint32_t socket;
    struct cursor cursors[STREAM_COUNT];
    struct worker *opening_worker;
    uct_ep_h *lanes; /* of the UCP endpoint being made */
    int lane_count;
    const char *mapping_stack;  /* of the last uct_rkey_ptr, */
    const void *mapping_caller; /* and who called it */
    bool registering;
    struct thread *next_idle;
    /* Takes the records that the file cannot, so that hooks need no second path. */
    union {
        struct tally_record largest;
        char bytes[1];
    } scratch;
    struct slot *returned_slots __attribute__((aligned(64)));
};

extern __thread struct thread *this_thread __attribute__((tls_model("initial-exec")));

/* session.c. The lock guards starting, stopping, growing the file and the lists of objects: never an event.
 */
void lock(void);
void unlock(void);
void session_start_if_asked(void);
void session_note(enum text_kind kind, const char *text, size_t length);
void session_note_unobserved(const char *what);
void *session_append(enum stream stream, size_t size);
ssize_t read_text(const char *path, char *text, size_t capacity);

/* file.c */
int file_open(const char *prefix, uint64_t max_bytes, bool repeatedly);
void file_detach(void);
void file_prepare(struct thread *thread);
void *file_grow(struct thread *thread, enum stream stream, size_t size);
void *map_anonymous(void *at, size_t length, int protection);

/* identity.c */
void identity_fill(struct file_header *header);
void identity_note(void);

/* thread.c */
struct thread *thread_get(void);
struct thread *thread_join_recording(void);
void thread_reset(struct thread *thread);
struct slot *slot_take_slowly(struct thread *thread);
struct slot *slot_holding(void *word);
void spill(void *record, enum spill field, uint64_t value);

/* op.c */
uint64_t op_measure_cost(void);

INLINE int level(void)
{
    return __atomic_load_n(&session.level, __ATOMIC_RELAXED);
}

/* The calling thread if events are being recorded, else NULL. */
INLINE struct thread *recorder(void)
{
    if (level() < LEVEL_EVENTS) {
        return NULL;
    }
    struct thread *thread = this_thread;
    return LIKELY(thread && thread->generation == session.generation) ? thread : thread_join_recording();
}

/* Space for one record, zeroed. It stays writable after the recording has stopped. */
INLINE void *append(struct thread *thread, enum stream stream, size_t size)
{
    struct cursor *cursor = &thread->cursors[stream];
    char *record = cursor->next;
    if (UNLIKELY((size_t)(cursor->end - record) < size || session.full)) {
        return file_grow(thread, stream, size);
    }
    cursor->next = record + size;
    __builtin_prefetch(record + 256, 1);
    return record;
}

/* 0 for anything that is not in this recording's file. */
INLINE uint32_t ref_of(const struct thread *thread, const void *record)
{
    size_t offset = (uintptr_t)record - (uintptr_t)thread->base;
    return offset < thread->span ? offset >> 3 : 0;
}

INLINE uint32_t key_of(const void *object)
{
    return (uintptr_t)object >> 3;
}

INLINE uint32_t narrow(void *record, enum spill field, uint64_t value)
{
    if (UNLIKELY(value >= NARROW_SPILLED)) {
        spill(record, field, value);
        return NARROW_SPILLED;
    }
    return value;
}

/* The counter may read a few ticks lower on the core that a thread has moved to. */
INLINE uint32_t since(void *record, enum spill field, uint64_t start, uint64_t now)
{
    return narrow(record, field, now > start ? now - start : 0);
}

INLINE struct mark_record *mark(struct thread *thread, struct mark_record fields)
{
    struct mark_record *record = append(thread, STREAM_MARK, sizeof(*record));
    uint8_t kind = fields.kind;
    fields.kind = 0;
    *record = fields;
    COMMIT(record->kind, kind);
    return record;
}

INLINE struct frame enter(struct thread *thread, enum frame_kind kind, void *cause)
{
    struct frame outer = thread->frame;
    if (UNLIKELY(outer.kind == IN_SEGMENT)) {
        /* The last segment's call goes on to acknowledge and complete: the copy ended here. */
        struct mark_record *segment = outer.cause;
        segment->value = segment->value ?: ticks();
        outer = (struct frame){0};
    }
    thread->frame = (struct frame){.cause = cause, .kind = kind};
    return outer;
}

INLINE uint32_t origin_of(const struct thread *thread, struct frame frame, uint8_t *kind)
{
    bool by_request = !frame.cause && frame.kind == IN_PROTOCOL;
    *kind = frame.cause ? ORIGIN_CAUSE : by_request ? ORIGIN_REQUEST : ORIGIN_NONE;
    return by_request ? frame.request : ref_of(thread, frame.cause);
}

/* NULL when a few million operations are already pending. */
INLINE struct slot *slot_take(struct thread *thread, void *record)
{
    struct slot *slot = thread->free_slots;
    if (UNLIKELY(!slot) && !(slot = slot_take_slowly(thread))) {
        return NULL;
    }
    thread->free_slots = slot->next;
    slot->record = record;
    slot->generation = thread->generation;
    slot->released = 0;
    return slot;
}

INLINE void slot_free(struct slot *slot)
{
    struct thread *owner = slot->owner;
    slot->request = NULL;
    if (LIKELY(owner == this_thread)) {
        slot->next = owner->free_slots;
        owner->free_slots = slot;
        return;
    }
    slot->next = __atomic_load_n(&owner->returned_slots, __ATOMIC_RELAXED);
    while (!__atomic_compare_exchange_n(&owner->returned_slots, &slot->next, slot, true, __ATOMIC_RELEASE,
                                        __ATOMIC_RELAXED)) {
    }
}

/* A callback may run before the call returns, on any thread: of the two, the second to let go frees. */
INLINE void slot_release(struct slot *slot)
{
    if (__atomic_load_n(&slot->released, __ATOMIC_ACQUIRE) ||
        __atomic_exchange_n(&slot->released, 1, __ATOMIC_ACQ_REL)) {
        slot_free(slot);
    }
}

#pragma GCC visibility pop
