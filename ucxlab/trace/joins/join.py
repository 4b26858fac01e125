"""Joins the layers of each process, and the two ends of each message, in the order that the steps need."""

from dataclasses import dataclass

import numpy as np

from ucxlab.trace.format.events import Events
from ucxlab.trace.format.layout import C
from ucxlab.trace.format.table import NONE, Table, is_any, nones, pick
from ucxlab.trace.joins import causes, clocks, matching, packets, protocols, routes, wire
from ucxlab.trace.joins.keys import fill
from ucxlab.trace.joins.segments import place_segments


@dataclass
class Joined:
    events: Events
    segments: Table
    messages: Table  # `send` and `recv` ops, and the `first` transfer


def join(events: Events) -> Joined:
    """Adds columns to the tables of `events`, which it takes over."""
    ops, transfers, arrivals = events.ops, events.transfers, events.arrivals
    routes.route_transfers(events)
    transfers.kind = packets.kinds(transfers, events.endpoints)
    clocks.align(events)
    binds = causes.follow_requests(events)
    transfers.op[transfers.packet == C.PACKET_WIREUP] = NONE
    routes.route_ops(events)
    causes.follow_send_order(events)

    matching.match(events)
    sent, came = wire.pair_packets(events, (*packets.TAG_FIRST, *packets.AM_FIRST))
    arrivals.peer = nones(len(arrivals))
    arrivals.peer[came] = transfers.process[sent]
    fill(ops.peer, pick(arrivals.peer, ops.arrival))
    routes.name_mpi_sources(events)

    mapped = events.marks_of(C.MARK_MAPPED)
    causes.follow_arrivals(events, binds, mapped, events.registrations)
    segments = place_segments(events, mapped)
    protocols.name_protocols(events, binds, mapped, segments)

    messages = Table(send=transfers.op[sent], recv=arrivals.op[came], first=sent)
    messages = messages.take(np.flatnonzero((messages.send >= 0) & (messages.recv >= 0)))
    protocols.share_protocols(ops, messages.send, messages.recv)
    _size_generic_sends(events, messages)
    return Joined(events, segments, messages)


def _size_generic_sends(events: Events, messages: Table) -> None:
    """The probe cannot size a generic datatype, but its first packet or its receive tells."""
    ops, transfers = events.ops, events.transfers
    unsized = (ops.nbytes < 0) & is_any(ops.kind, C.OP_TAG_SEND, C.OP_AM_SEND, C.OP_STREAM_SEND, C.OP_PUT)
    if not unsized.any():
        return
    rows = np.flatnonzero(pick(unsized, transfers.op, False))
    op, packet = transfers.op[rows], transfers.packet[rows]
    whole = is_any(packet, *packets.TAG_FIRST, *packets.AM_FIRST) & (packet != C.PACKET_AM_FIRST)
    ops.nbytes[op[whole]] = transfers.size[rows[whole]]
    pieces = (packet == C.PACKET_STREAM) | (
        (transfers.uct_op[rows] == C.UOP_PUT) & (ops.kind[op] == C.OP_PUT)
    )
    header = np.where(packet == C.PACKET_STREAM, 8, 0)
    pieces &= ops.status[op] == 0
    ops.nbytes[op[pieces]] = 0
    np.add.at(ops.nbytes, op[pieces], (transfers.nbytes[rows] - header)[pieces])
    left = ops.nbytes[messages.send] < 0
    ops.nbytes[messages.send[left]] = ops.nbytes[messages.recv[left]]
