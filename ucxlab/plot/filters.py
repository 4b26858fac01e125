"""The part of a trace that a view shows."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from ucxlab.errors import Error, checks_keywords, suggest
from ucxlab.plot.columns import floats
from ucxlab.trace.frames import TraceFrames
from ucxlab.trace.joins import losses
from ucxlab.units import parse_size

FILTERS = ("process", "transport", "op", "protocol", "nbytes", "time_ns")
Processes = int | Iterable[int] | None
Labels = str | Iterable[str] | None
Sizes = int | str | Sequence[int | str | None] | None
Span = Sequence[float | None] | None
_Trace = TypeVar("_Trace", bound=TraceFrames)
_COUNTED_BY = ["process", "transport", "device", "op", "method"]


def as_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str | Mapping) else [value]


def _check_present(name: str, wanted: Iterable[Any], present: list[Any]) -> None:
    for value in wanted:
        if value not in present:
            names = [str(each) for each in present]
            listed = ", ".join(names[:20]) + (", ..." if len(names) > 20 else "") or "none"
            nearest = suggest(value, names) if isinstance(value, str) else ""
            raise Error(f"The trace has no {name} {value!r}.{nearest} It has {listed}.")


def choices(trace: TraceFrames, name: str) -> list[Any]:
    """The values by which `process`, `transport`, `op` or `protocol` can narrow this trace."""
    frames = {"process": ["processes"], "transport": ["counts", "ops"]}.get(name, ["ops"])
    batches = (rows for frame in frames for rows in trace.batches(frame, [name]))
    return sorted({value for rows in batches for value in rows[name].dropna().unique().tolist()})


def bounds(name: str, given: Any) -> tuple[float, float]:
    ends = as_list(given)
    ends = ends * 2 if name == "nbytes" and len(ends) == 1 else ends
    try:
        low, high = (end if end is None else (parse_size if name == "nbytes" else float)(end) for end in ends)
    except (TypeError, ValueError):
        raise Error(
            f"{name}={given!r} is not a range. Give (first, last); None leaves an end open."
        ) from None
    if low is not None and high is not None and low > high:
        raise Error(f"{name}={given!r} is an empty range. Put the lower end first.")
    return -np.inf if low is None else low, np.inf if high is None else high


@checks_keywords
def narrow(
    trace: _Trace,
    *,
    process: Processes = None,
    transport: Labels = None,
    op: Labels = None,
    protocol: Labels = None,
    nbytes: Sizes = None,
    time_ns: Span = None,
) -> _Trace:
    """The operations that pass every filter, with the messages, transfers and segments that go with them.

    `process`, `transport`, `op` and `protocol` take a value or a list; `nbytes` a size or a range
    such as `("4k", None)`; `time_ns` a range, which an operation need only touch.
    """
    filters = zip(FILTERS, (process, transport, op, protocol, nbytes, time_ns), strict=True)
    given = checked(trace, dict(filters))
    return trace.derive(_Narrowed(trace, given).frame) if given else trace


def checked(trace: TraceFrames, filters: Mapping[str, Any]) -> dict[str, Any]:
    """The filters that were given, as `passing` takes them."""
    given = {name: value for name, value in filters.items() if value is not None}
    for name, value in given.items():
        if name in ("nbytes", "time_ns"):
            given[name] = bounds(name, value)
        else:
            given[name] = as_list(value)
            _check_present(name, given[name], choices(trace, name))
    return given


def passing(frame: pd.DataFrame, filters: Mapping[str, Any]) -> pd.DataFrame:
    keep = np.ones(len(frame), bool)
    for name, wanted in filters.items():
        if name == "time_ns":
            keep &= ~(floats(frame["end_ns"]) < wanted[0]) & (floats(frame["start_ns"]) <= wanted[1])
        elif name == "nbytes":
            keep &= (floats(frame[name]) >= wanted[0]) & (floats(frame[name]) <= wanted[1])
        else:
            keep &= frame[name].isin(wanted).to_numpy(dtype=bool)
    return frame[keep]


class _Narrowed:
    """Filters a frame only when a plot asks for it."""

    def __init__(self, trace: TraceFrames, filters: dict[str, Any]) -> None:
        self._trace, self._filters = trace, filters

    def frame(self, name: str) -> pd.DataFrame:
        frame = self._trace.frame(name)
        if name == "ops":
            return self._ops
        if name == "losses":
            return losses.of_filtered(frame, list(self._filters))
        if name == "messages":
            ids = self._ops["op_id"]
            return frame[frame["send_op"].isin(ids) | frame["recv_op"].isin(ids)]
        if name == "counts" and self._filters.keys() - {"process", "transport"}:
            grouped = self.frame("transfers").groupby(_COUNTED_BY, observed=True, dropna=False)
            counts = grouped["nbytes"].agg(count="size", nbytes="sum").reset_index()
            return counts.assign(no_resource=pd.Series(dtype="Int64"))  # A refused call leaves no transfer.
        if name == "counts":
            return self._passing(frame, self._filters)
        if name == "unexpected":
            return self._passing(frame, self._filters.keys() & {"process"})
        if name in ("regions", "calls"):
            frame = self._passing(frame, own := self._filters.keys() & {"process", "time_ns"})
            if name == "calls" and self._filters.keys() - own:
                ids = frame["call_id"]
                return frame[ids.isin(self._ops["call_id"]) | ids.isin(self._ops["wait_call_id"])]
            return frame
        if "op_id" in frame:
            # Here op and nbytes are the transport's own, so the filters of those names go by the cause.
            own = self._filters.keys() & ({"process", "time_ns"} | {"transport"} & set(frame.columns))
            frame = self._passing(frame, own)
            return frame[frame["op_id"].isin(self._ops["op_id"])] if self._filters.keys() - own else frame
        return frame

    @cached_property
    def _ops(self) -> pd.DataFrame:
        return self._passing(self._trace.ops, self._filters)

    def _passing(self, frame: pd.DataFrame, names: Iterable[str]) -> pd.DataFrame:
        return passing(frame, {name: self._filters[name] for name in names})
