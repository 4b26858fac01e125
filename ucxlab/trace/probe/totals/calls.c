#include "totals/calls.h"

uint64_t total_call_begin(struct thread *thread, const struct call_record *row)
{
    struct totals *totals = &thread->totals;
    totals->call_place = place_key(row->site, row->function);
    totals->call = total_find(thread, totals->call_place, TOTAL_CALL | status_key(UCS_INPROGRESS))->record;
    totals->call->since = totals->call_start = ticks();
    COMMIT(totals->call->count, 1);
    return totals->call_start;
}

void total_call_end(struct thread *thread, uint64_t nbytes, uint64_t now)
{
    struct totals *totals = &thread->totals;
    struct total_record *record =
        total_find(thread, totals->call_place, TOTAL_CALL | size_key(nbytes))->record;
    uint64_t took = since(totals->call_start, now);
    total_add(record, 1, known_bytes(nbytes));
    COMMIT(totals->call->count, 0);
    total_add_time(record, took, 1);
    record->own_ticks += took;
    record->timed++;
    totals->call_place = 0;
    totals_show_life(thread, now);
}

void total_call_resumed(struct thread *thread, const struct call_record *row)
{
    struct total_record *record = total_find(thread, place_key(row->site, row->function), TOTAL_CALL)->record;
    record->ticks += row->end;
    record->own_ticks += row->end;
}
