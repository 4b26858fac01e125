"""The widgets, driven from Python. test_lab.py drives them in a browser."""

import io
import warnings
from types import SimpleNamespace

import matplotlib.pyplot as plt
import numpy as np
import psutil
import pytest
from support.drawn import exchange, trace_of
from support.recorded import self_trace, small_sweep
from support.sweeps import made_up

import ucxlab
from ucxlab.notebook import viewer
from ucxlab.notebook.calls import DPI
from ucxlab.notebook.panel import SweepPanel


def pictures_of(code, **names):
    """What a user gets who pastes the widget's Python into a cell."""
    plt.close("all")  # those that other tests left
    exec(code, names)
    pictures = []
    for number in plt.get_fignums():
        plt.figure(number).savefig(picture := io.BytesIO(), dpi=DPI)
        pictures.append(picture.getvalue())
    plt.close("all")
    return pictures


def test_each_filter_reaches_the_plot_and_the_python_reproduces_it():
    trace = exchange()
    explorer = trace.explore()
    seen = {bytes(explorer.picture.image.value)}
    for name, value in [
        ("time_ns", (5.0, 11.5)),
        ("protocol", ("egr/short", "rndv/get/zcopy")),
        ("op", ("tag_send",)),
        ("nbytes", (8, 64)),
        ("process", (0,)),
    ]:
        explorer.controls[name].value = value
        seen.add(bytes(explorer.picture.image.value))
        assert pictures_of(explorer.code, trace=trace) == [explorer.picture.image.value]
    assert len(seen) >= 5
    assert "time_ns=(5000, 11500)" in explorer.code
    explorer.controls["reset"].click()
    explorer.controls["transport"].value = ("cma",)
    assert explorer.code == "trace.plot('timeline', transport='cma')"


def test_picking_a_message_shows_its_anatomy_and_zooms_to_it():
    trace = self_trace()
    explorer = trace.explore()
    explorer.controls["order"].value = "largest"
    explorer.controls["message"].index = 1
    assert "2 MiB" in explorer.controls["message"].label
    assert explorer.controls["message"].value == trace.messages["send_op"].iloc[-1]
    explorer.controls["zoom"].click()
    assert pictures_of(explorer.code, trace=trace) == [
        explorer.picture.image.value,
        explorer.detail.image.value,
    ]
    explorer.controls["nbytes"].value = (8, 8)
    assert not explorer.detail.image.value


@pytest.mark.parametrize("make", [self_trace, trace_of])
def test_every_view_of_the_trace_explorer_draws(make):
    explorer = make().explore()
    for kind in explorer.controls["kind"].options:
        explorer.controls["kind"].value = kind
        for value in explorer.controls["value"].options:
            explorer.controls["value"].value = value
        assert explorer.picture.image.value and not explorer.picture.error.value
        assert repr(kind) in explorer.code


def test_the_results_explorer_chooses_axes_metric_and_baseline():
    results = small_sweep()
    explorer = results.explore()
    for name, value, words in [
        ("metric", "bandwidth", "'bandwidth'"),
        ("metric", "get_zcopy", "y='get_zcopy'"),
        ("x", "RNDV_THRESH", "nbytes=1048576"),
        ("baseline", ("transport", "tcp"), "baseline={'transport': 'tcp'}"),
        ("workload", ("put_bandwidth",), "workload='put_bandwidth'"),
    ]:
        before = bytes(explorer.picture.image.value)
        explorer.controls[name].value = value
        assert words in explorer.code
        assert pictures_of(explorer.code, results=results) == [explorer.picture.image.value] != [before]


@pytest.mark.filterwarnings("ignore::ucxlab.experiments.SweepWarning")
def test_the_panel_runs_what_its_python_says(tmp_path):
    panel = ucxlab.sweep_panel(
        transports="self", sizes=[8, 64], repeats=1, out=tmp_path / "run", duration=0.002
    )
    panel.controls["config"].value = "RNDV_THRESH = 0, inf"
    panel.start()
    results = panel.wait(120)
    assert panel.status.value == "Finished"
    assert results.summary()["protocol"].str.startswith("rndv").tolist() == [True, False, True, False]
    # The folder is complete, so the same spec measures nothing anew, and another would be refused.
    assert pictures_of(panel.code) == [panel.picture.image.value]


