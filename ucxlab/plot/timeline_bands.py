"""The bands that a timeline draws around a process's operations: regions and calls above, transfers below."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch, Polygon

from ucxlab.analysis.intervals import Intervals
from ucxlab.plot import bars, colors, style
from ucxlab.plot.columns import Floats, floats, require

_BINS = 300
_MOST_LABELS = 60
_DEEPEST = 3
_HEIGHTS = {"regions": 0.13, "calls": 0.2, "ops": 0.5, "transfers": 0.1}
_LOOKS = {"regions": ("#F3E9C6", "#B8A25A", "region"), "calls": ("#DDD5EC", "#7A68A6", "call of MPI")}


class Band(NamedTuple):
    """Where it lies in a process's row, whose height is 1."""

    top: float
    height: float


def in_view(frame: pd.DataFrame, first: float, last: float) -> pd.DataFrame:
    return frame[~(floats(frame["end_ns"]) < first) & (floats(frame["start_ns"]) <= last)]


def layout(frames: dict[str, pd.DataFrame]) -> dict[str, Band]:
    """A band for each frame that has rows, from the outside in."""
    heights = {name: height for name, height in _HEIGHTS.items() if len(frames.get(name, ()))}
    if list(heights) == ["ops"]:
        return {"ops": Band(0, 1)}
    if "regions" in heights:
        heights["regions"] *= _depths(frames["regions"]).max() + 1
    shares = 0.92 * np.array(list(heights.values())) / sum(heights.values())
    return dict(zip(heights, map(Band, 0.04 + np.cumsum(shares) - shares, shares), strict=True))


def _depths(regions: pd.DataFrame) -> np.ndarray:
    return np.minimum(regions["depth"].to_numpy(np.int64), _DEEPEST)


def draw(
    ax: Axes, name: str, frame: pd.DataFrame, row: Any, band: Band, view: tuple[float, float], most: int
) -> list[Artist]:
    """A bar for each, or beyond `most` the share of the time that they fill. Gives the legend's keys."""
    require(frame, ["transport" if name == "transfers" else "name"], f"trace.{name}")
    start = np.maximum(floats(frame["start_ns"]), view[0])
    end = np.fmin(floats(frame["end_ns"]), view[1])
    fill, edge, label = _LOOKS.get(name, (colors.MUTED, colors.MUTED, "transfer (thin, below)"))
    if len(frame) > most:
        _shade(ax, row, start, end, band, view, edge)
        return [Patch(color=edge, label=f"share of time in {name}")]
    lane = _depths(frame) if name == "regions" else np.zeros(len(frame), int)
    pitch = band.height / (lane.max() + 1)
    top = row + band.top + pitch * lane
    if name == "transfers":
        each = [colors.color(transport) for transport in frame["transport"]]
        bars.draw(ax, start, end, top + 0.2 * pitch, 0.6 * pitch, fc=each, ec=each, gid=name)
    else:
        bars.draw(ax, start, end, top, 0.88 * pitch, fc=fill, ec=edge, linewidths=0.4, gid=name)
        _label(ax, frame, start, end, top + 0.44 * pitch)
    return [
        Line2D([], [], color=fill, lw=2, label=label)
        if name == "transfers"
        else Patch(fc=fill, ec=edge, label=label)
    ]


def _label(ax: Axes, frame: pd.DataFrame, start: Floats, end: Floats, y: Floats) -> None:
    """Each of the longest bars gets the longest of its names that it has room for."""
    for at in np.argsort(start - end)[:_MOST_LABELS]:
        name, place = (
            style.plain(frame["name"].iloc[at]),
            frame["place"].iloc[at] if "place" in frame else None,
        )
        names = [name, name.removeprefix("MPI_")]
        placed = [] if pd.isna(place) else [f"{each}, {style.plain(place)}" for each in names]
        ax.add_artist(
            style.FittedText((start[at], end[at]), y[at], placed + names, size=style.SMALL, color=colors.INK)
        )


def _shade(
    ax: Axes, row: Any, start: Floats, end: Floats, band: Band, view: tuple[float, float], color: str
) -> None:
    edges = np.linspace(*view, _BINS + 1)
    for place in np.unique(row):
        filled = Intervals.union(start[row == place], end[row == place]).within(edges[:-1], edges[1:])
        heights = np.pad(np.repeat(filled / np.diff(edges), 2), 1) * 0.9 * band.height
        outline = np.column_stack([np.repeat(edges, 2), place + band.top + 0.9 * band.height - heights])
        ax.add_artist(Polygon(outline, color=color, lw=0))
