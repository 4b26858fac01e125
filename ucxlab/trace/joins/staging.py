"""Copies to and from a device's memory: which operation each served, and which way it went."""

from dataclasses import replace

import numpy as np

from ucxlab.trace.format.events import Events
from ucxlab.trace.format.table import NONE, filled, is_any, nones, pick, updated
from ucxlab.trace.format.vocabulary import Mark, Method, Op, Origin, Packet, UctOp
from ucxlab.trace.joins import packets
from ucxlab.trace.joins.causes import Cause, Causes, drop_stale
from ucxlab.trace.joins.keys import agreed, combine, latest
from ucxlab.trace.joins.links import Links
from ucxlab.trace.joins.matching import Matches
from ucxlab.trace.joins.routes import OpRoutes, Routes
from ucxlab.trace.joins.wire import pair_packets

DIRECTIONS = ("host to host", "host to device", "device to host", "device to device")
_HOST, _UNSEEN = 0, 255  # types of memory
_LONG_AFTER = 1 << 62
# A packet that brings data, the request that its worker sent for it, and the field by which it quotes that.
_REPLIES = (
    ((Packet.DATA, Packet.ATP), (Packet.RTR,), "label"),
    ((Packet.GET_REPLY, Packet.ATOMIC_REPLY), (Packet.GET_REQUEST, Packet.ATOMIC_REQUEST), "id"),
)


def follow_copies(
    events: Events, links: Links, routes: Routes, op_routes: OpRoutes, causes: Causes, matches: Matches
) -> Causes:
    """UCX stages data while it packs a packet, when one arrives, or when an earlier hop completes."""
    cause = causes.transfers
    rows = np.flatnonzero((routes.kind == packets.KINDS.index("staging")) & (cause.op < 0))
    if not len(rows):
        return causes
    arrival = cause.arrival[rows]
    op = pick(_ops_of_arrivals(events, links, routes, op_routes, cause, matches, arrival), arrival)
    op = filled(op, _packed_for(events, routes, cause, rows))
    by_pointer = events.transfers.origin_kind == Origin.POINTER
    op = np.where(by_pointer[rows], _request_around(events, routes, causes.binds, rows), op)
    suspect = updated(np.zeros(len(cause), bool), rows, by_pointer[rows])
    return replace(
        causes, transfers=drop_stale(events, replace(cause, op=updated(cause.op, rows, op)), suspect)
    )


def _packed_for(events: Events, routes: Routes, cause: Cause, rows: np.ndarray) -> np.ndarray:
    """A read of the device's memory inside a bcopy call fills that call's packet."""
    transfers, start = events.transfers, events.transfers.start[rows]
    calls = np.flatnonzero(transfers.method == Method.BCOPY)
    call = pick(calls, latest(routes.worker[rows], start, routes.worker[calls], transfers.start[calls]))
    packs = (transfers.uct_op[rows] == UctOp.GET) & (transfers.method[rows] == Method.SHORT)
    return np.where(packs & (pick(transfers.posted, call) >= start), pick(cause.op, call), NONE)


def _request_around(events: Events, routes: Routes, of_binds: Cause, rows: np.ndarray) -> np.ndarray:
    """A copy's completion lies in its request, a little ahead of the member by which protocols know that."""
    transfers, binds = events.transfers, events.marks.of(Mark.BIND)
    running = np.flatnonzero(binds.protocol >= 0)
    if not len(running):
        return nones(len(rows))
    places = (binds.process[running].astype(np.int64) << 32) + binds.value[running].astype(np.int64)
    pointers = (transfers.process[rows].astype(np.int64) << 32) + transfers.origin[rows]
    distinct = np.unique(places)
    place = distinct[np.minimum(np.searchsorted(distinct, pointers), len(distinct) - 1)]
    inside = (place >= pointers) & (
        (place - pointers) * 8 < pick(events.workers.request_bytes, routes.worker[rows])
    )
    found = latest(place, transfers.start[rows], places, binds.start[running])
    return np.where(inside, pick(of_binds.op[running], found), NONE)


