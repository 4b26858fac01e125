/* What the writer must know of each stream. */
#include "core/probe.h"

/* An event's first field is `start`, in ticks. Every record has a `kind`, and is a multiple of 8 bytes long.
 */
#define EVENTS(record) {sizeof(struct record), offsetof(struct record, kind), false, LEVEL_EVENTS}
#define CELLS(record, level) {sizeof(struct record), offsetof(struct record, kind), true, level}

const struct stream_kind streams[STREAM_COUNT] = {
    [STREAM_TEXT] = CELLS(text_record, LEVEL_COUNTS),
    [STREAM_TALLY] = CELLS(tally_record, LEVEL_COUNTS),
    [STREAM_WORKER] = CELLS(worker_record, LEVEL_EVENTS),
    [STREAM_IFACE] = CELLS(iface_record, LEVEL_EVENTS),
    [STREAM_ENDPOINT] = CELLS(endpoint_record, LEVEL_EVENTS),
    [STREAM_OP] = EVENTS(op_record),
    [STREAM_TRANSFER] = EVENTS(transfer_record),
    [STREAM_ARRIVAL] = EVENTS(arrival_record),
    [STREAM_REGISTRATION] = EVENTS(registration_record),
    [STREAM_MARK] = EVENTS(mark_record),
    [STREAM_CONTROL] = EVENTS(op_record),
    [STREAM_CALL] = EVENTS(call_record),
    [STREAM_REQUEST] = EVENTS(request_record),
    [STREAM_TOTAL] = CELLS(total_record, LEVEL_PROFILE),
    [STREAM_POLLING] = EVENTS(polling_record),
    [STREAM_CONNECTION] = CELLS(mark_record, LEVEL_EVENTS),
    [STREAM_REGION] = EVENTS(region_record),
};
