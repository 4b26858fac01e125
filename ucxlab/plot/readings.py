"""What a plot's points stand for, in words, which a page shows when the reader points at one."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ucxlab.plot.columns import Floats

_REACH_INCHES = 0.08  # markers closer than this cover each other
_MOST_LINES = 8


class Spot(NamedTuple):
    """A place, in shares of the figure from its top left."""

    left: float
    top: float
    text: str


class _Readings(Artist):
    def __init__(self, places: Floats, headings: list[str], texts: list[str]) -> None:
        super().__init__()
        self.places, self.headings, self.texts = places, headings, texts
        self.set(visible=False, in_layout=False)


def add(ax: Axes, x: Floats, y: Floats, headings: list[str], texts: list[str]) -> None:
    """Each heading words an x, and each text the rest."""
    ax.add_artist(_Readings(np.column_stack([x, y]), headings, texts))


def spots(figure: Figure) -> Iterator[Spot]:
    """Call once the figure is drawn. A point also speaks for those that it covers."""
    for found in figure.findobj(_Readings):
        ax = found.axes
        assert isinstance(ax, Axes)
        pixels = ax.transData.transform(found.places)
        for own, (x, y) in enumerate(pixels):
            if not ax.bbox.padded(1).contains(x, y):
                continue
            distance = np.abs(pixels[:, 1] - y) / figure.dpi
            near = np.flatnonzero((found.places[:, 0] == found.places[own, 0]) & (distance < _REACH_INCHES))
            lines = [found.texts[each] for each in near[np.argsort(distance[near], kind="stable")]]
            if len(lines) > _MOST_LINES:
                lines[_MOST_LINES - 1 :] = [f"and {len(lines) - _MOST_LINES + 1} more"]
            text = "\n".join([found.headings[own], *lines])
            yield Spot(x / figure.bbox.width, 1 - y / figure.bbox.height, text)
