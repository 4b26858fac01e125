"""The structs and constants of format 2, named as in the probe's `records.h`, which explains them.

The codes that `vocabulary` defines are stored as they are. A test holds the probe's header to both files.
"""

import numpy as np
from numpy.typing import DTypeLike

FORMAT_VERSION = 2
PAGE_BYTES, BLOCK_BYTES = 4096, 16384
PACK_ROWS, PACK_GROUP, PACK_CHANGES = 320, 32, 16
CHUNK_CELLS, CHUNK_EVENTS, CHUNK_OPEN_BLOCK, CHUNK_BLOCK = range(1, 5)
LEVEL_OFF, LEVEL_COUNTS, LEVEL_PROFILE, LEVEL_EVENTS = range(4)
FILE_TOTALS_INCOMPLETE = 128
FILE_CLOSED, FILE_COUNTS_INCOMPLETE, FILE_OPEN_INCOMPLETE, FILE_FAULTED, FILE_KEEPS_LAST = 1, 2, 4, 8, 16
STOP_NONE, STOP_SIZE_CAP, STOP_ADDRESS_SPACE, STOP_FILE_SIZE_LIMIT, STOP_FILE_GONE = range(5)
STOP_TOO_MANY_OBJECTS, STOP_SYSTEM_ERROR, STOP_FILE_CHANGED = range(5, 8)

STREAM_TEXT, STREAM_TALLY, STREAM_WORKER, STREAM_IFACE, STREAM_ENDPOINT = range(5)
STREAM_OP, STREAM_TRANSFER, STREAM_ARRIVAL, STREAM_REGISTRATION, STREAM_MARK = range(5, 10)
STREAM_CONTROL, STREAM_CALL, STREAM_REQUEST = range(10, 13)
STREAM_TOTAL = 13
STREAM_POLLING = 14
STREAM_CONNECTION = 15
STREAM_REGION = 16
TEXT_COMMAND, TEXT_ENVIRONMENT, TEXT_CONFIG, TEXT_LIBRARY, TEXT_PROTOCOLS, TEXT_UNOBSERVED = range(1, 7)
TEXT_FUNCTION, TEXT_COMMUNICATOR = 7, 8
TEXT_MODULE, TEXT_SITE, TEXT_STACKS, TEXT_REGION = range(9, 13)
TAG_NONE = -1
UOP_WIREUP = 5
MEMORY_UNSEEN = 255
PLACE_SITE, PLACE_REGION, PLACE_FUNCTION, PLACE_LOST = 0, 16, 48, 0xFFFF
OUTCOME_SIZE, OUTCOME_STATUS, OUTCOME_PROTOCOL, OUTCOME_TRANSPORT = 8, 16, 32, 40
OUTCOME_TRANSFER, OUTCOME_PACKET = 48, 56
TOTAL_CALL, TOTAL_SYNC, TOTAL_UNFOLLOWED, TOTAL_BUCKETS = 64, 128, 127, 88
ARRIVAL_PLAIN, ARRIVAL_WAITS, ARRIVAL_WAITS_FIRST, ARRIVAL_TAKEN = range(1, 5)

_U8, _U16, _U32, _U64, _I8 = "u1", "<u2", "<u4", "<u8", "i1"


def _struct(**fields: DTypeLike) -> np.dtype:
    return np.dtype(list(fields.items()))


CLOCK_PAIR = _struct(ticks=_U64, ns=_U64)
STOP = _struct(ticks=_U64, cause=_U32, error=_U32)
FILE_HEADER = _struct(
    magic="S8",
    version=_U32,
    level=_U32,
    flags=_U32,
    pid=_U32,
    born=_U64,
    length=_U64,
    dropped=_U64,
    wall_ns=_U64,
    start=CLOCK_PAIR,
    end=CLOCK_PAIR,
    ticks_per_1000_events=_U64,
    packing_ticks=_U64,
    host="S72",
    boot="S40",
    pid_namespace="S32",
    clock="S64",
    events_stopped=STOP,
    counts_stopped=STOP,
    **dict.fromkeys(("pages", "blocks", "first_block", "kept_from", "sum"), _U64),
    serials=(_U64, (64,)),
)
CHUNK_HEADER = _struct(
    check=_U32,
    length=_U32,
    type=_U16,
    stream=_U16,
    slot_bytes=_U32,
    number=_U64,
    first=_U64,
    last=_U64,
    clock=CLOCK_PAIR,
    records=_U64,
    used=_U32,
    sum=_U32,
)
SLOT_HEADER = _struct(ref=_U64, thread=_U32, open=_U32)
PACK_HEADER = _struct(stream=_U16, words=_U16, count=_U16, length=_U16)

