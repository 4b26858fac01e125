"""Ties each op to the call of MPI or OpenSHMEM that posted it, and to the one that waited for it."""

from dataclasses import dataclass

import numpy as np

from ucxlab.trace.format.events import Events
from ucxlab.trace.format.table import NONE, filled, is_any, nones, pick
from ucxlab.trace.format.vocabulary import CallFlag, Op, OpFlag
from ucxlab.trace.joins.communicators import Numbering, number_communicators
from ucxlab.trace.joins.keys import combine, latest, line_up
from ucxlab.trace.joins.requests import RECEIVE, Requests, call_at, follow_requests, of_kind

# Open MPI keeps its tag in the top 24 bits of UCX's, where those of collectives are negative. MPICH uses the lowest.
_OPEN_MPI_SHIFT = 40
_TAG_BITS = (1 << 24) - 1


@dataclass(frozen=True)
class CallLinks:
    communicators: Numbering
    requests: Requests
    request_op: np.ndarray
    # By op.
    call: np.ndarray
    wait: np.ndarray
    mpi_tag: np.ndarray
    internal: np.ndarray  # 1, 0 or NONE


def link_calls(events: Events, peer: np.ndarray) -> CallLinks:
    """`peer` is by op."""
    calls, ops = events.calls, events.ops
    numbering = number_communicators(events.communicators, events.processes)
    requests = follow_requests(calls, events.request_steps)
    if not len(calls):
        unknown = np.broadcast_to(np.int32(NONE), len(ops))
        return CallLinks(numbering, requests, nones(0), unknown, unknown, unknown, unknown)

    call = call_at(calls, ops.process, ops.thread, ops.start)
    request_op = _own_ops(events, requests, call)
    # MPICH may serve some of one call's requests without UCX.
    meant, reached = numbering.process_of(requests.communicator, requests.peer), pick(peer, request_op)
    request_op[(meant >= 0) & (reached >= 0) & (meant != reached)] = NONE
    # It posts a receive from any source there too, and withdraws that if the message comes another way.
    request_op[(requests.nbytes >= 0) & ((pick(ops.flags, request_op, 0) & OpFlag.WITHDRAWN) != 0)] = NONE
    found = np.flatnonzero(request_op >= 0)
    own = request_op[found]

    kind, tagged = calls.kind[call], is_any(ops.kind, Op.TAG_SEND, Op.TAG_RECV)
    for_itself = of_kind(kind, "collective", "icollective", "communicator", "setup", "io")
    one_sided = of_kind(kind, "one_sided") & is_any(ops.kind, Op.PUT, Op.GET, Op.ATOMIC)
    understood = (calls.flags[call] & CallFlag.OPAQUE) == 0
    # The receiving half of an MPI_Isendrecv has no request.
    unknown = (call < 0) | (of_kind(kind, "isend") & (ops.kind == Op.TAG_RECV))
    internal = np.select([unknown, for_itself | (tagged & understood), one_sided], [NONE, 1, 0], NONE)
    internal[own] = 0
    mpi_tag = nones(len(ops))
    mpi_tag[own] = requests.tag[found]

    # What ends within a call that blocks was waited for by it. The rest is left to that call's request.
    inside = (call >= 0) & (ops.end >= 0) & (ops.end <= calls.end[call])
    later = nones(len(calls))
    others = np.flatnonzero(requests.kind > RECEIVE)
    later[requests.call[others]] = requests.wait[others]
    blocks = ~of_kind(kind, "isend", "ireceive", "start", "icollective", "test", "iprobe")
    wait = filled(pick(later, call), np.where(inside & blocks, call, NONE))
    pending = np.flatnonzero(one_sided & (call >= 0) & (wait < 0))
    wait[pending] = _next_synchronization(events, call[pending])
    wait[own] = requests.wait[found]
    return CallLinks(numbering, requests, request_op, call, wait, mpi_tag, internal.astype(np.int8))


def _own_ops(events: Events, requests: Requests, call: np.ndarray) -> np.ndarray:
    """By request. A call posts its own ops first, and may then advance a collective that is under way."""
    ops = events.ops
    rows = np.flatnonzero((call >= 0) & is_any(ops.kind, Op.TAG_SEND, Op.TAG_RECV))
    open_mpi = np.zeros(len(events.processes), bool)
    open_mpi[events.communicators.process[events.communicators.open_mpi]] = True
    shift = np.where(open_mpi[ops.process[rows]], np.uint64(_OPEN_MPI_SHIFT), np.uint64(0))
    key = combine(call[rows], ops.kind[rows] == Op.TAG_RECV)
    request_op = nones(len(requests))
    wanted_key = combine(requests.call, requests.kind == RECEIVE)

    wanted = np.flatnonzero((requests.kind <= RECEIVE) & (requests.tag >= 0))
    queues = line_up(
        combine(wanted_key[wanted], requests.tag[wanted] & _TAG_BITS),
        combine(key, (ops.tag[rows] >> shift) & np.uint64(_TAG_BITS)),
    )
    request_op[wanted[queues.left]] = pick(rows, queues.right)

    # A receive for any tag that was not seen to complete has only its place in the order.
    wanted = np.flatnonzero((requests.kind == RECEIVE) & (requests.tag < 0))
    if len(wanted):
        free = ~np.isin(rows, request_op)
        queues = line_up(wanted_key[wanted], key[free])
        request_op[wanted[queues.left]] = pick(rows[free], queues.right)
    return request_op


def _next_synchronization(events: Events, rows: np.ndarray) -> np.ndarray:
    """The next call that synchronizes each one's window, with its target or with all."""
    calls = events.calls
    syncs = np.flatnonzero(of_kind(calls.kind, "synchronization", "collective") & (calls.communicator >= 0))
    known, times = combine(calls.communicator[syncs], calls.peer[syncs]), -calls.start[syncs]
    with_target, with_all = (
        pick(syncs, latest(combine(calls.communicator[rows], peer), -calls.start[rows], known, times))
        for peer in (calls.peer[rows], nones(len(rows)))
    )
    return np.minimum(filled(with_target, with_all), filled(with_all, with_target))
