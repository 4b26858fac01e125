"""Plots of traces whose every time is known."""

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.patches import FancyArrowPatch
from support.drawn import drawn_texts, exchange, flood, frame, legible, trace_of

import ucxlab
from ucxlab import plot
from ucxlab.plot.trace_views import VIEWS
from ucxlab.trace.schema import FRAMES

EVERY_VIEW = [(kind, value) for kind, view in VIEWS.items() for value in view.values or [None]]


def draw(trace, kind, value=None, **options):
    return trace.plot(kind, figure=Figure(), **({"value": value} if value else {}), **options)


def spans(ax):
    boxes = [
        path.get_extents() for bars in ax.collections if bars.get_array() is None for path in bars.get_paths()
    ]
    return sorted((box.x0, box.x1) for box in boxes if box.height)


def arrows(ax):
    return [patch for patch in ax.patches if isinstance(patch, FancyArrowPatch)]


@pytest.fixture(scope="module")
def million():
    return flood(500_000, processes=64)


@pytest.mark.parametrize(("kind", "value"), EVERY_VIEW)
def test_no_text_overlaps_and_no_global_state_changes(kind, value):
    before = matplotlib.rcParams.copy()
    ax = draw(exchange(), kind, value)
    assert legible(ax.figure)
    assert matplotlib.rcParams == before
    assert not plt.get_fignums()


@pytest.mark.parametrize(("kind", "value"), EVERY_VIEW)
def test_an_empty_trace_draws_a_plain_message(kind, value):
    (message,) = legible(draw(trace_of(), kind, value).figure)
    assert message.startswith("No ")


@pytest.mark.parametrize("kind", VIEWS)
def test_a_million_operations_are_aggregated(million, kind):
    ax = draw(million, kind)
    legible(ax.figure)
    vertices = sum(len(line.get_xydata()) for line in ax.lines)
    vertices += sum(len(patch.get_path()) for patch in ax.patches)
    vertices += sum(len(path) for bars in ax.collections for path in bars.get_paths())
    assert vertices < 150_000


def test_a_plot_goes_on_the_given_axes_or_else_to_pyplot():
    figure = Figure((5, 4))
    left, right = figure.subplots(1, 2)
    assert plot.timeline(exchange().ops, ax=left) is left
    assert exchange().plot("phases", ax=right) is right
    assert tuple(figure.get_size_inches()) == (5, 4)
    assert exchange().plot().figure is plt.gcf()
    plt.close("all")


def test_the_timeline_has_a_bar_per_operation_and_an_arrow_per_message():
    ax = draw(exchange(), "timeline")
    *finished, unfinished = spans(ax)
    assert finished == [(1000, 10_000), (4000, 9000), (10_500, 11_600), (11_000, 11_200)]
    assert unfinished == (12_000, ax.get_xlim()[1])
    ends = [[(x, int(y)) for x, y in arrow._posA_posB] for arrow in arrows(ax)]
    assert ends == [[(1000, 0), (9000, 1)], [(11_000, 1), (11_600, 0)]]
    assert to_hex(ax.collections[0].get_facecolor()[0]) == plot.color("cma").lower()
    assert {"unfinished", "Time since the trace began (µs)"} <= set(legible(ax.figure))


def test_a_crowded_timeline_counts_the_open_operations():
    ops = {"op_id": np.arange(4000), "op": "put", "start_ns": np.repeat([0, 900_000], [3000, 1000])}
    ax = plot.timeline(frame("ops", ops | {"end_ns": ops["start_ns"] + 100_000}), ax=Figure())
    assert "full row: 3,000" in ax.get_title("left")
    x, y = ax.patches[0].get_xy().T
    heights = [(1 - y[np.abs(x - time).argmin()]) / 0.92 for time in (50_000, 500_000, 950_000)]
    assert heights == pytest.approx([1, 0, 1 / 3])


