"""`ucxlab.read_benchmark`: other tools' results, in the columns of a sweep."""

import math
import os
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pandas as pd

from ucxlab.errors import Error
from ucxlab.formats.tools import logs, osu, perftest
from ucxlab.paths import user_path
from ucxlab.units import parse_size

_COLUMNS = {
    "workload": "category",
    "transport": "category",
    "nbytes": "Int64",
    "ns_per_op": "float64",
    "bytes_per_s": "float64",
    "protocol": "category",
    "am_zcopy": "float64",
    "put_zcopy": "float64",
    "get_zcopy": "float64",
    "rkey_ptr_segments": "float64",
    "p50_ns": "float64",
    "p90_ns": "float64",
    "p99_ns": "float64",
    "iterations": "Int64",
    "window": "Int64",
    "status": "category",
    "message": "string",
    "tool": "category",
    "version": "category",
    "test": "category",
    "datatype": "category",
    "line": "int64",
}

Size = int | str


def read_benchmark(
    path: str | os.PathLike[str],
    nbytes: Size | Iterable[Size] | None = None,
    *,
    transport: str | None = None,
    workload: str | None = None,
) -> pd.DataFrame:
    """Read saved output of ucx_perftest or the OSU benchmarks: a row per result, in a sweep's columns.

    ucx_perftest's client prints no size, so `nbytes` supplies it: one for all of its runs, or a list with
    one for each. `transport` and `workload` label every row, so that they plot beside a sweep's.
    """
    path = user_path(path)
    results = _results(path)
    if nbytes is not None:
        _supply_sizes(path, [result for result in results if "size_bounds" in result], nbytes)
    labels = {key: value for key, value in [("transport", transport), ("workload", workload)] if value}
    rows = [[(result | labels).get(column) for column in _COLUMNS] for result in results]
    return pd.DataFrame(rows, columns=list(_COLUMNS), dtype=object).astype(_COLUMNS)


def _results(path: Path) -> list[dict[str, Any]]:
    results: list[dict[str, Any]] = []
    damaged: list[logs.Line] = []
    readers: dict[str, tuple[perftest.Reader, osu.Reader]] = {}
    for line in logs.read_lines(path):
        if line.writer not in readers:
            readers[line.writer] = perftest.Reader(results, damaged), osu.Reader(results, damaged)
        for reader in readers[line.writer]:
            reader.feed(line)
    used = {result["line"] for result in results}
    damaged = [line for line in damaged if line.number not in used]
    if not results:
        held = f"the broken row {damaged[0].text!r} on line {damaged[0].number}" if damaged else None
        raise Error(f"{path} has no ucx_perftest or OSU results. It holds {held or logs.describe(path)}.")
    if damaged:
        warnings.warn(
            f"{path}: left out {len(damaged)} line(s) that are cut short or do not fit their table. "
            f"The first is line {damaged[0].number}: {damaged[0].text!r}.",
            stacklevel=3,
        )
    return results


def _supply_sizes(path: Path, runs: list[dict[str, Any]], nbytes: Any) -> None:
    listed = isinstance(nbytes, Iterable) and not isinstance(nbytes, str)
    sizes = [parse_size(size) for size in nbytes] if listed else [parse_size(nbytes)] * len(runs)
    if len(sizes) != len(runs):
        raise Error(
            f"nbytes has {len(sizes)} sizes, but {path} has {len(runs)} ucx_perftest results. "
            "Give one size for each, or a single size for all."
        )
    for run, size in zip(runs, sizes, strict=True):
        low, high = run["size_bounds"]
        if run["nbytes"] is None:
            run["nbytes"] = size
        if not low <= size <= high or run["nbytes"] != size:
            implied = f"about {(low + high) / 2:.0f}" if math.isfinite(high) else f"at least {low:.0f}"
            warnings.warn(
                f"{path}, line {run['line']}: nbytes={size} does not fit this run, whose bandwidth and "
                f"message rate imply {implied} bytes; its row has {run['nbytes']}. Give nbytes a list to "
                "set each run's size.",
                stacklevel=3,
            )
