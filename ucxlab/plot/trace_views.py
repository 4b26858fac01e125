"""`Trace.plot`: each kind of plot, by name, of a whole trace or part of it."""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ucxlab.analysis import crowds, waits
from ucxlab.analysis.large.excerpts import of_window, window_around, window_for
from ucxlab.analysis.sites import name_sites
from ucxlab.analysis.summary import traffic_of
from ucxlab.errors import Error, checks_keywords
from ucxlab.plot import anatomies, distributions, flows, queues, shares, states, style, timelines
from ucxlab.plot.columns import choose
from ucxlab.plot.filters import (
    FILTERS,
    Labels,
    Processes,
    Sizes,
    Span,
    as_list,
    bounds,
    checked,
    narrow,
    passing,
)
from ucxlab.plot.matrices import MOST_CELLS, culprits, traffic
from ucxlab.trace.frames import TraceFrames
from ucxlab.units import format_time


class View(NamedTuple):
    draw: Callable[..., Axes]
    values: tuple[str, ...] = ()  # What `value=` may be; the first is the default.
    filters: tuple[str, ...] = FILTERS
    # Whether it applies the filters itself: a wait's cause lies outside them, and a flow is summed in batches.
    whole: bool = False


def _of(frame: pd.DataFrame, process: Processes) -> pd.DataFrame:
    return frame if process is None else frame[frame["process"].isin(as_list(process))]


def _critical_path(trace: TraceFrames, process: Processes, **how: Any) -> Axes:
    return states.critical_path(
        _of(waits.critical_path(trace), process), _of(waits.waits(trace), process), **how
    )


def _traffic(trace: TraceFrames, value: str, ax: style.Where) -> Axes:
    group = crowds.group_size(len(trace.processes), MOST_CELLS)
    return traffic(traffic_of(trace, value, group), value, group=group, ax=ax)


def _timeline(trace: TraceFrames, **how: Any) -> Axes:
    calls, regions = trace.calls, trace.regions
    if len(calls) or len(regions):
        calls["place"] = name_sites(calls["site"], _briefly(trace.sites))
        how |= {"calls": calls, "regions": regions, "transfers": trace.transfers}
    return timelines.timeline(trace.ops, trace.messages, **how)


def _flow(trace: TraceFrames, ax: style.Where, value: str | None = None, **filters: Any) -> Axes:
    """Throughput has a `value`, and operations in flight have none."""
    given = checked(trace, filters)
    columns = [*flows.COLUMNS, *given.keys() & {"protocol"}]

    def ops() -> Iterator[pd.DataFrame]:
        return (passing(rows, given) for rows in trace.batches("ops", columns))

    low, high = (end if math.isfinite(end) else None for end in given.get("time_ns", (-math.inf, math.inf)))
    if value is None:
        drawn = flows.in_flight(ops, trace.processes, time_ns=(low, high), ax=ax)
    else:
        drawn = flows.throughput(ops, value, time_ns=(low, high), ax=ax)
    if dropped := int(trace.processes["dropped"].sum()):
        style.title(
            drawn, f"{drawn.get_title('left')}\nToo low in places: {dropped:,} events went unrecorded".strip()
        )
    return drawn


def _briefly(sites: pd.DataFrame) -> pd.DataFrame:
    """A line, or else a function: a bar seldom has room for both."""
    function = sites["function"].where(sites["file"].isna())
    return sites.assign(function=function, module=sites["module"].where(function.isna()))


VIEWS = {
    "timeline": View(_timeline),
    "anatomy": View(anatomies.anatomy),
    "phases": View(lambda t, **how: shares.phases(t.messages, **how)),
    "completion": View(
        lambda t, value, ax: distributions.completion(t.frame(value), ax=ax), ("ops", "transfers")
    ),
    "methods": View(lambda t, **how: shares.methods(t.counts, **how), ("count", "nbytes")),
    "segments": View(lambda t, **how: distributions.segments(t.segments, **how), ("time", "throughput")),
    "traffic": View(_traffic, ("nbytes", "count")),
    "queue": View(
        lambda t, **how: queues.queue(t.unexpected, **how), ("depth", "nbytes"), ("process", "time_ns")
    ),
    "throughput": View(_flow, ("nbytes", "count"), whole=True),
    "in_flight": View(_flow, whole=True),
    "time_split": View(
        lambda t, process, ax: states.time_split(_of(waits.time_split(t), process), ax=ax),
        (),
        ("process",),
        True,
    ),
    "waits": View(
        lambda t, process, ax: states.waits(_of(waits.places(t), process), ax=ax), (), ("process",), True
    ),
    "culprits": View(
        lambda t, process, ax: culprits(_of(waits.places(t), process), ax=ax), (), ("process",), True
    ),
    "critical_path": View(_critical_path, (), ("process", "time_ns"), True),
}


