"""The efficiencies of the POP method, and the run on an ideal network that two of them need."""

import numpy as np
import pandas as pd

from ucxlab.analysis.intervals import Intervals
from ucxlab.analysis.waits.account import Account, account
from ucxlab.analysis.waits.arrays import COLLECTIVE, UNKNOWN, among, greatest
from ucxlab.analysis.waits.collectives import FROM_ROOT, named
from ucxlab.analysis.waits.facts import Facts
from ucxlab.analysis.waits.split import Span, working_span
from ucxlab.trace.format.table import NONE, pick
from ucxlab.trace.frames import TraceFrames

# With more unexplained time than this, what an ideal network would leave of the run cannot be told.
_MOST_UNKNOWN = 0.05
RATIOS = ("load_balance", "serialisation", "transfer", "communication", "parallel")


class Work:
    """How long each thread had been outside MPI and UCX, within the span."""

    def __init__(self, known: Account) -> None:
        self._facts, self.span = known.facts, working_span(known.facts)
        self._inside = Intervals(known.stretches.start, known.stretches.end)
        lanes, process = np.arange(len(known.facts.process)), known.facts.process
        self._first = np.clip(known.facts.began[process], *self.span)
        self._last = np.clip(np.maximum(known.facts.ended[process], self._first), *self.span)
        self._before = self._inside.before(known.facts.key(lanes, self._first))
        self.total = self.until(lanes, self._last)
        # The thread that communicates most stands for its process.
        main = greatest(process, self._last - self._first - self.total, known.facts.count)
        self.main = main[main >= 0]

    def until(self, lane: np.ndarray, time: np.ndarray) -> np.ndarray:
        time = np.clip(time, self._first[lane], self._last[lane])
        inside = self._inside.before(self._facts.key(lane, time)) - self._before[lane]
        return time - self._first[lane] - inside

    def ideal(self, known: Account) -> int:
        """The length of the span if a transfer took no time, and everybody still waited for its peers."""
        facts = known.facts
        waiter, at, peer, ready = _dependencies(known, self.span)
        order = np.argsort(at, kind="stable")
        waiter, at, peer, ready = waiter[order], at[order], peer[order], ready[order]
        ahead = self.until(peer, ready) + self._first[peer] - self.until(waiter, at) - self._first[waiter]
        by_lane = np.argsort(waiter, kind="stable")
        keys = facts.key(waiter, at)[by_lane]

        def last_before(lane: np.ndarray, time: np.ndarray) -> np.ndarray:
            found = pick(by_lane, np.searchsorted(keys, facts.key(lane, time), "right") - 1)
            return np.where(pick(waiter, found) == lane, found, NONE)

        # After each dependency: how long its thread has been idle so far. The extra entry is for "never".
        idle, so_far = [0] * (len(at) + 1), [0] * len(self.total)
        steps = zip(waiter.tolist(), last_before(peer, ready).tolist(), ahead.tolist(), strict=True)
        for step, (lane, source, lead) in enumerate(steps):
            idle[step] = so_far[lane] = max(so_far[lane], idle[source] + lead)
        return int((self._first - self.span.start + self.total + so_far)[self.main].max())


def _dependencies(known: Account, span: Span) -> tuple[np.ndarray, ...]:
    """Which lane could not go on from which time until which other lane had reached which earlier time."""
    facts, found, met = known.facts, known.stretches, known.met
    rows = np.flatnonzero((met.state <= COLLECTIVE) & (met.lane >= 0))
    stretch, peer, ready = known.awaited.stretch[rows], met.lane[rows], met.ready[rows]
    lane, start, end = (
        facts.lane(found.end[stretch]),
        *(facts.time(at[stretch]) for at in (found.start, found.end)),
    )
    # On another network another member may be the last, so the one that was waits for the others too.
    mutual = among(facts.calls["kind"], "collective") & ~named(facts, FROM_ROOT)
    back = (met.state[rows] == COLLECTIVE) & pick(mutual, found.call[stretch], False)
    pairs = ((lane, peer), (end, ready), (peer, lane), (ready, start))
    waiter, at, peer, ready = (np.concatenate([one, other[back]]) for one, other in pairs)
    keep = (ready < at) & (at > span.start) & (ready <= span.end)
    return waiter[keep], at[keep], peer[keep], ready[keep]


def work(trace: TraceFrames) -> Work:
    return Work(account(trace))


def is_whole(facts: Facts) -> bool:
    """Whether every process was watched from its start to its end."""
    trace = facts.trace
    if among(trace.losses["kind"], "part", "unreadable").any() or trace.communicators["member"].hasnans:
        return False
    return bool((facts.watched & ~facts.cut_short)[facts.of("processes", "process")].all())


def efficiency(trace: TraceFrames) -> pd.DataFrame:
    """One row. What the trace cannot tell is null."""
    return trace.remembered(efficiencies).copy()


def efficiencies(trace: TraceFrames) -> pd.DataFrame:
    known, worked = account(trace), trace.remembered(work)
    facts, rows, span = known.facts, known.rows, worked.span
    ratios: dict[str, float] = {}
    ideal = None
    if is_whole(facts) and (useful := worked.total[worked.main]).max(initial=0) > 0:
        ratios = {
            "load_balance": useful.mean() / useful.max(),
            "communication": useful.max() / span.length,
            "parallel": useful.mean() / span.length,
        }
        start, end = (np.clip(facts.time(at[rows.state == UNKNOWN]), *span) for at in (rows.start, rows.end))
        if (end - start).sum() <= _MOST_UNKNOWN * span.length * len(useful):
            ideal = min(worked.ideal(known), span.length)
            ratios |= {"serialisation": useful.max() / ideal, "transfer": ideal / span.length}
    times = {"run_ns": np.array([span.end - span.start]), "ideal_ns": pd.array([ideal], dtype="Int64")}
    return pd.DataFrame(times | {name: pd.array([ratios.get(name)], dtype="Float64") for name in RATIOS})