def _ops_of_arrivals(
    events: Events,
    links: Links,
    routes: Routes,
    op_routes: OpRoutes,
    cause: Cause,
    matches: Matches,
    wanted: np.ndarray,
) -> np.ndarray:
    """By arrival: the op whose data it brought, where it does not begin a message."""
    transfers, arrivals = events.transfers, events.arrivals
    op, kinds = nones(len(arrivals)), set(arrivals.packet[wanted[wanted >= 0]].tolist())

    rows = np.flatnonzero(arrivals.packet == Packet.EAGER_MIDDLE)
    firsts = np.flatnonzero(is_any(arrivals.packet, Packet.EAGER_FIRST, Packet.SYNC_FIRST))
    message = combine(arrivals.worker, arrivals.id)
    found = latest(message[rows], arrivals.start[rows], message[firsts], arrivals.start[firsts])
    op[rows] = pick(matches.op[firsts], found)

    for replies, requests, field in _REPLIES:
        rows = np.flatnonzero(is_any(arrivals.packet, *replies))
        asked = np.flatnonzero(is_any(transfers.packet, *requests))
        found = latest(
            combine(arrivals.worker[rows], getattr(arrivals, field)[rows]),
            arrivals.start[rows],
            combine(routes.worker[asked], getattr(transfers, field)[asked]),
            transfers.start[asked],
        )
        op[rows] = pick(cause.op[asked], found)

    if Packet.PUT in kinds:
        pairs = pair_packets(events, links, routes, (Packet.PUT,))
        op[pairs.came] = cause.op[pairs.sent]
    if Packet.STREAM in kinds:
        pairs = pair_packets(events, links, routes, (Packet.STREAM,))
        stream = combine(arrivals.worker[pairs.came], routes.worker[pairs.sent])
        op[pairs.came] = _oldest_stream_recv(events, op_routes, stream, arrivals.start[pairs.came])
    return op


def _oldest_stream_recv(
    events: Events, op_routes: OpRoutes, stream: np.ndarray, time: np.ndarray
) -> np.ndarray:
    """Receives on a stream end in order. With several streams between two workers, none is named."""
    ops = events.ops
    recvs = np.flatnonzero(ops.kind == Op.STREAM_RECV)
    theirs = combine(op_routes.worker[recvs], op_routes.to_worker[recvs])
    distinct, group = np.unique(theirs, return_inverse=True)
    alone = agreed(group, ops.object[recvs].astype(np.int64), len(distinct))[group] >= 0
    recvs, theirs = recvs[alone], theirs[alone]
    end = np.where(ops.end[recvs] < 0, _LONG_AFTER + ops.start[recvs], ops.end[recvs])
    op = pick(recvs, latest(stream, -time, theirs, -end))
    return np.where(pick(ops.start, op) <= time, op, NONE)


def directions(events: Events, routes: Routes) -> np.ndarray:
    """By transfer: codes into DIRECTIONS, for the calls of a device's transports."""
    transfers, names = events.transfers, events.names.transport
    if not any(name.endswith(("_copy", "_ipc")) for name in names):
        return nones(len(transfers), np.int8)
    local, remote = transfers.local_memory, transfers.remote_memory
    known = (local >= 0) & (remote >= 0)
    # These reach only a device's memory, from another's.
    ipc = np.isin(events.ifaces.transport, [code for name, code in names.items() if name.endswith("_ipc")])
    ipc = pick(ipc, routes.iface, False)
    # UCP stages by short calls only to pack or unpack a packet, which is in host memory.
    packing = (routes.kind == packets.KINDS.index("staging")) & (transfers.method == Method.SHORT)
    near, far = np.where(known, local != _HOST, ipc), np.where(known, remote != _HOST, True)
    codes = np.where(transfers.uct_op == UctOp.GET, far * np.int8(2) + near, near * np.int8(2) + far)
    return np.where(known | ipc | packing, codes, np.int8(NONE))


def memory_types(events: Events, routes: Routes, causes: Causes) -> np.ndarray:
    """By op. With UCX's cache of types off, as UCXX has it, only a copy shows that a buffer is a device's."""
    ops, transfers = events.ops, events.transfers
    rows = np.flatnonzero(transfers.remote_memory >= 0)
    rows = rows[routes.kind[rows] == packets.KINDS.index("staging")]
    op = causes.transfers.op[rows]
    own = (pick(ops.process, op) == transfers.process[rows]) & (pick(ops.memory, op, _HOST) == _UNSEEN)
    return updated(ops.memory, op[own], transfers.remote_memory[rows[own]].astype(ops.memory.dtype))
