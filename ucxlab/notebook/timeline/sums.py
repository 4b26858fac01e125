"""Many intervals as few: exactly how much of each slice of time they cover."""

import numpy as np
import pandas as pd

from ucxlab.notebook.timeline.layers import LAYERS, Table, rows_in

# Labels from this number on are summed as one. Null is -1.
MOST_LABELS = 30
_LABEL_BITS, _KEY_BITS = 5, 62


def as_sums(layer: str, items: Table) -> Table:
    """`ns` is the time that a row stands for, and `count` how many items begin in it."""
    by, rows = LAYERS[layer].by, rows_in(items)
    return {
        "process": items["process"],
        "start": items["start"],
        "end": items["end"],
        "label": np.minimum(items[by], MOST_LABELS) if by else np.zeros(rows, np.int32),
        "ns": items["end"] - items["start"],
        "count": np.ones(rows, np.int8),
    }


def finest(sums: Table) -> int:
    """The least `bits` that `summed` can take."""
    reach = int(sums["end"].max()) - int(sums["start"].min())
    return max(reach.bit_length() + int(sums["process"].max()).bit_length() + _LABEL_BITS + 1 - _KEY_BITS, 0)


def summed(sums: Table, bits: int, group: int = 1) -> Table:
    """Sums over slices of 2**bits ns and groups of processes, each of which goes by its first number.

    A row is one slice, or a run of slices in which nothing begins or ends. It can be summed again, more coarsely.
    """
    if not rows_in(sums):
        return sums
    start, end, ns = sums["start"], sums["end"], sums["ns"]
    first = start >> bits
    last = np.maximum((end - 1) >> bits, first)
    origin = int(first.min())
    room = (int(last.max()) - origin).bit_length()
    line = ((sums["process"].astype(np.int64) // group << _LABEL_BITS) + sums["label"] + 1 << room) - origin

    # A row that leaves its slice raises the height of its line, until the slice in which it ends.
    leaves = np.flatnonzero(last > first)
    height = ns[leaves] // (end[leaves] - start[leaves])
    own = ns.astype(float)
    own[leaves] = height * ((first[leaves] + 1 << bits) - start[leaves])
    cell, keys = pd.factorize(np.concatenate([line + first, line[leaves] + last[leaves]]))
    heads, tails, order = cell[: len(ns)], cell[len(ns) :], np.argsort(keys, kind="stable")

    def add(cells: np.ndarray, values: np.ndarray) -> np.ndarray:
        return np.bincount(cells, values, len(keys))[order].astype(np.int64)

    step = add(heads[leaves], height) - add(tails, height)
    after = np.cumsum(step)
    covered = (
        add(heads, own)
        - add(tails, height * ((last[leaves] + 1 << bits) - end[leaves]))
        + (after - step << bits)
    )
    count, keys = add(heads, sums["count"]), keys[order]
    at, line = (keys & (1 << room) - 1) + origin, keys >> room

    runs = np.flatnonzero((after[:-1] > 0) & (at[1:] > at[:-1] + 1))
    since, until = at[runs] + 1 << bits, at[runs + 1] << bits
    line = np.insert(line, runs + 1, line[runs])
    return {
        "process": ((line >> _LABEL_BITS) * group).astype(np.int32),
        "start": np.insert(at << bits, runs + 1, since),
        "end": np.insert(at + 1 << bits, runs + 1, until),
        "label": ((line & (1 << _LABEL_BITS) - 1) - 1).astype(np.int32),
        "ns": np.insert(covered, runs + 1, after[runs] * (until - since)),
        "count": np.insert(count, runs + 1, 0),
    }