@checks_keywords
def trace(
    trace: TraceFrames,
    kind: str = "timeline",
    *,
    ax: Axes | None = None,
    figure: Figure | None = None,
    process: Processes = None,
    transport: Labels = None,
    op: Labels = None,
    protocol: Labels = None,
    nbytes: Sizes = None,
    time_ns: Span = None,
    value: str | None = None,
    op_id: int | None = None,
) -> Axes:
    """Draw a `timeline`, `anatomy`, `phases`, `completion`, `methods`, `segments`, `traffic`, `queue`,
    `throughput` or `in_flight`; or where the time went: `time_split`, `waits`, `culprits` or `critical_path`.

    The filters are those of `narrow`. `value` is for the kinds that show one of two things, and
    `op_id` for an anatomy. The plot goes on `ax`, or fills an empty `figure`, or else a new pyplot figure.
    """
    if not isinstance(trace, TraceFrames):
        raise Error(f"This plots a Trace, not a {type(trace).__name__}. Open one with ucxlab.load(path).")
    choose("kind of plot", kind, VIEWS)
    view = VIEWS[kind]
    given = (process, transport, op, protocol, nbytes, time_ns, value, op_id)
    options: dict[str, Any] = {
        name: each for name, each in zip((*FILTERS, "value", "op_id"), given, strict=True) if each is not None
    }
    allowed = [*view.filters, *(["value"] if view.values else []), *(["op_id"] if kind == "anatomy" else [])]
    for name in options.keys() - allowed:
        raise Error(f"The {kind} plot has no {name!r}. It takes {', '.join(allowed)}.")
    summed = view.whole or (kind in ("methods", "traffic") and options.keys() <= {"value"})
    if trace.large and not summed:
        return _of_large(trace, kind, ax or figure, options)
    return _draw(trace, kind, ax or figure, options)


def _of_large(trace: TraceFrames, kind: str, where: Axes | Figure | None, options: dict[str, Any]) -> Axes:
    """Draws the time that was asked for, or where that is too much a span of it, and says so."""
    wanted = bounds("time_ns", options["time_ns"]) if "time_ns" in options else None
    ended = int(trace.processes["end_ns"].max())
    if "op_id" in options:
        window = window_around(trace, options["op_id"])
    else:
        window = window_for(trace, wanted)
        if wanted and window[0] <= max(wanted[0], 0) and window[1] > min(wanted[1], ended):
            return _draw(of_window(trace, window), kind, where, options)
    window = window[0], min(window[1], ended + 1)
    options = options | ({} if "op_id" in options else {"time_ns": window})
    ax = _draw(of_window(trace, window), kind, where, options)
    length, start = format_time(window[1] - window[0]), format_time(window[0])
    note = f"Only {length} of a large trace, from {start} on. Choose another time with time_ns=."
    ax.annotate(
        note, (0.5, 0), (0, -6), ax.xaxis.label, "offset points", va="top", ha="center", size=style.SMALL
    )
    return ax


def _draw(trace: TraceFrames, kind: str, where: Axes | Figure | None, options: dict[str, Any]) -> Axes:
    view, time_ns, op_id = VIEWS[kind], options.get("time_ns"), options.get("op_id")
    part = (
        trace if view.draw is _flow else narrow(trace, **{name: options.get(name) for name in view.filters})
    )
    how: dict[str, Any] = {"ax": where}
    if view.values:
        how["value"] = options.get("value", view.values[0])
        choose("value", how["value"], view.values)
    levels = trace.processes["level"]
    counted = kind == "methods" and options.keys() <= {"value", "process", "transport"}
    if not counted and len(levels) and (levels != "events").all():
        kept = "counts" if (levels == "counts").all() else "totals"
        return style.empty(
            where, f"This trace holds only {kept}. Plot 'methods', or record at level 'events'."
        )
    if view.whole:
        return view.draw(trace, **how, **{name: options.get(name) for name in view.filters})
    if kind in ("timeline", "queue"):
        how["time_ns"] = time_ns
    if kind == "anatomy":
        # The filters choose the message; all its steps are shown.
        how["op_id"] = anatomies.typical_op(part) if op_id is None else op_id
        part = part if how["op_id"] is None else trace
    return view.draw(part, **how)
