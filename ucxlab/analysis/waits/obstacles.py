"""What held a stretch up once both sides had posted: connecting, registering, a full queue, an absent peer."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from ucxlab.analysis.intervals import Intervals
from ucxlab.analysis.waits.arrays import (
    BACKPRESSURE,
    BRIEF_NS,
    CONNECTION,
    NO_PROGRESS,
    REGISTRATION,
    among,
    apart,
    greatest,
    spread,
)
from ucxlab.analysis.waits.facts import Facts
from ucxlab.analysis.waits.lateness import Awaited, Lateness
from ucxlab.analysis.waits.needs import SENDS, Needs, is_eager
from ucxlab.analysis.waits.stretches import Stretches
from ucxlab.trace.format.table import NONE, Table, filled, nones, pick
from ucxlab.trace.format.vocabulary import RECEIVES
from ucxlab.trace.joins.keys import combine, latest


@dataclass(frozen=True)
class Rows(Table):
    """Spans of keys with a state: in the end, the rows of `waits`."""

    start: np.ndarray
    end: np.ndarray
    state: np.ndarray
    op: np.ndarray
    peer: np.ndarray
    lane: np.ndarray  # the peer's, where the span ended because it came
    site: np.ndarray  # where it came

    def ordered(self) -> "Rows":
        rows = self.take(np.argsort(self.start, kind="stable"))
        rows = replace(rows, start=apart(rows.start, rows.end))
        return rows.take(np.flatnonzero(rows.end > rows.start))


def _rows(start: np.ndarray, end: np.ndarray, state: int, op: np.ndarray, peer: np.ndarray) -> Rows:
    nobody = nones(len(start), np.int64)
    rows = Rows(start, end, np.full(len(start), state, np.int8), op, peer, nobody, nobody)
    return rows.take(np.flatnonzero(end > start)).ordered()


def obstacles(
    facts: Facts,
    found: Stretches,
    awaited: Awaited,
    met: Needs,
    late: Lateness,
    messages: tuple[np.ndarray, np.ndarray],
    standing_by: Intervals,
) -> Iterator[Rows]:
    """Layers, each of which covers those before it."""
    long = np.flatnonzero((found.end - late.sure_start >= BRIEF_NS)[awaited.stretch])
    awaited, met = awaited.take(long), met.take(long)
    op, start, end = awaited.op, late.sure_start[awaited.stretch], found.end[awaited.stretch]
    base = start - facts.time(start)

    def clipped(time: np.ndarray) -> np.ndarray:
        return np.clip(base + time, start, end)

    if len(long):
        send, recv = messages
        message = nones(len(facts.ops) + 1, np.int64)
        message[send] = message[recv] = np.arange(len(send))
        message = np.where(op >= 0, message[op], NONE)
        begun = pick(facts.of("messages", "start_ns"), message, 0)
        connected = begun + pick(facts.of("messages", "setup_ns"), message, 0)
        last_sent = _last_transfers(facts)
        opening = np.flatnonzero(np.isin(op, _first_of_streams(facts)))
        begun[opening] = facts.of("ops", "start_ns")[op[opening]]
        connected[opening] = np.maximum(last_sent[op[opening]], begun[opening])
        left = connected + pick(facts.of("messages", "queued_ns"), message, 0)
        posted = pick(facts.end_of("ops", "posted_ns"), op, 0)
        # A fragment that left after the call had returned was waiting for room.
        pushing = among(facts.ops["op"], "put", "stream_send") | among(facts.ops["op"], *SENDS) & is_eager(
            facts
        )
        queued = np.where(pick(pushing, op, False), np.maximum(left, pick(last_sent, op)), left)
        queued[pick(among(facts.ops["op"], *RECEIVES), op, True) | (queued <= posted)] = 0
        peer, until = _needed(facts, awaited, met, pick(send, message), pick(recv, message), last_sent)
        until = base + np.maximum.reduce([until, queued, np.where(connected > begun, connected, 0)])

        yield _rows(clipped(posted), clipped(queued), BACKPRESSURE, op, peer)
        yield _rows(clipped(begun), clipped(connected), CONNECTION, op, peer)
        rows, away = _absences(facts, found, standing_by, start, end, until, op, peer)
        # The absence is the cause, and the full queue or the handshake is how it was felt.
        middle = (away.start + away.end) // 2 - base[rows]
        state = np.select(
            [(middle >= begun[rows]) & (middle < connected[rows]), middle < queued[rows]],
            [CONNECTION, BACKPRESSURE],
            NO_PROGRESS,
        )
        yield replace(away, state=state.astype(np.int8)).ordered()
    yield from _local(facts)


def _first_of_streams(facts: Facts) -> np.ndarray:
    """The rows of `ops` that were their process's first stream send after it had made an endpoint."""
    sends = np.flatnonzero(among(facts.ops["op"], "stream_send"))
    made = np.flatnonzero(among(facts.trace.control["call"], "ep_create"))
    keys = [
        facts.of(frame, name)[rows]
        for frame, rows in (("ops", sends), ("control", made))
        for name in ("process", "start_ns")
    ]
    endpoint, first = np.unique(latest(*keys), return_index=True)
    return sends[first[endpoint >= 0]]


def _last_transfers(facts: Facts) -> np.ndarray:
    """By op: when its own process began the last transfer for it."""
    op = facts.op_rows(facts.of("transfers", "op_id"))
    own = (op >= 0) & (pick(facts.of("ops", "process"), op) == facts.of("transfers", "process"))
    last = nones(len(facts.ops), np.int64)
    np.maximum.at(last, op[own], facts.of("transfers", "start_ns")[own])
    return last


