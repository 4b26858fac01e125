"""How long operations and rkey_ptr segments took."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.patches import Patch
from matplotlib.ticker import PercentFormatter

from ucxlab.analysis.summary import CANCELLED
from ucxlab.plot import colors, style
from ucxlab.plot.columns import choose, floats, labels, require
from ucxlab.units import format_rate, format_time, plural

_MOST_STEPS = 500
_MOST_SIZES = 24
_OP_DASHES = {"send": 0, "recv": 1, "put": 2, "get": 3, "atomic": 4, "flush": 5}


def completion(frame: pd.DataFrame, *, ax: style.Where = None) -> Axes:
    """Cumulative distributions of the time from call to completion, of `trace.ops` or `trace.transfers`.

    A receive's time includes its wait for the sender. Only operations that succeeded are drawn.
    """
    require(frame, ["transport", "op", "start_ns", "end_ns", "status"], "trace.ops or trace.transfers")
    done = (frame["end_ns"].notna() & (frame["status"] == "ok")).to_numpy(dtype=bool, na_value=False)
    if not done.any():
        return style.empty(ax, "No operations completed.")
    times = pd.Series((floats(frame["end_ns"]) - floats(frame["start_ns"]))[done])
    # A log axis has no place for an instant, such as an eager active message's arrival: those lie left of it.
    shortest = times[times > 0].min() if (times > 0).any() else 1.0
    names = [name for name in ("transport", "op", "method") if name in frame]
    keys = [labels(frame[name])[done].reset_index(drop=True) for name in names]
    parts: list[Any] = sorted(
        times.groupby(keys, observed=True), key=lambda part: colors.order(str(part[0][0]))
    )
    kinds = sorted({key[1:] for key, _ in parts}, key=lambda kind: _OP_DASHES.get(kind[0].split("_")[-1], 0))
    ax = style.axes_for(ax)
    handles = []
    for key, part in parts:
        ordered = np.maximum(np.sort(part.to_numpy()), shortest / 2)
        instant = "" if part.max() > 0 else ", all instant"
        ranks = np.unique(np.linspace(0, len(ordered) - 1, _MOST_STEPS).round().astype(int))
        handles += ax.step(
            [ordered[0], *ordered[ranks]],
            [0, *(ranks + 1) / len(ordered)],
            where="post",
            color=colors.color(key[0]),
            ls=style.DASHES[kinds.index(key[1:]) % len(style.DASHES)],
            lw=1.4,
            label=f"{style.plain(' '.join(key), 40)} ({len(ordered):,}{instant})",
        )
    style.log_axis(ax.xaxis, "Time from call to completion")
    ax.set_xlim(left=shortest / 1.5)
    ax.set(ylim=(0, 1.02), ylabel="Share completed")
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    style.grid(ax)
    style.legend(ax, handles)
    status = frame["status"][~done].astype(object).fillna("ok")
    causes = status.map({"ok": "untimed", "pending": "unfinished", CANCELLED: "cancelled"}).fillna("failed")
    omitted = ", ".join(f"{count:,} {cause}" for cause, count in causes.value_counts().items())
    left_out = f" ({omitted} left out)" if omitted else ""
    style.title(ax, f"Completion times{left_out}")
    return ax


def segments(frame: pd.DataFrame, value: str = "time", *, ax: style.Where = None) -> Axes:
    """The `time` or `throughput` of rkey_ptr segments against their size."""
    choose("value", value, ("time", "throughput"))
    require(frame, ["nbytes", "start_ns", "end_ns"], "trace.segments")
    sizes, times = floats(frame["nbytes"]), floats(frame["end_ns"]) - floats(frame["start_ns"])
    known = (sizes > 0) & (times > 0)
    if not known.any():
        return style.empty(ax, "No rkey_ptr segments. UCX uses rkey_ptr for rendezvous on self and xpmem.")
    sizes, times = sizes[known], times[known]
    table = pd.DataFrame({"size": sizes, "value": times if value == "time" else sizes / times * 1e9})
    # The last segment of a message has any size, so many sizes are pooled by power of two.
    grouped = table.groupby(sizes if len(np.unique(sizes)) <= _MOST_SIZES else np.ceil(np.log2(sizes)))
    x = grouped["size"].median().to_numpy()
    low, middle, high = (grouped["value"].quantile(share).to_numpy() for share in (0.1, 0.5, 0.9))
    ax = style.axes_for(ax)
    ax.vlines(x, low, high, color=colors.INK, alpha=0.25, lw=6)
    handles: list[Artist] = [*ax.plot(x, middle, "o-", color=colors.INK, lw=1.4, ms=4.2, label="median")]
    handles.append(Patch(color=colors.INK, alpha=0.25, lw=0, label="10th to 90th\npercentile"))
    style.size_axis(ax, "Segment size", x)
    ax.set_xlim(x.min() / 1.5, x.max() * 1.5)
    if value == "time":
        style.log_axis(ax.yaxis, "Time per segment", format_time)
    else:
        style.log_axis(ax.yaxis, "Throughput within a segment", format_rate)
    style.grid(ax)
    style.legend(ax, handles)
    style.title(ax, plural(len(sizes), "rkey_ptr segment"))
    return ax
