"""Which operation each transfer served."""

import numpy as np

from ucxlab.trace.format.events import Events
from ucxlab.trace.format.layout import C
from ucxlab.trace.format.table import NONE, Table, is_any, pick
from ucxlab.trace.joins import packets
from ucxlab.trace.joins.keys import combine, fill, latest, line_up

# A pipelined rendezvous has fragments, which have stages of their own.
_REQUEST_DEPTH = 3


def follow_requests(events: Events) -> Table:
    """Gives work done later, for a request, the op or arrival that started that request. Returns the binds."""
    binds = events.marks_of(C.MARK_BIND)
    bound = combine(binds.process, binds.value)
    for table in (*[binds] * _REQUEST_DEPTH, events.transfers, events.registrations):
        rows = np.flatnonzero(is_any(table.origin_kind, C.ORIGIN_REQUEST, C.ORIGIN_POINTER))
        found = latest(
            combine(table.process[rows], table.origin[rows]), table.start[rows], bound, binds.start
        )
        table.op[rows], table.arrival[rows] = pick(binds.op, found), pick(binds.arrival, found)
    _drop_stale(events)
    _look_inside_requests(events)
    return binds


def _drop_stale(events: Events) -> None:
    """A request's address is reused, and its new use may not have been seen. An op that is over says so."""
    transfers, ops = events.transfers, events.ops
    rows = np.flatnonzero(
        is_any(transfers.origin_kind, C.ORIGIN_REQUEST, C.ORIGIN_POINTER) & (transfers.op >= 0)
    )
    op = transfers.op[rows]
    # An atomic that fetches nothing is reported done while its request still waits.
    outlives = (ops.kind[op] == C.OP_ATOMIC) & (transfers.origin_kind[rows] == C.ORIGIN_REQUEST)
    stale = rows[(ops.end[op] >= 0) & (ops.end[op] < transfers.start[rows]) & ~outlives]
    transfers.op[stale] = transfers.arrival[stale] = NONE


def _look_inside_requests(events: Events) -> None:
    """Without the protocol table: a pointer that lies inside an open op's own request names that op."""
    transfers = events.transfers
    requests = events.marks_of(C.MARK_REQUEST)
    rows = np.flatnonzero((transfers.origin_kind == C.ORIGIN_POINTER) & (transfers.op < 0))
    if not len(rows) or not len(requests):
        return
    ends = (requests.process.astype(np.int64) << 32) + requests.value.astype(np.int64)
    pointers = (transfers.process[rows].astype(np.int64) << 32) + transfers.origin[rows]
    distinct = np.unique(ends)
    end = distinct[np.minimum(np.searchsorted(distinct, pointers, "right"), len(distinct) - 1)]
    inside = (end > pointers) & (
        (end - pointers) * 8 <= pick(events.workers.request_bytes, transfers.worker[rows])
    )
    op = pick(requests.op, latest(end, transfers.start[rows], ends, requests.start))
    ended = pick(events.ops.end, op)
    valid = inside & (op >= 0) & ((ended < 0) | (ended >= transfers.start[rows]))
    transfers.op[rows[valid]], transfers.arrival[rows[valid]] = op[valid], NONE


def follow_send_order(events: Events) -> None:
    """A short first packet sent later has no pointer. But sends with one tag to one peer leave in order."""
    transfers, ops = events.transfers, events.ops
    is_first = is_any(transfers.packet, *packets.TAG_FIRST, *packets.AM_FIRST)
    rows = np.flatnonzero(is_first & (transfers.op < 0))
    if not len(rows):
        return
    waiting = is_any(ops.kind, C.OP_TAG_SEND, C.OP_AM_SEND) & (ops.status >= 0)
    waiting[transfers.op[(is_first | (transfers.uct_op == C.UOP_TAG)) & (transfers.op >= 0)]] = False
    sends = np.flatnonzero(waiting)
    is_am = is_any(transfers.packet[rows], *packets.AM_FIRST)
    queues = line_up(
        combine(
            transfers.worker[rows],
            pick(events.endpoints.to_worker, transfers.endpoint[rows]),
            is_am,
            np.where(is_am, transfers.label[rows] & np.uint64(0xFFFF), transfers.label[rows]),
        ),
        combine(ops.worker[sends], ops.to_worker[sends], ops.kind[sends] == C.OP_AM_SEND, ops.tag[sends]),
    )
    rows, op = rows[queues.left], pick(sends, queues.right)
    time, nbytes, end = transfers.start[rows], pick(ops.nbytes, op), pick(ops.end, op)
    sized = (transfers.packet[rows] != C.PACKET_AM_FIRST) & (nbytes >= 0)
    wrong = (op < 0) | (pick(ops.start, op) > time) | ((end >= 0) & (end < time))
    wrong |= sized & (nbytes != transfers.size[rows])
    good = ~queues.onwards(wrong) & (queues.surplus[queues.group] >= 0)
    transfers.op[rows[good]] = op[good]


