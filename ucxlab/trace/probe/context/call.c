/* The rows that are not simply one call: runs of polls, and calls that another interrupted. */
#include "context/call.h"

/* The row stays open. */
static struct call_record *write_row(struct thread *thread, const struct call_record *row, unsigned runs_kept)
{
    call_end_runs(&thread->calls, runs_kept);
    struct call_record *record = append_open(thread, STREAM_CALL, sizeof(*record));
    *record = *row;
    COMMIT(record->kind, 1);
    return record;
}

void call_interrupt(struct thread *thread)
{
    struct call_state *calls = &thread->calls;
    if (thread->totals.on) {
        total_call_end(thread, UNSET, calls->last_end = ticks());
        calls->open = NULL;
        return;
    }
    struct call_record *record =
        calls->open == &calls->poll ? write_row(thread, &calls->poll, 0) : calls->open;
    calls->last_end = ticks();
    COMMIT(record->end, since(record->start, calls->last_end));
    record_close(record);
    calls->open = NULL;
}

void call_show_life(struct thread *thread, uint64_t now)
{
    thread->calls.last_seen = now;
    guard_renew();
    header_seen((struct file_header *)thread->writer.base, clock_read_both());
}

struct call_record call_resume(struct thread *thread, struct call_record row, uint64_t now)
{
    struct call_state *calls = &thread->calls;
    if (calls->open) {
        call_interrupt(thread);
    }
    row.start = calls->last_end;
    row.end = since(row.start, now);
    row.flags = CALL_RESUMED | (row.flags & ~CALL_FRUITLESS);
    if (thread->totals.on) {
        total_call_resumed(thread, &row);
    } else {
        record_close(write_row(thread, &row, 0));
    }
    return row;
}

/*
 * A loop may alternate several polls, so several runs are open at once. Any op ends them all: an op then
 * always belongs to the row that began last before it.
 */
void call_end_poll(struct thread *thread, struct call_record row)
{
    struct call_state *calls = &thread->calls;
    if (!(row.flags & CALL_FRUITLESS)) {
        record_close(write_row(thread, &row, 0));
        return;
    }
    unsigned count = calls->ops_before_runs == thread->ops_begun ? calls->run_count : 0;
    for (unsigned i = 0; i < count; i++) {
        struct call_record *run = calls->runs[i];
        if (run->function == row.function && run->site == row.site && run->repeats < UINT32_MAX) {
            uint64_t pause = since(run->start + run->end, row.start);
            run->communicator = run->communicator == row.communicator ? row.communicator : 0;
            run->peer = run->peer == row.peer && run->communicator ? row.peer : PEER_NONE;
            run->tag = run->tag == row.tag ? row.tag : TAG_NONE;
            run->repeats++;
            run->end += pause + row.end;
            COMMIT(run->outside, run->outside + pause);
            return;
        }
    }
    count -= count == MAX_POLLS;
    calls->runs[count] = write_row(thread, &row, count);
    calls->run_count = count + 1;
    calls->ops_before_runs = thread->ops_begun;
}