@pytest.mark.parametrize("config", [{"RNDV_THRESH": ["0", "inf"]}, [{}, {"RNDV_THRESH": "0"}]])
def test_the_panel_starts_from_the_settings_it_is_given(config):
    assert f"config={config!r}" in ucxlab.sweep_panel(config=config).code


@pytest.mark.parametrize(
    ("control", "text", "message"),
    [
        ("sizes", "<b>big", "&lt;b&gt;big"),
        ("config", "RNDV_THRESH", "Cannot read the setting"),
        ("config", "RNDV_TRESH=0", "RNDV_THRESH"),
    ],
)
def test_the_panel_names_a_mistake_and_stays_usable(control, text, message):
    panel = ucxlab.sweep_panel()
    panel.controls[control].value = text
    panel.start()
    assert panel.wait(120) is None
    assert message in panel.status.value
    assert not panel.controls[control].disabled


def test_a_refused_sweep_leaves_the_results_and_their_warnings():
    panel = ucxlab.sweep_panel(
        workloads=["tag_latency", {"name": "fails", "command": "false"}],
        transports="self",
        sizes=8,
        repeats=1,
        duration=0.001,
        trace=False,
    )
    panel.start()
    results, picture, notes = panel.wait(120), bytes(panel.picture.image.value), panel.notes.value
    assert len(results.frame) == 2 and picture and "1 of 2 points: error" in notes
    panel.controls["sizes"].value = f"{psutil.virtual_memory().total // 2}"
    panel.start()
    assert panel.wait(120) is results and "sizes:" in panel.status.value
    assert (bytes(panel.picture.image.value), panel.notes.value) == (picture, notes)
    panel.controls["sizes"].value = "8"
    panel.controls["workloads"].value = panel.controls["workloads"].value[1:]
    panel.start()
    assert panel.wait(120) is results and "earlier results stay. 1 of 1 points: error" in panel.status.value
    panel._stop_button.click()  # the late half of a double click
    assert (bytes(panel.picture.image.value), panel.notes.value) == (picture, notes)


def test_a_new_panel_can_stop_the_sweep_of_one_that_left_the_screen():
    def until_stopped(stop, **_):
        assert stop.wait(120)
        return made_up(lambda *_: 100, transports="posix", sizes=8)

    first = SweepPanel(
        until_stopped, {"workloads": "tag_latency", "transports": "posix", "sizes": 8, "repeats": 1}, None
    )
    first.start()
    second = ucxlab.sweep_panel()
    assert "still running" in second.notes.value and not second._stop_button.disabled
    second._stop_button.click()
    assert first.wait(120) is not None and not ucxlab.sweep_panel().notes.value


def test_the_python_runs_in_a_notebook_that_has_no_name_for_what_is_shown(monkeypatch):
    names = {"trace": trace_of(), "results": None}
    monkeypatch.setattr(viewer, "get_ipython", lambda: SimpleNamespace(user_ns=names))
    for subject in (exchange(), made_up(lambda point, _: point["nbytes"], transports="posix", sizes=[8, 64])):
        explorer = subject.explore()
        assert pictures_of(explorer.code, **names) == [explorer.picture.image.value]
    assert list(names) == ["trace", "results", "trace_1", "results_1"]

    def mine(side):
        pass

    code = ucxlab.sweep_panel(workloads=mine, iterations=np.int64(5)).code
    monkeypatch.setattr(ucxlab, "sweep", lambda **given: SimpleNamespace(plot=dict, **given))
    plt.close("all")  # those that other tests left
    exec(code, names)
    assert names["results"].workloads == [mine] and names["results"].iterations == 5


def test_warnings_of_a_redraw_are_shown_as_text(monkeypatch):
    trace = exchange()
    explorer, plot = trace.explore(), trace.plot

    def warning_plot(**options):
        if options["kind"] == "queue":
            warnings.warn("<b>cut short", ucxlab.TraceWarning, stacklevel=1)
            warnings.warn("no such glyph", stacklevel=1)
        return plot(**options)

    monkeypatch.setattr(trace, "plot", warning_plot)
    explorer.controls["kind"].value = "queue"
    assert "&lt;b&gt;cut short" in explorer.notes.value and "no such glyph" in explorer.notes.value
    explorer.controls["kind"].value = "methods"
    assert explorer.notes.texts == ["<b>cut short"] and explorer.notes in explorer.children
