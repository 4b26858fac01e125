"""Which operation each piece of work served, as far as its own process's events tell."""

from dataclasses import dataclass, replace

import numpy as np

from ucxlab.trace.format.events import Events, Transfers, Work
from ucxlab.trace.format.table import NONE, Table, is_any, pick, updated
from ucxlab.trace.format.vocabulary import (
    Mark,
    Op,
    Origin,
    Packet,
    UctOp,
)
from ucxlab.trace.joins import packets
from ucxlab.trace.joins.keys import combine, latest, line_up
from ucxlab.trace.joins.links import Links
from ucxlab.trace.joins.routes import OpRoutes, Routes

# A pipelined rendezvous has fragments, which have stages of their own.
_REQUEST_DEPTH = 3


@dataclass(frozen=True)
class Cause(Table):
    """For each row of a table of work: the op that it served, or the arrival that set it off."""

    op: np.ndarray
    arrival: np.ndarray


@dataclass(frozen=True)
class Causes:
    transfers: Cause
    registrations: Cause
    binds: Cause  # by mark of that kind
    mapped: Cause  # likewise


def follow_requests(events: Events, routes: Routes) -> Causes:
    """Gives work done later, for a request, the op or arrival that started that request."""
    binds, mapped = events.marks.of(Mark.BIND), events.marks.of(Mark.MAPPED)
    bound = combine(binds.process, binds.value)

    def through(known: Cause, work: Work) -> Cause:
        rows = np.flatnonzero(by_request(work))
        found = latest(combine(work.process[rows], work.origin[rows]), work.start[rows], bound, binds.start)
        return Cause(
            updated(work.op, rows, pick(known.op, found)),
            updated(work.arrival, rows, pick(known.arrival, found)),
        )

    of_binds = Cause(binds.op, binds.arrival)
    for _ in range(_REQUEST_DEPTH):
        of_binds = through(of_binds, binds)
    cause = drop_stale(events, through(of_binds, events.transfers), by_request(events.transfers))
    cause = without_wireup(events.transfers, _look_inside_requests(events, routes, cause))
    return Causes(cause, through(of_binds, events.registrations), of_binds, Cause(mapped.op, mapped.arrival))


def by_request(work: Work) -> np.ndarray:
    return is_any(work.origin_kind, Origin.REQUEST, Origin.POINTER)


def without_wireup(transfers: Transfers, cause: Cause) -> Cause:
    """Wireup serves the connection, whichever op set it off."""
    return replace(cause, op=updated(cause.op, np.flatnonzero(transfers.packet == Packet.WIREUP), NONE))


def drop_stale(events: Events, cause: Cause, suspect: np.ndarray) -> Cause:
    """A request's address is reused, and its new use may not have been seen. An op that is over says so."""
    transfers, ops = events.transfers, events.ops
    rows = np.flatnonzero(suspect & (cause.op >= 0))
    op = cause.op[rows]
    # An atomic that fetches nothing is reported done while its request still waits.
    outlives = (ops.kind[op] == Op.ATOMIC) & (transfers.origin_kind[rows] == Origin.REQUEST)
    stale = rows[(ops.end[op] >= 0) & (ops.end[op] < transfers.start[rows]) & ~outlives]
    return Cause(updated(cause.op, stale, NONE), updated(cause.arrival, stale, NONE))


def _look_inside_requests(events: Events, routes: Routes, cause: Cause) -> Cause:
    """Without the protocol table: a pointer that lies inside an open op's own request names that op."""
    transfers = events.transfers
    requests = events.marks.of(Mark.REQUEST)
    rows = np.flatnonzero((transfers.origin_kind == Origin.POINTER) & (cause.op < 0))
    if not len(rows) or not len(requests):
        return cause
    ends = (requests.process.astype(np.int64) << 32) + requests.value.astype(np.int64)
    pointers = (transfers.process[rows].astype(np.int64) << 32) + transfers.origin[rows]
    distinct = np.unique(ends)
    end = distinct[np.minimum(np.searchsorted(distinct, pointers, "right"), len(distinct) - 1)]
    inside = (end > pointers) & (
        (end - pointers) * 8 <= pick(events.workers.request_bytes, routes.worker[rows])
    )
    op = pick(requests.op, latest(end, transfers.start[rows], ends, requests.start))
    ended = pick(events.ops.end, op)
    valid = inside & (op >= 0) & ((ended < 0) | (ended >= transfers.start[rows]))
    return Cause(updated(cause.op, rows[valid], op[valid]), updated(cause.arrival, rows[valid], NONE))


def follow_send_order(
    events: Events, links: Links, routes: Routes, op_routes: OpRoutes, causes: Causes
) -> Causes:
    """A short first packet sent later has no pointer. But sends with one tag to one peer leave in order."""
    transfers, ops, cause = events.transfers, events.ops, causes.transfers
    is_first = is_any(transfers.packet, *packets.FIRST)
    rows = np.flatnonzero(is_first & (cause.op < 0))
    if not len(rows):
        return causes
    waiting = is_any(ops.kind, Op.TAG_SEND, Op.AM_SEND) & (ops.status >= 0)
    waiting[cause.op[(is_first | (transfers.uct_op == UctOp.TAG)) & (cause.op >= 0)]] = False
    sends = np.flatnonzero(waiting)
    is_am = is_any(transfers.packet[rows], *packets.AM_FIRST)
    queues = line_up(
        combine(
            routes.worker[rows],
            pick(links.to_worker, routes.endpoint[rows]),
            is_am,
            np.where(is_am, transfers.label[rows] & np.uint64(0xFFFF), transfers.label[rows]),
        ),
        combine(
            op_routes.worker[sends], op_routes.to_worker[sends], ops.kind[sends] == Op.AM_SEND, ops.tag[sends]
        ),
    )
    rows, op = rows[queues.left], pick(sends, queues.right)
    time, nbytes, end = transfers.start[rows], pick(ops.nbytes, op), pick(ops.end, op)
    sized = (transfers.packet[rows] != Packet.AM_FIRST) & (nbytes >= 0)
    wrong = (op < 0) | (pick(ops.start, op) > time) | ((end >= 0) & (end < time))
    wrong |= sized & (nbytes != transfers.size[rows])
    good = ~queues.onwards(wrong) & (queues.surplus[queues.group] >= 0)
    return replace(causes, transfers=replace(cause, op=updated(cause.op, rows[good], op[good])))
