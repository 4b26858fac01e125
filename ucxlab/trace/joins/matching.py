"""Which receive took each message that arrived."""

import numpy as np
import pandas as pd

from ucxlab.trace.format.events import FULL_MASK, Events
from ucxlab.trace.format.layout import C
from ucxlab.trace.format.table import NONE, Table, is_any, nones, pick
from ucxlab.trace.joins import packets
from ucxlab.trace.joins.keys import Queues, combine, fill, latest, line_up, mixed_blocks

# No resource, no memory, an invalid parameter: the call took no message. Any other error came with one.
_REFUSED = (-2, -4, -5)
NEVER = np.iinfo(np.int64).max


def match(events: Events) -> None:
    """Sets `ops.arrival` and `arrivals.op`, and
    `arrivals.taken`, when a tag message was taken (NEVER if it still waits, NONE if that is not known)."""
    ops, arrivals = events.ops, events.arrivals
    ops.repeats = np.zeros(len(ops), bool)
    arrivals.taken = nones(len(arrivals), np.int64)
    _match_active_messages(events)
    _match_tags(events)
    receives = np.flatnonzero(ops.arrival >= 0)
    arrivals.op = nones(len(arrivals))
    arrivals.op[ops.arrival[receives]] = receives


def _match_active_messages(events: Events) -> None:
    ops, arrivals = events.ops, events.arrivals
    rows = np.flatnonzero(ops.kind == C.OP_AM_RECV)
    fetches = rows[(ops.flags[rows] & C.OP_FROM_HANDLE) != 0]
    handles = events.marks_of(C.MARK_HANDLE)
    found = latest(
        combine(ops.worker[fetches], ops.link[fetches]),
        ops.start[fetches],
        combine(handles.worker, handles.value),
        handles.start,
    )
    # Copying out an eager message, which its handler has received already, is no second receive.
    ops.repeats[fetches] = pick(handles.detail == 0, found, False)
    ops.arrival[fetches] = np.where(ops.repeats[fetches], NONE, pick(handles.arrival, found))
    fetches = fetches[ops.arrival[fetches] >= 0]
    ops.tag[fetches] = arrivals.label[ops.arrival[fetches]] & np.uint64(0xFFFF)
    ops.flags[fetches] |= C.OP_TAG_KNOWN

    # The last fragment calls the handler, but the first stands for the message.
    rows = rows[pick(arrivals.packet, ops.arrival[rows], 0) == C.PACKET_AM_MIDDLE]
    last, firsts = ops.arrival[rows], np.flatnonzero(arrivals.packet == C.PACKET_AM_FIRST)
    found = latest(
        combine(arrivals.worker[last], arrivals.id[last]),
        arrivals.start[last],
        combine(arrivals.worker[firsts], arrivals.id[firsts]),
        arrivals.start[firsts],
    )
    ops.arrival[rows] = pick(firsts, found)


def _takers(events: Events) -> Table:
    """Receives and removing probes that were not seen to complete on an arrival, in the order of posting."""
    ops = events.ops
    rows = np.flatnonzero((ops.kind == C.OP_TAG_RECV) & ((ops.flags & C.OP_DELIVERED) == 0))
    from_probe = (ops.flags[rows] & C.OP_FROM_HANDLE) != 0
    claims, claimed = events.marks_of(C.MARK_CLAIM), rows[from_probe]
    found = latest(
        combine(ops.worker[claimed], ops.link[claimed]),
        ops.start[claimed],
        combine(claims.worker, claims.origin),
        claims.start,
    )
    claimed, found = claimed[found >= 0], found[found >= 0]
    claims.op[found] = claimed
    ops.tag[claimed] = claims.value[found]
    ops.flags[claimed] |= C.OP_TAG_KNOWN

    rows = rows[
        ~from_probe & ~np.isin(ops.status[rows], _REFUSED) & ((ops.flags[rows] & C.OP_WITHDRAWN) == 0)
    ]
    takers = Table(
        op=np.concatenate([rows, claims.op]),
        worker=np.concatenate([ops.worker[rows], claims.worker]),
        tag=np.concatenate([ops.tag[rows], claims.value]),
        start=np.concatenate([ops.start[rows], claims.start]),
        posted=np.concatenate([ops.posted[rows], claims.start]),
        mask=np.concatenate(
            [
                np.where(ops.flags[rows] & C.OP_TAG_KNOWN, FULL_MASK, ops.mask[rows]),
                np.full(len(claims), FULL_MASK),
            ]
        ),
    )
    takers.posted[takers.posted < 0] = NEVER
    return takers.take(np.argsort(takers.start, kind="stable")) if len(claims) else takers


