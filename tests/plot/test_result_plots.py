"""Plots of a real sweep, and of frames whose every value is known."""

import io

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.image import imread
from support.drawn import legible
from support.recorded import small_sweep
from support.sweeps import made_up, quick

import ucxlab
from ucxlab import plot
from ucxlab.notebook.calls import Plot
from ucxlab.plot import colors


def draw(kind=None, **options):
    return small_sweep().plot(kind, figure=Figure(), **options)


def curves(ax):
    return {line.get_label(): line.get_xydata().tolist() for line in ax.lines if line.get_label()[0] != "_"}


def known(**more):
    return pd.DataFrame({"transport": "tcp", "nbytes": [16, 64, 256], "ns_per_op": [10.0, 20, 40], **more})


def test_each_workload_gets_a_panel_of_its_own_metric_with_the_summarys_values():
    before = matplotlib.rcParams.copy()
    latency, bandwidth = draw()
    summary = small_sweep().summary().query("transport == 'tcp' and RNDV_THRESH == 'inf'")
    for ax, workload, column in (
        (latency, "tag_latency", "ns_per_op"),
        (bandwidth, "put_bandwidth", "bytes_per_s"),
    ):
        expected = summary.loc[summary["workload"] == workload, ["nbytes", column]]
        assert curves(ax)["tcp, RNDV_THRESH=inf"] == expected.to_numpy().tolist()
    texts = legible(latency.figure)
    assert {"Latency", "Bandwidth", "4 KiB", "rndv/get/zcopy", "75% interval"} <= set(texts)
    assert "rc_mlx5, RNDV_THRESH=auto: unsupported" in texts
    assert matplotlib.rcParams == before


@pytest.mark.parametrize(
    "options",
    [
        {"kind": "bandwidth"},
        {"kind": "methods"},
        {"baseline": "tcp"},
        {"baseline": {"RNDV_THRESH": "auto"}},
        {"x": "RNDV_THRESH", "nbytes": "1M"},
        {"x": "transport", "nbytes": [8, "1 MiB"]},
        {"y": "get_zcopy"},
        {"y": "p99_ns", "nbytes": 8},
        {"transport": "rc_mlx5"},
    ],
    ids=str,
)
def test_no_text_overlaps(options):
    assert legible(draw(workload="tag_latency", **options).figure)


def test_a_speedup_is_the_comparisons():
    ax = draw(baseline="tcp", workload="tag_latency", rndv_thresh="auto")
    compared = (
        small_sweep().compare(baseline="tcp").query("workload == 'tag_latency' and RNDV_THRESH == 'auto'")
    )
    assert curves(ax) == {"cma": compared[["nbytes", "speedup"]].to_numpy().tolist()}
    assert ax.get_ylabel() == "Speed-up over tcp"


def test_a_transport_has_one_colour_in_every_panel():
    lines = [line for ax in draw() for line in ax.lines]
    assert {(line.get_label()[:3], line.get_color()) for line in lines} == {
        (name, plot.color(name)) for name in ("cma", "tcp")
    }


def test_what_all_lines_share_goes_in_the_title():
    both = draw(workload="tag_latency", transport="tcp")
    compared = draw(workload="tag_latency", transport=["cma", "tcp"], baseline={"RNDV_THRESH": "auto"})
    assert both.get_title("left") == "tag_latency, tcp"
    assert [line.get_linestyle() for line in both.lines] == ["-", "--"]
    assert compared.get_title("left") == "tag_latency, RNDV_THRESH=inf"


def test_the_band_is_the_interval():
    ax = plot.latency(known(ns_per_op_low=[9, 15, 30], ns_per_op_high=[11, 25, 70]), ax=Figure())
    corners = {tuple(corner) for corner in ax.collections[0].get_paths()[0].vertices.tolist()}
    assert corners == {(16, 9), (64, 15), (256, 30), (16, 11), (64, 25), (256, 70)}


def test_a_protocol_range_ends_between_two_sizes():
    ax = plot.latency(known(protocol=["egr/short", "egr/short", "rndv/am/zcopy"]), ax=Figure())
    first, second = ax.patches
    assert [first.get_x() + first.get_width(), second.get_x()] == pytest.approx([128, 128])
    assert not plot.latency(known(protocol="egr/short"), mark_protocols=False, ax=Figure()).patches


def test_any_label_that_differs_splits_a_curve_and_only_repeats_are_pooled():
    rows = pd.concat([known(site="a"), known(site="a", ns_per_op=[30, 40, 60]), known(site="b", ns_per_op=5)])
    assert curves(plot.latency(rows, ax=Figure())) == {
        "site=a": [[16, 20], [64, 30], [256, 50]],
        "site=b": [[16, 5], [64, 5], [256, 5]],
    }


