"""The look that the plots share. It is set on each Axes, never in matplotlib's rcParams."""

import math
import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure
from matplotlib.legend import Legend
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.text import Text
from matplotlib.ticker import Formatter, FuncFormatter, Locator, LogLocator, MaxNLocator
from matplotlib.transforms import Transform, offset_copy

from ucxlab.plot import colors
from ucxlab.units import format_size, format_time

WIDTH, HEIGHT = 8.0, 4.2
SMALL = 8  # no text is smaller
LEGEND = 8.5
DASHES: list[Any] = ["-", (0, (4, 1.5)), (0, (1, 1.2)), (0, (5, 1.2, 1, 1.2)), (0, (8, 2)), (0, (2, 3))]

Where = Axes | Figure | None


def figure_for(where: Figure | None, width: float, height: float) -> Figure:
    if where is None:
        import matplotlib.pyplot as plt  # Reports and widgets bring a Figure, and so need no backend.

        where = plt.figure()
    where.set_size_inches(width, height)
    where.set_layout_engine("constrained")
    return where


def axes_for(where: Where, height: float = HEIGHT) -> Axes:
    """The caller's Axes, or a new one of the height that the plot asks for."""
    ax = where if isinstance(where, Axes) else figure_for(where, WIDTH, height).add_subplot()
    ax.spines[["top", "right"]].set_visible(False)
    ax.tick_params(labelsize=9)
    ax.set_axisbelow(True)
    return ax


def rows_height(rows: float) -> float:
    return min(1.5 + 0.27 * rows, 12.0)


def empty(where: Where, message: str) -> Axes:
    ax = axes_for(where, 1.5)
    ax.set_axis_off()
    words = textwrap.fill(plain(message), 70)
    ax.text(0.5, 0.5, words, ha="center", va="center", color=colors.MUTED, transform=ax.transAxes)
    return ax


def plain(value: object, limit: int = 200) -> str:
    """Text from a user's data, kept from being read as mathtext."""
    text = "".join(letter if letter.isprintable() else " " for letter in str(value))
    return (text if len(text) <= limit else text[: limit - 1] + "…").replace("$", r"\$")


def title(ax: Axes, text: str, pad: float = 6) -> None:
    ax.set_title(text, loc="left", fontsize=10.5, pad=pad)


def grid(ax: Axes, axis: Any = "both") -> None:
    ax.grid(axis=axis, color="#E6E6E6", linewidth=0.6)


def legend(ax: Axes, handles: Sequence[Artist], limit: int = 22) -> None:
    """Beside the plot, where it can hide nothing."""
    shown = list(handles)
    if len(shown) > limit:
        shown[limit - 1 :] = [heading(f"and {len(shown) - limit + 1} more")]
    if shown:
        keys = ax.legend(
            shown,
            [wrapped(str(handle.get_label())) for handle in shown],
            loc="upper left",
            bbox_to_anchor=(1.01, 1),
            borderaxespad=0,
            frameon=False,
            fontsize=LEGEND,
            labelspacing=0.35,
            # Long enough to show two periods of any dashes.
            handlelength=3.6 if any(isinstance(each, Line2D) and each.is_dashed() for each in shown) else 2,
            markerscale=1.35,
        )
        _outline(keys)


def wrapped(label: str) -> str:
    """A long label would leave the plot no room."""
    return "\n".join(textwrap.fill(line, 40, break_long_words=False) for line in label.splitlines())


def legend_height(labels: Sequence[str]) -> float:
    """Of a figure that has room for such a legend."""
    return 1.0 + 0.175 * sum(wrapped(label).count("\n") + 1 for label in labels)


def _outline(keys: Legend) -> None:
    """A pale key would be lost on the paper."""
    for patch in keys.get_patches():
        alpha = patch.get_alpha() or 1
        if (
            patch.get_visible()
            and not patch.get_hatch()
            and colors.contrast(patch.get_facecolor(), "white") * alpha < 3
        ):
            fill, edge = to_rgba(patch.get_facecolor()), to_rgba(patch.get_edgecolor())
            own = patch.get_linewidth() > 0 and edge[3] > 0 and edge != fill
            patch.set_alpha(None)
            patch.set(facecolor=fill, edgecolor=edge if own else colors.MUTED, linewidth=0.6)


def heading(text: str = " ") -> Patch:
    """A line of a legend with no symbol."""
    return Patch(visible=False, label=text)


def transport_patches(transports: Sequence[str]) -> list[Patch]:
    ordered = sorted(set(transports), key=colors.order)
    return [Patch(color=colors.color(name), label=plain(name, 30)) for name in ordered]


def row_labels(ax: Axes, names: Sequence[str], places: Any = None) -> None:
    ax.set_yticks(range(len(names)) if places is None else places, names, fontsize=SMALL + 0.5)
    ax.tick_params(axis="y", length=0)
    ax.spines["left"].set_visible(False)


def row_note(ax: Axes, row: float, text: str) -> None:
    """A figure to the right of a row."""
    place = ax.get_yaxis_transform()
    ax.annotate(text, (1, row), (5, 0), place, "offset points", va="center", fontsize=SMALL, color=colors.INK)


def legend_below(ax: Axes, handles: Sequence[Artist]) -> None:
    """Under the x label, for plots that have notes on their right."""
    under = offset_copy(ax.transAxes, ax.figure, y=-36, units="points")  # type: ignore[arg-type]
    columns = math.ceil(len(handles) / math.ceil(len(handles) / 5)) if handles else 1
    keys = ax.legend(
        # matplotlib fills columns, and the eye reads rows.
        handles=[each for column in range(columns) for each in handles[column::columns]],
        loc="upper center",
        bbox_to_anchor=(0.5, 0),
        bbox_transform=under,
        borderaxespad=0,
        ncols=columns,
        frameon=False,
        fontsize=LEGEND,
        handlelength=1.4,
        handleheight=1,
        columnspacing=1,
        handletextpad=0.4,
    )
    _outline(keys)


