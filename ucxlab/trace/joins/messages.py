"""Each send with its receive."""

from dataclasses import dataclass

import numpy as np

from ucxlab.trace.format.events import Events
from ucxlab.trace.format.table import Table, is_any, pick
from ucxlab.trace.format.vocabulary import (
    Op,
    Packet,
    UctOp,
)
from ucxlab.trace.joins import packets
from ucxlab.trace.joins.causes import Cause
from ucxlab.trace.joins.matching import Matches
from ucxlab.trace.joins.wire import Pairs


@dataclass(frozen=True)
class Messages(Table):
    send: np.ndarray
    recv: np.ndarray
    first: np.ndarray  # the transfer that announced it


def pair_ops(pairs: Pairs, cause: Cause, matches: Matches) -> Messages:
    messages = Messages(send=cause.op[pairs.sent], recv=matches.op[pairs.came], first=pairs.sent)
    return messages.take(np.flatnonzero((messages.send >= 0) & (messages.recv >= 0)))


def size_generic_sends(events: Events, cause: Cause, matches: Matches, messages: Messages) -> np.ndarray:
    """The bytes of each op. The probe cannot size a generic datatype, but its first packet or its receive tells."""
    ops, transfers = events.ops, events.transfers
    unsized = (matches.nbytes < 0) & is_any(ops.kind, Op.TAG_SEND, Op.AM_SEND, Op.STREAM_SEND, Op.PUT)
    if not unsized.any():
        return matches.nbytes
    nbytes = matches.nbytes.copy()
    rows = np.flatnonzero(pick(unsized, cause.op, False))
    op, packet = cause.op[rows], transfers.packet[rows]
    whole = is_any(packet, *packets.FIRST) & (packet != Packet.AM_FIRST)
    nbytes[op[whole]] = transfers.size[rows[whole]]
    pieces = (packet == Packet.STREAM) | ((transfers.uct_op[rows] == UctOp.PUT) & (ops.kind[op] == Op.PUT))
    header = np.where(packet == Packet.STREAM, 8, 0)
    pieces &= ops.status[op] == 0
    nbytes[op[pieces]] = 0
    np.add.at(nbytes, op[pieces], (transfers.nbytes[rows] - header)[pieces])
    left = nbytes[messages.send] < 0
    nbytes[messages.send[left]] = nbytes[messages.recv[left]]
    return nbytes
