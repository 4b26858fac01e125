"""From arrays with NONE and codes to frames with nulls and labels."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from ucxlab.trace.format.table import NONE
from ucxlab.trace.schema import FRAMES

# ucs_status_string's wording, from 1 (in progress) down to -25.
_STATUSES = (
    "pending",
    "ok",
    "No pending message",
    "No resources are available to initiate the operation",
    "Input/output error",
    "Out of memory",
    "Invalid parameter",
    "Destination is unreachable",
    "Address not valid",
    "Function not implemented",
    "Message truncated",
    "No progress",
    "Provided buffer is too small",
    "No such element",
    "Failed to connect some of the requested endpoints",
    "No such device",
    "Device is busy",
    "Request canceled",
    "Shared memory error",
    "Element already exists",
    "Index out of range",
    "Operation timed out",
    "User-defined limit was reached",
    "Unsupported operation",
    "Operation rejected by remote peer",
    "Endpoint is not connected",
    "Connection reset by remote peer",
)
_ENDPOINT_TIMEOUT = -80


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
    names = [*_STATUSES, *(f"UCX error {1 - code}" for code in range(len(_STATUSES), 130))]
    names[1 - _ENDPOINT_TIMEOUT] = "Endpoint timeout"
    codes = 1 - status.astype(np.int16)
    if unwatched is not None:
        codes[unwatched] = NONE
    return labels(codes, names)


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
