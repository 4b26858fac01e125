"""From arrays with NONE and codes to frames with nulls and labels."""

import functools
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from ucxlab.native.releases import ERROR_NAMES
from ucxlab.trace.format.table import NONE, pick
from ucxlab.trace.schema import FRAMES

_FEW_LABELS = 32
# From status 1 down.
STATUSES = ("pending", "ok", *(ERROR_NAMES.get(code, f"UCX error {code}") for code in range(-1, -129, -1)))


def labels(codes: np.ndarray, names: Iterable[str], keep_order: bool = True) -> pd.Categorical:
    """Only the names that occur become categories. A code that has no name is null."""
    names = list(names)
    least, most = (int(codes.min()), int(codes.max())) if len(codes) else (NONE, NONE)
    possible = range(max(least, 0), min(most + 1, len(names)))
    if len(possible) <= _FEW_LABELS:
        used = [code for code in possible if code in (least, most) or (codes == code).any()]
    else:
        used = np.flatnonzero(np.bincount(codes[(codes >= 0) & (codes < len(names))])).tolist()
    used = used if keep_order else sorted(used, key=names.__getitem__)
    renumbered: np.ndarray = np.full(len(names) + 1, NONE, np.int8 if len(used) < 127 else np.int32)
    renumbered[used] = np.arange(len(used))
    if least == most:
        codes = np.full(len(codes), renumbered[min(max(most, NONE), len(names))])
    else:
        codes = pick(
            renumbered, (np.minimum(codes, len(names)) if most > len(names) else codes).astype(np.int32)
        )
    return pd.Categorical.from_codes(
        codes, dtype=_categories(*(names[code] for code in used)), validate=False
    )


@functools.lru_cache(256)
def _categories(*names: str) -> pd.CategoricalDtype:
    return pd.CategoricalDtype(pd.Index(names, dtype=str))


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
