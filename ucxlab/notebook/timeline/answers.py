"""Answers what a notebook's timeline asks: a window, or the items that belong to one that was clicked."""

from typing import Any

import numpy as np

from ucxlab.notebook.timeline import scenes
from ucxlab.notebook.timeline.layers import LAYERS, rows_in
from ucxlab.notebook.timeline.store import BRIEF, Store, Window, group_sizes
from ucxlab.trace.frames import TraceFrames

# Of one layer. More than this many are sent as sums, and more arrows are left out.
MOST_ITEMS, MOST_ARROWS = 6000, 1500
_MOST_FOUND = 2000
_MOST_SLICES, _MOST_CELLS = 2048, 24_000


class Answers:
    def __init__(self, trace: TraceFrames) -> None:
        self._store = store = Store(trace)
        self._describe = scenes.Describer(trace, store.tables)
        self.outline = scenes.outline(trace, store.tables, store.extents)
        self.outline["groups"] = group_sizes(int(trace.processes["process"].max()) + 1)

    def scene(self, start: float, end: float, rows: list[int], group: int, pixels: int) -> dict[str, Any]:
        """`rows` are processes with every layer if `group` is 0, and otherwise the first of each group."""
        slices = min(max(pixels, 1), _MOST_SLICES, max(_MOST_CELLS // len(rows), 1))
        bits = int((end - start) / slices).bit_length()
        window = Window(
            int(start) >> bits << bits, (int(end) >> bits) + 1 << bits, np.unique(rows), max(group, 1)
        )
        layers = {
            layer: self._layer(layer, window, bits)
            for layer in (BRIEF if group else LAYERS)
            if layer in self._store.extents
        }
        return {"start": window.start, "end": window.end, "group": group, "rows": rows, "layers": layers}

    def _layer(self, layer: str, window: Window, bits: int) -> dict[str, Any]:
        if layer == "messages":
            arrows = self._store.items(layer, window, MOST_ARROWS)
            return {} if arrows is None else {"items": self._describe.items(layer, arrows)}
        sums = self._store.sums(layer, window, bits)
        if sums is None:
            return {"items": self._describe.items(layer, {})}
        if window.group == 1 and sums["count"].sum() <= MOST_ITEMS:
            items = self._store.items(layer, window, max(2 * MOST_ITEMS, min(rows_in(sums), _MOST_CELLS)))
            if items is not None:
                return {"items": self._describe.items(layer, items)}
        return {"sums": self._describe.sums(layer, sums, bits)}

    def find(self, layer: str, column: str, values: list[int]) -> dict[str, Any]:
        items, whole = self._store.find(layer, column, values, _MOST_FOUND)
        return {"items": self._describe.items(layer, items), "whole": whole}
