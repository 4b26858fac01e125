"""Which events can lie inside one another on their thread's track: region, call, operation and transfer."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from ucxlab.analysis.intervals import times

# From the outside in.
NESTED = ("regions", "calls", "ops", "transfers")
_NO_OP = -1


def nested_threads(frames: Mapping[str, pd.DataFrame]) -> dict[str, pd.Series]:
    """For each of those frames, the thread on whose track each row goes, or null.

    A track is a stack. So what overlaps its neighbour, or outlasts its call as a non-blocking send does, is left
    for a track of its own kind. So is an operation that no call or region surrounds.
    """
    ops, transfers = frames["ops"], frames["transfers"]
    threads = {name: pd.Series(pd.NA, frames[name].index, "Int32") for name in NESTED}
    if frames["regions"].empty and frames["calls"].empty:
        return threads
    owners = transfers[["op_id", "process"]].merge(ops[["op_id", "process", "thread"]], how="left")
    frames = {**frames, "transfers": transfers.assign(thread=owners["thread"].astype("Int32").array)}
    groups: dict[str, Any] = {name: frames[name].groupby(["process", "thread"]).indices for name in NESTED}
    for key in {*groups["regions"], *groups["calls"]}:
        stack = _Stack()
        for name in NESTED:
            rows = groups[name].get(key, np.zeros(0, int))
            threads[name].iloc[rows[stack.take(name, frames[name].iloc[rows])]] = key[1]
    return threads


class _Stack:
    """One thread's track, filled a level at a time."""

    def __init__(self) -> None:
        self._starts = self._ends = np.zeros(0, np.int64)
        self._levels: dict[str, tuple[np.ndarray, np.ndarray, np.ndarray]] = {}

    def take(self, name: str, rows: pd.DataFrame) -> np.ndarray:
        """The positions of the rows that fit."""
        order = np.argsort(times(rows["start_ns"]), kind="stable")
        start = times(rows["start_ns"])[order]
        end = np.maximum(start, times(rows["end_ns"])[order])
        op = rows["op_id"].to_numpy(np.int64, na_value=_NO_OP)[order] if "op_id" in rows else order
        if name == "regions":
            fits = _well_nested(start, end)
        else:
            fits = np.searchsorted(self._starts, start, "right") == np.searchsorted(
                self._starts, end, "right"
            )
            fits &= np.searchsorted(self._ends, start, "right") >= np.searchsorted(self._ends, end, "left")
            if name == "ops":
                around = np.searchsorted(self._starts, start, "right")
                fits &= around > np.searchsorted(self._ends, start, "right")
            elif name == "transfers":
                (in_op, which), (in_call, _) = self._around("ops", start), self._around("calls", start)
                fits &= np.where(in_op, which == op, in_call)
            reached = np.maximum.accumulate(np.where(fits, end, np.iinfo(np.int64).min))
            fits[1:] &= start[1:] >= reached[:-1]
        self._levels[name] = start[fits], end[fits], op[fits]
        self._starts = np.sort(np.append(self._starts, start[fits]))
        self._ends = np.sort(np.append(self._ends, end[fits]))
        return order[fits]

    def _around(self, name: str, time: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        start, end, op = self._levels[name]
        last = np.searchsorted(start, time, "right") - 1
        return time < np.append(end, np.iinfo(np.int64).min)[last], np.append(op, _NO_OP)[last]


def _well_nested(start: np.ndarray, end: np.ndarray) -> np.ndarray:
    fits = np.zeros(len(start), bool)
    open_until: list[int] = []
    for row, (first, last) in enumerate(zip(start.tolist(), end.tolist(), strict=True)):
        while open_until and open_until[-1] <= first:
            open_until.pop()
        if not open_until or last <= open_until[-1]:
            fits[row] = True
            open_until.append(last)
    return fits
