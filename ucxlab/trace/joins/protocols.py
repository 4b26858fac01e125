"""The protocol and the transport of each operation."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from ucxlab.trace.format.events import Codes, Events
from ucxlab.trace.format.table import NONE, filled, is_any, nones, pick
from ucxlab.trace.format.vocabulary import (
    Mark,
    OpFlag,
    Packet,
)
from ucxlab.trace.joins import packets
from ucxlab.trace.joins.causes import Causes
from ucxlab.trace.joins.matching import Matches
from ucxlab.trace.joins.messages import Messages
from ucxlab.trace.joins.routes import Routes
from ucxlab.trace.joins.segments import Segments


@dataclass(frozen=True)
class Protocols:
    names: Codes  # of protocols: the events' own, and those that were derived
    # By op.
    protocol: np.ndarray
    derived: np.ndarray
    transport: np.ndarray
    fragments: np.ndarray
    segments: np.ndarray


def name_protocols(
    events: Events, routes: Routes, causes: Causes, matches: Matches, segments: Segments, messages: Messages
) -> Protocols:
    """Both ends of a message get the protocol and transport of the end that moved the data."""
    count, served = len(events.ops), causes.transfers.op
    payload = packets.carry_payload(events.transfers, routes.kind)
    if "rndv/rkey_ptr/mtype" in events.names.protocol:
        # It has no hop on a wire: the sender stages straight into a buffer that the receiver shares with it.
        staged = routes.kind == packets.KINDS.index("staging")
        payload |= staged & (events.transfers.protocol == events.names.protocol["rndv/rkey_ptr/mtype"])
    payload &= served >= 0
    names, protocol, derived = _protocols(events, causes, payload)
    transport = _transports(events, routes, causes, matches, payload)
    fragments = np.bincount(served[payload], minlength=count).astype(np.int32)
    copies = np.bincount(segments.op[segments.op >= 0], minlength=count).astype(np.int32)

    # numpy would convert them for each use.
    send, recv = messages.send.astype(np.intp), messages.recv.astype(np.intp)
    receiver_moved = (fragments[recv] > 0) | (copies[recv] > 0) | (protocol[recv] >= 0)
    mover = np.where((fragments[send] == 0) & receiver_moved, recv, send)
    for column in (protocol, derived, transport):
        column[send] = column[recv] = column.take(mover)
    return Protocols(names, protocol, derived, transport, fragments, copies)


def _protocols(events: Events, causes: Causes, payload: np.ndarray) -> tuple[Codes, np.ndarray, np.ndarray]:
    """Each op's own end's, from the weakest evidence to the strongest, each replacing the last."""
    transfers, served, names = events.transfers, causes.transfers.op, Codes(events.names.protocol)
    protocol, derived = nones(len(events.ops), np.int16), np.zeros(len(events.ops), bool)

    op, seen = causes.binds.op, events.marks.of(Mark.BIND).protocol
    started = (op >= 0) & (seen >= 0) & (seen != names.get("reconfig", NONE))
    protocol[op[started]] = seen[started]

    asks = (served >= 0) & is_any(transfers.packet, *packets.RTS, Packet.GET_REQUEST)
    for rows in (np.flatnonzero(asks), np.flatnonzero(payload)):
        op, seen = served[rows], transfers.protocol[rows]
        unseen = seen < 0
        implied, case = _implied(events, rows[unseen], op[unseen])
        seen[unseen] = np.array([names.code(name) if name else NONE for name in implied], np.int16)[case]
        named = seen >= 0
        protocol[op[named]], derived[op[named]] = seen[named], unseen[named]

    known = causes.mapped.op >= 0
    op, seen = causes.mapped.op[known], events.marks.of(Mark.MAPPED).protocol[known]
    protocol[op], derived[op] = np.where(seen < 0, names.code("rndv/rkey_ptr"), seen), seen < 0
    return names, protocol, derived


def _implied(events: Events, rows: np.ndarray, op: np.ndarray) -> tuple[list[str | None], np.ndarray]:
    """The protocols that some transfers imply, and each transfer's place among them."""
    ops, transfers = events.ops, events.transfers
    # Five bytes, viewed as one number, so that each distinct case is named once.
    facts = np.zeros((len(rows), 8), np.uint8)
    columns = (ops.kind[op], ops.flags[op] & OpFlag.SYNC, transfers.uct_op[rows], transfers.method[rows])
    for place, column in enumerate((*columns, transfers.packet[rows])):
        facts[:, place] = column
    codes, cases = pd.factorize(facts.view(np.uint64)[:, 0])
    return [
        packets.implied_protocol(*case[:5]) for case in cases.view(np.uint8).reshape(-1, 8).tolist()
    ], codes


def _transports(
    events: Events, routes: Routes, causes: Causes, matches: Matches, payload: np.ndarray
) -> np.ndarray:
    transfers, arrivals, served = events.transfers, events.arrivals, causes.transfers.op
    carrier, left_on = nones(len(events.ops)), pick(events.ifaces.transport, routes.iface)
    # The reply to an emulated get comes back the way that its request went.
    emulated = (served >= 0) & (transfers.packet == Packet.GET_REQUEST)
    carrier[served[emulated]] = left_on[emulated]

    op, left_on = served[payload], left_on[payload]
    carrier[op] = left_on
    split = np.isin(op, op[carrier[op] != left_on])
    if split.any():
        nbytes = pd.Series(transfers.nbytes[payload][split])
        shares = nbytes.groupby([op[split], left_on[split]]).sum().sort_values()
        carrier[shares.index.get_level_values(0)] = shares.index.get_level_values(1)

    # rkey_ptr maps through self, or between processes through xpmem, which may not be the lane of the RTS.
    came_on, mapped = pick(events.ifaces.transport, arrivals.iface), causes.mapped.op[causes.mapped.op >= 0]
    own, xpmem = (events.names.transport.get(name, NONE) for name in ("self", "xpmem"))
    carrier[mapped] = np.where(pick(came_on, matches.arrival[mapped]) == own, own, xpmem)
    # An eager message is carried by the interface that it arrives on.
    came_on[is_any(arrivals.packet, *packets.RTS)] = NONE
    return filled(carrier, pick(came_on, matches.arrival))
