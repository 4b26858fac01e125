"""The frames that need no events: processes, settings and counts."""

import shlex
from collections import defaultdict
from typing import Any

import numpy as np
import pandas as pd

from ucxlab.trace.format import layout
from ucxlab.trace.format.file import ProcessFile, text_of
from ucxlab.trace.format.layout import C
from ucxlab.trace.format.run import Run, unobserved
from ucxlab.trace.joins.columns import frame
from ucxlab.trace.joins.packets import METHODS, UCT_OPS
from ucxlab.trace.record import options
from ucxlab.trace.schema import FRAMES

_LARGEST = 2**62
# UCX prints this count as if it were a time, and so differently in every run.
_MISPRINTED = "UCX_DYNAMIC_TL_PROGRESS_FACTOR"


def _from_rows(name: str, rows: list[tuple[Any, ...]]) -> pd.DataFrame:
    return frame(
        name, {column: [row[place] for row in rows] for place, column in enumerate(FRAMES[name].columns)}
    )


def processes(run: Run) -> pd.DataFrame:
    rows = []
    for number in sorted(run.selected):
        file, clock = run.files[number], run.clocks[number]
        header = file.header
        libraries = [text.partition("\t")[::2] for text in file.texts[C.TEXT_LIBRARY]]
        libraries = [each for each in libraries if each[0]] or libraries
        start, end = clock.ns(np.array([header["start"]["ticks"], header["end"]["ticks"]]))
        rows.append(
            (
                number,
                text_of(header["host"]),
                int(header["pid"]),
                file.rank,
                " ".join(
                    shlex.join(text.removesuffix("\0").split("\0")) for text in file.texts[C.TEXT_COMMAND]
                ),
                ", ".join(version for version, _ in libraries if version) or None,
                "clean" if header["flags"] & C.FILE_CLOSED else "running" if file.running else "unclean",
                min(int(header["dropped"]), _LARGEST),
                options.LEVELS[header["level"] - 1],
                ", ".join(path for _, path in libraries) or None,
                "; ".join(unobserved(file)) or None,
                _event_cost(file, clock.ns_per_tick),
                start,
                end,
            )
        )
    return _from_rows("processes", rows)


def _event_cost(file: ProcessFile, ns_per_tick: float) -> int | None:
    """A hook timed as recording began, plus an op record's share of the time spent in growing the file."""
    if file.header["level"] != C.LEVEL_EVENTS:
        return None
    growth = int(file.header["growth_ticks"]) / max(int(file.header["length"]), 1)
    ticks = int(file.header["ticks_per_1000_events"]) / 1000 + growth * layout.dtype("op_record").itemsize
    return round(min(ticks * ns_per_tick, _LARGEST))


def settings(run: Run) -> pd.DataFrame:
    rows: list[tuple[int, str, str, str]] = []
    for number in sorted(run.selected):
        file = run.files[number]
        rows += [(number, "environment", *pair) for pair in file.environment.items()]
        lines = (line for text in file.texts[C.TEXT_CONFIG] for line in text.splitlines() if "=" in line)
        pairs = (line.partition("=")[::2] for line in dict.fromkeys(lines))
        rows += [(number, "context", name, value) for name, value in pairs if name != _MISPRINTED]
        if (file.read(C.STREAM_WORKER).fields["flags"] & C.OBJECT_PEER_ERRORS).any():
            rows.append((number, "endpoint", "err_mode", "peer"))
    return _from_rows("settings", rows)


def counts(run: Run) -> pd.DataFrame:
    totals: dict[tuple[int, str, str, int, int], np.ndarray] = defaultdict(lambda: np.zeros(3, np.int64))
    for number in run.selected:
        for tally in run.files[number].read(C.STREAM_TALLY).fields:
            cells = np.stack(
                [tally["cells"][name] for name in ("count", "nbytes", "no_resource")], -1
            ).astype(np.int64)
            for op, method in np.argwhere(cells.any(axis=-1)).tolist():
                place = (
                    text_of(tally["transport"]),
                    text_of(tally["device"]),
                    C.UOP_AM if op == C.UOP_WIREUP else op,
                )
                totals[number, *place, method] += cells[op, method]
    return _from_rows(
        "counts",
        [(*key[:3], UCT_OPS[key[3]], METHODS[key[4]], *totals[key].tolist()) for key in sorted(totals)],
    )
