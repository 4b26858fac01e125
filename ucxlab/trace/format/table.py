"""Columns of equal length. A whole number that is missing, or a row that does not exist, is NONE."""

from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

NONE = -1


class Table(SimpleNamespace):
    def __len__(self) -> int:
        return len(next(iter(vars(self).values())))

    def take(self, rows: np.ndarray) -> "Table":
        return Table(**{name: column[rows] for name, column in vars(self).items()})

    @staticmethod
    def stack(tables: Sequence["Table"]) -> "Table":
        """Empties the tables as it goes, so that no column is held twice for long."""
        if len(tables) == 1:
            return tables[0]
        names = list(vars(tables[0]))
        return Table(**{name: np.concatenate([vars(table).pop(name) for table in tables]) for name in names})


def pick(column: np.ndarray, rows: np.ndarray, missing: Any = NONE) -> np.ndarray:
    """`column[rows]`, with `missing` for NONE."""
    if not len(column):
        return np.full(len(rows), missing, column.dtype)
    values = column.take(rows)
    values[rows < 0] = missing
    return values


def nones(count: int, dtype: type = np.int32) -> np.ndarray:
    return np.full(count, NONE, dtype)


def is_any(column: np.ndarray, *values: int) -> np.ndarray:
    """`np.isin` for a column of bytes."""
    wanted = np.zeros(256, bool)
    wanted[list(values)] = True
    return wanted.take(column)


def is_sorted(column: np.ndarray) -> bool:
    return bool((column[1:] >= column[:-1]).all())
