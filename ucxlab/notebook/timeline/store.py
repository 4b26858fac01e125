"""A trace's layers at several resolutions, so that what a window costs goes by the screen and not by the trace."""

import itertools
import shutil
import tempfile
import weakref
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ucxlab.notebook.timeline import layers
from ucxlab.notebook.timeline.blocks import ROWS, Blocks, Ranges
from ucxlab.notebook.timeline.layers import LAYERS, Table, joined, rows_in, take
from ucxlab.notebook.timeline.sums import as_sums, finest, summed
from ucxlab.trace.frames import TraceFrames

# What a row shows that is too low for every layer.
BRIEF = ("path", "waits")
_MOST_GROUPS = 32
# A resolution is kept if it has this many times fewer rows than the next finer, which has more than a few.
_GAIN, _FEW_ROWS = 3, 256
# Arrows are not worth reading more than this for.
_MOST_READ = 48 * ROWS


def group_sizes(processes: int) -> list[int]:
    """The powers of four, up to one that lets all rows be seen at once."""
    sizes = [1]
    while sizes[-1] * _MOST_GROUPS < processes:
        sizes.append(4 * sizes[-1])
    return sizes


class Window(NamedTuple):
    start: int
    end: int
    rows: np.ndarray  # ascending: the first process of each
    group: int = 1

    @property
    def ranges(self) -> Ranges:
        return {"start": (-np.inf, self.end), "end": (self.start, np.inf)}

    @property
    def processes(self) -> tuple[int, int]:
        return int(self.rows[0]), int(self.rows[-1]) + self.group - 1

    def shows(self, process: np.ndarray) -> np.ndarray:
        if len(self.rows) * self.group == self.processes[1] - self.processes[0] + 1:
            return (process >= self.processes[0]) & (process <= self.processes[1])
        return np.isin(process // self.group * self.group, self.rows)

    def cut(self, table: Table) -> Table:
        shown = self.shows(table["process"])
        if "receiver" in table:
            shown |= self.shows(table["receiver"])
        return take(table, np.flatnonzero(shown & layers.touching(table, self.start, self.end)))


class _Level(NamedTuple):
    bits: int
    group: int
    blocks: Blocks


class _Part(NamedTuple):
    items: Blocks
    levels: list[_Level]


class Store:
    """In memory; that of a large trace is in a temporary folder."""

    def __init__(self, trace: TraceFrames) -> None:
        self.tables = layers.Tables(trace)
        self._groups = group_sizes(int(trace.processes["process"].to_numpy().max(initial=0)) + 1)
        self._parts: dict[str, list[_Part]] = {layer: [] for layer in LAYERS}
        self._folder, self._files = None, itertools.count()
        if trace.large:
            self._folder = Path(tempfile.mkdtemp(prefix="ucxlab-timeline-"))
            weakref.finalize(self, shutil.rmtree, self._folder, ignore_errors=True)
        for layer, table in layers.of_trace(trace, self.tables):
            for items in _by_length(table):
                levels = [] if layer == "messages" else list(self._levels(layer, items))
                self._parts[layer].append(_Part(self._blocks(items), levels))
        self.extents = {
            layer: (min(each.items.start for each in parts), max(each.items.end for each in parts))
            for layer, parts in self._parts.items()
            if parts
        }

    def _blocks(self, table: Table) -> Blocks:
        return Blocks(table, self._folder and self._folder / f"{next(self._files)}.parquet")

    def _levels(self, layer: str, items: Table) -> Iterator[_Level]:
        whole = as_sums(layer, items)
        reach = int(whole["end"].max() - whole["start"].min()).bit_length()
        processes = int(np.ptp(whole["process"])) + 1
        for group in self._groups if layer in BRIEF else [1]:
            sums, kept = whole, rows_in(whole)
            # Several rows fall into a slice of this length.
            first = max(int(8 * _usual_gap(items) / group).bit_length(), finest(whole))
            for bits in range(first, reach + 1, 2):
                if kept <= max(_FEW_ROWS, 8 * processes // group):
                    break
                sums = summed(sums, bits, group)
                if _GAIN * rows_in(sums) <= kept:
                    kept = rows_in(sums)
                    yield _Level(bits, group, self._blocks(sums))

    def _within(self, layer: str, window: Window) -> list[_Part]:
        return [
            each
            for each in self._parts[layer]
            if each.items.start <= window.end and each.items.end >= window.start
        ]

    def sums(self, layer: str, window: Window, bits: int) -> Table | None:
        """Over slices of 2**bits ns, on whose edges the window begins and ends. None if nothing is there."""
        found = []
        for items, levels in self._within(layer, window):
            fit = [each.blocks for each in levels if each.bits <= bits and each.group <= window.group]
            blocks = min(fit, key=lambda each: each.rows, default=items)
            if (chosen := blocks.holding({**window.ranges, "process": window.processes})).any():
                names = ["process", "start", "end", *filter(None, [LAYERS[layer].by])]
                rows = window.cut(blocks.read(chosen, None if fit else names))
                found.append(rows if fit else as_sums(layer, rows))
        if not found or not rows_in(sums := _clipped(joined(found), window)):
            return None
        return summed(sums, bits, window.group)

    def items(self, layer: str, window: Window, most: int) -> Table | None:
        """Those that touch the window, or None if they are more than `most`. A table of nothing has no columns."""
        reads = []
        for items, _ in self._within(layer, window):
            chosen = items.holding({**window.ranges, "process": window.processes})
            if layer == "messages":
                chosen |= items.holding({**window.ranges, "receiver": window.processes})
            reads += [(items, chosen)] if chosen.any() else []
        if layer == "messages" and sum(chosen.sum() for _, chosen in reads) * ROWS > _MOST_READ:
            return None
        found = []
        for items, chosen in reads:
            found.append(window.cut(items.read(chosen)))
            if sum(map(rows_in, found)) > most:
                return None
        return joined(found) if found else {}

    def find(self, layer: str, column: str, values: Sequence[int], most: int) -> tuple[Table, bool]:
        """The first `most` items that have one of these ids in that column, and whether they are all."""
        found: list[Table] = []
        for items, _ in self._parts[layer] if values else ():
            chosen = np.any([items.holding({column: each}) for each in _near(values)], axis=0)
            if chosen.any():
                rows = items.read(chosen)
                found.append(take(rows, np.isin(rows[column], values)))
            if sum(map(rows_in, found)) > most:
                return take(joined(found), slice(most)), False
        return joined(found) if found else {}, True


def _by_length(table: Table) -> Iterator[Table]:
    """In order of process and time. Long items come apart, or each would have its block read for all that time."""
    if not (rows := rows_in(table)):
        return
    process, start = table["process"], table["start"]
    if ((process[1:] < process[:-1]) | ((process[1:] == process[:-1]) & (start[1:] < start[:-1]))).any():
        table = take(table, np.lexsort((start, process)))
    long = table["end"] - table["start"] > np.ptp(start) * (ROWS / rows) * (
        np.count_nonzero(np.diff(table["process"])) + 1
    )
    if rows <= ROWS or not long.any():
        yield table
    else:
        yield from (take(table, chosen) for chosen in (long, ~long) if chosen.any())


def _usual_gap(items: Table) -> float:
    """The median time from an item to its process's fourth next, a quarter of it."""
    step = max(rows_in(items) // 1000, 1)
    gaps = items["start"][4::step] - items["start"][:-4:step]
    return float(np.median(gaps[gaps >= 0])) / 4 if (gaps >= 0).any() else 0


def _clipped(sums: Table, window: Window) -> Table:
    """Only rows of a constant height can reach over the window's edges."""
    sums = take(
        sums, (sums["start"] < window.end) & ((sums["end"] > window.start) | (sums["start"] >= window.start))
    )
    start, end = np.maximum(sums["start"], window.start), np.minimum(sums["end"], window.end)
    length = sums["end"] - sums["start"]
    ns = np.where(end - start < length, sums["ns"] // np.maximum(length, 1) * (end - start), sums["ns"])
    return sums | {"start": start, "end": end, "ns": ns, "count": sums["count"] * (start == sums["start"])}


def _near(values: Sequence[int]) -> list[tuple[int, int]]:
    """Ranges that cover them. The ids of two processes lie far apart."""
    ordered = np.unique(values)
    return [
        (int(each[0]), int(each[-1]))
        for each in np.split(ordered, np.flatnonzero(np.diff(ordered) > ROWS) + 1)
    ]
