"""Pairs packets that left with packets that arrived. A pair that is not certain is not made."""

from dataclasses import dataclass

import numpy as np

from ucxlab.trace.format.events import Arrivals, Events, Transfers
from ucxlab.trace.format.table import NONE, Table, is_any, is_sorted, pick, updated
from ucxlab.trace.format.vocabulary import (
    Mark,
    ObjectFlag,
    Packet,
)
from ucxlab.trace.joins.anchors import anchor_packets
from ucxlab.trace.joins.keys import Queues, combine, latest, line_up, look_up
from ucxlab.trace.joins.links import Links
from ucxlab.trace.joins.routes import Routes

# The counter may be read a little before or after the memory accesses around it.
SLACK_NS = 1000
# All senders write to one queue, so packets arrive in the order in which they were sent.
_ONE_QUEUE = ("self", "posix", "sysv", "xpmem")
WITHOUT_ID = (
    Packet.EAGER_ONLY,
    Packet.AM_ONLY,
    Packet.AM_ONLY_REPLY,
    Packet.AM_FIRST,
    Packet.PUT,
    Packet.STREAM,
)


@dataclass(frozen=True)
class Pairs(Table):
    sent: np.ndarray  # a transfer
    came: np.ndarray  # its arrival


def pair_packets(events: Events, links: Links, routes: Routes, wanted: tuple[int, ...]) -> Pairs:
    """Pairs the packets of the `wanted` kinds. Equal packets from one endpoint arrive in order."""
    transfers, arrivals = events.transfers, events.arrivals
    to_iface = pick(links.to_iface, routes.endpoint)
    sent_keys, came_keys = packet_key(transfers, to_iface), packet_key(arrivals, arrivals.iface)
    sent, came = is_any(transfers.packet, *wanted) & (to_iface >= 0), is_any(arrivals.packet, *wanted)
    exact = np.zeros(len(events.ifaces), bool)
    # A send that was killed inside its call may have arrived, and left no transfer.
    if events.processes.cut.any() or (events.ops.posted < 0).any():
        anchors = anchor_packets(events, links, routes.endpoint, sent_keys, came_keys)
        sent, came, exact = sent & anchors.sent, came & anchors.came, anchors.exact
    sent, came = np.flatnonzero(sent), np.flatnonzero(came)
    if not is_sorted(start := transfers.start[sent]):
        sent = sent[np.argsort(start, kind="stable")]
    sent_keys, came_keys = sent_keys[sent], came_keys[came]
    pairs = _pair(events, routes, to_iface, exact, sent, sent_keys, came, came_keys)
    over_tcp = pick(on_transports(events, ("tcp",)), arrivals.iface[came], False)
    if len(pairs) == len(came) or not over_tcp.any():
        return pairs

    # The socket that a packet was read from tells equal packets of different senders apart.
    def with_sources(pairs: Pairs, of_sent: np.ndarray, of_came: np.ndarray) -> Pairs:
        known = over_tcp & (of_came >= 0)
        keys = combine(came_keys, of_came)[known]
        more = _pair(events, routes, to_iface, exact, sent, combine(sent_keys, of_sent), came[known], keys)
        new = ~np.isin(more.sent, pairs.sent) & ~np.isin(more.came, pairs.came)
        return Pairs(
            np.concatenate([pairs.sent, more.sent[new]]), np.concatenate([pairs.came, more.came[new]])
        )

    use, from_iface = _socket_uses(events, links)
    if (from_iface >= 0).any():
        pairs = with_sources(pairs, routes.iface[sent], pick(from_iface, use[came]))
    if len(pairs) == len(came):
        return pairs
    # Where the connection was not seen being made, or leads from one of several endpoints, the pairs so far tell.
    socket = combine(arrivals.iface, arrivals.socket, use)
    return with_sources(
        pairs, routes.endpoint[sent], look_up(socket[came], socket[pairs.came], routes.endpoint[pairs.sent])
    )


