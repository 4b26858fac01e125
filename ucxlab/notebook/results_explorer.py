"""`Results.explore()`."""

from typing import Any

import ipywidgets as widgets

from ucxlab.experiments.results.view import ResultsView
from ucxlab.notebook import results_page, viewer
from ucxlab.notebook.calls import Plot, source
from ucxlab.units import format_size

_KINDS = {
    "usual for the workload": None,
    "time per operation": "latency",
    "bandwidth": "bandwidth",
    "short, bcopy and zcopy": "methods",
}
_ROWS = 200
_COLUMNS = (
    "p50_ns",
    "p90_ns",
    "p99_ns",
    "am_zcopy",
    "put_zcopy",
    "get_zcopy",
    "rkey_ptr_segments",
    "messages_per_s",
    "round_ns",
    "overlap",
)


class ResultsExplorer(viewer.Viewer):
    """`controls` holds `metric`, `x`, `baseline`, and a filter for each axis that has several values.

    `fastest` is the table of who is fastest among the chosen points.
    """

    def __init__(self, results: ResultsView) -> None:
        super().__init__()
        self._results = results
        values = {name: results.frame[name].dropna().sort_values().unique().tolist() for name in results.axes}
        self._values = {name: found for name, found in values.items() if len(found) > 1}
        across = [name for name in self._values if name != "workload"] or ["nbytes"]
        baselines = [
            (f"{name} = {value}", (name, value))
            for name, found in self._values.items()
            for value in found
            if name not in ("workload", "nbytes")
        ]
        self.controls = c = {
            "metric": widgets.Dropdown(
                options=[*_KINDS, *(name for name in _COLUMNS if name in results.frame)]
            ),
            "x": widgets.Dropdown(options=across, value="nbytes" if "nbytes" in across else across[-1]),
            "baseline": widgets.Dropdown(options=[("none", None), *baselines], index=0),
        }
        fields = [
            viewer.field("Metric", c["metric"], "190px"),
            viewer.field("Against", c["x"], "190px"),
            viewer.field("Baseline", c["baseline"], "260px"),
        ]
        self._filters = {
            name: viewer.several(found, format_size if name == "nbytes" else str)
            for name, found in self._values.items()
        }
        filters = [
            viewer.field(name, each, f"{max(130, 9 * len(name))}px") for name, each in self._filters.items()
        ]
        c |= {name: each for name, each in self._filters.items() if name not in c}
        self.fastest = widgets.HTML()
        if "workload" in c:
            c["workload"].index = (1,)
        self._arrange([viewer.row(*fields), viewer.row(*filters), self.picture, self.fastest])
        c["x"].observe(self._change_x, "value")
        for control in (c["metric"], c["baseline"], *self._filters.values()):
            control.observe(self._redraw, "value")
        self._redraw()

    def _change_x(self, _: object) -> None:
        """A line for each of twenty sizes would be unreadable, so another axis starts from the largest."""
        sizes = self.controls.get("nbytes")
        if sizes is not None and (self.controls["x"].value == "nbytes") != (viewer.chosen(sizes) is None):
            sizes.index = (0,) if self.controls["x"].value == "nbytes" else (len(sizes.options) - 1,)
        else:
            self._redraw()

    def _redraw(self, _: object = None) -> None:
        c = self.controls
        metric, baseline = c["metric"].value, c["baseline"].value
        kind = "speedup" if baseline else _KINDS.get(metric)
        c["metric"].disabled, c["x"].disabled = bool(baseline), kind == "methods"
        options: dict[str, Any] = {
            "x": None if c["x"].value == "nbytes" or kind == "methods" else c["x"].value,
            "y": metric if metric in _COLUMNS and not baseline else None,
            "baseline": dict([baseline]) if baseline else None,
        }
        where = {
            name: value for name, each in self._filters.items() if (value := viewer.chosen(each)) is not None
        }
        plot = Plot(kind, {name: value for name, value in options.items() if value is not None} | where)
        with self.notes.catching():
            self.fastest.value = viewer.titled(results_page.fastest(self._results, _ROWS, where))
            variable = viewer.name_of(self._results, "results")
            ranking = [source(f"{variable}.fastest", **where)] if self.fastest.value else []
            self._show_code(plot.source(variable), *ranking)
            self.picture.show(plot, self._results)


def explore_results(results: ResultsView) -> ResultsExplorer:
    """Choose a sweep's axes, metric and baseline, and see the plot."""
    return ResultsExplorer(results)
