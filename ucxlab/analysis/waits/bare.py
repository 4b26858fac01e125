"""The time in UCX of threads that call UCP themselves, and the operation that each piece of it served."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from ucxlab.analysis.intervals import Intervals
from ucxlab.analysis.waits.arrays import BRIEF_NS, among, cut, holding
from ucxlab.analysis.waits.facts import Facts
from ucxlab.trace.format.table import NONE, pick, search
from ucxlab.trace.joins.keys import latest

# How long after a poll has found a message the program may take to post its receive.
_TO_RECEIVE_NS = 50_000


class Pieces(NamedTuple):
    start: np.ndarray
    end: np.ndarray
    op: np.ndarray
    standing_by: Intervals  # progress threads with nothing to do for their own process: not among the pieces


def pieces(facts: Facts, calls: Intervals) -> Pieces:
    """Polling and calls of UCP outside those calls of MPI, cut wherever an operation completed."""
    ops = np.flatnonzero(facts.of("ops", "call_id") < 0)
    control = _spans(facts, "control", np.flatnonzero(~among(facts.trace.control["call"], "ep_close")))
    parts = [_spans(facts, "ops", ops, "posted_ns"), control, _spans(facts, "polling", slice(None))]
    start, end = map(np.concatenate, zip(*parts, strict=True))
    if len(calls.start):
        free = end > pick(calls.end, holding(*calls, start))
        start, end = start[free], end[free]
    start, end = Intervals.union(start, end)
    if len(calls.start) and len(start):
        _, start, end = cut(start, end, np.column_stack(calls).ravel())
        free = holding(*calls, start) < 0
        start, end = start[free], end[free]
    ops, done = _completions(facts, ops, start, end)
    _, start, end = cut(start, end, done)
    # A progress thread began to wait for another thread's operation only when that was posted.
    others = np.flatnonzero(facts.lane(done) != facts.of("ops", "lane")[ops])
    posted = facts.key(facts.lane(done[others]), facts.of("ops", "start_ns")[ops[others]])
    _, start, end = cut(start, end, np.sort(posted))

    op = _served(facts, ops, done, end)
    rest = np.flatnonzero(op < 0)
    if len(rest):
        # One that was over at once may lie between a wait and the completion that ends it.
        lasting = (facts.end_of("ops") > facts.end_of("ops", "posted_ns"))[ops]
        op[rest] = _served(facts, ops[lasting], done[lasting], end[rest])
    rest = rest[op[rest] < 0]
    further = np.diff(facts.process, prepend=NONE) == 0
    busy = Intervals.union(*control).within(start[rest], end[rest])
    rest = rest[further[facts.lane(end[rest])] & (end[rest] - start[rest] > 2 * busy + BRIEF_NS)]
    kept = (np.delete(column, rest) if len(rest) else column for column in (start, end, op))
    return Pieces(next(kept), next(kept), next(kept), Intervals(start[rest], end[rest]))


def _spans(
    facts: Facts, frame: str, rows: np.ndarray | slice, until: str = "end_ns"
) -> tuple[np.ndarray, np.ndarray]:
    lane = facts.of(frame, "lane")[rows]
    return facts.key(lane, facts.of(frame, "start_ns")[rows]), facts.key(
        lane, facts.end_of(frame, until)[rows]
    )


def _served(facts: Facts, ops: np.ndarray, done: np.ndarray, end: np.ndarray) -> np.ndarray:
    """For pieces that end at those keys: the next of the ops to complete there, if it was being waited for."""
    following, lane = search(done, end), facts.lane(end)
    following[np.append(facts.lane(done), NONE)[following] != lane] = NONE
    op = pick(ops, following)
    early = pick(facts.of("ops", "start_ns"), op) - facts.time(end)
    rows, kind = np.flatnonzero((early >= 0) & (op >= 0)), facts.ops["op"]
    # A handler needs no posting, and a probed message is waited for before its receive is posted.
    probed = among(kind, "tag_recv")[op[rows]] & (early[rows] <= _TO_RECEIVE_NS)
    probed &= facts.of("ops", "lane")[op[rows]] == lane[rows]
    op[rows[~probed & ~among(kind, "am_recv")[op[rows]]]] = NONE
    return op


def _completions(
    facts: Facts, ops: np.ndarray, start: np.ndarray, end: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Those ops in order of the keys at which they ended, on the thread that was there to see it."""
    if not len(ops):
        return ops, ops
    ops = ops[pd.notna(facts.ops["status"].array)[ops]]
    time, lane = facts.end_of("ops")[ops], facts.of("ops", "lane")[ops]
    done = facts.key(lane, time)
    away = np.flatnonzero(holding(start, end + 1, done) < 0)
    if len(away):
        lanes = facts.lane(start)
        other = latest(facts.process[lane[away]], time[away], facts.process[lanes], facts.time(start))
        there = (other >= 0) & (time[away] <= facts.time(pick(end, other)))
        done[away[there]] = facts.key(lanes[other[there]], time[away[there]])
    order = np.argsort(done, kind="stable")
    return ops[order], done[order]
