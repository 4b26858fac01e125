"""Where endpoints, transfers and operations lead."""

import numpy as np

from ucxlab.trace.format.events import Events
from ucxlab.trace.format.layout import C
from ucxlab.trace.format.table import NONE, Table, nones, pick
from ucxlab.trace.joins import packets
from ucxlab.trace.joins.keys import agreed, combine, fill, latest

# Open MPI's tags hold a rank above 20 bits of communicator, and it tells UCX so by this mask.
_OPEN_MPI_SENDER_MASK = 0x800000FFFFFFFFFF
_OPEN_MPI_FIELD_BITS = 20


def route_transfers(events: Events) -> None:
    """Adds `to_iface` and `peer` to endpoints, and `endpoint`, `worker` and `peer` to transfers."""
    ifaces, endpoints, transfers = events.ifaces, events.endpoints, events.transfers
    # UCP asks only one of a device's interfaces for the device's address.
    device = combine(ifaces.process, ifaces.worker, ifaces.device)
    asked = np.flatnonzero(ifaces.device_address)
    sibling = pick(asked, _nearest(device, ifaces.start, device[asked], ifaces.start[asked]))
    device_address = np.where(
        ifaces.device_address, ifaces.device_address, pick(ifaces.device_address, sibling, 0)
    )

    transport = pick(ifaces.transport, endpoints.iface)
    wanted = combine(transport, endpoints.peer_device_address, endpoints.peer_address)
    offered = combine(ifaces.transport, device_address, ifaces.address)
    to_iface = _nearest(wanted, endpoints.start, offered, ifaces.start)
    to_endpoint = _other_ends(endpoints, transport, pick(device_address, endpoints.iface, 0))
    paired = (endpoints.flags & C.OBJECT_PEER_IS_EP) != 0
    endpoints.to_iface = np.where(paired, pick(endpoints.iface, to_endpoint), to_iface)
    endpoints.to_iface[endpoints.peer_address == 0] = NONE
    endpoints.peer = pick(ifaces.process, endpoints.to_iface)
    # cma's address is a process, whichever of its workers is meant.
    _, kin, count = np.unique(combine(offered, ifaces.process), return_inverse=True, return_counts=True)
    shared = pick(count[kin] > 1, endpoints.to_iface, False) & ~paired
    endpoints.to_worker = np.where(shared, NONE, pick(ifaces.worker, endpoints.to_iface))

    transfers.endpoint = latest(
        combine(transfers.process, transfers.key),
        transfers.start,
        combine(endpoints.process, endpoints.key),
        endpoints.start,
    )
    fill(transfers.iface, pick(endpoints.iface, transfers.endpoint))
    transfers.worker = pick(ifaces.worker, transfers.iface)
    transfers.peer = pick(endpoints.peer, transfers.endpoint)
    events.arrivals.worker = pick(ifaces.worker, events.arrivals.iface)


def _other_ends(endpoints: Table, transport: np.ndarray, device_address: np.ndarray) -> np.ndarray:
    """Two endpoints that are connected to each other name each other. Either may be made first."""
    wanted = combine(transport, endpoints.peer_address, endpoints.address)
    offered = combine(transport, endpoints.address, endpoints.peer_address)
    start = endpoints.start
    found = _nearest(
        combine(wanted, endpoints.peer_device_address),
        start,
        combine(offered, device_address),
        start,
        closest=True,
    )
    # A listener gives a device's address in a form of its own. The two names serve alone, if they are unique.
    _, kin, count = np.unique(offered, return_inverse=True, return_counts=True)
    unique = np.flatnonzero(count[kin] == 1)
    fill(found, pick(unique, _nearest(wanted, start, offered[unique], start[unique])))
    return found


def _nearest(
    keys: np.ndarray, times: np.ndarray, known: np.ndarray, known_times: np.ndarray, closest: bool = False
) -> np.ndarray:
    """The latest earlier row, or failing that (or if `closest`, and it is nearer) the earliest later one."""
    before, after = latest(keys, times, known, known_times), latest(keys, -times, known, -known_times)
    nearer = closest & (after >= 0) & (pick(known_times, after) - times < times - pick(known_times, before))
    return np.where((before < 0) | nearer, after, before)