@pytest.mark.parametrize("op_id", [None, 0, 1])
def test_the_anatomy_shows_both_ends_from_either(op_id):
    ax = draw(exchange(), "anatomy", op_id=op_id)
    assert [label.get_text() for label in ax.get_yticklabels()] == [
        "process 0 tag_send",
        "RTS: posix am short",
        "process 1 tag_recv",
        "data: cma get zcopy",
        "ATS: posix am short",
    ]
    assert spans(ax) == [(0, 9000), (200, 300), (3000, 8000), (3200, 7700), (7800, 7900)]
    texts = legible(ax.figure)
    assert {"1 MiB tag message by rndv/get/zcopy on cma in 9 µs", "waiting for receiver\n2.8 µs"} <= set(
        texts
    )


def test_the_anatomy_follows_the_filters_and_shows_an_unfinished_operation():
    assert draw(exchange(), "anatomy", transport="posix").get_title("left").startswith("8 B tag message")
    assert "unfinished" in legible(draw(exchange(), "anatomy", op_id=4).figure)


def test_an_end_that_was_not_observed_is_not_called_unfinished():
    frames = {name: exchange().frame(name) for name in FRAMES}
    frames["transfers"].loc[1, ["end_ns", "status"]] = pd.NA
    assert "end not observed, 1 MiB" in legible(draw(trace_of(**frames), "anatomy").figure)


def test_the_anatomy_of_one_end_keeps_the_messages_clock():
    ax = plot.anatomy(plot.narrow(exchange(), process=1), 1, ax=Figure())
    assert spans(ax) == [(3000, 8000), (3200, 7700), (7800, 7900)]


def test_phases_are_shares_of_the_mean():
    ax = plot.phases(exchange().messages.iloc[:1], ax=Figure())
    assert [bar.get_width() * 9000 for bar in ax.patches] == pytest.approx([200, 2800, 5000, 1000])


def test_methods_sum_over_processes():
    counts = {"process": [0, 1, 1], "transport": "tcp", "op": "am", "method": ["short", "short", "zcopy"]}
    counts = frame("counts", counts | {"count": [1, 2, 1], "nbytes": [5, 5, 90]})
    assert [bar.get_width() for bar in plot.methods(counts, ax=Figure()).patches] == [0.75, 0.25]
    assert [bar.get_width() for bar in plot.methods(counts, "nbytes", ax=Figure()).patches] == pytest.approx(
        [0.1, 0.9]
    )


def test_completion_keeps_the_median_and_the_extremes_and_says_what_it_left_out():
    times = np.arange(1, 100_002)
    ops = frame(
        "ops", {"op": "put", "end_ns": times, "status": np.where(times > 100_000, "Invalid parameter", "ok")}
    )
    ax = plot.completion(ops, ax=Figure())
    x, y = ax.lines[0].get_xydata().T
    assert (x[0], x[-1], y[-1]) == (1, 100_000, 1)
    assert np.interp(0.5, y, x) == pytest.approx(50_000, rel=0.001)
    assert "1 failed left out" in ax.get_title("left")


def test_segments_give_time_and_throughput_by_size():
    rows = frame("segments", {"nbytes": [1024, 1024, 1024, 4096], "end_ns": [100, 128, 900, 256]})
    assert plot.segments(rows, ax=Figure()).lines[0].get_xydata().tolist() == [[1024, 128], [4096, 256]]
    assert plot.segments(rows, "throughput", ax=Figure()).lines[0].get_ydata().tolist() == [8e9, 16e9]


def test_the_traffic_matrix_has_senders_in_rows():
    ax = draw(exchange(), "traffic")
    assert ax.images[0].get_array().filled(0).tolist() == [[0, 1 << 20], [8, 0]]
    assert ax.get_ylabel() == "From process"


