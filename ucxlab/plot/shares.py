"""Stacked bars: which methods the calls used, and which phases the time went to."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.patches import Patch
from matplotlib.ticker import PercentFormatter

from ucxlab.plot import colors, series, style
from ucxlab.plot.columns import Floats, choose, floats, labels, require, size_range
from ucxlab.units import format_size, format_time, plural

_METHODS = {"short": "#E6E3F1", "bcopy": "#ABA1D0", "zcopy": "#43307E"}
# Paul Tol's pale colours, so that a phase is never taken for a transport.
PHASES = {
    "setup_ns": ("connection set-up", "#DDDDDD"),
    "queued_ns": ("queued at sender", "#EEEEBB"),
    "receiver_wait_ns": ("waiting for receiver", "#FFCCCC"),
    "transfer_ns": ("transfer", "#BBCCEE"),
    "ack_ns": ("acknowledgement", "#CCDDAA"),
}
_MOST_ROWS = 24


def _method_keys() -> list[Patch]:
    return [Patch(color=fill, label=name) for name, fill in _METHODS.items()]


def _stack(ax: Axes, row: int, values: Floats, fills: list[str], words: list[list[str]]) -> None:
    left = 0.0
    for share, fill, wordings in zip(values / (values.sum() or 1), fills, words, strict=True):
        if share > 0:
            ax.barh(row, share, 0.74, left, color=fill, ec="white", lw=0.5)
            ink = colors.ink_on(fill)
            ax.add_artist(
                style.FittedText((left, left + share), row, wordings, fontsize=style.SMALL, color=ink)
            )
            left += share


def _share_axes(ax: Axes, names: list[str], label: str) -> None:
    style.row_labels(ax, names)
    ax.set(xlim=(0, 1), ylim=(len(names) - 0.45, -0.55), xlabel=label)
    ax.xaxis.set_major_formatter(PercentFormatter(1))


def methods(counts: pd.DataFrame, value: str = "count", *, ax: style.Where = None) -> Axes:
    """The shares of short, bcopy and zcopy in each transport's am, put and get: of calls, or of `nbytes`."""
    choose("value", value, ("count", "nbytes"))
    require(counts, ["transport", "op", "method", value], "trace.counts")
    keys = [labels(counts[name]).astype(str) for name in ("transport", "op", "method")]
    sums = counts[value].groupby(keys).sum()
    sums = sums[sums > 0]
    if sums.empty:
        return style.empty(ax, "No calls to a transport were recorded.")
    table = sums.unstack().reindex(columns=list(_METHODS)).fillna(0)
    rows = sorted(table.index, key=lambda key: (colors.order(key[0]), key[1]))
    ax = style.axes_for(ax, style.rows_height(len(rows) + 1))
    word: Any = format_size if value == "nbytes" else "{:,.0f}".format
    for row, key in enumerate(rows):
        values = table.loc[key].to_numpy(dtype=float)
        words = [[f"{name} {word(each)}", name] for name, each in zip(_METHODS, values, strict=True)]
        _stack(ax, row, values, list(_METHODS.values()), words)
        style.row_note(
            ax, row, word(values.sum()) if value == "nbytes" else plural(int(values.sum()), "call")
        )
    what = "bytes, headers included" if value == "nbytes" else "calls"
    _share_axes(ax, [style.plain(" ".join(key), 40) for key in rows], f"Share of {what}")
    style.legend_below(ax, _method_keys())
    style.title(ax, "Short, bcopy and zcopy")
    return ax


def methods_by_size(frame: pd.DataFrame, *, ax: style.Where = None) -> Axes:
    """At each size of a sweep, the shares of short, bcopy and zcopy among the am, put and get calls."""
    require(frame, ["nbytes", "am_zcopy"], "results.summary()")
    sizes = np.unique(floats(frame["nbytes"].dropna()))
    rows = []
    for line in series.split(frame, "nbytes", None) if len(frame) else []:
        for op in ("am", "put", "get"):
            names = [f"{op}_{method}" for method in _METHODS]
            calls = (
                line.rows.reindex(columns=names).astype(float).groupby(floats(line.rows["nbytes"])).median()
            )
            table = calls.reindex(sizes).fillna(0).to_numpy()
            if table.any():
                rows.append((f"{line.label}: {op}", table))
    if not rows:
        return style.empty(ax, "No calls to a transport were counted.")
    ax = style.axes_for(ax, style.rows_height(len(rows) + 1))
    for row, (_, table) in enumerate(rows):
        totals = table.sum(axis=1)
        used = np.flatnonzero(totals)
        bottom = np.full(len(used), row + 0.42)
        for calls_of_method, fill in zip(table.T, _METHODS.values(), strict=True):
            height = 0.84 * calls_of_method[used] / totals[used]
            ax.bar(used, -height, 0.94, bottom, color=fill, lw=0)
            bottom = bottom - height
        for place in used:
            ink = "white" if table[place, 2] >= totals[place] / 2 else "black"
            count = f"{totals[place]:.0f}" if totals[place] >= 10 else f"{totals[place]:.2g}"
            ax.add_artist(
                style.FittedText((place - 0.5, place + 0.5), row, [count], fontsize=style.SMALL, color=ink)
            )
    style.row_labels(ax, [name for name, _ in rows])
    ticks = range(0, len(sizes), -(-len(sizes) // 7))
    ax.set_xticks(ticks, [format_size(sizes[place]) for place in ticks])
    ax.set(xlim=(-0.55, len(sizes) - 0.45), ylim=(len(rows) - 0.45, -0.55), xlabel="Message size")
    style.legend_below(ax, _method_keys())
    style.title(ax, f"Calls per operation ({series.shared(frame, 'nbytes') or 'all points'})")
    return ax


def phases(messages: pd.DataFrame, *, ax: style.Where = None) -> Axes:
    """Where the time of finished messages went, by transport and protocol. Means, since those add up."""
    require(messages, ["transport", "protocol", "nbytes", "total_ns", *PHASES], "trace.messages")
    done = messages.loc[
        messages["total_ns"].notna(), ["transport", "protocol", "nbytes", "total_ns", *PHASES]
    ]
    if done.empty:
        return style.empty(ax, "No finished messages.")
    grouped = done.groupby([labels(done["transport"]), labels(done["protocol"])], observed=True)
    table = grouped[["total_ns", *PHASES]].sum().astype(float)
    table = table.assign(n=grouped.size(), low=grouped["nbytes"].min(), high=grouped["nbytes"].max())
    kept = table.nlargest(_MOST_ROWS, "total_ns").sort_values("low").reset_index().to_dict("records")
    kept.sort(key=lambda group: colors.order(group["transport"]))
    ax = style.axes_for(ax, style.rows_height(1.4 * len(kept) + 1))
    names = []
    for row, group in enumerate(kept):
        means = np.array([group[name] for name in PHASES]) / group["n"]
        _stack(ax, row, means, [fill for _, fill in PHASES.values()], [[format_time(ns)] for ns in means])
        mean = format_time(group["total_ns"] / group["n"])
        style.row_note(ax, row, f"{mean}\n{plural(group['n'], 'message')}")
        carrier = style.plain(f"{group['transport']} {group['protocol']}", 40)
        names.append(f"{carrier}\n{size_range(group['low'], group['high'])}")
    _share_axes(ax, names, "Share of the mean time per message")
    style.legend_below(ax, [Patch(color=fill, label=name) for name, fill in PHASES.values()])
    left_out = f" (the {len(kept)} costliest of {len(table)} groups)" if len(table) > len(kept) else ""
    style.title(ax, f"Where the time went{left_out}")
    return ax
