"""Columns of equal length. A whole number that is missing, or a row that does not exist, is NONE."""

from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np

NONE = -1
NEVER = np.iinfo(np.int64).max


@dataclass(frozen=True)
class Table:
    """Each subclass declares its columns. No column is written to once it is in a table."""

    @classmethod
    def empty(cls) -> Self:
        """For a format that lacks the table."""
        return cls(**{column.name: np.zeros(0, np.int64) for column in fields(cls)})

    def __len__(self) -> int:
        return len(next(iter(vars(self).values())))

    def take(self, rows: np.ndarray | slice) -> Self:
        return type(self)(**{name: column[rows] for name, column in vars(self).items()})


def pick(column: np.ndarray, rows: np.ndarray, missing: Any = NONE) -> np.ndarray:
    """`column[rows]`, with `missing` for NONE."""
    if not len(column):
        return np.full(len(rows), missing, column.dtype)
    values = column.take(rows)
    if rows.min(initial=0) < 0:
        values[rows < 0] = missing
    return values


def filled(column: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The column, with `values` where it is NONE."""
    return np.where(column < 0, values, column).astype(column.dtype, copy=False)


def updated(column: np.ndarray, rows: np.ndarray, values: np.ndarray | int) -> np.ndarray:
    """The column, with `values` at `rows`. It is copied only if that changes it."""
    if (column[rows] == values).all():
        return column
    column = column.copy()
    column[rows] = values
    return column


def nones(count: int, dtype: type = np.int32) -> np.ndarray:
    return np.full(count, NONE, dtype)


def is_any(column: np.ndarray, *values: int) -> np.ndarray:
    """`np.isin` for a column of bytes."""
    wanted = np.zeros(256, bool)
    wanted[list(values)] = True
    return wanted.take(column)


def is_sorted(column: np.ndarray) -> bool:
    return bool((column[1:] >= column[:-1]).all())
