"""When each thread was inside MPI or UCX. All the time between its stretches is the program's own."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from ucxlab.analysis.intervals import Intervals
from ucxlab.analysis.waits.arrays import BRIEF_NS, among, apart, cut, holding, rows_of, whole
from ucxlab.errors import Error
from ucxlab.trace.format.table import NONE, Table, filled, is_sorted, nones, pick
from ucxlab.trace.frames import TraceFrames
from ucxlab.trace.joins.keys import latest

# How long after a poll has found a message the program may take to post its receive.
_TO_RECEIVE_NS = 50_000


class Facts:
    """A trace's columns as arrays, each converted once, and its threads numbered as lanes.

    A *key* is a time on one axis that holds all lanes end to end, so that one search serves every thread.
    """

    def __init__(self, trace: TraceFrames) -> None:
        self.trace, self.calls, self.ops = trace, trace.calls, trace.ops
        self._columns: dict[tuple[str, str], np.ndarray] = {}
        self.count = int(self.of("processes", "process").max(initial=NONE)) + 1
        frames = ("calls", "ops", "polling", "control")
        names = [self.of(name, "process") << 32 | self.of(name, "thread") for name in frames]
        # Rows of one thread mostly follow each other.
        opens = [np.flatnonzero(np.diff(each, prepend=NONE)) for each in names]
        lanes = np.unique(np.concatenate([each[at] for each, at in zip(names, opens, strict=True)]))
        for frame, each, at in zip(frames, names, opens, strict=True):
            lengths = np.diff(at, append=len(each))
            self._columns[frame, "lane"] = np.repeat(np.searchsorted(lanes, each[at]), lengths)
        self.process, self.thread = lanes >> 32, lanes & 0xFFFFFFFF
        self.began, self.ended = (self.by_process("processes", name) for name in ("start_ns", "end_ns"))
        last = (self.of(name, end).max(initial=0) for name in frames for end in ("start_ns", "end_ns"))
        self.bits = int(max(self.ended.max(initial=0), *last) + 1).bit_length()
        if max(len(lanes), self.count).bit_length() + self.bits > 62:
            raise Error("This trace has too many threads for its length. Load fewer of its processes.")

    def of(self, frame: str, column: str) -> np.ndarray:
        if (frame, column) not in self._columns:
            self._columns[frame, column] = whole(self.trace.frame(frame)[column])
        return self._columns[frame, column]

    def by_process(self, frame: str, column: str) -> np.ndarray:
        values = nones(self.count, np.int64)
        values[self.of(frame, "process")] = self.of(frame, column)
        return values

    def end_of(self, frame: str, column: str = "end_ns") -> np.ndarray:
        """With the end of the process for what never ended."""
        end = self.of(frame, column)
        if end.min(initial=0) >= 0:
            return end
        return filled(end, np.maximum(self.ended[self.of(frame, "process")], self.of(frame, "start_ns")))

    def key(self, lane: np.ndarray, time: np.ndarray) -> np.ndarray:
        return lane << self.bits | time

    def lane(self, key: np.ndarray) -> np.ndarray:
        return key >> self.bits

    def time(self, key: np.ndarray) -> np.ndarray:
        return key & (1 << self.bits) - 1

    def call_rows(self, ids: np.ndarray) -> np.ndarray:
        return rows_of(ids, self.of("calls", "call_id"))

    def op_rows(self, ids: np.ndarray) -> np.ndarray:
        return rows_of(ids, self.of("ops", "op_id"))

    @cached_property
    def cut_short(self) -> np.ndarray:
        """By process: whether it went on after its last record."""
        losses = self.trace.losses
        short = self.by_process("processes", "dropped") > 0
        short[whole(losses["process"][among(losses["kind"], "damaged")].dropna())] = True
        return short | self.windowed

    @cached_property
    def windowed(self) -> bool:
        """Whether the trace begins in mid-run, so that counting calls from the first pairs nothing."""
        losses = self.trace.losses
        return bool(
            losses["detail"][among(losses["kind"], "part")].str.contains("events from").any()
            or not among(losses["kind"], "part", "dropped", "damaged", "unreadable").all()
        )

    @cached_property
    def watched(self) -> np.ndarray:
        """By process: whether its time in UCX was recorded. Format 1 holds no polling."""
        processes = self.trace.processes
        watched = np.zeros(self.count, bool)
        watched[whole(processes["process"][among(processes["level"], "events")])] = True
        return watched & bool(
            len(self.calls) or len(self.trace.polling) or not self.of("workers", "polls").any()
        )

    def clock_error(self, one: np.ndarray, other: np.ndarray) -> np.ndarray:
        """The bound on how far two processes' clocks differ."""
        host = nones(self.count, np.int64)
        host[self.of("processes", "process")] = self.trace.processes["host"].cat.codes
        if host.max(initial=0) == host.min(initial=0):
            return np.zeros(len(one), np.int64)
        error = filled(self.by_process("clocks", "error_ns"), np.array(1 << self.bits))
        return np.where((host[one] == host[other]) | (other < 0), 0, error[one] + error[other])


@dataclass(frozen=True)
class Stretches(Table):
    """In order of their keys, and apart."""

    start: np.ndarray
    end: np.ndarray
    call: np.ndarray  # row of `calls`
    op: np.ndarray  # outside MPI: the row of `ops` whose completion it waited for
    idle: np.ndarray  # polls that found nothing, between pieces of work: nothing was waited for


