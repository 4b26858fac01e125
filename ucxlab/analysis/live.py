"""Rates and open operations of a trace that is being written, without reading all of it each time."""

import time
from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ucxlab.analysis.coverage import Coverage, coverage
from ucxlab.trace.format.run import Run
from ucxlab.trace.frames import TraceFrames
from ucxlab.trace.joins import overview
from ucxlab.trace.joins.frames import Frames

_KEYS = ["pid", "host", "transport", "op", "method"]
_MOST_JOINED = 10**6
_TOTALS = ["count", "nbytes", "no_resource"]


class Snapshot(NamedTuple):
    processes: pd.DataFrame
    rates: pd.DataFrame  # totals, and each per second since the last look
    oldest: pd.DataFrame
    coverage: Coverage  # sends are paired only once a small run is over


class Watcher:
    def __init__(self, folder: Path, most: int = 10) -> None:
        self._folder, self._most = folder, most
        self._last: tuple[float, pd.DataFrame] | None = None
        self._settled: dict[Path, set[int]] = defaultdict(set)

    def look(self) -> Snapshot:
        run = Run(self._folder)
        processes = overview.processes(run)
        over = not (processes["ended"] == "running").any()
        small = sum(count.calls for each in run.processes for count in each.counts) <= _MOST_JOINED
        events = over and small
        seen = coverage(TraceFrames(Frames(run, quick=not events)), events=events)
        return Snapshot(processes, self._rates(run, processes), self._oldest(run), seen)

    def _rates(self, run: Run, processes: pd.DataFrame) -> pd.DataFrame:
        now = time.monotonic()
        # By pid and host, since a process's number shifts when a lower rank starts.
        counts = (
            overview.counts(run)
            .merge(processes[["process", "pid", "host"]])
            .astype(dict.fromkeys(_KEYS, str))
        )
        totals = counts.groupby(_KEYS).agg({"process": "first", **dict.fromkeys(_TOTALS, "sum")})
        then, before = self._last or (np.nan, totals)
        self._last = now, totals
        change = totals[_TOTALS] - before[_TOTALS].reindex(totals.index, fill_value=0)
        return totals.join((change / (now - then)).add_suffix("_per_s")).reset_index().sort_values("process")

    def _oldest(self, run: Run) -> pd.DataFrame:
        rows: list[tuple[Any, ...]] = []
        for number, (process, clock) in enumerate(zip(run.processes, run.clocks, strict=True)):
            now = time.time_ns() - clock.origin_wall_ns if process.ended == "running" else process.end_ns
            for op in run.open_ops(number, self._settled[process.path], self._most):
                rows.append((number, op.op, op.tag, op.nbytes, max(now - op.start_ns, 0)))
        rows = [*sorted(rows, key=lambda row: -row[-1]), *_open_totals(run)][: self._most]
        return pd.DataFrame(rows, columns=["process", "op", "tag", "nbytes", "age_ns"], dtype=object)


def _open_totals(run: Run) -> list[tuple[Any, ...]]:
    """Level profile knows how many are open, and the age only of calls."""
    totals = Frames(run, quick=True)["totals"]
    unfinished = totals[totals["status"] == "pending"].sort_values("max_ns", ascending=False)
    columns = unfinished[["process", "call", "op", "count", "nbytes", "max_ns"]].itertuples(index=False)
    return [
        (process, (call if pd.isna(op) else op) + f" ({count:,})" * (count > 1), None, nbytes, age)
        for process, call, op, count, nbytes, age in columns
    ]
