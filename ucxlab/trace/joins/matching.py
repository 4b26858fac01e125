"""Which receive took each message that arrived."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from ucxlab.trace.format.events import Events, Marks, Ops
from ucxlab.trace.format.table import NEVER, NONE, Table, filled, is_any, nones, pick, updated
from ucxlab.trace.format.vocabulary import (
    FULL_MASK,
    Mark,
    ObjectFlag,
    Op,
    OpFlag,
    Packet,
    UctOp,
)
from ucxlab.trace.joins import packets
from ucxlab.trace.joins.anchors import anchor_tags
from ucxlab.trace.joins.causes import Cause
from ucxlab.trace.joins.keys import Queues, combine, latest, line_up, mixed_blocks
from ucxlab.trace.joins.routes import Routes

# No resource, no memory, an invalid parameter: the call took no message. Any other error came with one.
REFUSED = (-2, -4, -5)


@dataclass(frozen=True)
class Matches:
    # By op. The last three are the events' columns, with what the message adds.
    arrival: np.ndarray
    repeats: np.ndarray  # whether it only copies out a message that another op stands for
    tag: np.ndarray
    flags: np.ndarray
    nbytes: np.ndarray
    # By arrival.
    op: np.ndarray
    taken: np.ndarray  # when a tag message was; NEVER if it still waits, NONE if that is not known
    proofs: np.ndarray  # arrivals that show a tag's pairs not to be shifted by what preceded the trace


@dataclass(frozen=True)
class _Takers(Table):
    """Receives and removing probes that were not seen to complete on an arrival, in the order of posting."""

    op: np.ndarray
    worker: np.ndarray
    tag: np.ndarray
    mask: np.ndarray
    start: np.ndarray
    posted: np.ndarray


def match_receives(events: Events, routes: Routes, cause: Cause) -> Matches:
    ops, repeats = _match_active_messages(events)
    ops, claims = _match_claims(ops, events.marks.of(Mark.CLAIM))
    ops, taken, proofs = _match_tags(replace(events, ops=ops), claims, routes, cause)
    receives = np.flatnonzero(ops.arrival >= 0)
    op = nones(len(events.arrivals))
    op[ops.arrival[receives]] = receives
    return Matches(ops.arrival, repeats, ops.tag, ops.flags, ops.nbytes, op, taken, proofs)


def _with_tags(ops: Ops, rows: np.ndarray, tags: np.ndarray) -> Ops:
    flags = updated(ops.flags, rows, ops.flags[rows] | OpFlag.TAG_KNOWN)
    return replace(ops, tag=updated(ops.tag, rows, tags), flags=flags)


def _match_active_messages(events: Events) -> tuple[Ops, np.ndarray]:
    """Returns the ops with their arrivals, and `repeats`."""
    ops, arrivals = events.ops, events.arrivals
    rows = np.flatnonzero(ops.kind == Op.AM_RECV)
    fetches = rows[(ops.flags[rows] & OpFlag.FROM_HANDLE) != 0]
    handles = events.marks.of(Mark.HANDLE)
    found = latest(
        combine(ops.worker[fetches], ops.link[fetches]),
        ops.start[fetches],
        combine(handles.worker, handles.value),
        handles.start,
    )
    # Copying out an eager message, which its handler has received already, is no second receive.
    repeats = np.zeros(len(ops), bool)
    repeats[fetches] = pick(handles.detail == 0, found, False)
    arrival = updated(ops.arrival, fetches, np.where(repeats[fetches], NONE, pick(handles.arrival, found)))
    fetches = fetches[arrival[fetches] >= 0]
    ops = _with_tags(ops, fetches, arrivals.label[arrival[fetches]] & np.uint64(0xFFFF))

    # The last fragment calls the handler, but the first stands for the message.
    rows = rows[pick(arrivals.packet, arrival[rows], 0) == Packet.AM_MIDDLE]
    last, firsts = arrival[rows], np.flatnonzero(arrivals.packet == Packet.AM_FIRST)
    found = latest(
        combine(arrivals.worker[last], arrivals.id[last]),
        arrivals.start[last],
        combine(arrivals.worker[firsts], arrivals.id[firsts]),
        arrivals.start[firsts],
    )
    return replace(ops, arrival=updated(arrival, rows, pick(firsts, found))), repeats


def _match_claims(ops: Ops, claims: Marks) -> tuple[Ops, Marks]:
    """Ties each probe that removed a message to the receive that was then given its handle."""
    rows = np.flatnonzero(
        (ops.kind == Op.TAG_RECV)
        & ((ops.flags & (OpFlag.DELIVERED | OpFlag.FROM_HANDLE)) == OpFlag.FROM_HANDLE)
    )
    found = latest(
        combine(ops.worker[rows], ops.link[rows]),
        ops.start[rows],
        combine(claims.worker, claims.origin),
        claims.start,
    )
    rows, found = rows[found >= 0], found[found >= 0]
    return _with_tags(ops, rows, claims.value[found]), replace(claims, op=updated(claims.op, found, rows))


def _takers(ops: Ops, claims: Marks) -> _Takers:
    others = OpFlag.DELIVERED | OpFlag.FROM_HANDLE | OpFlag.WITHDRAWN
    rows = np.flatnonzero((ops.kind == Op.TAG_RECV) & ((ops.flags & others) == 0))
    rows = rows[~np.isin(ops.status[rows], REFUSED)]
    takers = _Takers(
        op=np.concatenate([rows, claims.op]),
        worker=np.concatenate([ops.worker[rows], claims.worker]),
        tag=np.concatenate([ops.tag[rows], claims.value]),
        start=np.concatenate([ops.start[rows], claims.start]),
        posted=np.concatenate([np.where(ops.posted[rows] < 0, NEVER, ops.posted[rows]), claims.start]),
        mask=np.concatenate(
            [
                np.where(ops.flags[rows] & OpFlag.TAG_KNOWN, FULL_MASK, ops.mask[rows]),
                np.full(len(claims), FULL_MASK),
            ]
        ),
    )
    return takers.take(np.argsort(takers.start, kind="stable")) if len(claims) else takers


def _match_tags(
    events: Events, claims: Marks, routes: Routes, cause: Cause
) -> tuple[Ops, np.ndarray, np.ndarray]:
    """A worker's k-th message with a tag goes to the k-th posted of the receives that got that tag.

    Returns the ops with their arrivals, `taken` and `proofs`.
    """
    ops, arrivals = events.ops, events.arrivals
    delivered = np.flatnonzero((ops.kind == Op.TAG_RECV) & (ops.arrival >= 0))
    taken = nones(len(arrivals), np.int64)
    taken[ops.arrival[delivered]] = ops.start[delivered]
    came = np.flatnonzero(is_any(arrivals.packet, *packets.TAG_FIRST) & (taken == NONE))
    takers = _takers(ops, claims)
    unknown = takers.take(np.flatnonzero(takers.mask != FULL_MASK))
    if len(unknown):
        takers = takers.take(np.flatnonzero(takers.mask == FULL_MASK))
    takers, came, anchored = _in_view(events, takers, came)
    queues = line_up(combine(takers.worker, takers.tag), combine(arrivals.worker[came], arrivals.label[came]))
    takers, arrival = takers.take(queues.left), pick(came, queues.right)

    came_at, end, nbytes = (
        pick(arrivals.start, arrival),
        pick(ops.end, takers.op),
        pick(ops.nbytes, takers.op),
    )
    whole = is_any(pick(arrivals.packet, arrival, 0), Packet.EAGER_ONLY, Packet.SYNC_ONLY)
    # Had a whole message come after the receive was posted, it would have been seen to complete it.
    wrong = (arrival >= 0) & (
        ((nbytes >= 0) & (nbytes != pick(arrivals.size, arrival)))
        | ((end >= 0) & (end < came_at))
        | (whole & (came_at > takers.posted))
    )
    wrong |= _may_follow(unknown, takers.worker, takers.tag, takers.start)
    doubtful = queues.onwards(wrong)
    shifted, proofs = _may_be_shifted(events, cause, queues, takers, came, end)
    doubtful |= shifted & ~anchored[queues.left]
    doubtful |= pick(_offloading(events, routes), takers.worker, True)
    spoilt = np.zeros(len(queues.surplus), bool)
    spoilt[queues.group[doubtful]] = True

    if (events.workers.flags & ObjectFlag.SHARED).any():
        # Which of two threads posted first is not known when their calls overlap.
        opens = queues.first.copy()
        opens[1:] |= queues.running_max(takers.posted)[:-1] < takers.start[1:]
        doubtful |= mixed_blocks(opens, pick(ops.thread, takers.op))

    left_over = np.ones(len(came), bool)
    left_over[queues.right[queues.right >= 0]] = False
    left_over = came[left_over & ~spoilt[queues.right_group]]
    worker = arrivals.worker[left_over]
    hidden = _may_follow(unknown, worker, arrivals.label[left_over], np.full(len(left_over), NEVER))
    hidden |= pick(_began_earlier(events), worker, True) & ~arrivals.waits[left_over]
    taken[left_over[~hidden]] = NEVER

    good = (arrival >= 0) & ~doubtful
    taken[arrival[good]] = takers.start[good]
    good &= takers.op >= 0
    op, arrival = takers.op[good], arrival[good]
    sizes = filled(ops.nbytes[op], np.where(ops.end[op] >= 0, arrivals.size[arrival], NONE))
    return (
        replace(ops, arrival=updated(ops.arrival, op, arrival), nbytes=updated(ops.nbytes, op, sizes)),
        taken,
        proofs,
    )


def _in_view(events: Events, takers: _Takers, came: np.ndarray) -> tuple[_Takers, np.ndarray, np.ndarray]:
    """Leaves out those whose partners may lie outside the trace. Also tells which takers then surely line up."""
    processes, arrivals = events.processes, events.arrivals
    if not processes.cut.any() and (processes.end == NEVER).all():
        return takers, came, np.zeros(len(takers), bool)
    keys = combine(takers.worker, takers.tag)
    anchors = anchor_tags(events, keys, takers.start, takers.posted, pick(events.ops.end, takers.op))
    after = anchors.reindex(keys, fill_value=NONE).to_numpy()
    process = pick(events.workers.process, takers.worker, 0)
    kept = (takers.start > after) & (takers.start >= processes.start[process])
    kept &= takers.start <= processes.end[process]
    came_after = anchors.reindex(combine(arrivals.worker[came], arrivals.label[came]), fill_value=NONE)
    return (
        takers.take(np.flatnonzero(kept)),
        came[arrivals.start[came] > came_after.to_numpy()],
        after[kept] >= 0,
    )


def _may_follow(unknown: _Takers, worker: np.ndarray, tag: np.ndarray, time: np.ndarray) -> np.ndarray:
    """Whether an earlier wildcard receive, whose match was not seen, could have taken such a message."""
    found = np.zeros(len(worker), bool)
    for mask in np.unique(unknown.mask):
        rows = unknown.mask == mask
        known = combine(unknown.worker[rows], unknown.tag[rows] & mask)
        found |= latest(combine(worker, tag & mask), time, known, unknown.start[rows]) >= 0
    return found


def _began_earlier(events: Events) -> np.ndarray:
    return ((events.workers.flags & ObjectFlag.EARLIER) != 0) | events.processes.cut[events.workers.process]


def _offloading(events: Events, routes: Routes) -> np.ndarray:
    """By worker: whether hardware may have matched some of its messages, which then have no arrival at all."""
    offloaded = events.transfers.uct_op == UctOp.TAG
    return np.isin(
        events.workers.process, np.union1d(events.transfers.process[offloaded], routes.peer[offloaded])
    )


def _may_be_shifted(
    events: Events, cause: Cause, queues: Queues, takers: _Takers, came: np.ndarray, end: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """A receive or a message from before the trace shifts every pair of its tag, unless one pair rules it out."""
    workers, arrivals = events.workers, events.arrivals
    earlier = pick(_began_earlier(events), takers.worker, False)
    if not earlier.any():
        return earlier, nones(0)
    arrival = pick(came, queues.right)

    # An unseen receive would leave each of these the next message, which one of them ended too early for.
    next_came = (
        pd.Series(arrivals.start[came]).groupby(queues.right_group).shift(-1, fill_value=NEVER).to_numpy()
    )
    next_came = pick(next_came, queues.right)
    # That no more came is known only if the events go on to the end: a receive may complete after they stop.
    whole = pick(events.processes.whole[workers.process], takers.worker, False)
    too_early = (end >= 0) & (end < next_came) & (whole | (next_came != NEVER))
    # It would also have taken the first message, which then did not wait.
    first_waited = queues.first & pick(arrivals.waits, arrival, False)
    doubtful = earlier & ~queues.anywhere(too_early | first_waited)

    # An unseen message would leave each to the next receive, which came too late for one that matched at once.
    backlog = ((workers.flags & ObjectFlag.BACKLOG) != 0) | events.processes.cut[workers.process]
    at_once = np.zeros(len(arrivals) + 1, bool)
    at_once[cause.arrival] = at_once[events.marks.arrival] = True
    next_posted = np.append(np.where(queues.first[1:], NEVER, takers.start[1:]), NEVER)
    ruled_out = (arrival >= 0) & at_once[arrival] & (pick(arrivals.start, arrival) < next_posted)
    backlog = pick(backlog, takers.worker, False)
    proving = (np.flatnonzero(flags) for flags in (earlier & (too_early | first_waited), backlog & ruled_out))
    rows = np.concatenate([each[np.diff(queues.group[each], prepend=NONE) != 0] for each in proving])
    # `too_early` speaks of the next message too.
    proofs = arrival[np.concatenate([rows, np.minimum(rows + 1, len(arrival) - 1)])]
    return doubtful | (backlog & ~queues.anywhere(ruled_out)), proofs[proofs >= 0]
