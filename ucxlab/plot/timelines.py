"""Every process's operations over time, within its regions and calls."""

import heapq
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import FancyArrowPatch, Patch, Polygon

from ucxlab.analysis.summary import CANCELLED
from ucxlab.plot import bars, colors, style, timeline_bands
from ucxlab.plot.columns import Floats, floats, labels, require, window
from ucxlab.plot.timeline_bands import Band
from ucxlab.units import format_time, plural

MOST_BARS = 3000
MOST_ARROWS = 300
_BINS = 300


def timeline(
    ops: pd.DataFrame,
    messages: pd.DataFrame | None = None,
    *,
    calls: pd.DataFrame | None = None,
    regions: pd.DataFrame | None = None,
    transfers: pd.DataFrame | None = None,
    time_ns: tuple[float | None, float | None] | None = None,
    ax: style.Where = None,
) -> Axes:
    """A row per process and a bar per operation, with an arrow from each send's call to its receive's end.

    `regions` and `calls` go above the operations, and `transfers` below. A column `place` of `calls` is added
    to their names. Beyond 3,000 operations, each row shows instead how many were active during each slice of time.
    """
    require(ops, ["op_id", "process", "op", "transport", "start_ns", "end_ns", "status"], "trace.ops")
    given = {"regions": regions, "calls": calls, "ops": ops, "transfers": transfers}
    frames = {name: frame for name, frame in given.items() if frame is not None}
    for name, frame in frames.items():
        require(frame, ["process", "start_ns", "end_ns"], f"trace.{name}")
    span = _span(frames, time_ns)
    if span is None:
        return style.empty(ax, "No operations to show.")
    first, last = span
    frames = {name: timeline_bands.in_view(frame, first, last) for name, frame in frames.items()}
    bands, ops = timeline_bands.layout(frames), frames["ops"]
    processes = np.unique(np.concatenate([frame["process"].to_numpy() for frame in frames.values()]))
    ax = style.axes_for(ax, min(2.2 + (0.3 + 0.25 * len(bands)) * len(processes), 8))
    handles: list[Artist] = []
    heading = plural(len(ops), "operation")
    if len(ops):
        handles, remark = _operations(ax, ops, messages, processes, bands["ops"], span)
        heading += remark
    for name, band in bands.items():
        if name != "ops":
            row = np.searchsorted(processes, frames[name]["process"])
            handles += timeline_bands.draw(ax, name, frames[name], row, band, span, MOST_BARS)
    if "calls" in bands:
        heading = f"{plural(int(frames['calls']['count'].sum()), 'call')}, {heading}"
    shown = range(0, len(processes), -(-len(processes) // 24))
    style.row_labels(ax, [str(processes[place]) for place in shown], np.array(shown) + 0.5)
    if len(processes) <= 32:
        ax.hlines(range(1, len(processes)), first, last, color="#D0D0D0", lw=0.6)
    ax.set(ylim=(len(processes), 0), ylabel="Process")
    style.clock_axis(ax, "Time since the trace began", first, last)
    style.grid(ax, "x")
    style.legend(ax, handles)
    style.title(ax, heading)
    return ax


def _span(frames: dict[str, pd.DataFrame], time_ns: Any) -> tuple[float, float] | None:
    """That of the communication in the window. MPI_Init would squeeze it into a corner."""
    shown = [frames["ops"]]
    if (calls := frames.get("calls")) is not None:
        require(calls, ["kind", "count"], "trace.calls")
        shown.append(calls[(calls["kind"] != "setup") | calls["end_ns"].isna()])
    shown = [timeline_bands.in_view(frame, *window(time_ns, -np.inf, np.inf)) for frame in shown]
    start, end = (np.concatenate([floats(frame[name]) for frame in shown]) for name in ("start_ns", "end_ns"))
    if not len(start):
        return None
    latest = np.fmax(start, end).max()
    margin = max((latest - start.min()) * 0.015, 10)
    return window(time_ns, start.min() - margin, latest + margin * (6 if np.isnan(end).any() else 1))


def _operations(
    ax: Axes,
    ops: pd.DataFrame,
    messages: pd.DataFrame | None,
    processes: np.ndarray,
    band: Band,
    span: tuple[float, float],
) -> tuple[list[Artist], str]:
    """Gives the legend's keys, and what the heading should add."""
    start, end = floats(ops["start_ns"]), np.nan_to_num(floats(ops["end_ns"]), nan=span[1])
    row = np.searchsorted(processes, ops["process"])
    transport = labels(ops["transport"]).cat.remove_unused_categories()
    transport = transport.cat.reorder_categories(sorted(transport.cat.categories, key=colors.order))
    handles: list[Artist] = [*style.transport_patches(list(transport.cat.categories))]
    if len(ops) > MOST_BARS:
        peak = _activity(ax, row, band, transport, start, end, np.linspace(*span, _BINS + 1))
        step = format_time((span[1] - span[0]) / _BINS)
        return handles, f": how many were active during each {step} (full row: {peak:,})"
    middle, keys = _bars(ax, ops, row, band, transport, start, end)
    ends = pd.DataFrame({"start": start, "end": end, "y": middle}, index=ops["op_id"].to_numpy())
    arrows = 0 if messages is None else _arrows(ax, ends, messages)
    if 0 < arrows <= MOST_ARROWS:
        keys.append(Line2D([], [], color=colors.INK, lw=0.7, marker=">", ms=3.5, label="message"))
    remark = (
        f" (narrow time_ns to {MOST_ARROWS} messages or fewer for arrows)" if arrows > MOST_ARROWS else ""
    )
    return [*handles, style.heading(), *keys], remark


def _lanes(start: Floats, end: Floats) -> Floats:
    """For each interval, the lowest lane that is free when it starts."""
    lanes = np.zeros(len(start))
    busy: list[tuple[float, int]] = []
    free: list[int] = []
    for index in np.argsort(start, kind="stable"):
        while busy and busy[0][0] <= start[index]:
            heapq.heappush(free, heapq.heappop(busy)[1])
        lanes[index] = lane = heapq.heappop(free) if free else len(busy)
        heapq.heappush(busy, (end[index], lane))
    return lanes


def _bars(
    ax: Axes, ops: pd.DataFrame, row: Any, band: Band, transport: pd.Series, start: Floats, end: Floats
) -> tuple[Floats, list[Artist]]:
    """Sends in a row's upper half and receives in its lower. Gives each bar's middle, and legend keys."""
    receive = ops["op"].astype(str).str.endswith("_recv").to_numpy(dtype=bool, na_value=False)
    top, height = np.zeros(len(ops)), np.zeros(len(ops))
    for half in np.unique(2 * row + receive):
        chosen = 2 * row + receive == half
        lanes = _lanes(start[chosen], end[chosen])
        pitch = min(0.36 / (lanes.max() + 1), 0.22)
        top[chosen] = (0.7 if half % 2 else 0.3) + pitch * (lanes + 0.1 - (lanes.max() + 1) / 2)
        height[chosen] = 0.8 * pitch
    top, height = row + band.top + band.height * top, band.height * height
    edge = np.array([colors.color(name) for name in transport.cat.categories])[transport.cat.codes]
    fill = np.array(
        [colors.tint(c, colors.RECEIVE_TINT) if r else c for c, r in zip(edge, receive, strict=True)]
    )
    pending = ops["end_ns"].isna().to_numpy()
    cancelled = ~pending & (ops["status"] == CANCELLED).to_numpy()
    failed = (
        ~pending & ~cancelled & (~ops["status"].isin(["ok", "pending"]) & ops["status"].notna()).to_numpy()
    )
    done = ~pending
    thin = np.where(height < 0.03, 0.2, 0.6)
    bars.draw(
        ax,
        start[done],
        end[done],
        top[done],
        height[done],
        fc=fill[done],
        ec=edge[done],
        linewidths=thin[done],
    )
    keys: list[Artist] = []
    if (~receive & done).any():
        keys.append(Patch(color=colors.MUTED, label="send or other"))
    if (receive & done).any():
        keys.append(
            Patch(fc=colors.tint(colors.MUTED, colors.RECEIVE_TINT), ec=colors.MUTED, label="receive")
        )
    if pending.any():
        look: dict[str, Any] = {"fc": "white", "hatch": "/////"}
        bars.draw(ax, start[pending], end[pending], top[pending], height[pending], ec=edge[pending], **look)
        keys.append(Patch(ec=colors.MUTED, label="unfinished", **look))
    middle = top + height / 2
    for label, marked, marker in (("failed", failed, "kx"), ("cancelled", cancelled, "ko")):
        if marked.any():
            size = 5 if marked.sum() < 20 else 3
            keys += ax.plot(end[marked], middle[marked], marker, ms=size, mew=0.7, mfc="none", label=label)
    return middle, keys


def _arrows(ax: Axes, ends: pd.DataFrame, messages: pd.DataFrame) -> int:
    """Counts the messages that have both ends in view, and draws them unless they would hide the bars."""
    require(messages, ["send_op", "recv_op"], "trace.messages")
    joined = messages[messages["send_op"].isin(ends.index) & messages["recv_op"].isin(ends.index)]
    if len(joined) <= MOST_ARROWS:
        tails = ends.loc[joined["send_op"], ["start", "y"]].to_numpy()
        heads = ends.loc[joined["recv_op"], ["end", "y"]].to_numpy()
        few = len(joined) <= 50
        look: dict[str, Any] = {"lw": 0.7 if few else 0.4, "mutation_scale": 7 if few else 4, "zorder": 3}
        for tail, head in zip(tails, heads, strict=True):
            arrow = FancyArrowPatch(tuple(tail), tuple(head), arrowstyle="-|>", shrinkA=0, shrinkB=0, **look)
            arrow.set(color=colors.INK, alpha=0.8 if few else 0.5, in_layout=False)
            ax.add_artist(arrow)
    return len(joined)


def _activity(
    ax: Axes, row: Any, band: Band, transport: pd.Series, start: Floats, end: Floats, edges: Floats
) -> int:
    """Stacks by transport the operations that touch each bin, and gives the highest stack."""
    names = list(transport.cat.categories)
    shape = (row.max() + 1, len(names), _BINS + 1)
    line = (row * len(names) + transport.cat.codes.to_numpy()) * (_BINS + 1)

    def tally(times: Floats, later: int) -> Any:
        bins = np.clip((times - edges[0]) // (edges[1] - edges[0]), 0, _BINS - 1).astype(int)
        return np.bincount(line + bins + later, minlength=np.prod(shape)).reshape(shape)

    open_ops = (tally(start, 0) - tally(end, 1)).cumsum(axis=2)[:, :, :_BINS]
    stacked = open_ops.cumsum(axis=1)
    peak = int(stacked.max())
    # A lone operation must not vanish beside a burst of thousands.
    heights = np.where(stacked > 0, np.maximum(stacked / peak, 0.02), 0) * 0.92
    x = np.repeat(edges, 2)
    for place, index in zip(*np.nonzero(open_ops.any(axis=2)), strict=True):
        y = place + band.top + band.height * (1 - np.pad(np.repeat(heights[place, index], 2), 1))
        look: dict[str, Any] = {
            "color": colors.color(names[index]),
            "lw": 0,
            "zorder": 2 - index / len(names),
        }
        # `ax.fill` would visit each corner in Python, for limits that are set anyway.
        ax.add_artist(Polygon(np.column_stack([x, y]), **look))
    return peak