TEXT_RECORD = _struct(kind=_U8, length=_U8, continues=_U8, text="S61")
CELL = _struct(count=_U64, nbytes=_U64, no_resource=_U64)
TALLY_RECORD = _struct(kind=_U64, transport="S32", device="S64", cells=(CELL, (6, 3)))
TOTAL_RECORD = _struct(
    **dict.fromkeys(("kind", "place", "outcome", "since", "count", "nbytes"), _U64),
    **dict.fromkeys(("ended_elsewhere", "nbytes_elsewhere", "timed", "ticks", "own_ticks", "longest"), _U64),
    transport="S32",
    buckets=(_U64, (TOTAL_BUCKETS,)),
)
WORKER_RECORD = _struct(
    kind=_U8,
    flags=_U8,
    id=_U16,
    request_bytes=_U32,
    segment_bytes=_U64,
    tag_sender_mask=_U64,
    polls=_U64,
    empty_polls=_U64,
)
IFACE_RECORD = _struct(
    kind=_U8,
    flags=_U8,
    id=_U16,
    worker=_U32,
    start=_U64,
    device_address=_U64,
    address=_U64,
    transport="S32",
    device="S64",
)
ENDPOINT_RECORD = _struct(
    kind=_U8,
    flags=_U8,
    iface=_U16,
    key=_U32,
    start=_U64,
    owner=_U64,
    address=_U64,
    peer_device_address=_U64,
    peer_address=_U64,
    sent=_U32,
    spare=_U32,
)
OP_RECORD = _struct(
    start=_U64,
    tag=_U64,
    ignored=_U64,
    nbytes=_U64,
    posted=_U64,
    end=_U64,
    link=_U64,
    object=_U32,
    site=_U32,
    sequence=_U32,
    kind=_U8,
    status=_I8,
    memory=_U8,
    flags=_U8,
)
WIRE = _struct(label=_U64, size=_U64, id=_U32, sequence=_U32)
TRANSFER_RECORD = _struct(
    start=_U64,
    wire=WIRE,
    nbytes=_U64,
    posted=_U64,
    end=_U64,
    origin=_U64,
    endpoint=_U32,
    iface=_U16,
    kind=_U8,
    method=_U8,
    packet=_U8,
    protocol=_U8,
    origin_kind=_U8,
    status=_I8,
    unfollowed=_U16,
    local_memory=_U8,
    remote_memory=_U8,
)
ARRIVAL_RECORD = _struct(start=_U64, wire=WIRE, socket=_U32, iface=_U16, kind=_U8, packet=_U8)
REGISTRATION_RECORD = _struct(
    start=_U64, end=_U64, nbytes=_U64, origin=_U64, kind=_U8, origin_kind=_U8, status=_I8, domain="S37"
)
POLLING_RECORD = _struct(start=_U64, end=_U64, kind=_U64)
REGION_RECORD = _struct(start=_U64, end=_U64, name=_U32, depth=_U16, kind=_U16)
MARK_RECORD = _struct(start=_U64, value=_U64, ref=_U64, worker=_U16, kind=_U8, detail=_U8, spare=_U32)
CALL_RECORD = _struct(
    start=_U64,
    end=_U64,
    nbytes=_U64,
    outside=_U64,
    repeats=_U32,
    site=_U32,
    communicator=_U32,
    peer="<i4",
    tag="<i4",
    function=_U16,
    flags=_U8,
    kind=_U8,
)
REQUEST_RECORD = _struct(start=_U64, nbytes=_U64, handle=_U32, place=_U32, peer="<i4", tag="<i4", kind=_U64)

RECORDS = {
    STREAM_TEXT: TEXT_RECORD,
    STREAM_TALLY: TALLY_RECORD,
    STREAM_WORKER: WORKER_RECORD,
    STREAM_IFACE: IFACE_RECORD,
    STREAM_ENDPOINT: ENDPOINT_RECORD,
    STREAM_OP: OP_RECORD,
    STREAM_TRANSFER: TRANSFER_RECORD,
    STREAM_ARRIVAL: ARRIVAL_RECORD,
    STREAM_REGISTRATION: REGISTRATION_RECORD,
    STREAM_POLLING: POLLING_RECORD,
    STREAM_REGION: REGION_RECORD,
    STREAM_MARK: MARK_RECORD,
    STREAM_CONTROL: OP_RECORD,
    STREAM_CONNECTION: MARK_RECORD,
    STREAM_CALL: CALL_RECORD,
    STREAM_REQUEST: REQUEST_RECORD,
    STREAM_TOTAL: TOTAL_RECORD,
}
CELL_STREAMS = {
    STREAM_TEXT,
    STREAM_TALLY,
    STREAM_WORKER,
    STREAM_IFACE,
    STREAM_ENDPOINT,
    STREAM_CONNECTION,
    STREAM_TOTAL,
}