def route_ops(events: Events) -> None:
    """Adds `peer` and `to_worker` to ops, and `worker` to those on an endpoint.

    An op that has made no transfer goes where the other ops and the lanes of its UCP endpoint go.
    """
    ops, endpoints, transfers = events.ops, events.endpoints, events.transfers
    lanes = endpoints.take(np.flatnonzero(endpoints.owner))
    connects = events.marks_of(C.MARK_CONNECT)
    rows = np.flatnonzero((ops.flags & C.OP_ON_WORKER) == 0)
    keys = combine(ops.process[rows], ops.object[rows])
    # Endpoints made earlier, or by UCX itself, have no mark: each address gets a life from the start too.
    unmarked = _distinct(np.concatenate([keys, combine(lanes.process, lanes.owner)]))
    lives = Table(
        key=np.concatenate([unmarked, combine(connects.process, connects.value)]),
        start=np.concatenate([nones(len(unmarked), np.int64), connects.start]),
        worker=np.concatenate([nones(len(unmarked)), connects.worker]),
    )
    life = nones(len(ops))
    life[rows] = latest(keys, ops.start[rows], lives.key, lives.start)
    lane_life = latest(combine(lanes.process, lanes.owner), lanes.start, lives.key, lives.start)

    # An endpoint stands for all its transfers, which keeps the rest small.
    sent = (transfers.op >= 0) & (transfers.kind != packets.KINDS.index("staging"))
    used_by = agreed(transfers.endpoint[sent], life[transfers.op[sent]], len(endpoints))
    groups = np.concatenate([used_by, lane_life])
    own = nones(len(ops))
    own[transfers.op[sent]] = transfers.endpoint[sent]
    endpoints.worker = pick(events.ifaces.worker, endpoints.iface)
    lanes.worker = pick(events.ifaces.worker, lanes.iface)
    for name in ("peer", "to_worker", "worker"):
        column = getattr(endpoints, name)
        by_life = agreed(groups, np.concatenate([column, getattr(lanes, name)]), len(lives))
        if name == "worker":
            fill(by_life, lives.worker)
        values = pick(by_life, life)
        unsettled = rows[values[rows] < 0]
        values[unsettled] = pick(column, own[unsettled])
        if name == "worker":
            fill(ops.worker, values)
        else:
            setattr(ops, name, values)


def _distinct(keys: np.ndarray) -> np.ndarray:
    return np.unique(keys[np.concatenate([[True], keys[1:] != keys[:-1]])[: len(keys)]])


def name_mpi_sources(events: Events) -> None:
    """Gives a receive that no message names a peer for, the rank of MPI_COMM_WORLD that its tag names."""
    ops, processes = events.ops, events.processes
    is_open_mpi = events.workers.tag_sender_mask == _OPEN_MPI_SENDER_MASK
    if not is_open_mpi.any():
        return
    rows = np.flatnonzero((ops.kind == C.OP_TAG_RECV) & (ops.peer < 0) & pick(is_open_mpi, ops.worker, False))
    field = np.uint64((1 << _OPEN_MPI_FIELD_BITS) - 1)
    shift = np.uint64(_OPEN_MPI_FIELD_BITS)
    named = ((ops.flags[rows] & C.OP_TAG_KNOWN) != 0) | (((ops.mask[rows] >> shift) & field) == field)
    rows = rows[named & ((ops.tag[rows] & field) == 0) & ((ops.flags[rows] & C.OP_FROM_HANDLE) == 0)]
    with_mpi = np.unique(events.workers.process[is_open_mpi])
    ranks, first, count = np.unique(processes.rank[with_mpi], return_index=True, return_counts=True)
    # Several jobs in one trace repeat the ranks, and then a rank names nobody.
    ranks, first = ranks[count == 1], first[count == 1]
    wanted = ((ops.tag[rows] >> shift) & field).astype(np.int64)
    ops.peer[rows] = pick(with_mpi[first], latest(wanted, np.zeros(len(rows)), ranks, np.zeros(len(ranks))))
