"""What a finding cost: the time for which threads stood in MPI or UCX because of it, and where."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ucxlab.analysis.intervals import NEVER, Intervals, times
from ucxlab.trace.frames import TraceFrames


class Price(NamedTuple):
    cost_ns: int | None = None
    site: int | None = None


def price(
    trace: TraceFrames,
    op_ids: pd.Series,
    start: np.ndarray | None = None,
    end: np.ndarray | None = None,
    during: Intervals | None = None,
) -> Price:
    """The time that threads spent posting or waiting for these operations. Each moment counts once per thread.

    Only the time from `start` to `end` counts, which are by operation, and only that which lies in `during`.
    """
    ops = trace.remembered(_ops).reindex(op_ids)
    ops = ops.assign(since=0 if start is None else start, until=NEVER if end is None else end)
    ops = ops.dropna(subset="process")
    lost, by_site = [], []
    for (process, thread), spans in _spans(trace, ops).groupby(["process", "thread"]):
        begun, ended, sure = times(spans["start"]), times(spans["end"]), spans["sure"].to_numpy()
        inside = trace.remembered(_inside).get((process, thread)) or _polled(trace, process)
        if not sure.all() and inside is None:
            # Another thread makes its progress, and how this one waits for that is not in the trace.
            continue
        held = Intervals.union(begun[sure], ended[sure])
        if inside:
            held |= Intervals.union(begun[~sure], ended[~sure]) & inside
        held = held & during if during else held
        lost.append(held.length())
        by_site.append(pd.Series(held.within(begun, ended)).groupby(spans["site"].array).sum())
    sites = pd.concat(by_site).groupby(level=0).sum() if by_site else pd.Series()
    return Price(sum(lost) if lost else None, _costliest(sites))


def time_inside(calls: pd.DataFrame) -> Price:
    """For rows that are each a thread's own time, from `start_ns` to `end_ns`."""
    threads = calls.groupby(["process", "thread"])
    spans = (Intervals.union(times(each["start_ns"]), times(each["end_ns"])) for _, each in threads)
    sites = (
        (calls["end_ns"] - calls["start_ns"]).groupby(calls.get("site", np.full(len(calls), np.nan))).sum()
    )
    return Price(sum(each.length() for each in spans), _costliest(sites))


def _costliest(by_site: pd.Series) -> int | None:
    return int(by_site.index[int(by_site.argmax())]) if by_site.any() else None


def _ops(trace: TraceFrames) -> pd.DataFrame:
    names = ["process", "thread", "site", "start_ns", "posted_ns", "end_ns", "wait_call_id"]
    return trace.ops.set_index("op_id")[names]


def _spans(trace: TraceFrames, ops: pd.DataFrame) -> pd.DataFrame:
    """When a thread may have been held by each operation. It `sure`ly was in a call that posts or awaits it."""
    calls = trace.calls
    waits = calls[calls["kind"] != "test"].set_index("call_id").reindex(times(ops["wait_call_id"]))
    awaited = waits["process"].notna().to_numpy()
    last = times(trace.processes.set_index("process")["end_ns"].reindex(ops["process"]))
    posted, ended = times(ops["posted_ns"]), np.minimum(times(ops["end_ns"]), last)

    def part(owner: pd.DataFrame, start: np.ndarray, end: np.ndarray, *, sure: bool) -> pd.DataFrame:
        start = np.maximum(start, times(ops["since"]))
        end = np.maximum(np.minimum(np.minimum(end, last), times(ops["until"])), start)
        return owner[["process", "thread", "site"]].assign(start=start, end=end, sure=sure)

    return pd.concat(
        [
            part(ops, times(ops["start_ns"]), posted, sure=True),
            part(waits, times(waits["start_ns"]), ended, sure=True)[awaited],
            part(ops, posted, ended, sure=False)[~awaited & (ended > posted)],
        ],
        ignore_index=True,
    )


def _inside(trace: TraceFrames) -> dict[Any, Intervals]:
    """By process and thread, when it was in a call of MPI or in a loop of progress calls."""
    calls, names = trace.calls, ["process", "thread", "start_ns", "end_ns"]
    # Polls with work between them are overlap, not waiting.
    sparse = calls["fruitless"] & (2 * calls["time_ns"] < calls["end_ns"] - calls["start_ns"]).fillna(False)
    threads = pd.concat([calls[names][~sparse], trace.polling[names]]).groupby(["process", "thread"])
    return {key: Intervals.union(times(each["start_ns"]), times(each["end_ns"])) for key, each in threads}


def _polled(trace: TraceFrames, process: Any) -> Intervals | None:
    """For a trace that predates `calls` and `polling`: when some worker was polled every millisecond."""
    if trace.remembered(_inside):
        return None

    def polled() -> Iterator[Intervals]:
        workers, gaps = trace.workers, trace.gaps
        for worker in workers["worker"][(workers["process"] == process) & (workers["polls"] > 0)]:
            own = gaps[gaps["worker"] == worker]
            yield Intervals.union(times(own["start_ns"]), times(own["end_ns"])).pauses(0)

    each = list(polled())
    return Intervals.union(*map(np.concatenate, zip(*each, strict=True))) if each else None
