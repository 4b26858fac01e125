"""What a finding cost: the rows of `waits` that it accounts for. Those never overlap, so no moment counts twice."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ucxlab.analysis.intervals import NEVER, Intervals, times
from ucxlab.analysis.waits import STATES, waits
from ucxlab.trace.frames import TraceFrames

# The states in which both ends had done their part, and the time went into moving the data.
MOVING = ("transfer", "backpressure")
_NOTICEABLE_NS, _NOTICEABLE_SHARE = 10**6, 0.05
_ALWAYS = Intervals(np.array([0]), np.array([NEVER]))


class Price(NamedTuple):
    cost_ns: int | None = None
    site: int | None = None


def price(
    trace: TraceFrames,
    op_ids: pd.Series,
    start: np.ndarray | None = None,
    end: np.ndarray | None = None,
    during: Intervals = _ALWAYS,
    states: Iterable[str] = STATES,
) -> Price:
    """The time that threads spent in those states, posting these operations or waiting for them.

    Only what lies in `during` counts, and between `start` and `end`, which are by operation.
    """
    ops = trace.remembered(_ops).reindex(op_ids)
    ops = ops.assign(since=0 if start is None else start, until=NEVER if end is None else end)
    parts = []
    for process, own in ops.groupby("process"):
        rows = waits_of(trace, process)
        if rows.empty and "unknown" in states:
            rows = _polled(trace, process, own["thread"].unique())
        if rows.empty:
            continue
        rows = rows[rows["state"].isin(states)]
        begun, ended = times(rows["start_ns"]), times(rows["start_ns"] + rows["wait_ns"])
        window = Intervals.union(times(own["since"]), times(own["until"])) & during
        calls = pd.concat([own["call_id"], own["wait_call_id"]]).dropna()
        theirs = rows["op_id"].isin(own.index) | (rows["op_id"].isna() & rows["call_id"].isin(calls))
        lost = window.within(begun, ended) * theirs.to_numpy(bool)
        # Polling that no completion ended was for whatever its thread had open.
        for thread, open_ops in own.groupby("thread"):
            unnamed = (rows["op_id"].isna() & rows["call_id"].isna() & (rows["thread"] == thread)).to_numpy()
            lives = Intervals.union(times(open_ops["start_ns"]), times(open_ops["end_ns"])) & window
            lost[unnamed] = lives.within(begun[unnamed], ended[unnamed])
        parts.append(rows[["site"]].assign(wait_ns=lost))
    return total(pd.concat(parts)) if parts else Price()


def total(rows: pd.DataFrame) -> Price:
    """Of rows of `waits`, with the site that has most of it."""
    by_site = rows.groupby("site")["wait_ns"].sum()
    site = int(by_site.index[int(by_site.argmax())]) if by_site.any() else None
    return Price(int(rows["wait_ns"].sum()), site)


def waits_of(trace: TraceFrames, process: Any) -> pd.DataFrame:
    rows = waits(trace)
    first, beyond = np.searchsorted(rows["process"].to_numpy(), np.array([process, process + 1], np.int32))
    return rows.iloc[first:beyond]


def covered(rows: pd.DataFrame) -> Intervals:
    """The time that rows of `waits` cover."""
    return Intervals.union(times(rows["start_ns"]), times(rows["start_ns"] + rows["wait_ns"]))


def share(trace: TraceFrames, processes: Iterable[Any], ns: int) -> float:
    """Of those processes' time, each from its first operation to its last."""
    return ns / max(int(trace.remembered(_spans).reindex(list(processes)).sum()), ns, 1)


def is_noticeable(trace: TraceFrames, processes: Iterable[Any], ns: int | None) -> bool:
    return ns is not None and ns >= _NOTICEABLE_NS and share(trace, processes, ns) >= _NOTICEABLE_SHARE


def _spans(trace: TraceFrames) -> pd.Series:
    ops = trace.ops.groupby("process")
    last, first = ops[["start_ns", "end_ns"]].max().max(axis=1), ops["start_ns"].min()
    return last.clip(*trace.own) - first.clip(*trace.own)


def _ops(trace: TraceFrames) -> pd.DataFrame:
    return trace.ops.set_index("op_id")[
        ["process", "thread", "start_ns", "end_ns", "call_id", "wait_call_id"]
    ]


def _polled(trace: TraceFrames, process: Any, threads: Iterable[Any]) -> pd.DataFrame:
    """For a trace that predates `waits`: rows for the time in which a worker was polled every millisecond."""
    workers, gaps, processes = trace.workers, trace.gaps, trace.processes
    polled = Intervals(np.array([], np.int64), np.array([], np.int64))
    for worker in workers["worker"][(workers["process"] == process) & (workers["polls"] > 0)]:
        own = gaps[gaps["worker"] == worker]
        polled |= Intervals.union(times(own["start_ns"]), times(own["end_ns"])).pauses(1)
    polled &= Intervals(np.array([0]), times(processes["end_ns"][processes["process"] == process]))
    rows = pd.DataFrame({"start_ns": polled.start, "wait_ns": polled.end - polled.start, "state": "unknown"})
    rows = pd.concat([rows.assign(thread=thread) for thread in threads], ignore_index=True)
    return rows.reindex(columns=waits(trace).columns)
