"""`Results.plot`: a panel for each workload of a sweep."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

from ucxlab.errors import Error
from ucxlab.experiments.results import tables
from ucxlab.experiments.results.view import Baseline, ResultsView
from ucxlab.plot import lines, series, shares, style
from ucxlab.plot.columns import choose

_COLUMNS = {"latency": "ns_per_op", "bandwidth": "bytes_per_s", "speedup": "speedup", "methods": None}


def results(
    results: ResultsView,
    kind: str | None = None,
    *,
    x: str = "nbytes",
    y: str | None = None,
    baseline: Baseline | None = None,
    mark_protocols: bool = True,
    ax: Axes | None = None,
    figure: Figure | None = None,
    **where: object,
) -> Axes | NDArray[np.object_]:
    """Draw `latency`, `bandwidth`, `speedup` over a `baseline`, or `methods`; by default, as suits each.

    `x` is any axis of the sweep, `y` any column of its summary, and `transport=["posix", "tcp"]` and the
    like keep only those points. Gives the Axes, or an array of them for several workloads without `ax`.
    """
    if not isinstance(results, ResultsView):
        raise Error(
            f"This plots a sweep's Results, not a {type(results).__name__}. "
            "Open one with ucxlab.load_results(path), or draw a frame with ucxlab.plot.latency(frame)."
        )
    kind = kind or (None if baseline is None else "speedup")
    if kind is not None:
        choose("kind of plot", kind, _COLUMNS)
    if (kind == "speedup") != (baseline is not None):
        raise Error("A speed-up needs a baseline, and no other plot takes one: plot(baseline='posix').")
    x = tables.axis_name(x, results.axes)
    frame = results.summary() if baseline is None else results.compare(baseline=baseline)
    frame = tables.select(frame, results.frame, results.axes, where)
    if frame.empty:
        return style.empty(ax or figure, "No points to show.")

    def draw(rows: pd.DataFrame, place: style.Where) -> Axes:
        rates = rows["workload"].astype(str).str.endswith("bandwidth").all()
        column = y or _COLUMNS[kind or ("bandwidth" if rates else "latency")]
        if (
            not (y or kind)
            and "overlap" in rows
            and rows["workload"].astype(str).str.endswith("_overlap").all()
        ):
            column = "overlap"
        if column is None:
            return shares.methods_by_size(rows, ax=place)
        drawn = lines.curves(rows, column, x, mark_protocols=mark_protocols, ax=place)
        if column == "speedup" and not isinstance(baseline, ResultsView):
            name = (
                series.describe(*zip(*baseline.items(), strict=True))
                if isinstance(baseline, Mapping)
                else baseline
            )
            drawn.set_ylabel(f"Speed-up over {style.plain(name, 30)}")
        return drawn

    panels = list(tables.groups(frame, ["workload"]))
    if len(panels) == 1 or ax or x == "workload":
        return draw(frame, ax or figure)
    # One above the other, since a notebook would shrink a wider figure, and its text with it.
    figure = style.figure_for(figure, style.WIDTH, style.HEIGHT * len(panels))
    grid = figure.add_gridspec(len(panels), 1)
    drawn = np.empty(len(panels), object)
    drawn[:] = [draw(rows, figure.add_subplot(grid[place])) for place, rows in enumerate(panels)]
    heights = [max(style.HEIGHT, style.legend_height(_keys(each))) + 0.9 for each in drawn]
    grid.set_height_ratios(heights)
    figure.set_figheight(sum(heights))
    return drawn


def _keys(ax: Axes) -> list[str]:
    return [text.get_text() for text in legend.get_texts()] if (legend := ax.get_legend()) else []
