"""What a timeline draws: for each layer a table of whole numbers, with `process`, `start` and `end`."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from ucxlab.analysis.large.walk import walk
from ucxlab.analysis.waits import critical_path, waits
from ucxlab.analysis.waits.arrays import among, whole
from ucxlab.trace.format.table import NONE
from ucxlab.trace.frames import TraceFrames

# NONE stands for null, and a label is a number of the layer's `Words`.
Table = dict[str, np.ndarray]
PHASES = ("setup_ns", "queued_ns", "receiver_wait_ns", "transfer_ns", "ack_ns")
# The column `open`: the end is known; it never came, and is drawn as the process's; or the probe could not see it.
ENDED, UNFINISHED, END_UNSEEN = range(3)


class Layer(NamedTuple):
    columns: tuple[str, ...]
    by: str | None = None  # the label that sums keep apart


LAYERS = {
    "regions": Layer(("thread", "name"), "name"),
    "calls": Layer(("call_id", "thread", "name", "site", "peer", "nbytes", "count", "time_ns"), "name"),
    "path": Layer(("thread",)),
    "waits": Layer(
        ("call_id", "op_id", "thread", "site", "state", "peer", "cause_process", "cause_site"), "state"
    ),
    "ops": Layer(
        (
            "op_id",
            "call_id",
            "wait_call_id",
            "site",
            "op",
            "peer",
            "nbytes",
            "protocol",
            "transport",
            "status",
        ),
        "transport",
    ),
    "transfers": Layer(
        ("op_id", "kind", "op", "method", "peer", "nbytes", "transport", "status"), "transport"
    ),
    "segments": Layer(("op_id", "nbytes")),
    "messages": Layer(
        ("send_op", "recv_op", "receiver", "nbytes", "protocol", "transport", "mpi_tag", *PHASES)
    ),
}
# The others come from the analysis of waits.
FROM_FRAMES = ("regions", "calls", "ops", "transfers", "segments", "messages")


def columns_of(layer: str) -> list[str]:
    """Those of the frame that the layer is made from."""
    return ["sender" if layer == "messages" else "process", "start_ns", "end_ns", *LAYERS[layer].columns]


def rows_in(table: Table) -> int:
    return len(table["start"])


def take(table: Table, rows: np.ndarray | slice) -> Table:
    return {name: column[rows] for name, column in table.items()}


def joined(tables: list[Table]) -> Table:
    return (
        tables[0]
        if len(tables) == 1
        else {name: np.concatenate([each[name] for each in tables]) for name in tables[0]}
    )


def touching(table: Table, start: int, end: int) -> np.ndarray:
    return (table["start"] <= end) & (table["end"] >= start)


class Tables:
    """Makes the layers' tables from one trace's frames, whole or in batches."""

    def __init__(self, trace: TraceFrames) -> None:
        processes = trace.processes
        self._ended = np.zeros(int(processes["process"].to_numpy().max(initial=0)) + 1, np.int64)
        self._ended[processes["process"].to_numpy()] = processes["end_ns"].to_numpy()
        self._numbers: dict[tuple[str, str], dict[str, int]] = {}

    def words(self, layer: str, column: str) -> list[str] | None:
        """By number; None for a column that is no label."""
        return list(self._numbers[layer, column]) if (layer, column) in self._numbers else None

    def of_frame(self, layer: str, frame: pd.DataFrame) -> Table:
        start = whole(frame["start_ns"])
        process = frame["sender" if layer == "messages" else "process"].to_numpy()
        table = {"process": process, "start": start}
        table |= {name: self._column(layer, frame[name]) for name in LAYERS[layer].columns}
        if layer == "waits":
            return table | {"end": start + whole(frame["wait_ns"])}
        if layer == "path":
            return _legs(table | {"end": whole(frame["end_ns"])})
        end, missing = whole(frame["end_ns"]), frame["end_ns"].isna().to_numpy()
        if layer == "messages":
            # An arrow ends with the receive, which may be known although the send never ended.
            phases = [table[name] for name in PHASES[:-1]]
            received = phases[-1] >= 0
            return take(table | {"end": np.where(received, start + sum(phases), end)}, received | ~missing)
        state = np.zeros(len(frame), np.int8)
        if missing.any():
            pending = among(frame["status"], "pending") if "status" in frame else layer != "segments"
            state[missing] = END_UNSEEN
            state[missing & pending] = UNFINISHED
            end = np.where(state == UNFINISHED, self._ended[process], end)
        return table | {"end": np.maximum(end, start), "open": state}

    def _column(self, layer: str, column: pd.Series) -> np.ndarray:
        if not isinstance(column.dtype, pd.CategoricalDtype):
            return whole(column)
        known = self._numbers.setdefault((layer, str(column.name)), {})
        numbers = [known.setdefault(str(word), len(known)) for word in column.cat.categories]
        return np.array([*numbers, NONE], np.int32)[column.array.codes]


def _legs(steps: Table) -> Table:
    """The critical path with one row for as long as it stays on a thread."""
    onward = steps["start"][1:] == steps["end"][:-1]
    for name in ("process", "thread"):
        onward &= steps[name][1:] == steps[name][:-1]
    opens = np.append(True, ~onward)[: rows_in(steps)]
    return take(steps, opens) | {"end": steps["end"][np.roll(opens, -1)]}


def of_trace(trace: TraceFrames, tables: Tables) -> Iterator[tuple[str, Table]]:
    """Every layer: whole, or of a large trace span by span."""
    for layer in FROM_FRAMES:
        for batch in trace.batches(layer, columns_of(layer)) if trace.count(layer) else ():
            yield layer, tables.of_frame(layer, batch)
    if trace.large:
        for visit in walk(trace, path=True):
            yield "waits", tables.of_frame("waits", waits(visit.trace))
            yield "path", tables.of_frame("path", visit.path)
    else:
        yield "waits", tables.of_frame("waits", waits(trace))
        yield "path", tables.of_frame("path", critical_path(trace))
