"""What UCP's packets are for, and the protocol that each implies."""

import numpy as np

from ucxlab.trace.format.layout import C
from ucxlab.trace.format.table import NONE, Table, is_any, pick

#: A message is announced by exactly one of these.
TAG_FIRST = (C.PACKET_EAGER_ONLY, C.PACKET_EAGER_FIRST, C.PACKET_SYNC_ONLY, C.PACKET_SYNC_FIRST, C.PACKET_RTS)
AM_FIRST = (C.PACKET_AM_ONLY, C.PACKET_AM_ONLY_REPLY, C.PACKET_AM_FIRST, C.PACKET_AM_RTS)
RTS = (C.PACKET_RTS, C.PACKET_AM_RTS, C.PACKET_OTHER_RTS, C.PACKET_OFFLOAD_RTS)

_PACKETS = {
    "eager": (
        *TAG_FIRST[:-1],
        *AM_FIRST[:-1],
        C.PACKET_EAGER_MIDDLE,
        C.PACKET_AM_MIDDLE,
        C.PACKET_STREAM,
    ),
    "data": (C.PACKET_DATA, C.PACKET_PUT, C.PACKET_GET_REPLY, C.PACKET_ATOMIC_REQUEST, C.PACKET_ATOMIC_REPLY),
    "rts": RTS,
    "rtr": (C.PACKET_RTR,),
    "ats": (C.PACKET_ATS,),
    "atp": (C.PACKET_ATP,),
    "request": (C.PACKET_GET_REQUEST,),
    "ack": (C.PACKET_SYNC_ACK, C.PACKET_OFFLOAD_SYNC_ACK, C.PACKET_COMPLETION),
    "wireup": (C.PACKET_WIREUP,),
}
KINDS = (*_PACKETS, "staging")
OPS = (
    "tag_send",
    "tag_recv",
    "am_send",
    "am_recv",
    "stream_send",
    "stream_recv",
    "put",
    "get",
    "atomic",
    "flush",
)
UCT_OPS = ("am", "put", "get", "atomic", "tag")
METHODS = ("short", "bcopy", "zcopy")


def kinds(transfers: Table, endpoints: Table) -> np.ndarray:
    """Codes into KINDS."""
    table = np.full(256, NONE, np.int8)
    for code, packets in enumerate(_PACKETS.values()):
        table[list(packets)] = code
    codes = table.take(transfers.packet)
    codes[is_any(transfers.uct_op, C.UOP_PUT, C.UOP_GET, C.UOP_ATOMIC)] = KINDS.index("data")
    codes[(transfers.uct_op == C.UOP_TAG) & (codes < 0)] = KINDS.index("eager")
    codes[pick((endpoints.flags & C.OBJECT_STAGING) != 0, transfers.endpoint, False)] = KINDS.index("staging")
    return codes


def carry_payload(transfers: Table, kind: np.ndarray) -> np.ndarray:
    in_hardware = (transfers.packet == C.PACKET_OFFLOAD_RTS) & (transfers.method == C.METHOD_ZCOPY)
    return (kind == KINDS.index("eager")) | (kind == KINDS.index("data")) | in_hardware


def implied_protocol(op: int, sync: int, uct_op: int, method_code: int, packet: int) -> str | None:
    """The name that UCX's own table gives to the protocol that makes such a transfer for such an op."""
    if method_code >= len(METHODS):
        return None
    method = METHODS[method_code]
    eager = "egrsnc" if sync else "egr"
    single = "short" if method == "short" else f"single/{method}"
    if uct_op == C.UOP_PUT:
        return f"put/offload/{method}" if op == C.OP_PUT else f"rndv/put/{method}"
    if uct_op == C.UOP_GET:
        return f"get/{method}" if op == C.OP_GET else f"rndv/get/{method}"
    if uct_op == C.UOP_ATOMIC:
        return "amo/offload"
    if uct_op == C.UOP_TAG and packet != C.PACKET_OFFLOAD_RTS:
        return f"{eager}/offload/{method}"
    return {
        C.PACKET_EAGER_ONLY: f"egr/{single}",
        C.PACKET_EAGER_FIRST: f"egr/multi/{method}",
        C.PACKET_EAGER_MIDDLE: f"{eager}/multi/{method}",
        C.PACKET_SYNC_ONLY: f"egrsnc/multi/{method}",
        C.PACKET_SYNC_FIRST: f"egrsnc/multi/{method}",
        C.PACKET_AM_ONLY: f"am/egr/{single}",
        C.PACKET_AM_ONLY_REPLY: f"am/egr/{single}/reply",
        C.PACKET_AM_FIRST: f"am/egr/multi/{method}",
        C.PACKET_AM_MIDDLE: f"am/egr/multi/{method}",
        C.PACKET_STREAM: "stream/short" if method == "short" else f"stream/multi/{method}",
        C.PACKET_RTS: "tag/rndv",
        C.PACKET_AM_RTS: "am/rndv",
        C.PACKET_OFFLOAD_RTS: "tag/rndv/offload" if method == "zcopy" else "tag/rndv/offload_sw",
        C.PACKET_DATA: f"rndv/am/{method}",
        C.PACKET_PUT: "put/am/bcopy",
        C.PACKET_GET_REQUEST: "get/am/bcopy",
        C.PACKET_ATOMIC_REQUEST: "amo/sw",
    }.get(packet)
