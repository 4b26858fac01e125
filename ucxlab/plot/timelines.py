"""Every process's operations over time."""

import heapq
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import FancyArrowPatch, Patch

from ucxlab.analysis.summary import CANCELLED
from ucxlab.plot import bars, colors, style
from ucxlab.plot.columns import Floats, floats, labels, require, window
from ucxlab.units import format_time, plural

MOST_BARS = 3000
MOST_ARROWS = 300
_BINS = 300
_RECEIVE_TINT = 0.62


def timeline(
    ops: pd.DataFrame,
    messages: pd.DataFrame | None = None,
    *,
    time_ns: tuple[float | None, float | None] | None = None,
    ax: style.Where = None,
) -> Axes:
    """A row per process and a bar per operation, with an arrow from each send's call to its receive's end.

    Beyond 3,000 operations, each row shows instead how many were active during each slice of time.
    """
    require(ops, ["op_id", "process", "op", "transport", "start_ns", "end_ns", "status"], "trace.ops")
    start, end = floats(ops["start_ns"]), floats(ops["end_ns"])
    first, last = window(time_ns, -np.inf, np.inf)
    seen = ~(end < first) & (start <= last)
    if not seen.any():
        return style.empty(ax, "No operations to show.")
    ops, start, end = ops[seen], start[seen], end[seen]
    latest = np.fmax(start, end).max()
    margin = max((latest - start.min()) * 0.015, 10)
    first, last = window(time_ns, start.min() - margin, latest + margin * (6 if np.isnan(end).any() else 1))
    end = np.where(np.isnan(end), last, end)

    processes, row = np.unique(ops["process"].to_numpy(), return_inverse=True)
    transport = labels(ops["transport"]).cat.remove_unused_categories()
    transport = transport.cat.reorder_categories(sorted(transport.cat.categories, key=colors.order))
    ax = style.axes_for(ax, min(2.2 + 0.55 * len(processes), 8))
    handles: list[Artist] = [*style.transport_patches(list(transport.cat.categories))]
    heading = plural(len(ops), "operation")
    if len(ops) > MOST_BARS:
        peak = _activity(ax, row, transport, start, end, np.linspace(first, last, _BINS + 1))
        heading += (
            f": how many were active during each {format_time((last - first) / _BINS)} (full row: {peak:,})"
        )
    else:
        middle, keys = _bars(ax, ops, row, transport, start, end)
        ends = pd.DataFrame({"start": start, "end": end, "y": middle}, index=ops["op_id"].to_numpy())
        arrows = 0 if messages is None else _arrows(ax, ends, messages)
        if arrows > MOST_ARROWS:
            heading += f" (narrow time_ns to {MOST_ARROWS} messages or fewer for arrows)"
        elif arrows:
            keys.append(Line2D([], [], color=colors.INK, lw=0.7, marker=">", ms=3.5, label="message"))
        handles += [style.heading(), *keys]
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
    ax: Axes, ops: pd.DataFrame, row: Any, transport: pd.Series, start: Floats, end: Floats
) -> tuple[Floats, list[Artist]]:
    """Sends in a row's upper half and receives in its lower. Gives each bar's middle, and legend keys."""
    receive = ops["op"].astype(str).str.endswith("_recv").to_numpy(dtype=bool, na_value=False)
    top, height = np.zeros(len(ops)), np.zeros(len(ops))
    for half in np.unique(2 * row + receive):
        chosen = 2 * row + receive == half
        lanes = _lanes(start[chosen], end[chosen])
        pitch = min(0.36 / (lanes.max() + 1), 0.22)
        top[chosen] = half // 2 + (0.7 if half % 2 else 0.3) + pitch * (lanes + 0.1 - (lanes.max() + 1) / 2)
        height[chosen] = 0.8 * pitch
    edge = np.array([colors.color(name) for name in transport.cat.categories])[transport.cat.codes]
    fill = np.array([colors.tint(c, _RECEIVE_TINT) if r else c for c, r in zip(edge, receive, strict=True)])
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
        keys.append(Patch(fc=colors.tint(colors.MUTED, _RECEIVE_TINT), ec=colors.MUTED, label="receive"))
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


def _activity(ax: Axes, row: Any, transport: pd.Series, start: Floats, end: Floats, edges: Floats) -> int:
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
        y = place + 1 - np.pad(np.repeat(heights[place, index], 2), 1)
        ax.fill(x, y, color=colors.color(names[index]), lw=0, zorder=2 - index / len(names))
    return peak
