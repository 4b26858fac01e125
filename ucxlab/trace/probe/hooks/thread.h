/* What every hook uses: the calling thread's state, and its way to write records. */
#pragma once

#include "context/call_state.h"
#include "context/place_state.h"
#include "core/probe.h"
#include "totals/state.h"

#include <ucp/api/ucp.h>
#include <uct/api/uct.h>

#pragma GCC visibility push(hidden)

enum frame_kind {
    IN_NOTHING,
    IN_OP,
    IN_TAG_SEND,
    IN_ARRIVAL,
    IN_PROTOCOL,
    IN_SEGMENT,
    IN_CANCEL,
    /* At level profile. An arrival's `request` is the number of the transport that brought payload, or 0. */
    IN_COUNTED_OP,
    IN_COUNTED_STEP,
    IN_COUNTED_ARRIVAL
};

/* Why the thread is inside UCX just now. Hooks save it, set their own and put it back. */
struct frame {
    void *cause; /* an op's, arrival's or segment's record */
    uint32_t request;
    uint8_t kind;
    uint8_t protocol;
};

/* The stretch of polls that the thread is in. Times are ticks. */
struct polling {
    struct polling_record *record;
    uint64_t start, last;
    uint64_t reach; /* how long after `last` a poll still belongs to it */
    uint64_t ops_begun, idle_since;
    uint64_t watched_since, processor_ns, sleeps;
    unsigned worked; /* pauses in a row during which it was found running */
    bool armed;
};

enum { MAX_LANES = 16 };

struct thread {
    struct frame frame;
    struct slot *free_slots;
    struct worker *last_worker;
    uint64_t ops_begun;
    uint32_t socket;
    struct place_state place;
    struct totals totals;
    struct worker *opening_worker;
    uct_ep_h *lanes; /* of the UCP endpoint being made */
    int lane_count;
    const char *mapping_stack;  /* of the last uct_rkey_ptr, */
    const void *mapping_caller; /* and who called it */
    bool registering;
    struct call_state calls;
    struct polling polling;
    void *request_room; /* for the handles and statuses of a wait for many */
    size_t request_room_bytes;
    struct thread *next_idle;
    struct writer writer;
    struct slot *returned_slots __attribute__((aligned(64)));
};

extern __thread struct thread *this_thread __attribute__((tls_model("initial-exec")));

struct thread *thread_get(void);
struct thread *thread_join_recording(int lowest_level);

INLINE struct thread *thread_from(int lowest_level)
{
    if (level() < lowest_level) {
        return NULL;
    }
    struct thread *thread = this_thread;
    return LIKELY(thread && thread->writer.generation == session.generation)
               ? thread
               : thread_join_recording(lowest_level);
}

/* The calling thread if events are being recorded, else NULL. */
INLINE struct thread *recorder(void)
{
    return thread_from(LEVEL_EVENTS);
}

/* The same at level profile too, where `totals.on` is set. */
INLINE struct thread *observer(void)
{
    return thread_from(LEVEL_PROFILE);
}

/* At level events: whether `this_thread` may use `counter` and `writer_take_open`, which make no calls. */
INLINE bool can_hurry(const struct thread *thread, enum stream stream)
{
    return thread && thread->writer.generation == session.generation && clock_uses_counter &&
           thread->writer.cursors[stream].next != thread->writer.cursors[stream].end;
}

INLINE void *append(struct thread *thread, enum stream stream, size_t size)
{
    return writer_append(&thread->writer, stream, size);
}

INLINE void *append_open(struct thread *thread, enum stream stream, size_t size)
{
    return writer_append_open(&thread->writer, stream, size);
}

INLINE uint64_t ref_of(const struct thread *thread, const void *record)
{
    return writer_ref(&thread->writer, record);
}

/* The counter may read a few ticks lower on the core that a thread has moved to. */
INLINE uint64_t since(uint64_t start, uint64_t now)
{
    return now > start ? now - start : 0;
}

INLINE struct mark_record *mark_fill(struct mark_record *record, struct mark_record fields)
{
    uint8_t kind = fields.kind;
    fields.kind = 0;
    *record = fields;
    COMMIT(record->kind, kind);
    return record;
}

INLINE void mark(struct thread *thread, struct mark_record fields)
{
    bool lasts = fields.kind == MARK_CONNECT || fields.kind == MARK_SOCKET || fields.kind == MARK_DIALED;
    mark_fill(append(thread, lasts ? STREAM_CONNECTION : STREAM_MARK, sizeof(fields)), fields);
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

INLINE uint64_t origin_of(const struct thread *thread, struct frame frame, uint8_t *kind)
{
    bool by_request = !frame.cause && frame.kind == IN_PROTOCOL;
    *kind = frame.cause ? ORIGIN_CAUSE : by_request ? ORIGIN_REQUEST : ORIGIN_NONE;
    return by_request ? frame.request : ref_of(thread, frame.cause);
}

#pragma GCC visibility pop
