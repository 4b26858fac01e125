"""Pairs packets that left with packets that arrived. A pair that is not certain is not made."""

import numpy as np
import pandas as pd

from ucxlab.trace.format.events import Events
from ucxlab.trace.format.layout import C
from ucxlab.trace.format.table import NONE, Table, is_any, is_sorted, pick
from ucxlab.trace.joins.keys import Queues, agreed, combine, line_up, mixed_blocks

# The counter may be read a little before or after the memory accesses around it.
SLACK_NS = 1000
# All senders write to one queue, so packets arrive in the order in which they were sent.
_ONE_QUEUE = ("self", "posix", "sysv", "xpmem")
_WITHOUT_ID = (C.PACKET_EAGER_ONLY, C.PACKET_AM_ONLY, C.PACKET_AM_ONLY_REPLY, C.PACKET_AM_FIRST)


def pair_packets(events: Events, packets: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Rows of transfers, and of their arrivals. Equal packets from one endpoint arrive in order."""
    transfers, arrivals = events.transfers, events.arrivals
    to_iface = pick(events.endpoints.to_iface, transfers.endpoint)
    sent = np.flatnonzero(is_any(transfers.packet, *packets) & (to_iface >= 0))
    if not is_sorted(start := transfers.start[sent]):
        sent = sent[np.argsort(start, kind="stable")]
    came = np.flatnonzero(is_any(arrivals.packet, *packets))
    sent_keys, came_keys = _key(transfers, to_iface)[sent], _key(arrivals, arrivals.iface)[came]
    pairs = _pair(events, to_iface, sent, sent_keys, came, came_keys)
    over_tcp = pick(_on(events, ("tcp",)), arrivals.iface[came], False)
    if len(pairs[1]) == len(came) or not over_tcp.any():
        return pairs

    # The pairs so far show whose each socket is, and that tells equal packets of different senders apart.
    socket, distinct = pd.factorize(combine(arrivals.iface, arrivals.socket))
    source = agreed(socket[pairs[1]], transfers.endpoint[pairs[0]], len(distinct))[socket[came]]
    known = over_tcp & (source >= 0)
    more = _pair(
        events,
        to_iface,
        sent,
        combine(sent_keys, transfers.endpoint[sent]),
        came[known],
        combine(came_keys, source)[known],
    )
    new = ~np.isin(more[0], pairs[0]) & ~np.isin(more[1], pairs[1])
    return np.concatenate([pairs[0], more[0][new]]), np.concatenate([pairs[1], more[1][new]])


def _pair(
    events: Events,
    to_iface: np.ndarray,
    sent: np.ndarray,
    sent_keys: np.ndarray,
    came: np.ndarray,
    came_keys: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    transfers, arrivals = events.transfers, events.arrivals
    queues = line_up(sent_keys, came_keys)
    sent, came = sent[queues.left], pick(came, queues.right)

    processes = events.processes
    sender, receiver = transfers.process[sent], transfers.peer[sent]
    left_at, came_at = transfers.start[sent], pick(arrivals.start, came)
    one_clock = ~queues.anywhere(processes.clock[sender] != processes.clock[receiver])
    doubtful = one_clock & (came >= 0) & (came_at < left_at - SLACK_NS)
    source = transfers.endpoint[sent]
    # A packet that was under way when the trace began shifts the rest, unless its id cannot be in use twice.
    may_lag = is_any(transfers.packet[sent], *_WITHOUT_ID) & ~_on(events, ("self",))[to_iface[sent]]
    if processes.cut.any():
        doubtful |= may_lag & processes.cut[sender]
    if queues.surplus.any():
        surplus = queues.surplus[queues.group]
        # More arrived than left: some came from outside the trace. Fewer: the first may have come too early.
        doubtful |= (surplus > 0) & (processes.whole[sender] | processes.cut[sender])
        doubtful |= (surplus < 0) & (left_at < processes.start[receiver])
        doubtful |= (surplus != 0) & may_lag & ((events.endpoints.flags[source] & C.OBJECT_EARLIER) != 0)
    doubtful = queues.anywhere(doubtful)

    if (~queues.first[1:] & (source[1:] != source[:-1])).any():
        doubtful |= _overtaking(events, queues, sent, came_at, to_iface[sent], one_clock)
    good = (came >= 0) & ~doubtful
    return sent[good], came[good]


def _on(events: Events, transports: tuple[str, ...]) -> np.ndarray:
    names = events.names["transport"]
    return np.isin(events.ifaces.transport, [names[name] for name in transports if name in names])


def _key(packets: Table, iface: np.ndarray) -> np.ndarray:
    # The id in an active message's footer is read on arrival only.
    id = np.where(packets.packet == C.PACKET_AM_FIRST, np.uint32(0), packets.id)
    nbytes = np.where(packets.packet == C.PACKET_AM_FIRST, 0, packets.size)
    return combine(
        (iface.astype(np.int64) << 40) + (id.astype(np.int64) << 8) + packets.packet, packets.label, nbytes
    )


def _overtaking(
    events: Events,
    queues: Queues,
    sent: np.ndarray,
    came_at: np.ndarray,
    to_iface: np.ndarray,
    one_clock: np.ndarray,
) -> np.ndarray:
    """Flags equal packets from different senders that were under way together: an eager header names no sender."""
    transfers = events.transfers
    never = np.iinfo(np.int64).max - SLACK_NS
    settled_at = np.where(came_at == NONE, never, came_at)
    one_queue = _on(events, _ONE_QUEUE)[to_iface]
    posted = transfers.posted[sent]
    queued_at = queues.running_max(np.where(posted == NONE, never, posted))
    settled_at = np.where(one_queue, np.minimum(settled_at, queued_at), settled_at)
    opens = queues.first.copy()
    opens[1:] |= one_clock[1:] & (settled_at[:-1] + SLACK_NS < transfers.start[sent[1:]])
    return mixed_blocks(opens, transfers.endpoint[sent])
