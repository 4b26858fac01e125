"""A sweep's measurements against one of its axes."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from ucxlab.errors import Error
from ucxlab.plot import colors, protocols, readings, series, style
from ucxlab.plot.columns import Floats, floats, require
from ucxlab.units import format_rate, format_size, format_time, parse_size

_SOURCE = "results.summary(), or a frame from read_benchmark()"
_MOST_NAMED = 30
_TIMES = {
    "mean_ns": "Mean time",
    "p50_ns": "Median time",
    "p90_ns": "90th percentile",
    "p99_ns": "99th percentile",
    "round_ns": "Time per round",
    "compute_ns": "Computation alone",
    "combined_ns": "Exchange with computation",
}


def latency(
    frame: pd.DataFrame,
    *,
    x: str = "nbytes",
    by: str | Sequence[str] | None = None,
    mark_protocols: bool = True,
    ax: style.Where = None,
) -> Axes:
    """Time per operation against size; the arguments are those of `curves`."""
    return curves(frame, "ns_per_op", x, by=by, mark_protocols=mark_protocols, ax=ax)


def bandwidth(
    frame: pd.DataFrame,
    *,
    x: str = "nbytes",
    by: str | Sequence[str] | None = None,
    mark_protocols: bool = True,
    ax: style.Where = None,
) -> Axes:
    """Bytes per second against size; the arguments are those of `curves`."""
    return curves(frame, "bytes_per_s", x, by=by, mark_protocols=mark_protocols, ax=ax)


def speedup(
    frame: pd.DataFrame,
    *,
    x: str = "nbytes",
    by: str | Sequence[str] | None = None,
    mark_protocols: bool = True,
    ax: style.Where = None,
) -> Axes:
    """Speed-up against size, from `results.compare(baseline=...)`. Hollow points may be noise."""
    require(frame, ["speedup"], "results.compare(baseline=...)")
    return curves(frame, "speedup", x, by=by, mark_protocols=mark_protocols, ax=ax)


def curves(
    frame: pd.DataFrame,
    y: str,
    x: str = "nbytes",
    *,
    by: str | Sequence[str] | None = None,
    mark_protocols: bool = True,
    ax: style.Where = None,
) -> Axes:
    """Column `y` against column `x`, with a band from `<y>_low` to `<y>_high` where the frame has them.

    Each combination of the columns `by` is a line; by default, of all the label columns that vary.
    Rows that still share an `x`, such as repeats, are drawn as their median within their range.
    """
    by = [by] if isinstance(by, str) else by
    require(frame, [x, y, *(by or [])], _SOURCE)
    if len(frame) and not pd.api.types.is_numeric_dtype(frame[y]):
        raise Error(f"Column {y!r} does not hold numbers. Plot ns_per_op, bytes_per_s or a count.")
    frame = frame[frame[x].notna()]
    if not np.isfinite(floats(frame[y])).any():
        return style.empty(ax, f"No {y} to plot. {series.shared(frame, x)}{_reason(frame)}")

    steps = None if x == "nbytes" else _steps(frame[x])
    lines = [(each, _points(each, x, y, steps)) for each in series.split(frame, x, by)]
    drawn = [(each, points) for each, points in lines if points["y"].notna().any()]
    met = pd.concat([points for _, points in drawn]).sort_values("x", kind="stable")
    shapes = protocols.markers(met["protocol"].dropna() if mark_protocols else [])
    strips = [
        (each.label, each.color, floats(points["x"]), [_or_none(name) for name in points["protocol"]])
        for each, points in drawn
        if shapes and steps is None and points["protocol"].notna().any()
    ]
    strips = strips if len(strips) <= protocols.MOST_STRIPS else []

    keys = [*_notes(frame, met), *protocols.keys(shapes)]
    room = min(len(lines), _MOST_NAMED)
    height = style.legend_height(
        [*(each.label for each, _ in lines[:room]), *(str(key.get_label()) for key in keys)]
    )
    ax = style.axes_for(ax, max(style.HEIGHT, height) + 0.17 * len(strips))
    handles: list[Artist] = [_draw(ax, each, points, shapes) for each, points in lines]
    if steps is None:
        style.size_axis(ax, "Message size", met["x"])
    else:
        ax.set_xticks(range(len(steps)), [_step_label(step) for step in steps])
        ax.set(xlim=(-0.4, len(steps) - 0.6), xlabel=style.plain(x))
    _y_axis(ax, frame, y)
    style.grid(ax)
    if len(handles) > room:
        handles[room - 1 :] = [style.heading(f"and {len(handles) - room + 1} more")]
    style.legend(ax, [*handles, *keys], room + len(keys))
    _add_readings(ax, drawn, x, y, steps)
    above = protocols.strips(ax, strips) if strips else 0
    style.title(ax, series.shared(frame, x), pad=above + 6)
    return ax


def _or_none(value: Any) -> str | None:
    return None if pd.isna(value) else str(value)


def _reason(frame: pd.DataFrame) -> str:
    messages = frame["message"].dropna() if "message" in frame else ()
    return f": {next(iter(messages))}" if len(messages) else ""


def _steps(column: pd.Series) -> list[Any]:
    """The values of an axis that is not a size, in the order in which the sweep named them."""
    ordered = isinstance(column.dtype, pd.CategoricalDtype) or pd.api.types.is_numeric_dtype(column)
    return list((column.sort_values() if ordered else column).unique())


def _step_label(value: Any) -> str:
    is_size = re.fullmatch(r"\d{1,9} ?[kmg]i?b?", str(value), re.IGNORECASE)
    return format_size(parse_size(value)) if is_size else style.plain(value, 16)


def _points(line: series.Series, x: str, y: str, steps: list[Any] | None) -> pd.DataFrame:
    rows = line.rows

    def numbers(name: str) -> Floats:
        values = floats(rows[name if name in rows else y])
        return np.where(np.isfinite(values), values, np.nan)

    table = pd.DataFrame(
        {
            "x": floats(rows[x]) if steps is None else [float(steps.index(value)) for value in rows[x]],
            "y": numbers(y),
            "color": [colors.color(name) for name in rows[x]] if x == "transport" else line.color,
            "confidence": numbers("confidence") if "confidence" in rows else np.nan,
            "low": numbers(f"{y}_low"),
            "high": numbers(f"{y}_high"),
            "protocol": rows["protocol"].astype(object).to_numpy() if "protocol" in rows else None,
            "doubtful": (~rows["verdict"].isin(["faster", "slower"])).to_numpy() if y == "speedup" else False,
        }
    )
    how = {
        "y": "median",
        "confidence": "min",
        "low": "min",
        "high": "max",
        "protocol": "first",
        "doubtful": "any",
        "color": "first",
    }
    return table.groupby("x", as_index=False).agg(how)


def _draw(ax: Axes, line: series.Series, points: pd.DataFrame, shapes: dict[str, str]) -> Artist:
    x, y, low, high = (floats(points[name]) for name in ("x", "y", "low", "high"))
    if np.isnan(y).all():
        statuses = line.rows["status"].dropna() if "status" in line.rows else ()
        why = next((status for status in statuses if status != "ok"), "no data")
        return style.heading(f"{line.label}: {style.plain(why)}")
    if len(x) > 1:
        ax.fill_between(x, low, high, color=line.color, alpha=0.15, lw=0)
    else:
        ax.vlines(x, low, high, color=line.color, alpha=0.3, lw=5)
    (handle,) = ax.plot(x, y, color=line.color, ls=line.dashes, lw=1.4, label=line.label)
    marks = np.array([shapes.get(name, "." if shapes else "o") for name in points["protocol"]])
    for marker, hollow in set(zip(marks, points["doubtful"], strict=True)):
        chosen = (marks == marker) & (points["doubtful"].to_numpy() == hollow)
        ax.scatter(
            x[chosen],
            y[chosen],
            s=protocols.marker_size(marker) ** 2,
            marker=marker,
            facecolors="white" if hollow else points["color"][chosen],
            edgecolors=points["color"][chosen],
            linewidths=0.9 if hollow else 0.3,
            zorder=3,
        )
    return handle


def _wording(y: str) -> Callable[[float], str]:
    if y == "speedup":
        return "{:.3g}\N{MULTIPLICATION SIGN}".format
    if y == "overlap":
        return "{:.0%}".format
    if y.endswith(("_ns", "ns_per_op")):
        return format_time
    return (
        format_rate
        if y == "bytes_per_s"
        else lambda value: f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
    )


def _add_readings(
    ax: Axes, drawn: list[tuple[series.Series, pd.DataFrame]], x: str, y: str, steps: list[Any] | None
) -> None:
    points = pd.concat([each.assign(line=line.label) for line, each in drawn]).dropna(subset="y")
    word, headings, texts = _wording(y), [], []
    for point in points.to_dict("records"):
        headings.append(series.describe([x], [point["x"] if steps is None else steps[int(point["x"])]]))
        text = word(point["y"])
        if point["high"] > point["low"]:
            level = "range" if pd.isna(point["confidence"]) else f"{point['confidence']:.0%}"
            text += f" ({level}: {word(point['low'])} to {word(point['high'])})"
        text += ", may be noise" if point["doubtful"] else ""
        text += "" if pd.isna(point["protocol"]) else f", {point['protocol']}"
        name = (
            ""
            if len(drawn) == 1 and point["line"] == "unlabelled"
            else point["line"].replace(r"\$", "$") + ": "
        )
        texts.append(name + text)
    readings.add(ax, floats(points["x"]), floats(points["y"]), headings, texts)


def _y_axis(ax: Axes, frame: pd.DataFrame, y: str) -> None:
    if y == "speedup":
        ax.axhline(1, color=colors.MUTED, lw=0.8, zorder=1)
        style.log_axis(
            ax.yaxis, "Speed-up over the baseline", lambda value: f"{value:g}\N{MULTIPLICATION SIGN}"
        )
    elif y == "overlap":
        ax.yaxis.set_major_formatter("{x:.0%}")
        ax.set(ylabel="Share of an exchange hidden by computation", ylim=(-0.03, 1.03))
    elif y == "messages_per_s":
        style.log_axis(ax.yaxis, "Messages per second", _wording(y))
    elif not (floats(frame[y]) > 0).any() or not y.endswith(("_ns", "ns_per_op", "bytes_per_s")):
        ax.set_yscale("symlog" if frame[y].max() > 50 else "linear")
        ax.yaxis.set_major_formatter("{x:g}")
        ax.set(ylabel=f"{style.plain(y)} per operation", ylim=(-0.06, 1.25 * max(frame[y].max(), 1)))
    elif y == "bytes_per_s":
        style.log_axis(ax.yaxis, "Bandwidth", format_rate)
    else:
        one_way = "workload" in frame and frame["workload"].astype(str).str.endswith("latency").all()
        label = _TIMES.get(y) or ("Latency" if one_way else "Time per operation")
        style.log_axis(ax.yaxis, label, format_time)


def _notes(frame: pd.DataFrame, points: pd.DataFrame) -> list[Artist]:
    notes: list[Artist] = []
    if (points["high"] > points["low"]).any():
        levels = frame["confidence"].dropna() if "confidence" in frame else pd.Series()
        band = f"{levels.min():.0%} interval" if len(levels) else "range"
        band += " or better" if levels.nunique() > 1 else ""
        notes.append(Patch(color=colors.MUTED, alpha=0.25, lw=0, label=band))
    if (points["doubtful"] & points["y"].notna()).any():
        hollow = Line2D([], [], ls="", marker="o", ms=4.2, mfc="white", color=colors.MUTED)
        hollow.set_label("may be noise")
        notes.append(hollow)
    return notes
