"""Where the time went: by process, by site, and along the critical path."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from ucxlab.analysis import crowds
from ucxlab.analysis.intervals import Intervals
from ucxlab.plot import bars, colors, style
from ucxlab.plot.columns import Floats, floats, require, window
from ucxlab.units import format_time

_MOST_LABELS, _MOST_SITES, _MOST_HOPS, _MOST_THREADS = 24, 10, 150, 256
_SLICES = 500


def _keys(names: Iterable[str]) -> list[Artist]:
    return [Patch(color=colors.ACTIVITIES[name], label=name) for name in names]


def _label_rows(ax: Axes, names: list[str], middle: float = 0) -> None:
    shown = np.arange(0, len(names), -(-len(names) // _MOST_LABELS))
    style.row_labels(ax, [names[place] for place in shown], shown + middle)


def _stacks(where: style.Where, times: pd.DataFrame, lines: float = 1) -> Axes:
    """A bar per row of `times`, whose columns are activities."""
    times = times[[name for name in colors.ACTIVITIES if name in times and times[name].any()]]
    ax = style.axes_for(where, style.rows_height(lines * min(len(times), _MOST_LABELS) + 2))
    rows, left = np.arange(len(times)), np.zeros(len(times))
    height = 0.74 if len(times) <= 2 * _MOST_LABELS else 1
    longest = times.sum(axis=1).max()
    for name in times.columns:
        fill, right = colors.ACTIVITIES[name], left + floats(times[name])
        bars.draw(ax, left, right, rows - height / 2, height, fc=fill, linewidths=0)
        for row in rows[(right - left > longest / 25) & (len(times) <= _MOST_LABELS)]:
            look = {"fontsize": style.SMALL, "color": colors.ink_on(fill)}
            ax.add_artist(
                style.FittedText((left[row], right[row]), row, [format_time(right[row] - left[row])], **look)
            )
        left = right
    _label_rows(ax, list(times.index))
    ax.set_ylim(len(times) - 0.45, -0.55)
    style.clock_axis(ax, "Time", 0, longest)
    style.legend_below(ax, _keys(times.columns))
    return ax


def time_split(split: pd.DataFrame, *, ax: style.Where = None) -> Axes:
    """A bar per process: its time outside MPI and UCX, and in each state."""
    columns = {f"{name}_ns": name for name in colors.ACTIVITIES}
    require(split, ["process", *columns], "trace.time_split()")
    times = split[list(columns)].rename(columns=columns).set_axis(split["process"].astype(str))
    if not times.any(axis=None):
        return style.empty(ax, "No time was recorded.")
    title = "Where each process's time went"
    if len(times) > crowds.FEW:
        times, title = (
            _grouped(times),
            "Where the time went: the outliers, then the mean of each group's others",
        )
    ax = _stacks(ax, times)
    ax.set_ylabel("Process")
    style.title(ax, title)
    return ax


def _grouped(times: pd.DataFrame) -> pd.DataFrame:
    odd = crowds.distances(times["outside"], times.sum(axis=1)).index[: _MOST_LABELS // 3]
    size = crowds.group_size(len(times), _MOST_LABELS - _MOST_LABELS // 3)
    groups = [times.iloc[first : first + size] for first in range(0, len(times), size)]
    means = {crowds.span_name(each.index.to_numpy()): each[~each.index.isin(odd)].mean() for each in groups}
    return pd.concat([times.loc[odd].astype(float), pd.DataFrame(means).T.dropna().astype(float)])


def waits(places: pd.DataFrame, *, ax: style.Where = None) -> Axes:
    """A bar for each of the ten sites at which all threads together spent most time, by state."""
    require(places, ["where", "call", "state", "wait_ns"], "ucxlab.analysis.waits.places(trace)")
    if places.empty:
        return style.empty(ax, "No time in MPI or UCX was recorded.")
    keys = [
        places["where"].fillna("site unknown"),
        places["call"].fillna("other calls of UCP"),
        places["state"].astype(str),
    ]
    times = places["wait_ns"].groupby(keys).sum().unstack(fill_value=0)
    longest = times.sum(axis=1).nlargest(_MOST_SITES)
    top = times.loc[longest.index[longest >= longest.max() / 200]]
    names = [f"{style.plain(call, 30)}\n{style.plain(_shortened(where))}" for where, call in top.index]
    ax = _stacks(ax, top.set_axis(names), 1.4)
    part = f": the longest {len(top)} of {len(times):,}" if len(top) < len(times) else ""
    style.title(ax, f"Time at each site, all threads together{part}")
    return ax


def _shortened(where: str) -> str:
    """Both ends tell sites apart: the function, and the line or offset."""
    return where if len(where) <= 46 else f"{where[:35]}…{where[-10:]}"


def critical_path(
    path: pd.DataFrame,
    waits: pd.DataFrame,
    *,
    time_ns: tuple[float | None, float | None] | None = None,
    ax: style.Where = None,
) -> Axes:
    """A row per thread, which shows each state's share of each slice of time, and the critical path over them."""
    require(path, ["process", "thread", "start_ns", "end_ns"], "trace.critical_path()")
    require(waits, ["process", "thread", "state", "start_ns", "wait_ns"], "trace.waits")
    if path.empty:
        return style.empty(ax, "No step of the critical path to show.")
    first, last = window(time_ns, path["start_ns"].min(), path["end_ns"].max())
    edges = np.linspace(first, last, _SLICES + 1)
    on_path = path["end_ns"] - path["start_ns"]
    spent = on_path.groupby([path["process"], path["thread"]]).sum()
    everyone = waits.groupby(["process", "thread"]).size().index.union(spent.index)
    # Of a crowd, only so many that each can be named.
    most = _MOST_THREADS if len(everyone) <= _MOST_THREADS else _MOST_LABELS
    threads = spent.reindex(everyone, fill_value=0).nlargest(most).index.sort_values()
    ax = style.axes_for(ax, min(2.4 + 0.45 * len(threads), 8))
    handles = _keys(_states(ax, threads, waits, edges))

    path = path[(path["end_ns"] > first) & (path["start_ns"] < last)]
    row, start, end = _row_of(path, threads), floats(path["start_ns"]), floats(path["end_ns"])
    opens = (np.diff(row, prepend=-2) != 0) | (start != np.roll(end, 1))
    row, start, end = row[opens], start[opens], end[np.roll(opens, -1)]
    if len(row) <= _MOST_HOPS:
        # The line breaks where the path runs through a thread that is not shown.
        y, onward = np.where(row < 0, np.nan, row + 0.5), np.where(np.roll(start, -1) == end, end, np.nan)
        ax.plot(np.column_stack([start, end, onward]).ravel(), np.repeat(y, 3), color="black", lw=0.6)
        ax.hlines(y, start, end, color="black", lw=2.5 if len(threads) <= 32 else 1)
        handles.append(Line2D([], [], color="black", lw=2.5, label="critical path"))
    else:
        for place in np.unique(row[row >= 0]):
            half = np.repeat(_covered(start[row == place], end[row == place], edges), 2) * 0.09
            ax.fill_between(
                np.repeat(edges, 2)[1:-1], place + 0.5 - half, place + 0.5 + half, fc="black", lw=0
            )
        handles.append(Patch(color="black", label="share of critical path"))

    several = threads.get_level_values("process").has_duplicates
    _label_rows(ax, [f"{process}, {thread}" if several else str(process) for process, thread in threads], 0.5)
    ax.set(ylim=(len(threads), 0), ylabel="Process, thread" if several else "Process")
    style.clock_axis(ax, "Time since the trace began", first, last)
    style.legend(ax, handles)
    part = f" ({len(threads)} of {len(everyone):,} threads)" if len(threads) < len(everyone) else ""
    style.title(
        ax, f"The critical path, over the states of each {format_time((last - first) / _SLICES)}{part}"
    )
    return ax


