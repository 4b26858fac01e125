"""Throughput and operations in flight, against sums done one nanosecond at a time."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.figure import Figure
from support.drawn import exchange, frame, legible, trace_of
from support.recorded import self_trace

import ucxlab
from ucxlab.analysis.slices import Peaks, spread


def layers(ax):
    """The height of each layer in each slice, by its label."""
    data = {patch.get_label(): patch.get_data() for patch in ax.patches}
    return {
        name: each.values - (0 if each.baseline is None else each.baseline) for name, each in data.items()
    }


def area(ax):
    return sum(layers(ax).values()) @ np.diff(ax.patches[0].get_data().edges) / 1e9


@settings(max_examples=100)
@given(st.lists(st.tuples(st.integers(0, 60), st.integers(0, 40)), max_size=12), st.integers(0, 60))
def test_slices_hold_what_their_nanoseconds_do(drawn, cut):
    start, length = np.array(drawn, float).reshape(-1, 2).T
    edges, ticks = np.arange(10.0, 51, 5), np.arange(10, 50)[:, None]
    is_open = (start <= ticks) & (ticks < start + length)
    peaks = Peaks(edges)
    for batch in (start < cut, start >= cut):
        peaks.add(start[batch], (start + length)[batch])
    assert peaks.result().tolist() == is_open.sum(axis=1).reshape(8, 5).max(axis=1).tolist()
    instants = np.histogram(start[length == 0], edges)[0]
    expected = (is_open / np.maximum(length, 1)).sum(axis=1).reshape(8, 5).sum(axis=1) + instants
    assert spread(start, start + length, np.ones(len(start)), edges) == pytest.approx(
        expected, abs=0, rel=1e-9
    )


def test_a_message_counts_once_from_its_call_to_its_completion():
    ax = exchange().plot("throughput", time_ns=(0, 25_000), figure=Figure())
    cma, posix = (layers(ax)[name] for name in ("cma (1 MiB)", "posix (8 B)"))
    assert cma == pytest.approx([0] * 10 + [2**20 / 9e-6] * 90 + [0] * 150)
    assert posix == pytest.approx([0] * 110 + [8 / 200e-9] * 2 + [0] * 138)
    received = exchange().plot("throughput", op="tag_recv", time_ns=(4000, 6500), figure=Figure())
    assert area(received) == pytest.approx(2**19) and "receives" in received.get_title("left")


def test_in_flight_has_the_mean_and_the_peak_and_keeps_the_unfinished():
    trace = trace_of(
        [{"process": n, "level": "events", "end_ns": 20_000} for n in (0, 1)], ops=exchange().ops
    )
    ax = trace.plot("in_flight", time_ns=(0, 25_000), figure=Figure())
    found = {name: values.tolist() for name, values in layers(ax).items()}
    assert found["cma receives"] == [0] * 40 + [1] * 50 + [0] * 160
    assert found["unknown receives"] == [0] * 120 + [1] * 80 + [0] * 50
    assert found["peak (highest 2)"][35:45] == [1] * 5 + [2] * 5 and "1 unfinished" in ax.get_title("left")
    ax = trace.plot("in_flight", process=1, transport="posix", time_ns=(0, 250_000), figure=Figure())
    assert {name: values.sum() for name, values in layers(ax).items()} == {
        "posix sends and others": pytest.approx(0.2),
        "peak (highest 1)": 1,
    }


def test_the_area_is_what_a_real_program_sent():
    assert area(self_trace().plot("throughput", figure=Figure())) == pytest.approx(3 * 8 + 2**21, rel=1e-12)
    assert area(self_trace().plot("throughput", value="count", nbytes=8, figure=Figure())) == pytest.approx(3)


def test_what_is_missing_is_said():
    ops = exchange().ops.assign(status=["ok", "ok", "Connection reset", "ok", "pending"])
    trace = trace_of([{"level": "events", "dropped": 7}], ops=ops)
    texts = " ".join(legible(trace.plot("throughput", figure=Figure()).figure))
    assert "1 unfinished or failed operation left out" in texts and "7 events went unrecorded" in texts
    with pytest.raises(ucxlab.Error, match="no transport 'tcp'"):
        trace.plot("in_flight", transport="tcp")
    with pytest.raises(ucxlab.Error, match=r"trace\.ops"):
        ucxlab.plot.throughput(frame("calls"))
