"""From arrays with NONE and codes to frames with nulls and labels."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from ucxlab.native.releases import ERROR_NAMES
from ucxlab.trace.format.table import NONE
from ucxlab.trace.schema import FRAMES

# From status 1 down.
STATUSES = ("pending", "ok", *(ERROR_NAMES.get(code, f"UCX error {code}") for code in range(-1, -129, -1)))


def labels(codes: np.ndarray, names: Iterable[str], keep_order: bool = True) -> pd.Categorical:
    """Only the names that occur become categories. A code that has no name is null."""
    names = list(names)
    codes = np.clip(codes.astype(np.int32), NONE, len(names)) + 1
    used = np.flatnonzero(np.bincount(codes, minlength=len(names) + 2)[1:-1]).tolist()
    used = used if keep_order else sorted(used, key=names.__getitem__)
    renumbered: np.ndarray = np.full(len(names) + 2, NONE, np.int8 if len(used) < 127 else np.int32)
    renumbered[[code + 1 for code in used]] = np.arange(len(used))
    categories: Any = pd.Index([names[code] for code in used], dtype=str)
    return pd.Categorical.from_codes(renumbered.take(codes), categories, validate=False)


def statuses(status: np.ndarray, unwatched: np.ndarray | None = None) -> pd.Categorical:
    codes = 1 - status.astype(np.int16)
    if unwatched is not None:
        codes[unwatched] = NONE
    return labels(codes, STATUSES)


def frame(name: str, columns: Mapping[str, Any]) -> pd.DataFrame:
    """A frame of the schema. In an array for a nullable whole number, NONE becomes null."""
    built: dict[str, Any] = {}
    for column, (dtype, _) in FRAMES[name].columns.items():
        values = columns[column]
        if isinstance(values, list) and dtype == "category":
            values = pd.Categorical(
                values, pd.Index([each for each in dict.fromkeys(values) if each is not None], dtype=str)
            )
        elif isinstance(values, list):
            values = pd.Series(values, dtype=dtype)
        elif isinstance(values, np.ndarray):
            values = values.astype(dtype.lower(), copy=False)
            if dtype.startswith("Int"):
                values = pd.arrays.IntegerArray(values, values < 0)
        built[column] = values
    return pd.DataFrame(built, copy=False)