def follow_arrivals(events: Events, *tables: Table) -> None:
    """Gives what was done on a packet's arrival to the op that the packet was for."""
    transfers, arrivals = events.transfers, events.arrivals
    requests = np.flatnonzero(is_any(transfers.packet, *packets.RTS))
    replies = np.flatnonzero(arrivals.packet == C.PACKET_RTR)
    found = latest(
        combine(arrivals.worker[replies], arrivals.id[replies]),
        arrivals.start[replies],
        combine(transfers.worker[requests], transfers.id[requests]),
        transfers.start[requests],
    )
    arrivals.op[replies] = pick(transfers.op[requests], found)
    arrivals.peer[replies] = pick(transfers.peer[requests], found)
    for table in (transfers, *tables):
        rows = np.flatnonzero((table.op < 0) & (table.arrival >= 0))
        table.op[rows] = arrivals.op[table.arrival[rows]]

    _answer(events, (C.PACKET_ATS, C.PACKET_RTR), packets.RTS, "id")
    _answer(events, (C.PACKET_SYNC_ACK,), (C.PACKET_SYNC_ONLY,), "id")
    _answer(events, (C.PACKET_ATP, C.PACKET_DATA), (C.PACKET_RTR,), "label")
    _drop_stale(events)
    _follow_replies(events)
    transfers.op[transfers.packet == C.PACKET_WIREUP] = NONE


def _follow_replies(events: Events) -> None:
    """The target's reply to an emulated get or atomic serves the op of the process that asked."""
    transfers = events.transfers
    replies = np.flatnonzero(is_any(transfers.packet, C.PACKET_GET_REPLY, C.PACKET_ATOMIC_REPLY))
    if not len(replies):
        return
    asked = np.flatnonzero(is_any(transfers.packet, C.PACKET_GET_REQUEST, C.PACKET_ATOMIC_REQUEST))
    to_worker = pick(events.endpoints.to_worker, transfers.endpoint)
    found = latest(
        combine(to_worker[replies], transfers.worker[replies], transfers.id[replies]),
        transfers.start[replies],
        combine(transfers.worker[asked], to_worker[asked], transfers.id[asked]),
        transfers.start[asked],
    )
    op = pick(transfers.op[asked], found)
    end = pick(events.ops.end, op)
    transfers.op[replies] = np.where(
        (to_worker[replies] < 0) | ((end >= 0) & (end < transfers.start[replies])), NONE, op
    )


def _answer(events: Events, answers: tuple[int, ...], asked: tuple[int, ...], field: str) -> None:
    """An answer that has no op yet quotes the request id of the packet that it answers."""
    transfers, arrivals = events.transfers, events.arrivals
    rows = np.flatnonzero(is_any(transfers.packet, *answers) & (transfers.op < 0) & (transfers.peer >= 0))
    if not len(rows):
        return
    questions = np.flatnonzero(is_any(arrivals.packet, *asked))
    found = latest(
        combine(transfers.worker[rows], transfers.peer[rows], getattr(transfers, field)[rows]),
        transfers.start[rows],
        combine(arrivals.worker[questions], arrivals.peer[questions], getattr(arrivals, field)[questions]),
        arrivals.start[questions],
    )
    op = transfers.op[rows]
    fill(op, pick(arrivals.op[questions], found))
    transfers.op[rows] = op
    transfers.origin_kind[rows] = C.ORIGIN_NONE
