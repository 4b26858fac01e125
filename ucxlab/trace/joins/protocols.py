"""The protocol and the transport of each operation."""

import numpy as np
import pandas as pd

from ucxlab.trace.format.events import Events
from ucxlab.trace.format.layout import C
from ucxlab.trace.format.table import NONE, Table, is_any, nones, pick
from ucxlab.trace.joins import packets
from ucxlab.trace.joins.keys import fill


def name_protocols(events: Events, binds: Table, mapped: Table, segments: Table) -> None:
    """Adds `protocol`, `derived`, `transport`, `fragments` and `segments` to ops, each from its own end."""
    ops, transfers, names = events.ops, events.transfers, events.names["protocol"]
    ops.protocol, ops.derived = nones(len(ops), np.int16), np.zeros(len(ops), bool)
    ops.transport = nones(len(ops))
    served = transfers.op >= 0
    payload = packets.carry_payload(transfers, transfers.kind) & served
    transport = pick(events.ifaces.transport, transfers.iface)

    # From the weakest evidence to the strongest, each replacing the last.
    started = (binds.op >= 0) & (binds.protocol >= 0) & (binds.protocol != names.get("reconfig", NONE))
    ops.protocol[binds.op[started]] = binds.protocol[started]
    asks = served & is_any(transfers.packet, *packets.RTS, C.PACKET_GET_REQUEST)
    for rows in (np.flatnonzero(asks), np.flatnonzero(payload)):
        op, protocol = transfers.op[rows], transfers.protocol[rows]
        unseen = protocol < 0
        protocol[unseen] = _implied(events, rows[unseen])
        named = protocol >= 0
        ops.protocol[op[named]], ops.derived[op[named]] = protocol[named], unseen[named]

    # The reply to an emulated get comes back the way that its request went.
    emulated = served & (transfers.packet == C.PACKET_GET_REQUEST)
    ops.transport[transfers.op[emulated]] = transport[emulated]
    _carrier(ops, transfers.op[payload], transport[payload], transfers.nbytes[payload])
    ops.fragments = np.bincount(transfers.op[payload], minlength=len(ops)).astype(np.int32)
    ops.segments = np.bincount(segments.op[segments.op >= 0], minlength=len(ops)).astype(np.int32)

    mapped = mapped.take(np.flatnonzero(mapped.op >= 0))
    if len(mapped):
        ops.derived[mapped.op] = mapped.protocol < 0
        ops.protocol[mapped.op] = np.where(mapped.protocol < 0, names["rndv/rkey_ptr"], mapped.protocol)
    _by_arrival(events, mapped)


def _implied(events: Events, rows: np.ndarray) -> np.ndarray:
    ops, transfers = events.ops, events.transfers
    op = transfers.op[rows]
    # Five bytes, viewed as one number, so that each distinct case is named once.
    facts = np.zeros((len(rows), 8), np.uint8)
    columns = (ops.kind[op], ops.flags[op] & C.OP_SYNC, transfers.uct_op[rows], transfers.method[rows])
    for place, column in enumerate((*columns, transfers.packet[rows])):
        facts[:, place] = column
    codes, cases = pd.factorize(facts.view(np.uint64)[:, 0])
    found = (packets.implied_protocol(*case[:5]) for case in cases.view(np.uint8).reshape(-1, 8).tolist())
    return np.array([events.names["protocol"][name] if name else NONE for name in found], np.int16)[codes]


def _carrier(ops: Table, op: np.ndarray, transport: np.ndarray, nbytes: np.ndarray) -> None:
    ops.transport[op] = transport
    split = np.isin(op, op[ops.transport[op] != transport])
    if split.any():
        shares = pd.Series(nbytes[split]).groupby([op[split], transport[split]]).sum().sort_values()
        ops.transport[shares.index.get_level_values(0)] = shares.index.get_level_values(1)


def _by_arrival(events: Events, mapped: Table) -> None:
    """An eager message is carried by the interface that it arrives on."""
    ops, arrivals = events.ops, events.arrivals
    transport = pick(events.ifaces.transport, arrivals.iface)
    own = events.names["transport"].get("self", NONE)
    # rkey_ptr maps through self, or between processes through xpmem, which may not be the lane of the RTS.
    through = pick(transport, ops.arrival[mapped.op])
    ops.transport[mapped.op] = np.where(through == own, own, events.names["transport"].get("xpmem", NONE))
    transport[is_any(arrivals.packet, *packets.RTS)] = NONE
    fill(ops.transport, pick(transport, ops.arrival))


def share_protocols(ops: Table, send: np.ndarray, recv: np.ndarray) -> None:
    """Both ends of a message get the protocol and transport of the end that moved the data."""
    receiver_moved = (ops.fragments[recv] > 0) | (ops.segments[recv] > 0) | (ops.protocol[recv] >= 0)
    mover = np.where((ops.fragments[send] == 0) & receiver_moved, recv, send)
    for column in (ops.protocol, ops.derived, ops.transport):
        column[send] = column[recv] = column[mover]
