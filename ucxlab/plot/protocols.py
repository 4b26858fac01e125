"""Marks on a curve which protocol carried each point: by the marker's shape, and in a strip above."""

import re
from collections.abc import Iterable, Sequence
from itertools import groupby

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Rectangle
from matplotlib.transforms import Affine2D, ScaledTranslation, blended_transform_factory

from ucxlab.plot import colors, style
from ucxlab.plot.columns import Floats

_ROW_POINTS = 12
MOST_STRIPS = 8
_USUAL_MARKERS = {
    "short": "o",
    "single/bcopy": "s",
    "multi/bcopy": "D",
    "single/zcopy": "v",
    "multi/zcopy": "<",
    "get/zcopy": "^",
    "put/zcopy": ">",
    "rkey_ptr": "*",
    "bcopy": "s",
    "zcopy": "^",
}
_MARKERS = "PXphd>8<vDs^o*H"


def markers(protocols: Iterable[str]) -> dict[str, str]:
    """A different shape for each protocol, and its usual one where that is free."""
    chosen: dict[str, str] = {}
    for name in dict.fromkeys(protocols):
        usual = [marker for ending, marker in _USUAL_MARKERS.items() if name.endswith(ending)]
        chosen[name] = next((m for m in (*usual, *_MARKERS) if m not in chosen.values()), ".")
    return chosen


def marker_size(marker: str) -> float:
    return {"*": 8, "D": 4, "o": 4.2, "s": 4.2, ".": 5}.get(marker, 5.2)


def keys(shapes: dict[str, str]) -> list[Line2D]:
    return [
        Line2D([], [], ls="", marker=m, ms=marker_size(m), mew=0, color=colors.MUTED, label=style.plain(name))
        for name, m in shapes.items()
    ]


def strips(ax: Axes, curves: Sequence[tuple[str, str, Floats, list[str | None]]]) -> float:
    """Draws a row for each (label, colour, sizes, protocols) above the Axes; gives their height in points.

    A range ends midway between two measured sizes: the threshold itself lies somewhere between them.
    """
    above = Affine2D().scale(_ROW_POINTS / 72) + ax.figure.dpi_scale_trans
    above += ScaledTranslation(0, 1, ax.transAxes)  # type: ignore[arg-type]
    place = blended_transform_factory(ax.transData, above)
    scale = ax.xaxis.get_transform()
    limits = scale.transform(np.array(ax.get_xlim()))
    for index, (label, color, sizes, protocols) in enumerate(curves):
        row = len(curves) - index - 0.7
        centres = scale.transform(sizes)
        half = np.diff(centres).min() / 2 if len(centres) > 1 else np.inf
        ends = [centres[0] - half, *(centres[1:] + centres[:-1]) / 2, centres[-1] + half]
        edges = scale.inverted().transform(np.clip(ends, *limits))
        first = 0
        for number, (name, run) in enumerate(groupby(protocols)):
            last = first + len(list(run))
            left, right, first = edges[first], edges[last], last
            if name is None:
                continue
            fill = colors.tint(color, 0.66 if number % 2 else 0.84)
            box = Rectangle((left, row), right - left, 1, fc=fill, ec="white", lw=0.8, clip_on=False)
            box.set_transform(place)
            ax.add_artist(box)
            words = style.plain(name).split("/")
            wordings = ["/".join(words), *("/".join(words[:n]) + "/…" for n in range(len(words) - 1, 0, -1))]
            ax.add_artist(
                style.FittedText(
                    (left, right), row + 0.52, wordings, transform=place, fontsize=style.SMALL, clip_on=False
                )
            )
        beside = blended_transform_factory(ax.transAxes, above)
        ax.text(
            1.015, row + 0.52, _brief(label), transform=beside, va="center_baseline", fontsize=style.SMALL
        )
    return (len(curves) + 0.3) * _ROW_POINTS


def _brief(label: str) -> str:
    """Without the names of its axes if it is long: the legend below has them, in the same order."""
    return label if len(label) <= 44 else re.sub(r"\b\w+=", "", label)
