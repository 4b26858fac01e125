"""Sums over equal slices of time, taken a batch of intervals at a time."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]


def _slice_of(times: Floats, edges: Floats) -> NDArray[np.intp]:
    return np.clip(np.searchsorted(edges, times, side="right") - 1, 0, len(edges) - 2)


def spread(start: Floats, end: Floats, amount: Floats, edges: Floats) -> Floats:
    """What falls in each slice, when each amount is spread evenly over its interval, which may be an instant."""
    inside = (end >= edges[0]) & (start <= edges[-1])
    start, end, amount, slices = start[inside], end[inside], amount[inside], len(edges) - 1
    instant = start == end
    sums = np.zeros(slices) + np.bincount(_slice_of(start[instant], edges), amount[instant], slices)
    start, end, amount = start[~instant], end[~instant], amount[~instant]
    rate = amount / (end - start)
    start, end = np.maximum(start, edges[0]), np.minimum(end, edges[-1])
    first, last = _slice_of(start, edges), _slice_of(end, edges)
    sums += np.bincount(first, rate * (np.minimum(end, edges[first + 1]) - start), slices)
    longer = last > first
    first, last, rate = first[longer], last[longer], rate[longer]
    sums += np.bincount(last, rate * (end[longer] - edges[last]), slices)
    # By first and last slice, since a running sum would leave rounding errors where nothing happened.
    spanning = np.bincount(first * slices + last, rate, slices**2).reshape(slices, slices)
    begun = np.triu(spanning.cumsum(axis=0), 2)
    sums[1:] += begun.sum(axis=1)[:-1] * np.diff(edges)[1:]
    return sums


class Peaks:
    """The most intervals that were open at once in each slice. One that ends as another starts has left."""

    def __init__(self, edges: Floats) -> None:
        self._edges = edges
        self._open: Floats = np.empty(0)  # the ends of those that outlast the batches so far
        self._changes = np.zeros(len(edges), np.int64)  # in the level, up to each edge from the one before
        self._highest = np.zeros(len(edges) - 1, np.int64)

    def add(self, start: Floats, end: Floats) -> None:
        """Each batch starts later than the one before."""
        if not len(start):
            return
        edges, before = self._edges, len(self._open)
        for times, sign in ((start, 1), (end, -1)):
            self._changes += sign * np.bincount(np.searchsorted(edges, times), minlength=len(edges) + 1)[:-1]
        start, ends = np.sort(start), np.sort(np.concatenate([self._open, end]))
        self._open = ends[ends > start[-1]]
        # Only a start raises the level.
        at = start[(start >= edges[0]) & (start < edges[-1])]
        level = before + np.searchsorted(start, at, side="right") - np.searchsorted(ends, at, side="right")
        np.maximum.at(self._highest, _slice_of(at, edges), level)

    def result(self) -> NDArray[np.int64]:
        return np.maximum(self._highest, self._changes.cumsum()[:-1])
