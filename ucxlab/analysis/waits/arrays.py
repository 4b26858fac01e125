"""Frames' columns as plain arrays, and intervals on one axis."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from ucxlab.trace.format.table import NONE, is_sorted, nones, pick, search

STATES = (
    *("late_sender", "late_receiver", "collective", "no_progress"),
    *("connection", "registration", "backpressure", "transfer", "unknown"),
)
# The states in which a thread is held up by a peer.
LOST = STATES[:4]
LATE_SENDER, LATE_RECEIVER, COLLECTIVE, NO_PROGRESS = range(4)
CONNECTION, REGISTRATION, BACKPRESSURE, TRANSFER, UNKNOWN = range(4, 9)

# An interrupt or an interpreter takes this long, so nothing shorter is searched for a finer cause.
BRIEF_NS = 10_000


def whole(column: pd.Series) -> np.ndarray:
    """With NONE for null."""
    if isinstance(column.dtype, np.dtype):
        return column.to_numpy(dtype=np.int64)
    if (missing := pd.isna(column.array)).all():
        return nones(len(missing), np.int64)
    return column.array.to_numpy(dtype=np.int64, na_value=NONE)


def nullable(values: np.ndarray, dtype: type = np.int32) -> Any:
    return pd.arrays.IntegerArray(values.astype(dtype, copy=False), values < 0)


def among(column: pd.Series, *labels: str) -> np.ndarray:
    """`isin` for a categorical."""
    return flagged(column, (each in labels for each in column.array.categories.tolist()))


def flagged(column: pd.Series, of_category: Iterable[Any]) -> np.ndarray:
    """Each row's category's flag; false for null."""
    chosen, codes = np.flatnonzero(list(of_category)).tolist(), column.array.codes
    flags = np.zeros(len(codes), bool)
    for code in chosen:
        flags |= codes == code
    return flags


def rows_of(ids: np.ndarray, known: pd.Index) -> np.ndarray:
    """Where each id is among `known`, which are distinct."""
    if known.empty or ids.max(initial=NONE) < 0:
        return nones(len(ids), np.int64)
    if not is_sorted(values := known.to_numpy()):
        return known.get_indexer(pd.Index(ids, copy=False))
    # Ids mostly come in order too, and then a search is many times faster than a hash table.
    rows = search(values[:-1], ids)
    rows[values.take(rows) != ids] = NONE
    return rows


def greatest(groups: np.ndarray, values: np.ndarray, count: int) -> np.ndarray:
    """For each of `count` groups, the row that has its greatest value."""
    rows = nones(count, np.int64)
    rows[groups] = np.arange(len(groups))
    if np.count_nonzero(rows >= 0) == len(groups):
        return rows
    best = nones(count, np.int64)
    np.maximum.at(best, groups, values)
    winners = np.flatnonzero(best[groups] == values)
    rows[groups[winners]] = winners
    return rows


def sums_of_alike(columns: Sequence[np.ndarray], values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first row of each group that is equal in all those columns of codes, in order, and its sum."""
    group, size = np.zeros(len(values), np.int64), 1
    for column in columns if len(values) else ():
        least, most = int(column.min()), int(column.max())
        if least == most:
            continue
        if size * (most - least + 1) >> 62:
            group, size = pd.factorize(group)[0], len(values)
        group *= most - least + 1
        group += column
        group -= least
        size *= most - least + 1
    if size == 1 and len(values):
        return np.zeros(1, np.int64), values.sum(keepdims=True)
    if size > len(values):
        group, size = pd.factorize(group)[0], len(values)
    first, sums = nones(size, np.int64), np.zeros(size, np.int64)
    first[group[::-1]] = np.arange(len(group))[::-1]
    np.add.at(sums, group, values)
    first = np.sort(first[first >= 0])
    return first, sums[group[first]]


def codes_of(column: pd.Series) -> np.ndarray:
    """Of labels or of 32-bit numbers, with NONE for null."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return column.array.codes
    return (
        column.to_numpy() if isinstance(column.dtype, np.dtype) else column.to_numpy(np.int32, na_value=NONE)
    )


def apart(start: np.ndarray, end: np.ndarray) -> np.ndarray:
    """The starts of ordered intervals, put off until those before have ended. One that is covered is empty."""
    reached = np.maximum.accumulate(end)
    return np.minimum(np.maximum(start, np.concatenate([start[:1], reached[:-1]])), end)


def holding(start: np.ndarray, end: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Which of the ordered, separate intervals holds each time."""
    rows = search(start, times, "right")
    rows -= 1
    rows[times >= pick(end, rows)] = NONE
    return rows


def ranges(first: np.ndarray, count: np.ndarray) -> np.ndarray:
    """`count` rows from each `first`, end to end."""
    rows = np.repeat(first - np.cumsum(count) + count, count)
    rows += np.arange(len(rows))
    return rows


def spread(first: np.ndarray, count: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For ranges of rows: the number of its range, and the row, for every row in each."""
    return np.repeat(np.arange(len(first)), count), ranges(first, count)


def cut(start: np.ndarray, end: np.ndarray, times: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Ordered, separate intervals cut at ordered times: each piece's interval, start and end."""
    rows = holding(start, end, times)
    inside = (rows >= 0) & (times > pick(start, rows))
    inside[1:] &= times[1:] != times[:-1]
    rows, times = rows[inside], times[inside]
    if not len(rows):
        return np.arange(len(start)), start, end
    source = np.repeat(np.arange(len(start)), 1 + np.bincount(rows, minlength=len(start)))
    start, end, places = start[source], end[source], rows + np.arange(len(rows))
    end[places] = start[places + 1] = times
    return source, start, end
