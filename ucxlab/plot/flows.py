"""Throughput and operations in flight, over time."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, MaxNLocator

from ucxlab.analysis.slices import Peaks, spread
from ucxlab.plot import colors, style
from ucxlab.plot.columns import Floats, choose, floats, labels, require, window
from ucxlab.trace.format.vocabulary import RECEIVES
from ucxlab.units import format_rate, format_size, format_time, plural

COLUMNS = ["process", "op", "transport", "nbytes", "start_ns", "end_ns", "status"]
SLICES = 250

# A frame, or a function that gives its rows in batches, each of which starts later than the one before.
Ops = pd.DataFrame | Callable[[], Iterable[pd.DataFrame]]
Span = tuple[float | None, float | None] | None


class _Survey(NamedTuple):
    edges: Floats
    only_receives: bool


def _batches(ops: Ops) -> Iterable[pd.DataFrame]:
    if callable(ops):
        return ops()
    require(ops, COLUMNS, "trace.ops")
    return [ops]


def _survey(ops: Ops, time_ns: Span) -> _Survey | None:
    first, last, only_receives = np.inf, -np.inf, True
    for rows in filter(len, _batches(ops)):
        start = floats(rows["start_ns"])
        first, last = min(first, start.min()), max(last, np.fmax(start, floats(rows["end_ns"])).max())
        only_receives &= bool(rows["op"].isin(RECEIVES).all())
    if first > last:
        return None
    first, last = window(time_ns, first, last)
    # No slice is shorter than the clock's tick.
    return _Survey(np.linspace(first, last, int(np.clip(last - first, 1, SLICES)) + 1), only_receives)


def _by_transport(rows: pd.DataFrame) -> Iterable[tuple[Any, Any]]:
    return rows.groupby(labels(rows["transport"]).array, observed=True).indices.items()


def throughput(ops: Ops, value: str = "nbytes", *, time_ns: Span = None, ax: style.Where = None) -> Axes:
    """Payload bytes per second, or the "count" of operations, stacked by transport.

    Each send, put, get and atomic that succeeded is spread evenly from its call to its completion.
    Receives would count a message twice, and are drawn only if `ops` holds nothing else.
    """
    choose("value", value, ("nbytes", "count"))
    if (survey := _survey(ops, time_ns)) is None:
        return style.empty(ax, "No operations to show.")
    edges, received = survey
    sums: dict[str, Floats] = defaultdict(lambda: np.zeros(len(edges) - 1))
    left_out = 0
    for rows in _batches(ops):
        rows = rows if received else rows[~rows["op"].isin([*RECEIVES, "flush"])]
        done = (
            (rows["status"] == "ok") & rows["end_ns"].notna() & (rows["nbytes"].notna() | (value == "count"))
        )
        rows, left_out = rows[done], left_out + int((~done).sum())
        start, end = floats(rows["start_ns"]), floats(rows["end_ns"])
        amount = floats(rows["nbytes"]) if value == "nbytes" else np.ones(len(rows))
        for name, at in _by_transport(rows):
            sums[name] += spread(start[at], end[at], amount[at], edges)
    if not sums:
        return style.empty(ax, "No operation that moves data was seen to succeed.")

    ax, step = style.axes_for(ax, 3.6), edges[1] - edges[0]
    word: Any = format_size if value == "nbytes" else "{:,.0f}".format
    layers = [
        (f"{style.plain(name, 30)} ({word(sums[name].sum())})", colors.color(name), sums[name] * 1e9 / step)
        for name in sorted(sums, key=colors.order)
    ]
    handles, top = _stack(ax, edges, layers)
    ax.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    ax.yaxis.set_major_formatter(
        FuncFormatter(lambda y, _: format_rate(y) if value == "nbytes" else f"{y:,.10g}")
    )
    ax.set_ylabel("Payload" if value == "nbytes" else "Operations per second")
    title = f"Throughput of {'receives' if received else 'sends, puts and gets'}: mean of each {format_time(step)}"
    title += f"\n{plural(left_out, 'unfinished or failed operation')} left out" if left_out else ""
    return _finish(ax, edges, top, handles, title)


def in_flight(
    ops: Ops, processes: pd.DataFrame | None = None, *, time_ns: Span = None, ax: style.Where = None
) -> Axes:
    """Operations between their call and their completion: each slice's mean by transport, and its peak.

    One that never finished stays until its process ends in `processes`, or else to the end of the plot.
    """
    if (survey := _survey(ops, time_ns)) is None:
        return style.empty(ax, "No operations to show.")
    if processes is not None:
        require(processes, ["process", "end_ns"], "trace.processes")
    ended = pd.Series(dtype=float) if processes is None else processes.set_index("process")["end_ns"]
    edges, peaks, seen = survey.edges, Peaks(survey.edges), Counter[str]()
    sums: dict[tuple[str, bool], Floats] = defaultdict(lambda: np.zeros(len(edges) - 1))
    for rows in _batches(ops):
        unfinished = rows["end_ns"].isna() & (rows["status"] == "pending")
        timed = rows["end_ns"].notna() | unfinished
        seen.update({"unfinished": int(unfinished.sum()), "left out, with no known end": int((~timed).sum())})
        rows = rows[timed]
        start, end = floats(rows["start_ns"]), floats(rows["end_ns"])
        last_seen = floats(ended.reindex(rows["process"].to_numpy()))
        end = np.where(np.isnan(end), np.where(last_seen >= start, last_seen, np.fmax(edges[-1], start)), end)
        peaks.add(start, end)
        receive = rows["op"].isin(RECEIVES).to_numpy()
        for name, at in _by_transport(rows):
            for side in np.unique(receive[at]):
                own = at[receive[at] == side]
                sums[name, bool(side)] += spread(start[own], end[own], end[own] - start[own], edges)

    ax, step, peak = style.axes_for(ax, 3.6), edges[1] - edges[0], peaks.result()
    layers = [
        (
            f"{style.plain(name, 30)} {'receives' if side else 'sends and others'}",
            colors.tint(colors.color(name), colors.RECEIVE_TINT * side),
            sums[name, side] / step,
        )
        for name, side in sorted(sums, key=lambda key: (colors.order(key[0]), key[1]))
    ]
    handles, _ = _stack(ax, edges, layers)
    look: dict[str, Any] = {"color": colors.INK, "lw": 0.7, "label": f"peak (highest {peak.max():,})"}
    ax.stairs(peak, edges, baseline=None, **look)
    ax.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10], integer=True))
    ax.yaxis.set_major_formatter(style.amount_format("count"))
    ax.set_ylabel("Operations")
    title = f"Operations in flight: mean and peak of each {format_time(step)}"
    notes = "; ".join(f"{count:,} {what}" for what, count in seen.items() if count)
    return _finish(ax, edges, peak.max(), [Line2D([], [], **look), *handles], f"{title}\n{notes}".strip())


def _stack(ax: Axes, edges: Floats, layers: list[tuple[str, str, Floats]]) -> tuple[list[Artist], float]:
    """Gives the legend's keys, from the top layer down, and the greatest height."""
    below = np.zeros(len(edges) - 1)
    handles: list[Artist] = []
    for label, color, values in layers:
        handles.append(
            ax.stairs(below + values, edges, baseline=below, fill=True, fc=color, lw=0, label=label)
        )
        below = below + values
    return handles[::-1], float(below.max())


def _finish(ax: Axes, edges: Floats, top: float, handles: list[Artist], title: str) -> Axes:
    style.clock_axis(ax, "Time since the trace began", edges[0], edges[-1])
    ax.set_ylim(0, 1.06 * (top or 1))
    style.grid(ax)
    style.legend(ax, handles)
    style.title(ax, title)
    return ax