def test_the_queue_adds_up_workers_and_starts_a_window_at_the_standing_level():
    rows = frame("unexpected", {"worker": [0, 1, 0, 1], "time_ns": [10, 20, 30, 40], "depth": [1, 2, 0, 0]})
    assert plot.queue(rows, ax=Figure()).lines[0].get_ydata().tolist() == [0, 1, 3, 2, 0, 0]
    assert plot.queue(rows, time_ns=(25, 35), ax=Figure()).lines[0].get_ydata().tolist() == [3, 2, 2]


def test_an_aggregated_queue_keeps_a_lone_peak():
    depth = np.where(np.arange(100_000) == 77_777, 500, 1)
    ax = plot.queue(frame("unexpected", {"time_ns": np.arange(100_000), "depth": depth}), ax=Figure())
    assert len(ax.lines[0].get_ydata()) < 1000
    assert ax.lines[0].get_ydata().max() == 500


@pytest.mark.parametrize(
    ("filters", "op_ids", "calls"),
    [
        ({"process": 1}, [1, 2], 3),
        ({"transport": ["cma"]}, [0, 1], 1),
        ({"op": "tag_send"}, [0, 2], 2),
        ({"protocol": "egr/short", "process": [0]}, [3], 0),
        ({"nbytes": "1M"}, [0, 1], 3),
        ({"nbytes": (None, "4k")}, [2, 3], 1),
        ({"time_ns": (11_300, None)}, [3, 4], 0),
    ],
)
def test_narrowing(filters, op_ids, calls):
    part = plot.narrow(exchange(), **filters)
    assert part.ops["op_id"].tolist() == op_ids
    assert part.counts["count"].sum() == len(part.transfers) == calls


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        ("timline", {}, "Did you mean 'timeline'"),
        ("timeline", {"transport": "psix"}, "Did you mean 'posix'"),
        ("timeline", {"proces": 0}, "Did you mean 'process'"),
        ("timeline", {"time_ns": 5}, "not a range"),
        ("timeline", {"time_ns": (9, 1)}, "empty range"),
        ("timeline", {"nbytes": "big"}, "not a size"),
        ("queue", {"transport": "posix"}, "It takes process, time_ns"),
        ("segments", {"value": "speed"}, "time, throughput"),
        ("anatomy", {"op_id": 99}, "no operation 99"),
    ],
)
def test_a_mistake_is_named(kind, options, message):
    with pytest.raises(ucxlab.Error, match=message):
        draw(exchange(), kind, **options)


def test_a_wrong_frame_is_named():
    with pytest.raises(ucxlab.Error, match=r"takes a frame, not a Trace\. Pass trace\.ops"):
        plot.timeline(exchange())
    with pytest.raises(ucxlab.Error, match=r"trace\.messages"):
        plot.phases(exchange().ops)


def test_names_are_not_read_as_mathtext():
    counts = frame("counts", [{"transport": r"$\nosuch$", "op": "am", "method": "short", "count": 1}])
    assert r"\$\nosuch\$ am" in legible(plot.methods(counts, ax=Figure()).figure)


def test_each_known_transport_has_its_own_colour():
    names = [
        "self",
        "posix",
        "sysv",
        "cma",
        "tcp",
        "rc_verbs",
        "rc_mlx5",
        "dc_mlx5",
        "cuda_copy",
        "rocm_copy",
        None,
    ]
    assert len({plot.color(name) for name in names}) == len(names)


@pytest.mark.parametrize("seed", range(6))
def test_nulls_anywhere_still_draw(seed):
    random, known = np.random.default_rng(seed), exchange()
    frames = {name: known.frame(name) for name in FRAMES}
    for name, rows in frames.items():
        for column, (dtype, _) in FRAMES[name].columns.items():
            if name != "processes" and dtype not in ("int32", "int64", "bool"):
                rows.loc[random.random(len(rows)) < (seed + 1) / 6, column] = pd.NA
    for kind in VIEWS:
        texts = " ".join(text for text, _ in drawn_texts(draw(trace_of(**frames), kind).figure))
        assert texts
        assert "nan" not in texts.split() and "<NA>" not in texts
