"""`ucxlab.read_benchmark`: other tools' results, in the columns of a sweep."""

import math
import os
import re
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pandas as pd

from ucxlab.errors import Error
from ucxlab.formats.tools import imb, logs, nixlbench, osu, perftest, verbs
from ucxlab.formats.tools.table import Result, TableReader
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
    "min_ns": "float64",
    "max_ns": "float64",
    "pure_ns": "float64",
    "processes": "Int64",
    "group": "Int64",
    "mode": "category",
}
_TOOLS = "ucx_perftest, OSU, Intel MPI Benchmarks, nixlbench or ib_*_{bw,lat}"
# A heading whose newline was lost, perhaps with srun's or mpiexec's label before the row.
_JOINED = re.compile(
    r"(?P<heading>(?:#|Group #|Block Size).*?[A-Za-z)\]]\.?) ?(?:\d+: |\[\d+\] )?"
    r"(?P<row>(?:\d+ )+\d+\.\d+.*|(?:(?<=\))|(?<=\) ))\d+\.\d+[\d. ]*)"
)
_NUMBER = re.compile(r"-?(\d+(\.\d*)?(e[-+]?\d+)?|nan|inf)|Pass|Fail")

Size = int | str


def read_benchmark(
    path: str | os.PathLike[str],
    nbytes: Size | Iterable[Size] | None = None,
    *,
    transport: str | None = None,
    workload: str | None = None,
) -> pd.DataFrame:
    """Read a benchmark's saved output: a row per result, in a sweep's columns.

    It knows ucx_perftest, OSU, the Intel MPI Benchmarks, nixlbench and ib_{read,write,send,atomic}_{bw,lat}.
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


class _Writer:
    """Gives each line that one process printed to the reader that it belongs to."""

    def __init__(self, results: list[Result], unread: list[logs.Line]) -> None:
        self._results, self._unread = results, unread
        self._perftest = perftest.Reader(results)
        self._readers = [imb.Reader(), osu.Reader(), nixlbench.Reader(), verbs.Reader()]
        self._table: TableReader = self._readers[0]

    def feed(self, line: logs.Line) -> None:
        text = " ".join(line.text.split())
        if (joined := _JOINED.fullmatch(text)) and self._read_heading(joined["heading"]):
            text = joined["row"]
        elif self._read_heading(text):
            return
        if self._perftest.feed(line):
            return
        rows = self._table.read_row(text)
        if rows is not None:
            self._results += [row | {"line": line.number} for row in rows]
        elif _looks_like_a_result(text, len(self._table.columns)):
            self._unread.append(line)

    def _read_heading(self, text: str) -> bool:
        for reader in self._readers:
            # IMB lists the ranks of a large group in lines that look like OSU's heading of windows.
            listing = self._table is not reader and re.fullmatch(r"#[ \d]+", text)
            if not listing and reader.read_heading(text):
                self._table = reader
                return True
        return False


def _looks_like_a_result(text: str, columns: int) -> bool:
    """`columns` is the width of the table under way, if there is one."""
    if re.search(r"^(Final:|\[thread \d+\])|(Final:|\[thread \d+\]) ?\d", text):
        return True
    if columns and re.match(r"\d+(\.\d+)?( [\d.]+\b|$)", text):
        return True
    if text.startswith("#") or not re.search(r"\d[.,]\d", text):
        return False
    numeric = [bool(_NUMBER.fullmatch(word)) for word in re.findall(r'[^\s,;|"]+', text)]
    if sum(numeric) >= 2 and (all(numeric) or (numeric.count(False) == 1 and len(numeric) > 3)):
        return True
    # Another writer's text ran into the start of a row.
    return columns > 1 and bool(re.search(rf"\d( \d+(\.\d+)?){{{columns - 1}}}( Pass| Fail)?$", text))


def _results(path: Path) -> list[Result]:
    results: list[Result] = []
    damaged: list[logs.Line] = []
    writers: dict[str, _Writer] = {}
    for line in logs.read_lines(path):
        if line.writer not in writers:
            writers[line.writer] = _Writer(results, damaged)
        writers[line.writer].feed(line)
    if not results:
        unread = f" Line {damaged[0].number} could not be read: {damaged[0].text!r}." if damaged else ""
        raise Error(f"{path} has no results of {_TOOLS}. It holds {logs.describe(path)}.{unread}")
    if damaged:
        warnings.warn(
            f"{path}: left out {len(damaged)} line(s) that look like results, but are cut short or fit no "
            f"heading. The first is line {damaged[0].number}: {damaged[0].text!r}.",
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