def _row_of(frame: pd.DataFrame, threads: pd.Index) -> Any:
    return threads.get_indexer(pd.MultiIndex.from_frame(frame[["process", "thread"]]))


def _covered(start: Floats, end: Floats, edges: Floats) -> Floats:
    """The share of each slice that lies in those intervals, which are in order and apart."""
    return np.diff(Intervals(start, end).before(edges)) / np.diff(edges)


def _states(ax: Axes, threads: pd.Index, waits: pd.DataFrame, edges: Floats) -> list[str]:
    """Stacks the states in each slice of each row, and gives those that occur."""
    names = list(colors.ACTIVITIES)
    start = floats(waits["start_ns"])
    end, shares = start + floats(waits["wait_ns"]), np.zeros((len(names), len(threads), _SLICES))
    groups: Any = waits.groupby([_row_of(waits, threads), "state"], observed=True).indices
    for (row, state), rows in groups.items():
        if row >= 0:
            shares[names.index(state), row] = _covered(start[rows], end[rows], edges)
    shares[0] = np.maximum(1 - shares.sum(axis=0), 0)
    pixels = int(np.clip(600 // len(threads), 4, 40))
    heights = (np.arange(pixels)[:, None] + 0.5) / pixels
    which = (shares.cumsum(axis=0)[:-1, :, None, :] < heights).sum(axis=0)
    margin = ((0, 0), (pixels // 10,) * 2, (0, 0))
    palette = to_rgba_array([*colors.ACTIVITIES.values(), "white"])
    image = palette[np.pad(which, margin, constant_values=len(names)).reshape(-1, _SLICES)]
    ax.imshow(image, aspect="auto", interpolation="none", extent=(edges[0], edges[-1], len(threads), 0))
    return [names[index] for index in np.unique(which)]
