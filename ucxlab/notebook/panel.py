"""A panel that sets up a sweep, runs it beside the kernel with a live plot, and stops it."""

import html
import re
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Generic, TypeVar

import ipywidgets as widgets

from ucxlab.errors import Error
from ucxlab.experiments import warnings_to
from ucxlab.experiments.results.view import ResultsView
from ucxlab.experiments.spec import transports as transport_names
from ucxlab.experiments.spec import workloads as workload_names
from ucxlab.experiments.spec.arguments import make_spec
from ucxlab.notebook import calls, results_page, viewer
from ucxlab.plot.filters import as_list
from ucxlab.units import plural

_Results = TypeVar("_Results", bound=ResultsView)
_CONTROLLED = ("workloads", "transports", "sizes", "repeats")
# One that the machine lacks becomes `unsupported` rows.
_TRANSPORTS = (*transport_names.LOCAL, "xpmem", "rc_verbs", "rc_mlx5", "dc_mlx5", "all")
# The stop of each sweep under way. A cell that is run again takes its panel, and so its button, off the screen.
_UNDER_WAY: set[threading.Event] = set()
_EARLIER = "An earlier panel's sweep is still running. Stop ends it."
_ROWS = 200


def _parse_config(text: str) -> dict[str, list[str]]:
    """`RNDV_THRESH=auto,inf RNDV_SCHEME=get_zcopy` as `sweep()`'s config."""
    config: dict[str, list[str]] = {}
    for word in re.sub(r"\s*([=,])\s*", r"\1", text.replace(";", " ")).split():
        name, _, values = word.partition("=")
        if not name or not values.strip(",") or "=" in values:
            raise Error(
                f"Cannot read the setting {word!r}. Write RNDV_THRESH=auto,inf RNDV_SCHEME=get_zcopy."
            )
        config.setdefault(name, []).extend(value for value in values.split(",") if value)
    return config


def _config_text(config: Any) -> str | None:
    """What `_parse_config` reads back as `config`, or None if there is no such text."""
    if not isinstance(config, Mapping):
        return None
    values = {name: [str(value) for value in as_list(given)] for name, given in config.items()}
    simple = all(re.fullmatch(r"[\w.:+-]+", value) for each in values.values() for value in each)
    return " ".join(f"{name}={','.join(each)}" for name, each in values.items()) if simple else None


def _list(usual: Sequence[str], wanted: list[Any]) -> widgets.SelectMultiple:
    values = [*usual, *(value for value in wanted if value not in usual)]
    options = [(getattr(value, "__name__", str(value)), value) for value in values]
    return widgets.SelectMultiple(options=options, value=wanted, rows=6)


def _by_name(workload: Any) -> Any:
    name = getattr(workload, "__name__", "")
    usable = name if name.isidentifier() else "workload"
    return calls.Variable(viewer.name_of(workload, usable)) if callable(workload) else workload


def _has_times(results: ResultsView | None) -> bool:
    return results is not None and bool((results.frame["status"] == "ok").any())


