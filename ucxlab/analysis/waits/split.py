"""Each process's time, by state."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from ucxlab.analysis.waits.account import Account, account
from ucxlab.analysis.waits.arrays import STATES, UNKNOWN, apart
from ucxlab.analysis.waits.collectives import named
from ucxlab.analysis.waits.facts import Facts
from ucxlab.errors import Error
from ucxlab.trace.frames import TraceFrames

STATE_COLUMNS = [f"{state}_ns" for state in STATES]


class Span(NamedTuple):
    start: int
    end: int

    @property
    def length(self) -> int:
        return max(self.end - self.start, 1)


def working_span(facts: Facts) -> Span:
    """From the first return of MPI_Init to the last call of MPI_Finalize; without them, all of the trace."""
    process = facts.of("processes", "process")
    if not len(process):
        return Span(0, 0)
    began, ended = facts.began.copy(), facts.ended.copy()
    starts, stops = (named(facts, f"(?i)(MPI|shmem)_{name}") for name in ("init(_thread)?", "finalize"))
    # Rows are in order of time, and OpenSHMEM's own start and stop enclose MPI's.
    began[facts.of("calls", "process")[starts][::-1]] = facts.end_of("calls")[starts][::-1]
    ended[facts.of("calls", "process")[stops]] = facts.of("calls", "start_ns")[stops]
    start = int(began[process].min())
    return Span(*np.clip([start, max(int(ended[process].max()), start)], *facts.trace.own).tolist())


def _extents(known: Account) -> tuple[np.ndarray, np.ndarray]:
    """By process: its first and last moment in UCX. The first is after the last where it has none."""
    facts, found = known.facts, known.stretches
    firsts, lasts = facts.ends_of_lanes(found.start)
    process = facts.process[facts.lane(found.start[firsts])]
    first, last = np.full(facts.count, 1 << facts.bits), np.zeros(facts.count, np.int64)
    np.minimum.at(first, process, facts.time(found.start[firsts]))
    np.maximum.at(last, process, facts.time(found.end[lasts]))
    return first, last


def seen_spans(known: Account) -> tuple[np.ndarray, np.ndarray]:
    """By process: the span in which it is known to have been outside UCX whenever no record says otherwise."""
    facts, (first, last) = known.facts, _extents(known)
    began = first if facts.windowed else np.minimum(facts.began, first)
    if facts.overwritten:
        # A flight recorder keeps what was open long before its window, but nothing that ended there.
        end, done = facts.of("ops", "end_ns"), last.copy()
        np.minimum.at(done, facts.of("ops", "process")[end >= 0], end[end >= 0])
        found, began = known.stretches, np.full_like(first, 1 << facts.bits)
        process = facts.process[facts.lane(found.start)]
        inside = facts.time(found.end) >= done[process]
        np.minimum.at(began, process[inside], facts.time(found.start[inside]))
    ended = np.where(facts.cut_short, last, np.maximum(facts.ended, last))
    return began, np.where(facts.watched, np.maximum(ended, began), began)


def time_split(trace: TraceFrames, by: str = "process", span: Span | None = None) -> pd.DataFrame:
    """`total_ns` is the sum of `outside_ns` and the states' columns."""
    if by not in ("process", "thread"):
        raise Error(f"Time is split by 'process' or by 'thread', not by {by!r}.")
    return trace.remembered(split_time, by, span).copy()


def seen_times(trace: TraceFrames) -> pd.DataFrame:
    """The length of `seen_spans` of each process that was watched."""
    known = account(trace)
    watched, (began, ended) = np.flatnonzero(known.facts.watched), np.clip(seen_spans(known), *trace.own)
    return pd.DataFrame({"process": watched, "seen_ns": (ended - began)[watched]})


def split_time(trace: TraceFrames, by: str, span: Span | None) -> pd.DataFrame:
    known = account(trace)
    facts, rows = known.facts, known.rows
    span = Span(*np.clip(span or (0, 1 << facts.bits), *trace.own).tolist())
    if by == "thread":
        places, process = np.arange(len(facts.process)), facts.process
        names = {"process": process, "thread": facts.thread}
    else:
        places = process = facts.of("processes", "process")
        names = {"process": process}
    sums = np.zeros((max(facts.count, len(facts.process)), len(STATES)), np.int64)
    if by == "process" and len(np.unique(facts.process)) < len(facts.process):
        owner = facts.process[facts.lane(rows.start)]
        start, end = (facts.key(owner, np.clip(facts.time(at), *span)) for at in (rows.start, rows.end))
        # Where threads overlap, a wait with a reason counts before one without, and then the earlier.
        told = rows.state != UNKNOWN
        np.add.at(sums[:, UNKNOWN], owner, _own_lengths(start, end))
        length = np.zeros(len(rows), np.int64)
        length[told] = _own_lengths(start[told], end[told])
        np.subtract.at(sums[:, UNKNOWN], owner, length)
        np.add.at(sums.ravel(), owner * len(STATES) + rows.state, length)
    else:
        sums[places if by == "thread" else facts.process] = trace.remembered(_by_lane, span)
    sums = sums[places]

    (first, last), (began, ended) = _extents(known), seen_spans(known)
    first, last, began, ended = np.clip(
        [np.minimum(facts.began, first), np.maximum(facts.ended, last), began, ended], *span
    )
    total = (last - first)[process]
    sums[:, UNKNOWN] += total - (ended - began)[process]
    columns = {name: values.astype(np.int32) for name, values in names.items()}
    columns |= {"total_ns": total, "outside_ns": total - sums.sum(axis=1)}
    return pd.DataFrame(columns | dict(zip(STATE_COLUMNS, sums.T, strict=True)))


def _by_lane(trace: TraceFrames, span: Span) -> np.ndarray:
    """Each lane's time in each state."""
    known = account(trace)
    facts, rows = known.facts, known.rows
    since, until = (np.clip(facts.time(at), *span) for at in (rows.start, rows.end))
    sums = np.zeros((len(facts.process), len(STATES)), np.int64)
    np.add.at(sums.ravel(), facts.lane(rows.start) * len(STATES) + rows.state, until - since)
    return sums


def _own_lengths(start: np.ndarray, end: np.ndarray) -> np.ndarray:
    """What each interval adds to those that began before it."""
    order, lengths = np.argsort(start, kind="stable"), np.empty(len(start), np.int64)
    lengths[order] = end[order] - apart(start[order], end[order])
    return lengths
