"""Sets of moments, given as intervals that may overlap."""

from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from ucxlab.trace.format.table import is_sorted, search

NEVER = 2**62


def times(column: pd.Series) -> np.ndarray:
    """Times, with the end of time for those that never came."""
    return column.to_numpy(dtype=np.int64, na_value=NEVER)


class Intervals(NamedTuple):
    """In order, and apart from each other."""

    start: np.ndarray
    end: np.ndarray

    @classmethod
    def union(cls, start: np.ndarray, end: np.ndarray) -> Self:
        order = slice(None) if is_sorted(start) else np.argsort(start, kind="stable")
        start, reached = start[order], np.maximum.accumulate(end[order])
        opens = np.ones(len(start), bool)
        opens[1:] = start[1:] > reached[:-1]
        return cls(start[opens], reached[np.append(opens[1:], opens[:1])])

    def __or__(self, other: "Intervals") -> Self:
        return self.union(np.concatenate([self.start, other.start]), np.concatenate([self.end, other.end]))

    def __and__(self, other: "Intervals") -> "Intervals":
        return (self.pauses(1) | other.pauses(1)).pauses(1)

    def pauses(self, shortest: int) -> Self:
        """What lies before, between and after them, where it is at least that long."""
        start, end = np.insert(self.end, 0, 0), np.append(self.start, NEVER)
        long = end - start >= shortest
        return type(self)(start[long], end[long])

    def length(self) -> int:
        return int((self.end - self.start).sum())

    def within(self, start: np.ndarray, end: np.ndarray) -> np.ndarray:
        """How much of them lies in each of those spans."""
        return self.before(end) - self.before(start)

    def before(self, time: np.ndarray) -> np.ndarray:
        """How much of them lies before each of those times."""
        begun = search(self.start, time)
        to_come = np.maximum(np.append(0, self.end)[begun] - time, 0)
        return np.append(0, np.cumsum(self.end - self.start))[begun] - to_come
