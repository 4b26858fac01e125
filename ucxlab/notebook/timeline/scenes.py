"""What the scripts are sent: a trace's outline, and tables of items or sums, packed into bytes."""

import json
from importlib import resources
from typing import Any

import numpy as np

from ucxlab.analysis import crowds, time_spent
from ucxlab.analysis.profile import profile
from ucxlab.notebook.timeline.layers import LAYERS, PHASES, Table, Tables, rows_in
from ucxlab.notebook.timeline.sources import Sites
from ucxlab.notebook.timeline.sums import MOST_LABELS
from ucxlab.plot import colors, shares
from ucxlab.trace.frames import TraceFrames

#: Up to so many processes, a timeline opens with every layer of each.
DETAILED = 16
_MOST_OUTLIERS = 8
_SCRIPTS = ("data", "words", "lanes", "paint", "anatomy", "view")


def static(name: str) -> str:
    return (resources.files(__package__) / "static" / name).read_text(encoding="utf-8")


def script(last: str) -> str:
    """One module. `last` says where the data come from."""
    return "\n".join(static(f"{name}.js") for name in (*_SCRIPTS, last))


def outline(trace: TraceFrames, tables: Tables, extents: dict[str, tuple[int, int]]) -> dict[str, Any]:
    """What holds for every window. `extents` has the first and last time of each layer that has items."""
    processes = trace.processes
    whole = int(processes["start_ns"].min()), int(processes["end_ns"].max())
    transports = [word for layer in ("ops", "transfers") for word in tables.words(layer, "transport") or []]
    return {
        "whole": whole,
        "working": _working(trace, extents) or whole,
        "processes": processes["process"].to_numpy(),
        "outliers": outliers(trace),
        "layers": [layer for layer in LAYERS if layer in extents],
        "states": colors.ACTIVITIES,
        "transports": [(name, colors.color(name)) for name in dict.fromkeys([*transports, colors.UNKNOWN])],
        "phases": [(name, *shares.PHASES[name]) for name in PHASES],
    }


def _working(trace: TraceFrames, extents: dict[str, tuple[int, int]]) -> tuple[int, int] | None:
    """Without MPI_Init and MPI_Finalize, or the time before the first item and after the last."""
    span, seen = (
        trace.remembered(time_spent.outline).span,
        [extents[each] for each in extents if each != "path"],
    )
    start = max(int(span.start), min((each[0] for each in seen), default=0))
    end = min(int(span.end), max((each[1] for each in seen), default=0))
    return (start, end) if start < end else None


def outliers(trace: TraceFrames) -> list[int]:
    if len(trace.processes) <= DETAILED or (rows := profile(trace, "process").set_index("process")).empty:
        return []
    return crowds.distances(rows["outside_ns"], rows["total_ns"]).index[:_MOST_OUTLIERS].tolist()


class Describer:
    """Adds to a table the words and sites that its numbers stand for."""

    def __init__(self, trace: TraceFrames, tables: Tables) -> None:
        self._tables, self._sites = tables, Sites(trace)

    def items(self, layer: str, table: Table) -> dict[str, Any]:
        words = {
            name: {number: known[number] for number in _used(table[name])}
            for name in table
            if (known := self._tables.words(layer, name)) is not None
        }
        sites = [number for name in table.keys() & {"site", "cause_site"} for number in _used(table[name])]
        return _table(table) | {"words": words, "sites": self._sites.described(sites)}

    def sums(self, layer: str, table: Table, bits: int) -> dict[str, Any]:
        known = self._tables.words(layer, LAYERS[layer].by or "") or []
        words = known if len(known) <= MOST_LABELS + 1 else [*known[:MOST_LABELS], "(others)"]
        slices = table | {"start": table["start"] >> bits, "end": table["end"] >> bits}
        return _table(slices) | {"words": {"label": dict(enumerate(words))}, "slice": 1 << bits}


def _used(numbers: np.ndarray) -> list[int]:
    return np.unique(numbers[numbers >= 0]).tolist()


def _table(table: Table) -> dict[str, Any]:
    if not table:
        return {"rows": 0, "columns": {}}
    columns = {name: column for name, column in table.items() if name != "end"}
    return {"rows": rows_in(table), "columns": columns | {"length": table["end"] - table["start"]}}


def pack(content: dict[str, Any]) -> bytes:
    """The length of a JSON text, that text, and the arrays that it refers to. `unpack` in data.js is its inverse.

    An array is stored as its differences, zigzag coded, all lowest bytes first: small, and easy to compress further.
    """
    planes = bytearray()

    def stored(array: np.ndarray) -> dict[str, list[int]]:
        first = int(array[0]) if len(array) else 0
        steps: Any = np.diff(array.astype(np.int64), prepend=first)
        coded = (steps << 1 ^ steps >> 63).astype("<u8")
        at, width = len(planes), (int(coded.max(initial=0)).bit_length() + 7) // 8
        planes.extend(coded.view(np.uint8).reshape(-1, 8)[:, :width].T.tobytes())
        return {"$array": [at, len(array), width, first]}

    text = json.dumps(content, default=stored, separators=(",", ":")).encode()
    return len(text).to_bytes(4, "little") + text + planes
