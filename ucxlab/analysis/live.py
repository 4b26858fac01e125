"""Rates and open operations of a trace that is being written, without reading all of it each time."""

import time
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from ucxlab.trace.format.events import IN_PROGRESS
from ucxlab.trace.format.layout import C
from ucxlab.trace.format.run import Run
from ucxlab.trace.joins import overview
from ucxlab.trace.joins.packets import OPS

_KEYS = ["pid", "host", "transport", "op", "method"]
_TOTALS = ["count", "nbytes", "no_resource"]


class Snapshot(NamedTuple):
    processes: pd.DataFrame
    rates: pd.DataFrame  # totals, and each per second since the last look
    oldest: pd.DataFrame


class Watcher:
    def __init__(self, folder: Path, most: int = 10) -> None:
        self._folder, self._most = folder, most
        self._last: tuple[float, pd.DataFrame] | None = None
        # Chunks that are full of finished operations never change again.
        self._settled: dict[Path, set[int]] = defaultdict(set)

    def look(self) -> Snapshot:
        run = Run(self._folder)
        processes = overview.processes(run)
        return Snapshot(processes, self._rates(run, processes), self._oldest(run, processes))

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

    def _oldest(self, run: Run, processes: pd.DataFrame) -> pd.DataFrame:
        rows = []
        for number, (file, clock) in enumerate(zip(run.files, run.clocks, strict=True)):
            now = time.time_ns() - clock.origin_wall_ns if file.running else processes["end_ns"][number]
            for chunk in file.chunks[C.STREAM_OP]:
                if chunk.offset in self._settled[file.path]:
                    continue
                ops = file.read(C.STREAM_OP, [chunk]).fields
                pending = ops[(ops["status"] == IN_PROGRESS) & ((ops["flags"] & C.OP_UNFOLLOWED) == 0)]
                if len(ops) == chunk.capacity and not len(pending):
                    self._settled[file.path].add(chunk.offset)
                pending = pending[pending["kind"] <= len(OPS)][: self._most]
                for op, start in zip(pending, clock.ns(pending["start"]), strict=True):
                    tag = (
                        int(op["tag"]) if op["kind"] in (C.OP_TAG_SEND, C.OP_TAG_RECV, C.OP_AM_SEND) else None
                    )
                    nbytes = int(op["nbytes"]) if op["nbytes"] < C.NARROW_SPILLED else None
                    rows.append((number, OPS[op["kind"] - 1], tag, nbytes, max(now - start, 0)))
        rows = sorted(rows, key=lambda row: -row[-1])[: self._most]
        return pd.DataFrame(rows, columns=["process", "op", "tag", "nbytes", "age_ns"], dtype=object)
