"""`Trace.timeline()`."""

import base64
from typing import Any

import anywidget
import numpy as np
import traitlets

from ucxlab.errors import Error
from ucxlab.notebook import trace_page
from ucxlab.notebook.calls import Plot
from ucxlab.notebook.timeline import scenes
from ucxlab.notebook.timeline.answers import Answers
from ucxlab.plot.filters import Processes, Span, as_list, bounds
from ucxlab.trace.frames import TraceFrames

_OPENING_PIXELS = 1024
_LOSSES = {
    "part": "only a part of the trace is loaded",
    "dropped": "events went unrecorded",
    "damaged": "a file is damaged",
    "unreadable": "a file cannot be read",
}


class Timeline(anywidget.AnyWidget):
    """`time_ns` is the time that is shown. It follows the view, and setting it moves the view."""

    _esm = scenes.script("notebook")
    _css = scenes.static("timeline.css")
    # The outline and the first picture. They show at once, although later cells keep the kernel busy.
    _opening = traitlets.Bytes().tag(sync=True)
    time_ns = traitlets.Any().tag(sync=True)

    def __init__(self, trace: TraceFrames, process: Processes = None, time_ns: Span = None) -> None:
        if not (trace.processes["level"] == "events").any():
            raise Error(
                "This trace has no events to put on a timeline. Record the program at level 'events'."
            )
        self._trace, self._chosen = trace, _chosen(trace, process)
        self._whole = int(trace.processes["start_ns"].min()), int(trace.processes["end_ns"].max())
        window = None if time_ns is None else self._window(time_ns)
        self._answers = trace.remembered(Answers)
        outline = self._answers.outline
        window = window or self._window(outline["working"])
        processes = outline["processes"].tolist()
        rows, group = (self._chosen or processes)[: scenes.DETAILED], 0
        if not self._chosen and len(processes) > scenes.DETAILED:
            group = outline["groups"][-1]
            rows = sorted({each // group * group for each in processes})
        scene = self._answers.scene(*window, rows, group, _OPENING_PIXELS)
        opening = scenes.pack(
            {"outline": outline | {"chosen": self._chosen, "cautions": _cautions(trace)}, "scene": scene}
        )
        super().__init__(_opening=opening, time_ns=window)
        self.on_msg(self._answer)

    def _window(self, time_ns: Span) -> tuple[int, int]:
        (first, last), (low, high) = self._whole, bounds("time_ns", time_ns)
        if not (low <= last and high >= first):
            raise Error(
                f"time_ns={time_ns!r} is outside the trace. Choose a time from {first:,} to {last:,} ns."
            )
        low, high = int(max(low, first)), int(np.ceil(min(high, last)))
        return low, max(high, low + 1)

    @traitlets.validate("time_ns")
    def _checked(self, proposal: Any) -> tuple[int, int]:
        return self._window(self._whole if proposal.value is None else proposal.value)

    def _answer(self, _: object, asked: dict[str, Any], buffers: object) -> None:
        """An exception here would reach only the log, and leave the view waiting."""
        reply: dict[str, Any] = {"id": asked.get("id")}
        try:
            answer = (
                self._answers.scene(**asked["scene"])
                if "scene" in asked
                else self._answers.find(**asked["find"])
            )
            self.send(reply, [scenes.pack(answer)])
        except Exception as error:
            self.send(reply | {"error": str(error) if isinstance(error, Error) else repr(error)})

    def __repr__(self) -> str:
        return f"<Timeline: {self.time_ns[0]:,} to {self.time_ns[1]:,} ns>"

    def _repr_mimebundle_(self, **kwargs: Any) -> Any:
        """Adds a still picture, for readers of the saved notebook who have no kernel."""
        data, metadata = super()._repr_mimebundle_(**kwargs) or ({}, {})
        if not self._trace.large and hasattr(self._trace, "plot"):
            shown = (self._chosen or self._trace.processes["process"].tolist())[: scenes.DETAILED]
            picture = Plot("timeline", {"process": shown, "time_ns": self.time_ns}).image(self._trace)
            data["image/png"] = base64.b64encode(picture).decode()
        return data, metadata


def _cautions(trace: TraceFrames) -> list[str]:
    """A gap in the recording looks like a time in which nothing happened."""
    kinds = [_LOSSES[kind] for kind in _LOSSES if (trace.losses["kind"] == kind).any()]
    lacking = [f"Blank stretches may not be idle: {'; '.join(kinds)}. See trace.coverage()."] if kinds else []
    return [*lacking, *trace_page.cautions(trace)]


def _chosen(trace: TraceFrames, process: Processes) -> list[int] | None:
    if process is None:
        return None
    present, wanted = set(trace.processes["process"].tolist()), as_list(process)
    for each in wanted or [process]:
        if isinstance(each, bool) or not isinstance(each, int | np.integer) or each not in present:
            raise Error(
                f"The trace has no process {each!r}. Take numbers from {min(present)} to {max(present)}."
            )
    return list(dict.fromkeys(map(int, wanted)))
