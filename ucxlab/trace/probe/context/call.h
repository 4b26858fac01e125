/* The beginning and the end of a call's row, which all wrappers share. */
#pragma once

#include "context/imports.h"
#include "context/sites.h"
#include "totals/calls.h"

#pragma GCC visibility push(hidden)

struct call {
    struct thread *thread;
    struct function *function;
    struct call_record row; /* a wrapper fills in what it learns, before and after the call */
    uint64_t number;
    unsigned generation;
};

/* Ends the open call's row here: its callback is calling MPI, or it was left by an exception or a longjmp. */
void call_interrupt(struct thread *thread);
void call_show_life(struct thread *thread, uint64_t now);
/* These take copies, so that a wrapper can keep its own in registers. */
void call_end_poll(struct thread *thread, struct call_record row);
struct call_record call_resume(struct thread *thread, struct call_record row, uint64_t now);

INLINE void call_end_runs(struct call_state *calls, unsigned kept)
{
    while (UNLIKELY(calls->run_count > kept)) {
        record_close(calls->runs[--calls->run_count]);
    }
}

INLINE void call_begin(struct call *call, const void *caller)
{
    struct thread *thread = call->thread;
    struct call_state *calls = &thread->calls;
    struct function *function = call->function;
    if (UNLIKELY(function->generation != session.generation)) {
        function_publish(function);
    }
    if (UNLIKELY(calls->open)) {
        call_interrupt(thread);
    }
    call->number = ++calls->begun;
    call->generation = thread->writer.generation;
    call->row.function = function->id;
    call->row.site = place_here(thread, caller);
    if (thread->totals.on) {
        struct call_record copy = call->row;
        call->row.start = total_call_begin(thread, &copy);
        calls->open = &calls->poll; /* only says that one is open */
    } else if (function->flags & POLLS) {
        call->row.start = ticks();
        calls->poll = call->row;
        calls->open = &calls->poll;
    } else {
        call_end_runs(calls, 0);
        /* Field by field: a copy of the whole would wait for the narrow stores that have just filled it. */
        struct call_record *record = calls->open = append_open(thread, STREAM_CALL, sizeof(*record));
        record->end = UNSET;
        record->nbytes = call->row.nbytes;
        record->site = call->row.site;
        record->communicator = call->row.communicator;
        record->peer = call->row.peer;
        record->tag = call->row.tag;
        record->function = call->row.function;
        record->flags = call->row.flags;
        record->start = call->row.start = ticks();
        COMMIT(record->kind, 1);
    }
}

/* False if the call has outlived its recording. */
INLINE bool call_end(struct call *call, uint64_t now)
{
    struct thread *thread = call->thread;
    struct call_state *calls = &thread->calls;
    struct call_record *row = &call->row, *record = calls->open;
    if (UNLIKELY(call->generation != session.generation)) {
        return false;
    }
    row->end = since(row->start, now);
    if (UNLIKELY(call->number != calls->begun)) {
        *row = call_resume(thread, *row, now);
    } else if (thread->totals.on) {
        total_call_end(thread, row->nbytes, now);
    } else if (record == &calls->poll) {
        call_end_poll(thread, *row);
    } else {
        record->nbytes = row->nbytes;
        record->communicator = row->communicator;
        record->peer = row->peer;
        record->tag = row->tag;
        record->flags = row->flags;
        COMMIT(record->end, row->end);
        record_close(record);
    }
    calls->open = NULL;
    calls->last_end = now;
    /* An MPI that goes round UCX makes no progress call that would show life. */
    if (UNLIKELY(now > calls->last_seen + 100 * session.millisecond)) {
        call_show_life(thread, now);
    }
    return true;
}

#pragma GCC visibility pop