def _socket_uses(events: Events, links: Links) -> tuple[np.ndarray, np.ndarray]:
    """The use of a descriptor that each arrival came by, and the interface at each use's far end."""
    arrivals, endpoints = events.arrivals, events.endpoints
    sockets, dialed = events.marks.of(Mark.SOCKET), events.marks.of(Mark.DIALED)
    dialer = latest(
        combine(dialed.process, dialed.origin),
        dialed.start,
        combine(endpoints.process, endpoints.key),
        endpoints.start,
    )
    # A connection's name is made of addresses and ports, which other hosts and later connections may repeat.
    name = combine(sockets.process, sockets.value)
    accepted_from = look_up(
        name, combine(pick(links.peer, dialer), dialed.value), pick(endpoints.iface, dialer)
    )
    dialed_to = look_up(name, combine(dialed.process, dialed.value), pick(links.to_iface, dialer))
    use = latest(
        combine(arrivals.process, arrivals.socket),
        arrivals.start,
        combine(sockets.process, sockets.origin),
        sockets.start,
    )
    return use, np.where(sockets.detail != 0, accepted_from, dialed_to)


def _pair(
    events: Events,
    routes: Routes,
    to_iface: np.ndarray,
    exact: np.ndarray,
    sent: np.ndarray,
    sent_keys: np.ndarray,
    came: np.ndarray,
    came_keys: np.ndarray,
) -> Pairs:
    transfers, arrivals = events.transfers, events.arrivals
    queues = line_up(sent_keys, came_keys)
    sent, came = sent[queues.left], pick(came, queues.right)

    processes = events.processes
    sender, receiver = transfers.process[sent], routes.peer[sent]
    left_at, came_at = transfers.start[sent], pick(arrivals.start, came)
    one_clock = ~queues.anywhere(processes.clock.take(sender) != processes.clock.take(receiver))
    doubtful = one_clock & (came >= 0) & (came_at < left_at - SLACK_NS)
    source = routes.endpoint[sent]
    # A packet that was under way when the trace began shifts the rest, unless its id cannot be in use twice.
    target = to_iface.take(sent)
    may_lag = is_any(transfers.packet.take(sent), *WITHOUT_ID) & ~pick(
        on_transports(events, ("self",)), target
    )
    unanchored = ~pick(exact, target)
    may_lag &= unanchored
    if processes.cut.any():
        doubtful |= may_lag & processes.cut[sender]
    if queues.surplus.any() and not events.more:
        surplus = queues.surplus[queues.group]
        # More arrived than left: some came from outside the trace. Fewer: the first may have come too early.
        doubtful |= (surplus > 0) & (processes.whole[sender] | processes.cut[sender])
        doubtful |= (surplus < 0) & unanchored & (left_at < processes.start[receiver])
        doubtful |= (surplus != 0) & may_lag & ((events.endpoints.flags[source] & ObjectFlag.EARLIER) != 0)
    doubtful = queues.anywhere(doubtful)

    if (~queues.first[1:] & (source[1:] != source[:-1])).any():
        doubtful |= _overtaking(events, routes, queues, sent, came_at, target, one_clock)
    good = (came >= 0) & ~doubtful
    return Pairs(sent[good], came[good])


def on_transports(events: Events, transports: tuple[str, ...]) -> np.ndarray:
    names = events.names.transport
    return np.isin(events.ifaces.transport, [names[name] for name in transports if name in names])


def packet_key(header: Transfers | Arrivals, iface: np.ndarray) -> np.ndarray:
    # The id in an active message's footer is read on arrival only.
    footed = np.flatnonzero(header.packet == Packet.AM_FIRST)
    id, nbytes = updated(header.id, footed, 0), updated(header.size, footed, 0)
    return combine(
        (iface.astype(np.int64) << 40) + (id.astype(np.int64) << 8) + header.packet, header.label, nbytes
    )


def _overtaking(
    events: Events,
    routes: Routes,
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
    one_queue = on_transports(events, _ONE_QUEUE)[to_iface]
    posted = transfers.posted[sent]
    queued_at = queues.running_max(np.where(posted == NONE, never, posted))
    settled_at = np.where(one_queue, np.minimum(settled_at, queued_at), settled_at)
    opens = queues.first.copy()
    opens[1:] |= one_clock[1:] & (settled_at[:-1] + SLACK_NS < transfers.start[sent[1:]])
    # What had settled before a second sender began is certain. All that follows in the block is not.
    source, block = routes.endpoint[sent], np.cumsum(opens)
    changes = np.flatnonzero(~opens[1:] & (source[1:] != source[:-1]))[::-1] + 1
    mixed_at = np.full(len(sent) + 1, np.iinfo(np.int64).max)
    mixed_at[block[changes]] = np.where(one_clock[changes], transfers.start[sent[changes]] - SLACK_NS, NONE)
    mixed_at = mixed_at[block]
    return (settled_at >= mixed_at) | (transfers.start[sent] >= mixed_at)
