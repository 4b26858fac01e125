"""What UCP's packets are for, and the protocol that each implies."""

import numpy as np

from ucxlab.trace.format.events import Transfers
from ucxlab.trace.format.table import NONE, is_any
from ucxlab.trace.format.vocabulary import (
    METHODS,
    Method,
    Op,
    Packet,
    UctOp,
)

#: A message is announced by exactly one of these.
TAG_FIRST = (Packet.EAGER_ONLY, Packet.EAGER_FIRST, Packet.SYNC_ONLY, Packet.SYNC_FIRST, Packet.RTS)
AM_FIRST = (Packet.AM_ONLY, Packet.AM_ONLY_REPLY, Packet.AM_FIRST, Packet.AM_RTS)
FIRST = (*TAG_FIRST, *AM_FIRST)
RTS = (Packet.RTS, Packet.AM_RTS, Packet.OTHER_RTS, Packet.OFFLOAD_RTS)

_PACKETS = {
    "eager": (
        *TAG_FIRST[:-1],
        *AM_FIRST[:-1],
        Packet.EAGER_MIDDLE,
        Packet.AM_MIDDLE,
        Packet.STREAM,
    ),
    "data": (Packet.DATA, Packet.PUT, Packet.GET_REPLY, Packet.ATOMIC_REQUEST, Packet.ATOMIC_REPLY),
    "rts": RTS,
    "rtr": (Packet.RTR,),
    "ats": (Packet.ATS,),
    "atp": (Packet.ATP,),
    "request": (Packet.GET_REQUEST,),
    "ack": (Packet.SYNC_ACK, Packet.OFFLOAD_SYNC_ACK, Packet.COMPLETION),
    "wireup": (Packet.WIREUP,),
}
KINDS = (*_PACKETS, "staging")


def kinds(transfers: Transfers, staging: np.ndarray) -> np.ndarray:
    """Codes into KINDS."""
    table = np.full(256, NONE, np.int8)
    for code, packets in enumerate(_PACKETS.values()):
        table[list(packets)] = code
    codes = table.take(transfers.packet)
    codes[is_any(transfers.uct_op, UctOp.PUT, UctOp.GET, UctOp.ATOMIC)] = KINDS.index("data")
    codes[(transfers.uct_op == UctOp.TAG) & (codes < 0)] = KINDS.index("eager")
    codes[staging] = KINDS.index("staging")
    return codes


def carry_payload(transfers: Transfers, kind: np.ndarray) -> np.ndarray:
    in_hardware = (transfers.packet == Packet.OFFLOAD_RTS) & (transfers.method == Method.ZCOPY)
    return (kind == KINDS.index("eager")) | (kind == KINDS.index("data")) | in_hardware


def implied_protocol(op: int, sync: int, uct_op: int, method_code: int, packet: int) -> str | None:
    """The name that UCX's own table gives to the protocol that makes such a transfer for such an op."""
    if method_code >= len(METHODS):
        return None
    method = METHODS[method_code]
    eager = "egrsnc" if sync else "egr"
    single = "short" if method == "short" else f"single/{method}"
    if uct_op == UctOp.PUT:
        return f"put/offload/{method}" if op == Op.PUT else f"rndv/put/{method}"
    if uct_op == UctOp.GET:
        return f"get/{method}" if op == Op.GET else f"rndv/get/{method}"
    if uct_op == UctOp.ATOMIC:
        return "amo/offload"
    if uct_op == UctOp.TAG and packet != Packet.OFFLOAD_RTS:
        return f"{eager}/offload/{method}"
    return {
        Packet.EAGER_ONLY: f"egr/{single}",
        Packet.EAGER_FIRST: f"egr/multi/{method}",
        Packet.EAGER_MIDDLE: f"{eager}/multi/{method}",
        Packet.SYNC_ONLY: f"egrsnc/multi/{method}",
        Packet.SYNC_FIRST: f"egrsnc/multi/{method}",
        Packet.AM_ONLY: f"am/egr/{single}",
        Packet.AM_ONLY_REPLY: f"am/egr/{single}/reply",
        Packet.AM_FIRST: f"am/egr/multi/{method}",
        Packet.AM_MIDDLE: f"am/egr/multi/{method}",
        Packet.STREAM: "stream/short" if method == "short" else f"stream/multi/{method}",
        Packet.RTS: "tag/rndv",
        Packet.AM_RTS: "am/rndv",
        Packet.OFFLOAD_RTS: "tag/rndv/offload" if method == "zcopy" else "tag/rndv/offload_sw",
        Packet.DATA: f"rndv/am/{method}",
        Packet.PUT: "put/am/bcopy",
        Packet.GET_REQUEST: "get/am/bcopy",
        Packet.ATOMIC_REQUEST: "amo/sw",
    }.get(packet)
