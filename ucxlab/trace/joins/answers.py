"""Which operation was served by what UCX did in answer to a packet."""

from dataclasses import replace

import numpy as np

from ucxlab.trace.format.events import Events
from ucxlab.trace.format.table import NONE, is_any, pick, updated
from ucxlab.trace.format.vocabulary import (
    Packet,
)
from ucxlab.trace.joins import packets
from ucxlab.trace.joins.causes import Cause, Causes, by_request, drop_stale, without_wireup
from ucxlab.trace.joins.keys import combine, latest
from ucxlab.trace.joins.links import Links
from ucxlab.trace.joins.matching import Matches
from ucxlab.trace.joins.routes import Routes
from ucxlab.trace.joins.sources import Sources

# An answer, what it answers, and the field of the header by which it quotes that packet's request id.
_ANSWERS = (
    ((Packet.ATS, Packet.RTR), packets.RTS, "id"),
    ((Packet.SYNC_ACK,), (Packet.SYNC_ONLY,), "id"),
    ((Packet.ATP, Packet.DATA), (Packet.RTR,), "label"),
)


def follow_arrivals(
    events: Events, links: Links, routes: Routes, causes: Causes, matches: Matches, sources: Sources
) -> Causes:
    """Gives what was done on a packet's arrival to the op that the packet was for."""
    transfers, arrivals = events.transfers, events.arrivals
    requests = np.flatnonzero(is_any(transfers.packet, *packets.RTS))
    replies = np.flatnonzero(arrivals.packet == Packet.RTR)
    found = latest(
        combine(arrivals.worker[replies], arrivals.id[replies]),
        arrivals.start[replies],
        combine(routes.worker[requests], transfers.id[requests]),
        transfers.start[requests],
    )
    arrival_op = updated(matches.op, replies, pick(causes.transfers.op[requests], found))
    source = updated(sources.of_arrival, replies, pick(routes.peer[requests], found))

    def followed(cause: Cause) -> Cause:
        rows = np.flatnonzero((cause.op < 0) & (cause.arrival >= 0))
        return replace(cause, op=updated(cause.op, rows, arrival_op[cause.arrival[rows]]))

    served, suspect = followed(causes.transfers).op, by_request(transfers)
    for answers, asked, field in _ANSWERS:
        rows = np.flatnonzero(is_any(transfers.packet, *answers) & (served < 0) & (routes.peer >= 0))
        questions = np.flatnonzero(is_any(arrivals.packet, *asked))
        found = latest(
            combine(routes.worker[rows], routes.peer[rows], getattr(transfers, field)[rows]),
            transfers.start[rows],
            combine(arrivals.worker[questions], source[questions], getattr(arrivals, field)[questions]),
            arrivals.start[questions],
        )
        served = updated(served, rows, pick(arrival_op[questions], found))
        suspect[rows] = False
    cause = drop_stale(events, replace(causes.transfers, op=served), suspect)
    cause = without_wireup(transfers, _follow_replies(events, links, routes, cause))
    return Causes(cause, followed(causes.registrations), followed(causes.binds), followed(causes.mapped))


def _follow_replies(events: Events, links: Links, routes: Routes, cause: Cause) -> Cause:
    """The target's reply to an emulated get or atomic serves the op of the process that asked."""
    transfers = events.transfers
    replies = np.flatnonzero(is_any(transfers.packet, Packet.GET_REPLY, Packet.ATOMIC_REPLY))
    if not len(replies):
        return cause
    asked = np.flatnonzero(is_any(transfers.packet, Packet.GET_REQUEST, Packet.ATOMIC_REQUEST))
    to_worker = pick(links.to_worker, routes.endpoint)
    found = latest(
        combine(to_worker[replies], routes.worker[replies], transfers.id[replies]),
        transfers.start[replies],
        combine(routes.worker[asked], to_worker[asked], transfers.id[asked]),
        transfers.start[asked],
    )
    op = pick(cause.op[asked], found)
    end = pick(events.ops.end, op)
    doubtful = (to_worker[replies] < 0) | ((end >= 0) & (end < transfers.start[replies]))
    return replace(cause, op=updated(cause.op, replies, np.where(doubtful, NONE, op)))