class SweepPanel(viewer.Viewer, Generic[_Results]):
    """`results` holds what has been measured so far; `controls` holds the widgets by name."""

    def __init__(self, sweep: Callable[..., _Results], arguments: Mapping[str, Any], out: object) -> None:
        """The controls start from `arguments` and `out`, and Run passes them to `sweep`."""
        super().__init__()
        self.results: _Results | None = None
        self._run_sweep = sweep
        others = dict(arguments)
        workloads, transports, sizes, repeats = (others.pop(name, []) for name in _CONTROLLED)
        settings = _config_text(others.get("config") or {})
        self._others = {name: value for name, value in others.items() if name != "config" or settings is None}
        self._stop = threading.Event()
        self._thread: threading.Thread | None = None
        self._next_drawing = 0.0
        self.controls = c = {
            "workloads": _list(workload_names.NAMES, as_list(workloads)),
            "transports": _list(_TRANSPORTS, as_list(transports)),
            "sizes": widgets.Text(", ".join(map(str, as_list(sizes)))),
            "repeats": widgets.IntText(repeats),
            "config": widgets.Text(settings or "", placeholder="RNDV_THRESH=auto,inf"),
            "out": widgets.Text(str(out or ""), placeholder="optional"),
        }
        for control in c.values():
            control.observe(self._describe, "value")
        self._run_button = widgets.Button(description="Run", icon="play", button_style="primary")
        self._stop_button = widgets.Button(description="Stop", icon="stop", disabled=True)
        self._run_button.on_click(lambda _: self.start())
        self._stop_button.on_click(self._press_stop)
        self._progress = widgets.IntProgress(layout={"width": "200px"})
        self.fastest = widgets.HTML()
        self.status = widgets.HTML().add_class("ucxlab-status")
        field = viewer.field
        texts = [
            viewer.row(field("Sizes", c["sizes"], "250px"), field("Repeats", c["repeats"], "130px")),
            viewer.row(field("Settings of UCX", c["config"], "250px"), field("Folder", c["out"], "130px")),
        ]
        self._arrange(
            [
                viewer.row(
                    field("Workloads", c["workloads"], "160px"),
                    field("Transports", c["transports"], "90px"),
                    widgets.VBox(texts),
                ),
                viewer.row(self._run_button, self._stop_button, self._progress, self.status),
                self.picture,
                self.fastest,
            ]
        )
        self._describe()
        if _UNDER_WAY:
            self._stop_button.disabled = False
            self.notes.show([_EARLIER])

    @property
    def running(self) -> bool:
        return self._thread is not None and self._thread.is_alive()

    def start(self) -> None:
        """Begin the sweep that the controls describe, and return at once.

        The last results stay until it has measured something.
        """
        if self.running or (arguments := self._describe()) is None:
            return
        if _UNDER_WAY:
            self.status.value = viewer.problem(f"{_EARLIER} Two at once would spoil each other's times.")
            self._stop_button.disabled = False
            return
        self._forget_earlier()
        self._stop.clear()
        self._next_drawing, self._progress.value, self.status.value = 0.0, 0, "Starting"
        _UNDER_WAY.add(self._stop)
        self._lock_controls(True)
        self._thread = threading.Thread(target=self._sweep, args=(arguments,), daemon=True)
        self._thread.start()

    def stop(self) -> None:
        """Ask the sweep to end. What it has measured stays in `results`."""
        self._stop.set()

    def _press_stop(self, _: object) -> None:
        self._stop_button.disabled = True
        for stop in list(_UNDER_WAY):
            stop.set()
        if _EARLIER in html.unescape(self.status.value):
            self.status.value = ""
        self._forget_earlier()

    def _forget_earlier(self) -> None:
        self.notes.show(text for text in self.notes.texts if text != _EARLIER)

    def wait(self, timeout: float | None = None) -> _Results | None:
        """Block until the sweep has ended, or for `timeout` seconds, and give `results`."""
        if self._thread is not None:
            self._thread.join(timeout)
        return self.results

    def close(self) -> None:
        self.stop()
        super().close()

    def _describe(self, _: object = None) -> dict[str, Any] | None:
        """Checks the controls, and gives `sweep()`'s arguments unless they are wrong."""
        c = self.controls
        arguments: dict[str, Any] = {name: list(c[name].value) for name in ("workloads", "transports")}
        arguments |= {"sizes": c["sizes"].value, "repeats": c["repeats"].value, **self._others}
        try:
            for name in ("workloads", "transports"):
                if not arguments[name]:
                    raise Error(f"No {name} are chosen. Click one in the list, or several with Ctrl.")
            if config := _parse_config(c["config"].value):
                if "config" in self._others:
                    raise Error("The settings were given to sweep_panel(). Change them there.")
                arguments["config"] = config
            make_spec(arguments)
        except Error as error:
            self.status.value = viewer.problem(error)
            return None
        if folder := c["out"].value.strip():
            arguments["out"] = folder
        self.status.value = ""
        shown = arguments | {"workloads": list(map(_by_name, arguments["workloads"]))}
        self._show_code(
            "import ucxlab", f"results = {calls.source('ucxlab.sweep', **shown)}", "results.plot()"
        )
        return arguments

    def _lock_controls(self, running: bool) -> None:
        for control in (*self.controls.values(), self._run_button):
            control.disabled = running
        self._stop_button.disabled = not _UNDER_WAY

    def _sweep(self, arguments: dict[str, Any]) -> None:
        warned: list[str] = []
        try:
            with warnings_to(warned.append):
                results = self._run_sweep(
                    **arguments, progress=False, on_point=self._advance, stop=self._stop
                )
            self._draw(results, warned)
            if self.results is not results:
                kept = "Nothing was measured, so the earlier results stay."
                self.status.value = viewer.problem(" ".join([kept, *warned]))
                return
            self.fastest.value = viewer.titled(results_page.fastest(results, _ROWS))
            failed = int((results.summary()["status"] != "ok").sum())
            ending = "Finished" if results.complete else "Stopped"
            self.status.value = ending + (f"; no result at {plural(failed, 'point')}" if failed else "")
        except Exception as error:
            self.status.value = viewer.problem(error)
            if not isinstance(error, Error | OSError):
                raise
        finally:
            _UNDER_WAY.discard(self._stop)
            self._lock_controls(False)

    def _advance(self, update: Any) -> None:
        """Runs between two measurements, so drawing never competes with one for a core."""
        self._progress.max, self._progress.value = update.total, update.done
        self.status.value = f"Running: {update.done} of {update.total}"
        if (began := time.monotonic()) >= self._next_drawing:
            self._draw(update.results())
            self._next_drawing = time.monotonic() + max(1.0, 4 * (time.monotonic() - began))

    def _draw(self, results: _Results, warned: Sequence[str] = ()) -> None:
        if _has_times(self.results) and not _has_times(results):
            return
        self.results, self.fastest.value = results, ""
        self.notes.show(warned)
        self.picture.show(calls.Plot(None, {}), results)
