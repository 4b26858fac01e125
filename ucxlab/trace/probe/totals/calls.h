/* Adding an MPI or OpenSHMEM call to the totals. Every call is timed. */
#pragma once

#include "totals/table.h"

#pragma GCC visibility push(hidden)

/* Returns the time. */
uint64_t total_call_begin(struct thread *thread, const struct call_record *row);
/* Ends the thread's open call. */
void total_call_end(struct thread *thread, uint64_t nbytes, uint64_t now);
/* Adds the time that was left of a call which another interrupted, and which was counted then. */
void total_call_resumed(struct thread *thread, const struct call_record *row);

#pragma GCC visibility pop
