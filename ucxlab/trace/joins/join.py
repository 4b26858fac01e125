"""The stages in order. Each is a function of the events and of what earlier stages gave.

`link_endpoints` needs the objects of the whole run, which are few. The stages of `join_process` need besides
only one process's events. Those of `join_receiver` need also the sends and transfers that were aimed at it.
Given the events of many processes, each stage does them all at once.
"""

import functools
from dataclasses import dataclass, replace

import numpy as np

from ucxlab.trace.format.events import Events
from ucxlab.trace.joins.answers import follow_arrivals
from ucxlab.trace.joins.calls import CallLinks, link_calls
from ucxlab.trace.joins.causes import Causes, follow_requests, follow_send_order
from ucxlab.trace.joins.links import Links, link_endpoints
from ucxlab.trace.joins.matching import Matches, match_receives
from ucxlab.trace.joins.messages import Messages, pair_ops, size_generic_sends
from ucxlab.trace.joins.packets import FIRST
from ucxlab.trace.joins.protocols import Protocols, name_protocols
from ucxlab.trace.joins.routes import OpRoutes, Routes, route_ops, route_transfers
from ucxlab.trace.joins.segments import Segments, place_segments
from ucxlab.trace.joins.sources import name_sources
from ucxlab.trace.joins.staging import follow_copies
from ucxlab.trace.joins.wire import Pairs, pair_packets


@dataclass(frozen=True)
class Local:
    """What a process's own events tell."""

    routes: Routes
    causes: Causes
    op_routes: OpRoutes
    control_peer: np.ndarray


@dataclass(frozen=True)
class Joined:
    """All that the frames are built from. Its events have the columns that the stages completed."""

    events: Events
    links: Links
    routes: Routes
    causes: Causes
    pairs: Pairs
    matches: Matches
    segments: Segments
    protocols: Protocols
    messages: Messages
    control_peer: np.ndarray
    peer: np.ndarray  # by op
    unsized: np.ndarray  # by op: the probe could not tell its bytes

    @functools.cached_property
    def calls(self) -> CallLinks:
        return link_calls(self.events, self.peer)


def join(events: Events) -> Joined:
    links = link_endpoints(events.ifaces, events.endpoints)
    return join_receiver(events, links, join_process(events, links))


def join_process(events: Events, links: Links) -> Local:
    routes = route_transfers(events, links)
    causes = follow_requests(events, routes)
    op_routes, control_peer = route_ops(events, links, routes, causes.transfers.op)
    return Local(routes, follow_send_order(events, links, routes, op_routes, causes), op_routes, control_peer)


def join_receiver(events: Events, links: Links, local: Local) -> Joined:
    routes = local.routes
    pairs = pair_packets(events, links, routes, FIRST)
    matches = match_receives(events, routes, local.causes.transfers)
    sources = name_sources(events, local.op_routes, matches, pairs)
    causes = follow_arrivals(events, links, routes, local.causes, matches, sources)
    causes = follow_copies(events, links, routes, local.op_routes, causes, matches)
    segments = place_segments(events, causes.mapped, matches)
    messages = pair_ops(pairs, causes.transfers, matches)
    protocols = name_protocols(events, routes, causes, matches, segments, messages)
    nbytes = size_generic_sends(events, causes.transfers, matches, messages)
    ops = replace(
        events.ops,
        worker=local.op_routes.worker,
        arrival=matches.arrival,
        tag=matches.tag,
        flags=matches.flags,
        nbytes=nbytes,
    )
    transfers = replace(
        events.transfers, iface=routes.iface, op=causes.transfers.op, arrival=causes.transfers.arrival
    )
    completed = replace(events, ops=ops, transfers=transfers)
    return Joined(
        completed,
        links,
        routes,
        causes,
        pairs,
        matches,
        segments,
        protocols,
        messages,
        local.control_peer,
        sources.of_op,
        matches.nbytes < 0,
    )
