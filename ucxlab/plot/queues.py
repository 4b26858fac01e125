"""What piled up at the receivers."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from ucxlab.plot import style
from ucxlab.plot.columns import Floats, choose, floats, require, window
from ucxlab.units import format_time

# Far apart in hue or lightness, and each with its own dashes.
_COLORS = ("#332288", "#EE7733", "#228833", "#CC3399", "#33AADD", "#806600")
_BINS = 400


def _level(changes: pd.DataFrame, value: str) -> tuple[Floats, Floats]:
    """A process's total over its workers' queues after each change."""
    changes = changes.sort_values("time_ns", kind="stable")
    before = changes.groupby("worker", dropna=False)[value].shift(fill_value=0)
    return floats(changes["time_ns"]), np.cumsum(floats(changes[value] - before))


def _peaks(times: Floats, levels: Floats) -> tuple[Floats, Floats]:
    """A step per bin at the highest level that it saw, which may be the one left by the bin before."""
    edges = np.linspace(times[0], times[-1], _BINS + 1)
    highest = levels[np.searchsorted(times, edges, side="right") - 1]
    np.maximum.at(highest, np.searchsorted(edges, times, side="right") - 1, levels)
    return edges, highest


def _within(times: Floats, levels: Floats, first: float, last: float) -> tuple[Floats, Floats]:
    """The steps from `first` to `last`, beginning at the level that stood then."""
    begin, end = np.searchsorted(times, [first, last], side="right")
    standing = np.concatenate(([levels[begin - 1] if begin else 0], levels[begin:end]))
    return np.concatenate(([first], times[begin:end], [last])), np.append(standing, standing[-1])


def queue(
    unexpected: pd.DataFrame,
    value: str = "depth",
    *,
    time_ns: tuple[float | None, float | None] | None = None,
    ax: style.Where = None,
) -> Axes:
    """The `depth` or `nbytes` of each process's queue of messages that arrived before their receive."""
    choose("value", value, ("depth", "nbytes"))
    require(unexpected, ["process", "worker", "time_ns", value], "trace.unexpected")
    if unexpected.empty:
        return style.empty(ax, "No message arrived before its receive was posted.")
    times = floats(unexpected["time_ns"])
    margin = max(np.ptp(times) * 0.02, 10)
    first, last = window(time_ns, times.min() - margin, times.max() + margin)
    levels = {
        process: _within(*_level(rows, value), first, last) for process, rows in unexpected.groupby("process")
    }
    deepest = sorted(levels, key=lambda process: -levels[process][1].max())[: len(_COLORS)]
    ax = style.axes_for(ax, 3.4)
    binned = any(len(levels[process][0]) > 5 * _BINS for process in deepest)
    handles = []
    for place, process in enumerate(deepest):
        times, level = _peaks(*levels[process]) if binned else levels[process]
        handles += ax.step(
            times,
            level,
            where="post",
            color=_COLORS[place],
            ls=style.DASHES[place],
            lw=1.2,
            zorder=3 + place,
            label=f"process {process!s} (peak {style.amount_format(value)(level.max())})",
        )
    style.clock_axis(ax, "Time since the trace began", first, last)
    highest = max(float(levels[deepest[0]][1].max()), 1)
    ax.set_yticks(style.amount_ticks(highest, value))
    ax.yaxis.set_major_formatter(style.amount_format(value))
    ax.set(ylim=(0, highest * 1.06), ylabel="Payload waiting" if value == "nbytes" else "Messages waiting")
    style.grid(ax)
    style.legend(ax, handles)
    left_out = (
        f" (the {len(deepest)} deepest of {len(levels)} processes)" if len(levels) > len(deepest) else ""
    )
    peaks = f": peak in each {format_time((last - first) / _BINS)}" if binned else ""
    style.title(ax, f"Unexpected queue{peaks}{left_out}")
    return ax