class FittedText(Text):
    """The first of several wordings that fits between two x values when the figure is drawn, if any."""

    def __init__(self, span: tuple[float, float], y: float, wordings: Sequence[str], **kwargs: Any) -> None:
        super().__init__(span[0], y, "", ha="center", va="center_baseline", in_layout=False, **kwargs)
        self._span, self._wordings = span, wordings

    def draw(self, renderer: Any) -> None:
        place: Transform = self.get_transform()
        y = self.get_position()[1]
        left, right = place.transform([(self._span[0], y), (self._span[1], y)])
        self.set_x(place.inverted().transform((left + right) / 2)[0])
        for wording in (*self._wordings, ""):
            self.set_text(wording)
            if self.get_window_extent(renderer).width + renderer.points_to_pixels(3) < right[0] - left[0]:
                break
        super().draw(renderer)


def _room(axis: Any) -> int:
    """How many tick labels, which carry their units, fit along an axis."""
    return max(2, min(axis.get_tick_space() * (3 if axis.axis_name == "x" else 4) // 6, 9))


class _Sizes(Locator):
    """The measured sizes where their labels have room, and otherwise powers of two."""

    def __init__(self, measured: Any) -> None:
        self._measured = np.unique(measured)

    def __call__(self) -> list[float]:
        low, high = sorted(self.axis.get_view_interval())  # type: ignore[union-attr]
        closest = np.diff(np.log2(np.maximum(self._measured, 0.5))).min(initial=np.inf)
        if closest * (_room(self.axis) + 1) >= math.log2(high / max(low, 0.5)):
            return list(self._measured)
        powers = range(math.ceil(math.log2(max(low, 1))), math.floor(math.log2(max(high, 1))) + 1)
        stride = max(1, math.ceil(len(powers) / _room(self.axis)))
        ticks = [2.0**power for power in powers if power % stride == 0]
        if low <= 0:
            return [0.0, *(tick for tick in ticks if tick > 1 or stride == 1)]
        return ticks if ticks else [round(math.sqrt(low * high))]


class _Decades(Locator):
    def __call__(self) -> Any:
        low, high = sorted(self.axis.get_view_interval())  # type: ignore[union-attr]
        decades, room = math.log10(high / low), _room(self.axis)
        if decades < 0.8:
            return MaxNLocator(min(room, 5), steps=[1, 2, 5, 10]).tick_values(low, high)
        steps = (1, 2, 5) if decades * 3 < room + 0.5 else (1,)
        return LogLocator(subs=steps, numticks=max(room + 2, 5)).tick_values(low, high)


def size_axis(ax: Axes, label: str, measured: Any) -> None:
    if min(measured) > 0:
        ax.set_xscale("log", base=2)
    else:
        ax.set_xscale("symlog", base=2, linthresh=1, linscale=0.5)
    ax.xaxis.set_major_locator(_Sizes(measured))
    ax.xaxis.set_major_formatter(FuncFormatter(lambda value, _: format_size(value)))
    ax.xaxis.set_minor_formatter("")
    ax.set_xlabel(label)


def log_axis(axis: Any, label: str, wording: Any = format_time) -> None:
    """Call after drawing. The range is kept wide enough that noise does not look like a trend."""
    ax, name = axis.axes, axis.axis_name
    ax.set(**{f"{name}scale": "log", f"{name}label": label})
    ax.autoscale_view()
    low, high = axis.get_view_interval()
    if high < 2 * low:
        middle = math.sqrt(low * high)
        ax.set(**{f"{name}lim": (middle / 1.42, middle * 1.42)})
    axis.set_major_locator(_Decades())
    axis.set_major_formatter(FuncFormatter(lambda value, _: wording(value)))
    axis.set_minor_formatter("")


class _Clock(Formatter):
    def __init__(self, scale: float) -> None:
        self._scale = scale

    def __call__(self, x: float, pos: int | None = None) -> str:
        return np.format_float_positional(round(x) / self._scale, trim="-")


def clock_axis(ax: Axes, label: str, first: float, last: float) -> None:
    """A linear x axis whose data are nanoseconds, as in the frames, and whose labels are not."""
    unit = format_time(max(abs(first), abs(last))).split()[1]
    axis: Axis = ax.xaxis
    ax.set_xlim(first, last)
    axis.set_major_locator(
        MaxNLocator(7 if last - first > last / 1e4 else 4, steps=[1, 2, 5, 10], integer=True)
    )
    axis.set_major_formatter(_Clock({"ns": 1, "µs": 1e3, "ms": 1e6, "s": 1e9}[unit]))
    ax.set_xlabel(f"{label} ({unit})")


def amount_format(value: str) -> FuncFormatter:
    word = format_size if value == "nbytes" else format_time if value.endswith("_ns") else "{:,.0f}".format
    return FuncFormatter(lambda number, _: word(number))


def amount_ticks(highest: float, value: str) -> Any:
    """Ticks from zero that are round in the unit in which they will be written."""
    unit = 1024.0 ** (max(int(highest).bit_length() - 1, 0) // 10) if value == "nbytes" else 1.0
    locator = (
        MaxNLocator(5, steps=[1, 2, 5, 10], integer=True)
        if unit == 1
        else MaxNLocator(5, steps=[1, 2.5, 5, 10])
    )
    ticks = locator.tick_values(0, max(highest, 1) / unit)
    return np.asarray(ticks) * unit
