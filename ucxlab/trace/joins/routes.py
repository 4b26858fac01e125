"""Where each transfer and each operation goes."""

from dataclasses import dataclass

import numpy as np

from ucxlab.trace.format.events import Events
from ucxlab.trace.format.table import Table, filled, nones, pick
from ucxlab.trace.format.vocabulary import (
    Mark,
    ObjectFlag,
    Op,
    OpFlag,
)
from ucxlab.trace.joins import packets
from ucxlab.trace.joins.keys import agreed, combine, latest
from ucxlab.trace.joins.links import Links


@dataclass(frozen=True)
class Routes(Table):
    """By transfer."""

    endpoint: np.ndarray
    iface: np.ndarray
    worker: np.ndarray
    peer: np.ndarray
    kind: np.ndarray  # into `packets.KINDS`


@dataclass(frozen=True)
class OpRoutes(Table):
    """By op. A receive on a worker leads nowhere: `sources` finds its peer."""

    worker: np.ndarray
    to_worker: np.ndarray
    peer: np.ndarray


@dataclass(frozen=True)
class _Lives(Table):
    """Each use of an address by a UCP endpoint."""

    key: np.ndarray
    start: np.ndarray
    worker: np.ndarray


def route_transfers(events: Events, links: Links) -> Routes:
    transfers, endpoints = events.transfers, events.endpoints
    endpoint = latest(
        combine(transfers.process, transfers.key),
        transfers.start,
        combine(endpoints.process, endpoints.key),
        endpoints.start,
    )
    iface = filled(transfers.iface, pick(endpoints.iface, endpoint))
    staging = pick((endpoints.flags & ObjectFlag.STAGING) != 0, endpoint, False)
    return Routes(
        endpoint=endpoint,
        iface=iface,
        worker=pick(events.ifaces.worker, iface),
        peer=pick(links.peer, endpoint),
        kind=packets.kinds(transfers, staging),
    )


def route_ops(
    events: Events, links: Links, routes: Routes, served: np.ndarray
) -> tuple[OpRoutes, np.ndarray]:
    """An op that has made no transfer goes where the other ops and the lanes of its UCP endpoint go.

    `served` is the op of each transfer. The peer of each control call comes second.
    """
    ops, endpoints = events.ops, events.endpoints
    lane_rows = np.flatnonzero(endpoints.owner)
    lanes = endpoints.take(lane_rows)
    connects = events.marks.of(Mark.CONNECT)
    rows = np.flatnonzero((ops.flags & OpFlag.ON_WORKER) == 0)
    keys = combine(ops.process[rows], ops.object[rows])
    # Endpoints made earlier, or by UCX itself, have no mark: each address gets a life from the start too.
    unmarked = _distinct(np.concatenate([keys, combine(lanes.process, lanes.owner)]))
    lives = _Lives(
        key=np.concatenate([unmarked, combine(connects.process, connects.value)]),
        start=np.concatenate([nones(len(unmarked), np.int64), connects.start]),
        worker=np.concatenate([nones(len(unmarked)), connects.worker]),
    )
    life = nones(len(ops))
    life[rows] = latest(keys, ops.start[rows], lives.key, lives.start)
    lane_life = latest(combine(lanes.process, lanes.owner), lanes.start, lives.key, lives.start)

    # An endpoint stands for all its transfers, which keeps the rest small.
    sent = (served >= 0) & (routes.kind != packets.KINDS.index("staging"))
    used_by = agreed(routes.endpoint[sent], life[served[sent]], len(endpoints))
    groups = np.concatenate([used_by, lane_life])
    own = nones(len(ops))
    own[served[sent]] = routes.endpoint[sent]

    def by_life(column: np.ndarray) -> np.ndarray:
        return agreed(groups, np.concatenate([column, column[lane_rows]]), len(lives))

    def by_op(column: np.ndarray, failing_that: np.ndarray) -> np.ndarray:
        values = pick(filled(by_life(column), failing_that), life)
        unsettled = rows[values[rows] < 0]
        values[unsettled] = pick(column, own[unsettled])
        return values

    control = events.control
    # An endpoint's life begins inside the call that creates it.
    when = np.where(control.kind == Op.EP_CREATE, control.end, control.start)
    control_life = latest(combine(control.process, control.object), when, lives.key, lives.start)
    op_routes = OpRoutes(
        worker=filled(ops.worker, by_op(links.worker, lives.worker)),
        to_worker=by_op(links.to_worker, nones(len(lives))),
        peer=by_op(links.peer, nones(len(lives))),
    )
    return op_routes, pick(by_life(links.peer), control_life)


def _distinct(keys: np.ndarray) -> np.ndarray:
    return np.unique(keys[np.concatenate([[True], keys[1:] != keys[:-1]])[: len(keys)]])
