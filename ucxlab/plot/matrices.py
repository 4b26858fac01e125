"""Who sent how much to whom, and who waited for whom."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap, LogNorm, Normalize, to_hex
from matplotlib.ticker import NullLocator

from ucxlab.analysis import crowds
from ucxlab.analysis.waits import LOST
from ucxlab.plot import colors, style
from ucxlab.plot.columns import choose, floats, require

MOST_CELLS, _MOST_CULPRITS = 128, 12
_SHADES = LinearSegmentedColormap.from_list("traffic", ["#DAD7EC", "#2D1760"]).with_extremes(bad="#F7F7F7")


def traffic(matrix: pd.DataFrame, value: str = "nbytes", *, group: int = 1, ax: style.Where = None) -> Axes:
    """A heat map of `trace.traffic_matrix(value)`: a row per source and a column per destination.

    `group` is the number of processes in each.
    """
    choose("value", value, ("nbytes", "count"))
    require(matrix, [], "trace.traffic_matrix()")
    title = "Payload between processes" if value == "nbytes" else "Operations between processes"
    title += f", summed over groups of {group}" * (group > 1)
    labels = ("To process", "From process")
    return _heat_map(matrix, value, labels, title, "No traffic between processes.", ax)


def culprits(waits: pd.DataFrame, *, ax: style.Where = None) -> Axes:
    """A heat map of how long each process (rows) waited because of each other (columns)."""
    require(waits, ["process", "cause_process", "state", "wait_ns"], "trace.waits")
    waits = waits[waits["state"].isin(LOST) & waits["cause_process"].notna()]
    if max(waits["process"].nunique(), waits["cause_process"].nunique()) > crowds.FEW:
        return _culprits_of_many(waits, ax)
    sums = waits.groupby(["process", "cause_process"])["wait_ns"].sum().unstack()
    everyone = sums.index.union(sums.columns)
    matrix, labels = (
        sums.reindex(index=everyone, columns=everyone),
        ("Because of process", "Process that waited"),
    )
    return _heat_map(matrix, "wait_ns", labels, "Who waits for whom", "No process waited for another.", ax)


def _culprits_of_many(waits: pd.DataFrame, ax: style.Where) -> Axes:
    """A column for each of those who cost most and one for the rest, and a row for each group of neighbours."""
    worst = waits.groupby("cause_process")["wait_ns"].sum().nlargest(_MOST_CULPRITS).index
    numbers, places = np.unique(waits["process"], return_inverse=True)
    group = crowds.group_size(len(numbers), crowds.FEW)
    column = worst.get_indexer(pd.Index(waits["cause_process"])) % (len(worst) + 1)
    cells = np.zeros((-(-len(numbers) // group), len(worst) + 1))
    np.add.at(cells, (places // group, column), floats(waits["wait_ns"]))
    matrix = pd.DataFrame(cells, numbers[::group], [*worst, "rest"])
    labels = ("Because of process, costliest first", f"Processes that waited, in groups of {group}")
    ax = _heat_map(matrix, "wait_ns", labels, "Who waits for whom", "No process waited for another.", ax)
    ax.set_aspect("auto")
    return ax


def _heat_map(
    matrix: pd.DataFrame, value: str, labels: tuple[str, str], title: str, nothing: str, ax: style.Where
) -> Axes:
    cells = np.ma.masked_less_equal(np.nan_to_num(matrix.to_numpy(dtype=float, na_value=np.nan)), 0)
    if not cells.count():
        return style.empty(ax, nothing)
    ax = style.axes_for(ax, min(2.6 + 0.4 * len(matrix), 6))
    low, high = float(cells.min()), float(cells.max())
    wide = high > 100 * low
    norm = LogNorm(low, high) if wide else Normalize(0, high)
    image = ax.imshow(cells, _SHADES, norm, interpolation="none")
    word = style.amount_format(value)
    if len(matrix.columns) <= 12:
        for row, column in zip(*np.nonzero(~np.ma.getmaskarray(cells)), strict=True):
            ink = colors.ink_on(to_hex(image.cmap(norm(cells[row, column]))))
            text = word(cells[row, column])
            span, wordings = (column - 0.5, column + 0.5), [text, text.replace(" ", "\n")]
            ax.add_artist(style.FittedText(span, row, wordings, fontsize=style.SMALL, color=ink))
    for axis, names in ((ax.xaxis, matrix.columns), (ax.yaxis, matrix.index)):
        places = range(0, len(names), 2 ** max((len(names) - 1).bit_length() - 4 + (len(names) > 99), 0))
        shown = list(places)
        if names[-1] == "unknown":
            # Always named, and in place of the number nearest to it.
            shown[-1:] = [len(names) - 1]
        axis.set_ticks(shown, [style.plain(names[place], 8) for place in shown])
    ax.spines[:].set_visible(False)
    ax.tick_params(length=0)
    ax.set(xlabel=labels[0], ylabel=labels[1])
    base = 4.0 if value == "nbytes" else 10.0
    ticks = base ** np.arange(33) if wide else style.amount_ticks(high, value)
    ticks = ticks[(ticks >= (low if wide else 0)) & (ticks <= high)]
    bar = ax.figure.colorbar(image, ax.inset_axes((1.04, 0, 0.04, 1)), format=word)
    bar.set_ticks(list(ticks[:: -(-len(ticks) // 7)]))
    bar.ax.yaxis.set_minor_locator(NullLocator())
    bar.ax.tick_params(labelsize=9)
    bar.ax.spines[:].set_visible(False)
    style.title(ax, title)
    return ax
