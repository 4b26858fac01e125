"""The sends, receives and non-blocking operations that calls of MPI started, and the calls that completed them."""

from dataclasses import dataclass

import numpy as np

from ucxlab.trace.format.events import Calls, RequestSteps
from ucxlab.trace.format.table import NONE, Table, is_any, nones, pick
from ucxlab.trace.format.vocabulary import CALL_KINDS, CallFlag, Peer, Request
from ucxlab.trace.joins.keys import combine, latest

KINDS = ("send", "receive", "collective", "one_sided")
SEND, RECEIVE, COLLECTIVE, ONE_SIDED = range(4)


@dataclass(frozen=True)
class Requests(Table):
    call: np.ndarray
    closer: np.ndarray  # the call that completed or freed it
    wait: np.ndarray  # the same, unless it was freed
    kind: np.ndarray
    communicator: np.ndarray
    peer: np.ndarray
    tag: np.ndarray
    nbytes: np.ndarray
    # Rows of the steps, for one that does not block.
    definition: np.ndarray
    opening: np.ndarray
    closing: np.ndarray


def of_kind(kinds: np.ndarray, *names: str) -> np.ndarray:
    return is_any(kinds, *(CALL_KINDS.index(name) for name in names))


def call_at(calls: Calls, process: np.ndarray, thread: np.ndarray, time: np.ndarray) -> np.ndarray:
    """The call that each thread was in at that time."""
    rows = latest(combine(process, thread), time, combine(calls.process, calls.thread), calls.start)
    end = pick(calls.end, rows)
    return np.where((end < 0) | (time <= end), rows, NONE)


def follow_requests(calls: Calls, steps: RequestSteps) -> Requests:
    """In order of their calls."""
    parts = vars(_blocking(calls)), vars(_non_blocking(calls, steps))
    both = Requests(**{name: np.concatenate([part[name] for part in parts]) for name in parts[0]})
    return both.take(np.argsort(both.call, kind="stable"))


def _blocking(calls: Calls) -> Requests:
    plain = (calls.flags & (CallFlag.RESUMED | CallFlag.OPAQUE)) == 0
    rows = np.flatnonzero(
        of_kind(calls.kind, "send", "receive", "sendrecv") & plain & (calls.peer != Peer.NONE)
    )
    wait = np.where(calls.end[rows] >= 0, rows, NONE)
    kind = np.where(of_kind(calls.kind[rows], "receive"), RECEIVE, SEND)
    described = (calls.communicator, calls.peer, calls.tag, calls.nbytes)
    return Requests(rows, wait, wait, kind, *(column[rows] for column in described), *[nones(len(rows))] * 3)


def _non_blocking(calls: Calls, steps: RequestSteps) -> Requests:
    call = call_at(calls, steps.process, steps.thread, steps.start)
    inside = np.flatnonzero(call >= 0).astype(np.int32)
    steps, call = steps.take(inside), call[inside]
    makes = is_any(steps.kind, Request.RECEIVE, Request.OTHER)
    defines = makes & of_kind(calls.kind[call], "persistent", "persistent_collective")
    starts = steps.kind == Request.STARTED
    opens = (makes & ~defines) | starts
    # The receiving half of a send-receive has no handle.
    half = steps.handle == 0
    key = combine(steps.process, steps.handle, np.where(half, steps.thread, 0))
    # MPI may give a handle to another thread before the wait that freed it has returned.
    time = np.where(makes & ~half, calls.end[call], steps.start)
    closing = _pair(key, steps.place, time, opens, ~opens & ~defines)

    maker = np.arange(len(steps))
    definitions = np.flatnonzero(defines)
    maker[starts] = pick(definitions, latest(key[starts], time[starts], key[definitions], time[definitions]))
    rows = np.flatnonzero(opens & (maker >= 0))
    maker, closing, half = maker[rows], closing[rows], half[rows]
    origin = call[maker]
    kind = np.select(
        [
            steps.kind[maker] == Request.RECEIVE,
            of_kind(calls.kind[origin], "isend", "persistent"),
            of_kind(calls.kind[origin], "one_sided"),
        ],
        [RECEIVE, SEND, ONE_SIDED],
        COLLECTIVE,
    )
    peer = np.where(half, steps.peer[rows], calls.peer[origin])
    tag = np.where(half, steps.tag[rows], calls.tag[origin])
    ending = pick(steps.kind, closing, 0)
    received = (kind == RECEIVE) & (ending == Request.RECEIVED)
    closer = pick(call, closing)
    requests = Requests(
        call=call[rows],
        closer=closer,
        wait=np.where(ending == Request.FREED, NONE, closer),
        kind=kind,
        communicator=calls.communicator[origin],
        peer=np.where(received, steps.peer[closing], peer),
        tag=np.where(received, steps.tag[closing], tag),
        nbytes=np.select([received, kind == RECEIVE], [steps.nbytes[closing], NONE], calls.nbytes[origin]),
        definition=inside[maker],
        opening=inside[rows],
        closing=pick(inside, closing),
    )
    return requests.take(np.flatnonzero((kind == COLLECTIVE) | (peer != Peer.NONE)))


def _pair(
    key: np.ndarray, place: np.ndarray, time: np.ndarray, opens: np.ndarray, closes: np.ndarray
) -> np.ndarray:
    """For each step that opens a request, the one that closes it.

    All sends that are complete at once share one handle. Where the program keeps each then tells them apart.
    """
    closing = np.full(len(key), NONE)
    rows = np.flatnonzero(opens | closes)
    rows = rows[np.lexsort((time[rows], key[rows]))]
    again = opens[rows[1:]] & opens[rows[:-1]] & (key[rows[1:]] == key[rows[:-1]])
    shared = rows[np.isin(key[rows], np.unique(key[rows[1:]][again]))]
    by_place = combine(key[shared], place[shared])
    order = np.argsort(by_place, kind="stable")
    first, second = _brackets(shared[order], by_place[order], opens)
    closing[first] = second
    left = np.ones(len(key), bool)
    left[first] = left[second] = False
    rows = rows[left[rows]]
    first, second = _brackets(rows, key[rows], opens)
    closing[first] = second
    return closing


def _brackets(rows: np.ndarray, keys: np.ndarray, opens: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Pairs rows, which are grouped by key, as brackets pair: one that lacks its partner upsets no other."""
    level = np.cumsum(np.where(opens[rows], 1, -1)) + ~opens[rows]
    order = np.lexsort((level, keys))
    rows, keys, level = rows[order], keys[order], level[order]
    paired = opens[rows[:-1]] & ~opens[rows[1:]] & (keys[:-1] == keys[1:]) & (level[:-1] == level[1:])
    return rows[:-1][paired], rows[1:][paired]
