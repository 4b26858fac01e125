"""Columns of equal length. A whole number that is missing, or a row that does not exist, is NONE."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Literal, Self, TypeVar

import numpy as np

from ucxlab.trace.format._columns import ffi, lib

NONE = -1
NEVER = np.iinfo(np.int64).max
_ROWS = (np.dtype(np.int32), np.dtype(np.int64))
# Below this many rows, calling C takes longer than it saves.
_MANY = 256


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
        if isinstance(rows, np.ndarray) and rows.dtype.kind == "i":
            rows = rows.astype(np.intp, copy=False)
            return type(self)(**{name: column.take(rows, 0) for name, column in vars(self).items()})
        return type(self)(**{name: column[rows] for name, column in vars(self).items()})


_Table = TypeVar("_Table", bound=Table)


def pick(column: np.ndarray, rows: np.ndarray, missing: Any = NONE) -> np.ndarray:
    """`column[rows]`, with `missing` for NONE."""
    if not len(rows):
        return column[:0].copy()
    if not len(column):
        return np.full(len(rows), missing, column.dtype)
    if len(rows) >= _MANY and rows.dtype in _ROWS and column.dtype.kind in "biu" and _plain(column, rows):
        values = np.empty(len(rows), column.dtype)
        values[:1] = np.asarray(missing).astype(column.dtype)
        sides = (ffi.from_buffer(column), len(column), column.itemsize, ffi.from_buffer(rows), len(rows))
        if lib.pick(*sides, rows.itemsize, ffi.from_buffer(values)):
            return values
    values = column.take(rows)
    if rows.min(initial=0) < 0:
        values[rows < 0] = missing
    return values


def search(ordered: np.ndarray, wanted: np.ndarray, side: Literal["left", "right"] = "left") -> np.ndarray:
    """`np.searchsorted`, and many times faster where `wanted` is mostly in order too."""
    if len(wanted) < _MANY or not (ordered.dtype == wanted.dtype == np.int64 and _plain(ordered, wanted)):
        return np.searchsorted(ordered, wanted, side)
    places = np.empty(len(wanted), np.int64)
    lib.search(
        _numbers(ordered), len(ordered), _numbers(wanted), len(wanted), side == "right", _numbers(places)
    )
    return places


def find(keys: np.ndarray, wanted: np.ndarray, first_row: int = 0) -> np.ndarray:
    """Where each of `wanted` stands in `keys`."""
    if not len(keys) or not len(wanted):
        return nones(len(wanted))
    keys, wanted = (each.astype(np.int64, copy=False) for each in (keys, wanted))
    order = None if is_sorted(keys) else np.argsort(keys, kind="stable")
    places = search((keys if order is None else keys[order])[:-1], wanted)
    places = places if order is None else order[places]
    return np.where(keys[places] == wanted, places + first_row, NONE).astype(np.int32)


def chain(earlier: np.ndarray) -> np.ndarray:
    """The rows that lead to the last one, in order. Each names the one before it, or NONE."""
    rows = np.empty(len(earlier), np.int64)
    count = lib.chain(_numbers(np.ascontiguousarray(earlier, np.int64)), len(earlier), _numbers(rows))
    return rows[:count][::-1]


def _plain(*columns: np.ndarray) -> bool:
    return all(column.ndim == 1 and column.flags.c_contiguous and column.flags.aligned for column in columns)


def _numbers(column: np.ndarray) -> Any:
    return ffi.from_buffer("int64_t[]", column)


def rows_where(flags: np.ndarray) -> np.ndarray | slice:
    """A slice if they stand together, which takes no copy."""
    first, count = int(flags.argmax()) if len(flags) else 0, np.count_nonzero(flags)
    return slice(first, first + count) if flags[first : first + count].all() else np.flatnonzero(flags)


def filled(column: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The column, with `values` where it is NONE."""
    missing, result = column < 0, column.copy()
    if missing.any():
        np.copyto(result, values, "unsafe", True if missing.all() else missing)
    return result


def updated(column: np.ndarray, rows: np.ndarray, values: np.ndarray | int) -> np.ndarray:
    """The column, with `values` at `rows`. It is copied only if that changes it."""
    if (column[rows] == values).all():
        return column
    column = column.copy()
    column[rows] = values
    return column


def interleaved(table: _Table, places: np.ndarray, count: int, others: Mapping[str, Any]) -> _Table:
    """`count` rows, with the table's at `places`. The rest have the columns or values of `others`, or zeros."""
    rest: np.ndarray | slice = slice(None)
    if len(places):
        rest = rows_where(updated(np.ones(count, bool), places, False))
    columns = {}
    for name, column in vars(table).items():
        values = others.get(name)
        if isinstance(values, np.ndarray) and not len(places):
            columns[name] = values.astype(column.dtype, copy=False)
            continue
        columns[name] = np.zeros(count, column.dtype)
        if values is not None:
            columns[name][rest] = values
        columns[name][places] = column
    return type(table)(**columns)


def nones(count: int, dtype: type = np.int32) -> np.ndarray:
    return np.full(count, NONE, dtype)


def is_any(column: np.ndarray, *values: int) -> np.ndarray:
    """`np.isin` for a column of bytes."""
    flags = np.zeros(len(column), bool)
    for value in values:
        flags |= column == int(value)
    return flags


def is_sorted(column: np.ndarray) -> bool:
    return bool((column[1:] >= column[:-1]).all())
