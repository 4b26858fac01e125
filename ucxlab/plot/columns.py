"""Columns of a frame as a plot needs them, whatever their pandas type and nulls."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ucxlab.errors import Error, suggest
from ucxlab.plot.colors import UNKNOWN
from ucxlab.units import format_size

Floats = NDArray[np.float64]


def require(frame: pd.DataFrame, names: Iterable[str], source: str) -> None:
    if not isinstance(frame, pd.DataFrame):
        raise Error(f"This plot takes a frame, not a {type(frame).__name__}. Pass {source}.")
    for name in names:
        if name not in frame:
            nearest = suggest(str(name), map(str, frame.columns))
            raise Error(f"The frame has no column {name!r}.{nearest} This plot takes {source}.")


def choose(name: str, value: Any, known: Iterable[str]) -> None:
    names = list(known)
    if value not in names:
        raise Error(f"Unknown {name} {value!r}.{suggest(str(value), names)} Choose from {', '.join(names)}.")


def floats(column: pd.Series) -> Floats:
    return column.to_numpy(dtype=float, na_value=np.nan)


def labels(column: pd.Series) -> pd.Series:
    """The column as a categorical in which a null reads `unknown`."""
    column = column.astype("category")
    if UNKNOWN not in column.cat.categories:
        column = column.cat.add_categories([UNKNOWN])
    return column.fillna(UNKNOWN)


def size_range(low: Any, high: Any) -> str:
    if pd.isna(low):
        return "size unknown"
    return format_size(low) if low == high else f"{format_size(low)} to {format_size(high)}"


def window(
    time_ns: tuple[float | None, float | None] | None, first: float, last: float
) -> tuple[float, float]:
    """The range that was asked for, with its open ends taken from the data; never of no length."""
    low, high = time_ns or (None, None)
    if low is None:
        low = first if high is None else min(first, high - 1)
    return low, max(last if high is None else high, low + 1)
