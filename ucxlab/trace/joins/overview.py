"""The frames that need no join of events: processes, settings, counts and clocks."""

from typing import Any

import numpy as np
import pandas as pd

from ucxlab.native.releases import MISPRINTED_SETTINGS
from ucxlab.trace.format.run import Run
from ucxlab.trace.joins.clocks import Alignment
from ucxlab.trace.joins.columns import frame
from ucxlab.trace.schema import FRAMES


def _from_rows(name: str, rows: list[tuple[Any, ...]]) -> pd.DataFrame:
    return frame(
        name, {column: [row[place] for row in rows] for place, column in enumerate(FRAMES[name].columns)}
    )


def processes(run: Run) -> pd.DataFrame:
    numbers = sorted(run.selected)
    chosen = [run.processes[number] for number in numbers]
    made: dict[str, list[Any]] = {
        "process": numbers,
        "ucx_version": [
            ", ".join(filter(None, (ucx.version for ucx in each.libraries))) or None for each in chosen
        ],
        "ucx_path": [", ".join(ucx.path for ucx in each.libraries) or None for each in chosen],
        "unobserved": ["; ".join(each.unobserved) or None for each in chosen],
    }
    copied = FRAMES["processes"].columns.keys() - made.keys()
    return frame("processes", made | {name: [getattr(each, name) for each in chosen] for name in copied})


def settings(run: Run) -> pd.DataFrame:
    rows: list[tuple[int, str, str, str]] = []
    for number in sorted(run.selected):
        process = run.processes[number]
        rows += [(number, "environment", *pair) for pair in process.environment.items()]
        rows += [
            (number, "context", name, value)
            for name, value in process.config
            if name not in MISPRINTED_SETTINGS
        ]
        if process.peer_errors:
            rows.append((number, "endpoint", "err_mode", "peer"))
    return _from_rows("settings", rows)


def counts(run: Run) -> pd.DataFrame:
    return _from_rows(
        "counts",
        [(number, *count) for number in sorted(run.selected) for count in run.processes[number].counts],
    )


def clocks(run: Run, alignment: Alignment) -> pd.DataFrame:
    rows = np.array(sorted(run.selected), np.int32)
    return frame(
        "clocks", {"process": rows, "offset_ns": alignment.offset[rows], "error_ns": alignment.error[rows]}
    )