def _needed(
    facts: Facts, awaited: Awaited, met: Needs, send: np.ndarray, recv: np.ndarray, last_sent: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The peer, and when it last did something without which the op could not have ended."""
    op, peer, end = awaited.op, met.peer.copy(), facts.end_of("ops")
    until = np.where((op == recv) & (op >= 0), pick(last_sent, send), awaited.until)
    held = np.flatnonzero((op == send) & (op >= 0) & (recv >= 0) & ~pick(is_eager(facts), op, True))
    until[held] = end[recv[held]]
    # Where no hardware serves it, a one-sided operation ends with a packet from its target.
    rows = np.flatnonzero(pick(among(facts.ops["op"], "get", "atomic", "flush", "put"), op, False))
    if len(rows):
        packets = np.flatnonzero(among(facts.trace.transfers["kind"], "data", "ack", "wireup"))
        source, target, sent = (
            facts.of("transfers", name)[packets] for name in ("process", "peer", "start_ns")
        )
        me, done = facts.of("ops", "process")[op[rows]], end[op[rows]]
        reply = np.where(
            peer[rows] >= 0,
            latest(combine(peer[rows], me), done, combine(source, target), sent),
            latest(me, done, target, sent),
        )
        peer[rows], until[rows] = filled(peer[rows], pick(source, reply)), pick(sent, reply)
    return peer, np.minimum(until, np.where(op >= 0, pick(end, op), until))


def _absences(
    facts: Facts,
    found: Stretches,
    standing_by: Intervals,
    start: np.ndarray,
    stop: np.ndarray,
    until: np.ndarray,
    op: np.ndarray,
    peer: np.ndarray,
) -> tuple[np.ndarray, Rows]:
    """The times between `start` and `stop` at which no thread of the peer was in UCX, and whose they are.

    A loop of polls may be several stretches, so the peer may be needed `until` after a stretch's end.
    """
    me = facts.process[facts.lane(start)]
    rows = np.flatnonzero((until > start) & (peer >= 0) & (peer != me))
    if not len(rows):
        return rows, Rows.empty()
    # Thousands of requests in one wait would each meet every absence of their peer.
    pairs, distinct = pd.factorize(combine(start[rows], peer[rows]))
    rows = rows[greatest(pairs, until[rows], len(distinct))]
    enter, leave = np.append(found.start, standing_by.start), np.append(found.end, standing_by.end)
    lane = facts.lane(enter)
    enter, leave = (facts.key(facts.process[lane], facts.time(at)) for at in (enter, leave))
    order = np.argsort(enter, kind="stable")
    enter, leave = enter[order], np.maximum.accumulate(leave[order])
    gone = np.maximum(np.insert(leave, 0, 0)[:-1], enter - facts.time(enter))
    gaps = np.flatnonzero(enter - gone >= BRIEF_NS)
    gone, back, returning = gone[gaps], enter[gaps], order[gaps]

    error = facts.clock_error(me[rows], peer[rows])
    low, last, high = (facts.key(peer[rows], facts.time(at[rows])) for at in (start, stop, until))
    # Only a peer that came back before the op could go on was being waited for.
    first, beyond = np.searchsorted(back, low, "right"), np.searchsorted(back, high, "right")
    which, gap = spread(first, np.maximum(np.minimum(beyond, np.searchsorted(gone, last)) - first, 0))
    rows, error, shift = rows[which], error[which], (start[rows] - low)[which]
    begin, end = np.maximum(gone[gap] + error, low[which]) + shift, back[gap] - error + shift
    state = np.full(len(rows), NO_PROGRESS, np.int8)
    site, called = nones(len(gap), np.int64), np.flatnonzero(returning[gap] < len(found))
    site[called] = sites_of(facts, found.take(returning[gap[called]]))
    came, end = np.where(end <= stop[rows], lane[returning[gap]], NONE), np.minimum(end, stop[rows])
    keep = np.flatnonzero(end > begin)
    return rows[keep], Rows(begin, end, state, op[rows], peer[rows], came, site).take(keep)


def sites_of(facts: Facts, found: Stretches) -> np.ndarray:
    site = pick(facts.of("calls", "site"), found.call)
    return filled(site, pick(facts.of("ops", "site"), found.op)) if found.op.max(initial=NONE) >= 0 else site


def _local(facts: Facts) -> Iterator[Rows]:
    """What the thread itself was busy with."""
    for state, calls in ((CONNECTION, ("ep_create", "ep_close")), (REGISTRATION, ("mem_map", "mem_unmap"))):
        rows = np.flatnonzero(among(facts.trace.control["call"], *calls))
        lane, nobody = facts.of("control", "lane")[rows], nones(len(rows), np.int64)
        start, end = facts.of("control", "start_ns")[rows], facts.of("control", "end_ns")[rows]
        yield _rows(facts.key(lane, start), facts.key(lane, np.maximum(start, end)), state, nobody, nobody)
    op = facts.op_rows(facts.of("registrations", "op_id"))
    rows = np.flatnonzero(op >= 0)
    lane = facts.of("ops", "lane")[op[rows]]
    start, end = facts.of("registrations", "start_ns")[rows], facts.end_of("registrations")[rows]
    yield _rows(
        facts.key(lane, start), facts.key(lane, end), REGISTRATION, op[rows], nones(len(rows), np.int64)
    )
