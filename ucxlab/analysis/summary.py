"""Totals and percentiles of operations."""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from ucxlab.errors import Error, suggest
from ucxlab.trace.frames import TraceFrames
from ucxlab.trace.schema import FRAMES
from ucxlab.units import format_size

_SENDS = ("tag_send", "am_send", "stream_send", "put", "atomic")
# The status of an operation that the program withdrew, which is no failure.
CANCELLED = "Request canceled"
PERCENTILES = {"p50_ns": 0.5, "p90_ns": 0.9, "p99_ns": 0.99, "max_ns": 1.0}


def size_classes(nbytes: pd.Series) -> pd.Series:
    """The power of two that each size is at most, as an ordered label such as `≤ 4 KiB`."""
    sizes = nbytes.to_numpy(dtype=float, na_value=np.nan)
    known = ~np.isnan(sizes)
    powers = np.frexp(np.maximum(sizes[known] - 1, 0))[1]
    used, places = np.unique(powers, return_inverse=True)
    codes = np.full(len(sizes), -1)
    codes[known] = places
    names = pd.Index([f"≤ {format_size(2 ** int(power))}" for power in used])
    return pd.Series(pd.Categorical.from_codes(codes, names, ordered=True), nbytes.index)


def check_keys(by: str | Sequence[str], columns: Iterable[str]) -> list[str]:
    keys, known = [by] if isinstance(by, str) else list(by), [*columns, "size"]
    for key in keys or [""]:
        if key not in known:
            raise Error(f"Cannot group by {key!r}.{suggest(str(key), known)} Choose from {', '.join(known)}.")
    return list(dict.fromkeys(keys))


def times_in(trace: TraceFrames, frame: str, by: str | Sequence[str], sizes: bool = False) -> pd.DataFrame:
    """`completion_times` of a frame that need not fit in memory. With `sizes`, also the `least` and `most` bytes."""
    keys = tuple(check_keys(by, FRAMES[frame].columns))
    return trace.remembered(times_of, frame, keys, sizes).copy()


def times_of(trace: TraceFrames, frame: str, by: tuple[str, ...], sizes: bool) -> pd.DataFrame:
    rows = trace.frame(frame)
    table = completion_times(rows, by)
    if not sizes:
        return table
    extremes = rows.groupby(list(by), observed=True, dropna=False)["nbytes"].agg(least="min", most="max")
    return table.merge(extremes.reset_index(), on=list(by))


def completion_times(
    ops: pd.DataFrame, by: str | Sequence[str] = ("op", "protocol", "transport")
) -> pd.DataFrame:
    """A row per group: `count`, `nbytes`, `unfinished`, `failed`, `cancelled`, and percentiles of time.

    Only operations that succeeded are timed, from start to completion. A receive's time includes its wait
    for the sender.
    """
    keys = check_keys(by, ops.columns)
    ok, pending = ops["status"] == "ok", ops["status"] == "pending"
    cancelled = ops["status"] == CANCELLED
    values = pd.DataFrame(
        {
            "nbytes": ops["nbytes"],
            "unfinished": pending,
            "failed": ~ok & ~pending & ~cancelled & ops["status"].notna(),
            "cancelled": cancelled,
            "ns": (ops["end_ns"] - ops["start_ns"]).where(ok).to_numpy(dtype=float, na_value=np.nan),
        }
    )
    columns = [size_classes(ops["nbytes"]).rename("size") if key == "size" else ops[key] for key in keys]
    groups = values.groupby(columns, observed=True, dropna=False)
    table = pd.DataFrame(
        {
            "count": groups.size(),
            "total_bytes" if "nbytes" in keys else "nbytes": groups["nbytes"].sum(min_count=1),
            "unfinished": groups["unfinished"].sum(),
            "failed": groups["failed"].sum(),
            "cancelled": groups["cancelled"].sum(),
        }
    )
    for name, share in PERCENTILES.items():
        table[name] = pd.array(groups["ns"].quantile(share).round().to_numpy(), dtype="Int64")
    return table.reset_index()


def traffic_of(trace: TraceFrames, value: str = "nbytes", group: int = 1) -> pd.DataFrame:
    """`traffic_matrix` of a trace that need not fit in memory."""
    total = None
    for ops in trace.batches("ops", ["process", "peer", "op", "status", "nbytes"]):
        part = traffic_matrix(ops, trace.processes, value, group)
        total = part if total is None else total.add(part, fill_value=0).fillna(0).astype("int64")
    assert total is not None
    return total


def traffic_matrix(
    ops: pd.DataFrame, processes: pd.DataFrame, value: str = "nbytes", group: int = 1
) -> pd.DataFrame:
    """Sends, puts and atomics count from caller to peer, and gets from peer to caller, once they have succeeded.

    What went to an unknown peer has a last column "unknown", and what came from one a last row. With `group`,
    that many neighbours share a row and a column, which bears the number of the first.
    """
    if value not in ("nbytes", "count"):
        raise Error(f"A traffic matrix holds 'nbytes' or 'count', not {value!r}.")
    moved = ops[ops["op"].isin([*_SENDS, "get"]) & (ops["status"] == "ok")]
    known, peer = moved["peer"].notna().to_numpy(), moved["peer"].to_numpy(dtype=np.int32, na_value=0)
    numbers = np.union1d(processes["process"], np.unique(peer[known]))
    caller, gets = np.searchsorted(numbers, moved["process"]) // group, moved["op"] == "get"
    peer, numbers = np.searchsorted(numbers, peer) // group, numbers[::group]
    peer = np.where(known, peer, len(numbers))
    source, target = np.where(gets, peer, caller), np.where(gets, caller, peer)
    rows, columns = (
        pd.Index([*numbers.tolist(), "unknown"] if (places == len(numbers)).any() else numbers, name=name)
        for places, name in ((source, "sender"), (target, "receiver"))
    )
    cells = np.zeros((len(rows), len(columns)), np.int64)
    amounts = moved["nbytes"].to_numpy(dtype=np.int64, na_value=0) if value == "nbytes" else 1
    np.add.at(cells, (source, target), amounts)
    return pd.DataFrame(cells, rows, columns)
