"""`Trace.explore()`."""

from typing import Any

import ipywidgets as widgets
import numpy as np
import pandas as pd

from ucxlab.analysis.large.excerpts import of_window, window_for
from ucxlab.errors import Error
from ucxlab.notebook import viewer
from ucxlab.notebook.calls import Plot, source
from ucxlab.notebook.timeline.widget import Timeline
from ucxlab.plot.columns import floats
from ucxlab.plot.filters import choices, narrow
from ucxlab.plot.trace_views import VIEWS
from ucxlab.trace.frames import TraceFrames
from ucxlab.units import format_size, format_time

_LISTS = {"process": "Process", "transport": "Transport", "op": "Operation", "protocol": "Protocol"}
_MOST_LISTED = 100


class TraceExplorer(viewer.Viewer):
    """`controls` holds the widgets by name; `detail` is the picture of the chosen message.

    `timeline` is the one that pans and zooms, while that is shown.
    """

    def __init__(self, trace: TraceFrames) -> None:
        super().__init__()
        self._trace = trace
        self.detail = viewer.Picture()
        self.timeline: Timeline | None = None
        self._place = widgets.VBox()
        self._listed = trace
        self._sizes, first, last = _extent(trace)
        unit, self._scale = ("ms", 10**6) if last > 10**7 else ("µs", 10**3)
        span = (first // self._scale, last // self._scale + 1)

        self.controls = c = {name: viewer.several(choices(trace, name)) for name in _LISTS}
        kinds = [kind for kind in VIEWS if kind != "anatomy"]
        c["kind"] = widgets.Dropdown(options=kinds, value="timeline" if last else "methods")
        c["value"] = widgets.Dropdown()
        c["nbytes"] = widgets.SelectionRangeSlider(
            options=[(format_size(size), size) for size in self._sizes],
            index=(0, len(self._sizes) - 1),
            continuous_update=False,
        )
        c["time_ns"] = widgets.FloatRangeSlider(
            value=span, min=span[0], max=span[1], step=0.001, readout_format=".3f", continuous_update=False
        )
        c["order"] = widgets.Dropdown(options=["slowest", "largest", "first"])
        c["message"] = widgets.Dropdown()
        c["zoom"] = widgets.Button(description="Zoom to it", layout={"width": "100px"})
        c["reset"] = widgets.Button(description="Clear filters", layout={"width": "100px"})
        c["pan"] = widgets.ToggleButton(description="Pan and zoom", layout={"width": "120px"})
        field = viewer.field
        plot = widgets.VBox([field("Plot", c["kind"], "120px"), field("Showing", c["value"], "120px")])
        lists = [
            field(label, c[name], "160px" if name == "protocol" else "105px")
            for name, label in _LISTS.items()
        ]
        ranges = [field("Size", c["nbytes"], "260px"), field(f"Time ({unit})", c["time_ns"], "290px")]
        picker = [
            field("Order", c["order"], "90px"),
            field("Message to take apart" + ", of one span of time" * trace.large, c["message"], "460px"),
        ]
        self._arrange(
            [
                viewer.row(plot, *lists),
                viewer.row(*ranges, c["reset"], c["pan"]),
                self._place,
                self.picture,
                viewer.row(*picker, c["zoom"]),
                self.detail,
            ]
        )
        self._updating = False
        for name, control in c.items():
            if name not in ("zoom", "reset"):
                control.observe(lambda _, name=name: self._update(name), "value")
        c["zoom"].on_click(self._zoom)
        c["reset"].on_click(self._reset)
        self._update("kind")

    def _filters(self) -> dict[str, Any]:
        c = self.controls
        filters = {name: viewer.chosen(c[name]) for name in _LISTS}
        if c["nbytes"].index != (0, len(self._sizes) - 1):
            filters["nbytes"] = c["nbytes"].value
        if c["time_ns"].value != (c["time_ns"].min, c["time_ns"].max):
            filters["time_ns"] = tuple(round(end * self._scale) for end in c["time_ns"].value)
        return {name: value for name, value in filters.items() if value is not None}

    def _update(self, changed: str) -> None:
        if self._updating:
            return
        self._updating = True
        try:
            with self.notes.catching():
                self._redraw(changed)
        finally:
            self._updating = False

    def _redraw(self, changed: str) -> None:
        c = self.controls
        if changed == "pan" and c["pan"].value:
            c["kind"].value = "timeline"
        elif c["kind"].value != "timeline":
            c["pan"].value = False
        view = VIEWS[c["kind"].value]
        filters = ("process", "time_ns") if c["pan"].value else view.filters
        if changed in ("kind", "pan", "zoom"):
            c["value"].options, c["value"].disabled = view.values, not view.values
            c["value"].index = 0 if view.values else None
            for name in (*_LISTS, "nbytes", "time_ns"):
                c[name].disabled = name not in filters
        options = {name: value for name, value in self._filters().items() if name in filters}
        if c["value"].index:
            options["value"] = c["value"].value
        plots = [Plot(c["kind"].value, options)]
        if changed not in ("order", "message"):
            self.picture.show(None if c["pan"].value else plots[0], self._trace)
            self._show_timeline(options if c["pan"].value else None)
        before = c["message"].value
        if changed not in ("value", "message"):
            listed = self._listing_now(changed)
            c["message"].options = [("none", None), *listed]
            c["message"].index = next((i + 1 for i, (_, op_id) in enumerate(listed) if op_id == before), 0)
        op_id = c["message"].value
        c["zoom"].disabled = op_id is None
        if op_id is not None:
            plots.append(Plot("anatomy", {"op_id": op_id}))
        if changed == "message" or op_id != before:
            self.detail.show(None if op_id is None else plots[1], self._trace)
        variable = viewer.name_of(self._trace, "trace")
        lines = [plot.source(variable) for plot in plots]
        if c["pan"].value:
            lines[0] = source(f"{variable}.timeline", **options)
        self._show_code(*lines)

    def _listing_now(self, changed: str) -> list[tuple[str, int]]:
        filters = self._filters()
        # A zoom stays with the span that holds its message, which need not be the one in the middle of the view.
        if self._trace.large and changed != "zoom":
            self._listed = of_window(self._trace, window_for(self._trace, filters.get("time_ns")))
        try:
            return _listing(narrow(self._listed, **filters), self.controls["order"].value)
        except Error:
            if not self._trace.large:
                raise
            return []  # The span has no such transport, operation or protocol.

    def _show_timeline(self, options: dict[str, Any] | None) -> None:
        earlier, self.timeline = self.timeline, None
        try:
            self.timeline = None if options is None else Timeline(self._trace, **options)
        except Error as error:
            self.picture.error.value = viewer.problem(error)
        self._place.children = [self.timeline] if self.timeline else []
        if earlier:
            earlier.close()

    def _zoom(self, _: object) -> None:
        op_id, messages, ops = self.controls["message"].value, self._listed.messages, self._listed.ops
        if op_id is None:
            return
        rows = messages[messages["send_op"] == op_id]
        rows = rows if len(rows) else ops[ops["op_id"] == op_id]
        start = float(rows["start_ns"].iloc[0])
        end = float(np.fmax(start, floats(rows["end_ns"])[0]))
        margin = max(end - start, 2000)
        shown = (start - margin) / self._scale, (end + margin) / self._scale
        self._set("zoom", kind="timeline", time_ns=shown)

    def _reset(self, _: object) -> None:
        time = self.controls["time_ns"]
        everything = dict.fromkeys(_LISTS, (None,))
        self._set(
            "kind", **everything, nbytes=(self._sizes[0], self._sizes[-1]), time_ns=(time.min, time.max)
        )

    def _set(self, changed: str, **values: Any) -> None:
        """Several controls at once, with one redraw."""
        self._updating = True
        try:
            for name, value in values.items():
                self.controls[name].value = value
        finally:
            self._updating = False
        self._update(changed)


def _extent(trace: TraceFrames) -> tuple[list[int], int, int]:
    """The steps of the operations' sizes, and their first and last time."""
    sizes: list[int] = []
    times: list[int] = []
    for ops in trace.batches("ops", ["nbytes", "start_ns", "end_ns"]):
        sizes += ops["nbytes"].agg(["min", "max"]).dropna().tolist()
        for name in ("start_ns", "end_ns"):
            times += ops[name].agg(["min", "max"]).dropna().tolist()
    return _size_steps(np.array(sizes)), int(min(times, default=0)), int(max(times, default=0))


def _size_steps(sizes: Any) -> list[int]:
    """The smallest and largest size, and the powers of two between them."""
    low, high = (int(sizes.min()), int(sizes.max())) if len(sizes) else (0, 0)
    return sorted({low, high, *(1 << power for power in range(63) if low < 1 << power < high)})


def _listing(trace: TraceFrames, order: str) -> list[tuple[str, int]]:
    """Messages, and the operations that are part of none, as a label and an op_id each."""
    messages, ops = trace.messages, trace.ops
    alone = ops[~ops["op_id"].isin(messages["send_op"]) & ~ops["op_id"].isin(messages["recv_op"])]
    found: list[tuple[float, dict[Any, Any]]] = []
    for frame in (
        messages.rename(columns={"send_op": "op_id", "sender": "process", "receiver": "peer"}),
        alone,
    ):
        start = floats(frame["start_ns"])
        ranks = {
            "slowest": np.nan_to_num(start - floats(frame["end_ns"]), nan=-np.inf),
            "largest": -np.nan_to_num(floats(frame["nbytes"])),
            "first": start,
        }[order]
        best = np.argsort(ranks, kind="stable")[:_MOST_LISTED]
        found += zip(ranks[best], frame.iloc[best].to_dict("records"), strict=True)
    found.sort(key=lambda each: each[0])
    return [(_label(row), int(row["op_id"])) for _, row in found[:_MOST_LISTED]]


def _label(row: dict[Any, Any]) -> str:
    arrow = "←" if str(row["op"]).endswith(("_recv", "get")) else "→"
    words = [
        f"#{row['op_id']}",
        "unfinished" if pd.isna(row["end_ns"]) else format_time(row["end_ns"] - row["start_ns"]),
        f"{row['op']}" + ("" if pd.isna(row["nbytes"]) else f" {format_size(row['nbytes'])}"),
        f"process {row['process']}" + ("" if pd.isna(row["peer"]) else f" {arrow} {row['peer']}"),
        " ".join(row[name] for name in ("transport", "protocol") if not pd.isna(row[name])),
    ]
    return " · ".join(word for word in words if word)


def explore_trace(trace: TraceFrames) -> TraceExplorer:
    """Filter a trace, plot what is left, and pick a message to see its anatomy."""
    return TraceExplorer(trace)