def stretches(facts: Facts) -> Stretches:
    found = _of_calls(facts)
    bare = _outside_calls(facts, found)
    if len(bare):
        found = Stretches(*map(np.concatenate, zip(vars(found).values(), vars(bare).values(), strict=True)))
        found = found.take(np.argsort(found.start, kind="stable"))
    if not facts.watched.all():
        found = found.take(np.flatnonzero(facts.watched[facts.process[facts.lane(found.start)]]))
    return found


def _of_calls(facts: Facts) -> Stretches:
    lane = facts.of("calls", "lane")
    start, end = facts.key(lane, facts.of("calls", "start_ns")), facts.key(lane, facts.end_of("calls"))
    found = Stretches(start, end, np.arange(len(start)), nones(len(start)), np.zeros(len(start), bool))
    if not is_sorted(start):
        found = found.take(np.argsort(start, kind="stable"))
    fruitless = facts.calls["fruitless"].to_numpy(bool)[found.call]
    if fruitless.any():
        found = _with_runs_merged(facts, found, fruitless)
    return replace(found, start=apart(found.start, found.end))


def _with_runs_merged(facts: Facts, found: Stretches, fruitless: np.ndarray) -> Stretches:
    """Polls in a tight loop are one wait. Polls between pieces of work count for their own time only."""
    opens = np.ones(len(found), bool)
    overlaps = found.start[1:] < np.maximum.accumulate(found.end)[:-1]
    opens[1:] = ~(overlaps & fruitless[1:] & fruitless[:-1])
    first = np.flatnonzero(opens)
    inside, polls = (
        np.add.reduceat(np.maximum(facts.of("calls", name)[found.call], 0), first)
        for name in ("time_ns", "count")
    )
    end, found = np.maximum.reduceat(found.end, first), found.take(first)
    runs = np.flatnonzero(fruitless[first])
    span, inside = (end - found.start)[runs], inside[runs]
    between = np.maximum(span - inside, 0)
    # One long piece of work among a million polls hardly moves their mean distance.
    process = facts.process[facts.lane(end[runs])]
    paused = _pauses(facts).within(*(facts.key(process, facts.time(at[runs])) for at in (found.start, end)))
    paused = np.minimum(paused, between)
    idle, start = found.idle.copy(), found.start.copy()
    idle[runs] = between - paused > BRIEF_NS * np.maximum(polls[runs] - 1, 1)
    start[runs] = end[runs] - np.where(idle[runs], np.minimum(inside, span), span - paused)
    return replace(found, start=start, end=end, idle=idle)


def _pauses(facts: Facts) -> Intervals:
    """Between calls of progress, by process."""
    process = facts.of("gaps", "process")
    start, end = (facts.key(process, facts.of("gaps", name)) for name in ("start_ns", "end_ns"))
    return Intervals.union(start, end)


def _outside_calls(facts: Facts, calls: Stretches) -> Stretches:
    """Polling, and the calls of UCP that the program made itself, cut wherever an operation completed."""
    ops = np.flatnonzero(facts.of("ops", "call_id") < 0)
    control = np.flatnonzero(~among(facts.trace.control["call"], "ep_close"))
    parts: list[tuple[str, np.ndarray | slice, np.ndarray]] = [
        ("ops", ops, facts.end_of("ops", "posted_ns") if len(ops) else ops),
        ("control", control, facts.end_of("control")),
        ("polling", slice(None), facts.end_of("polling")),
    ]
    start = np.concatenate(
        [facts.key(facts.of(name, "lane")[rows], facts.of(name, "start_ns")[rows]) for name, rows, _ in parts]
    )
    end = np.concatenate([facts.key(facts.of(name, "lane")[rows], at[rows]) for name, rows, at in parts])
    free = end > pick(calls.end, holding(calls.start, calls.end, start))
    start, end = Intervals.union(start[free], end[free])
    if len(calls) and len(start):
        _, start, end = cut(start, end, np.column_stack([calls.start, calls.end]).ravel())
        free = holding(calls.start, calls.end, start) < 0
        start, end = start[free], end[free]
    ops, done = _completions(facts, ops, start, end)
    _, start, end = cut(start, end, done)
    following = np.searchsorted(done, end)
    following[pick(np.append(facts.lane(done), NONE), following) != facts.lane(end)] = NONE
    op = pick(ops, following)
    early = pick(facts.of("ops", "start_ns"), op) - facts.time(end)
    kind = facts.ops["op"]
    # A handler needs no posting, and a probed message is waited for before its receive is posted.
    awaited = (early <= 0) | pick(among(kind, "am_recv"), op, False)
    awaited |= (early <= _TO_RECEIVE_NS) & pick(among(kind, "tag_recv"), op, False)
    op[~awaited] = NONE
    return Stretches(start, end, nones(len(start), np.int64), op, np.zeros(len(start), bool))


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
    lanes = facts.lane(start)
    other = latest(facts.process[lane[away]], time[away], facts.process[lanes], facts.time(start))
    there = (other >= 0) & (time[away] <= facts.time(pick(end, other)))
    done[away[there]] = facts.key(lanes[other[there]], time[away[there]])
    order = np.argsort(done, kind="stable")
    return ops[order], done[order]