def test_no_two_imported_series_look_alike():
    ax = plot.latency(pd.concat([known(transport=f"site {n}") for n in range(10)]), ax=Figure())
    assert len({(line.get_color(), str(line._unscaled_dash_pattern)) for line in ax.lines}) == 10


def test_zero_bytes_and_gaps_keep_their_place():
    ax = plot.latency(known(nbytes=[0, 1, 8], ns_per_op=[10, np.nan, 12]), ax=Figure())
    assert "0 B" in legible(ax.figure)
    assert np.isnan(ax.lines[0].get_ydata()[1])


@pytest.mark.parametrize("function", [plot.latency, plot.bandwidth, plot.methods_by_size])
def test_an_empty_frame_draws_a_plain_message(function):
    (message,) = legible(function(small_sweep().summary().iloc[:0], ax=Figure()).figure)
    assert message.startswith("No ")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kind": "latancy"}, "Did you mean 'latency'"),
        ({"kind": "speedup"}, "needs a baseline"),
        ({"transports": "tcp"}, "Did you mean 'transport'"),
        ({"transport": "posix"}, "cma, tcp"),
        ({"nbytes": 9}, "No point has"),
        ({"y": "p99"}, "Did you mean 'p99_ns'"),
        ({"y": "protocol"}, "does not hold numbers"),
    ],
)
def test_a_mistake_is_named(options, message):
    with pytest.raises(ucxlab.Error, match=message):
        draw(**options)


def test_a_point_can_be_read_where_it_is_drawn_and_speaks_for_those_it_covers():
    def time_of(point, repeat):
        return {"posix": 100, "sysv": 101, "tcp": 5000}[point["transport"]] + repeat

    results = made_up(time_of, transports=["posix", "sysv", "tcp"], sizes=[8, 64])
    drawing = Plot(None, {}).draw(results)
    assert [spot.text for spot in drawing.spots[1::2]] == [
        "64 B\nposix: 102 ns (94%: 100 ns to 104 ns)\nsysv: 103 ns (94%: 101 ns to 105 ns)",
        "64 B\nsysv: 103 ns (94%: 101 ns to 105 ns)\nposix: 102 ns (94%: 100 ns to 104 ns)",
        "64 B\ntcp: 5 µs (94%: 5 µs to 5 µs)",
    ]
    pixels = imread(io.BytesIO(drawing.image))
    for spot in drawing.spots[-2:]:
        assert to_hex(
            pixels[int(spot.top * len(pixels)), int(spot.left * pixels.shape[1])]
        ).upper() == plot.color("tcp")


def test_a_crowded_legend_names_every_line_and_every_shape():
    config = {"RNDV_THRESH": ["0", "1k", "8k", "inf"], "RNDV_SCHEME": ["get_zcopy", "put_zcopy"]}
    results = made_up(
        lambda point, repeat: 100 + point["nbytes"] + repeat,
        lambda point: f"protocol {point['nbytes']}",
        transports=["posix", "cma", "tcp"],
        sizes=[8, 64],
        config=config,
    )
    ax = results.plot(figure=Figure())
    texts = legible(ax.figure)
    assert sum("RNDV_THRESH=" in text for text in texts) == 24 and "protocol 64" in texts
    assert len({(line.get_color(), str(line._unscaled_dash_pattern)) for line in ax.lines}) == 24
    assert ax.get_position().width > 0.45


def test_text_on_any_fill_has_contrast():
    for fill in (*colors.ACTIVITIES.values(), *(to_hex((shade / 20,) * 3) for shade in range(21))):
        assert colors.contrast(colors.ink_on(fill), fill) >= 4.5
    assert colors.contrast("white", "#767676") == pytest.approx(4.54, abs=0.01)


@pytest.mark.filterwarnings("ignore::ucxlab.experiments.SweepWarning")
def test_many_processes_and_overlap_have_their_own_axes():
    results = quick(workloads=["ring", "tag_overlap"], transports=["posix", "tcp"], processes=[2, 3])
    summary = results.summary().query("transport == 'posix'")
    ring, overlap = results.plot(transport="posix", figure=Figure())
    assert list(curves(ring)) == ["processes=2", "processes=3"]
    assert curves(overlap) == {"posix": [[8, summary["overlap"].dropna().item()]]}
    rate = results.plot(x="processes", y="messages_per_s", workload="ring_bandwidth", figure=Figure())
    assert "Messages per second" in legible(rate.figure)
    assert [y for _, y in curves(rate)["posix"]] == summary["messages_per_s"].dropna()[:2].tolist()
    assert "overlap" in results.explore().controls["metric"].options