def _match_tags(events: Events) -> None:
    """A worker's k-th message with a tag goes to the k-th posted of the receives that got that tag."""
    ops, arrivals = events.ops, events.arrivals
    delivered = np.flatnonzero((ops.kind == C.OP_TAG_RECV) & (ops.arrival >= 0))
    arrivals.taken[ops.arrival[delivered]] = ops.start[delivered]
    came = np.flatnonzero(is_any(arrivals.packet, *packets.TAG_FIRST) & (arrivals.taken == NONE))
    takers = _takers(events)
    unknown = takers.take(np.flatnonzero(takers.mask != FULL_MASK))
    if len(unknown):
        takers = takers.take(np.flatnonzero(takers.mask == FULL_MASK))
    queues = line_up(combine(takers.worker, takers.tag), combine(arrivals.worker[came], arrivals.label[came]))
    takers, arrival = takers.take(queues.left), pick(came, queues.right)

    came_at, end, nbytes = (
        pick(arrivals.start, arrival),
        pick(ops.end, takers.op),
        pick(ops.nbytes, takers.op),
    )
    whole = is_any(pick(arrivals.packet, arrival, 0), C.PACKET_EAGER_ONLY, C.PACKET_SYNC_ONLY)
    # Had a whole message come after the receive was posted, it would have been seen to complete it.
    wrong = (arrival >= 0) & (
        ((nbytes >= 0) & (nbytes != pick(arrivals.size, arrival)))
        | ((end >= 0) & (end < came_at))
        | (whole & (came_at > takers.posted))
    )
    wrong |= _may_follow(unknown, takers.worker, takers.tag, takers.start)
    doubtful = queues.onwards(wrong) | _may_be_shifted(events, queues, takers, came, end)
    spoilt = np.zeros(len(queues.surplus), bool)
    spoilt[queues.group[doubtful]] = True

    if (events.workers.flags & C.OBJECT_SHARED).any():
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
    arrivals.taken[left_over[~hidden]] = NEVER

    good = (arrival >= 0) & ~doubtful
    arrivals.taken[arrival[good]] = takers.start[good]
    good &= takers.op >= 0
    op, arrival = takers.op[good], arrival[good]
    ops.arrival[op] = arrival
    sizes = ops.nbytes[op]
    fill(sizes, np.where(ops.end[op] >= 0, arrivals.size[arrival], NONE))
    ops.nbytes[op] = sizes


def _may_follow(unknown: Table, worker: np.ndarray, tag: np.ndarray, time: np.ndarray) -> np.ndarray:
    """Whether an earlier wildcard receive, whose match was not seen, could have taken such a message."""
    found = np.zeros(len(worker), bool)
    for mask in np.unique(unknown.mask):
        rows = unknown.mask == mask
        known = combine(unknown.worker[rows], unknown.tag[rows] & mask)
        found |= latest(combine(worker, tag & mask), time, known, unknown.start[rows]) >= 0
    return found


def _began_earlier(events: Events) -> np.ndarray:
    return ((events.workers.flags & C.OBJECT_EARLIER) != 0) | events.processes.cut[events.workers.process]


def _may_be_shifted(
    events: Events, queues: Queues, takers: Table, came: np.ndarray, end: np.ndarray
) -> np.ndarray:
    """A receive or a message from before the trace shifts every pair of its tag, unless one pair rules it out."""
    workers, transfers, arrivals = events.workers, events.transfers, events.arrivals
    # Messages that hardware matches have no arrival at all.
    offloaded = transfers.uct_op == C.UOP_TAG
    offloads = np.isin(workers.process, np.union1d(transfers.process[offloaded], transfers.peer[offloaded]))
    doubtful = pick(offloads, takers.worker, True)
    earlier = pick(_began_earlier(events), takers.worker, False)
    if not earlier.any():
        return doubtful
    arrival = pick(came, queues.right)

    # An unseen receive would leave each of these the next message, which one of them ended too early for.
    next_came = (
        pd.Series(arrivals.start[came]).groupby(queues.right_group).shift(-1, fill_value=NEVER).to_numpy()
    )
    too_early = (end >= 0) & (end < pick(next_came, queues.right))
    # It would also have taken the first message, which then did not wait.
    first_waited = queues.first & pick(arrivals.waits, arrival, False)
    doubtful |= earlier & ~queues.anywhere(too_early | first_waited)

    # An unseen message would leave each to the next receive, which came too late for one that matched at once.
    backlog = ((workers.flags & C.OBJECT_BACKLOG) != 0) | events.processes.cut[workers.process]
    at_once = np.zeros(len(arrivals) + 1, bool)
    at_once[transfers.arrival] = at_once[events.marks.arrival] = True
    next_posted = np.append(np.where(queues.first[1:], NEVER, takers.start[1:]), NEVER)
    ruled_out = (arrival >= 0) & at_once[arrival] & (pick(arrivals.start, arrival) < next_posted)
    return doubtful | (pick(backlog, takers.worker, False) & ~queues.anywhere(ruled_out))
