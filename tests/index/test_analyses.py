"""What is added up span by span is what the whole trace gives in memory."""

import shutil

import otf2
import pandas as pd
import pytest
from click.testing import CliRunner
from matplotlib.figure import Figure
from support.indexes import assert_same_frames, begin_in_even_spans, too_little_for
from support.programs import rows

import ucxlab
from ucxlab.cli import main
from ucxlab.trace.index import memory
from ucxlab.trace.index.frames import IndexedFrames
from ucxlab.trace.index.span import INDEXED


@pytest.fixture(scope="module")
def whole(recorded):
    return ucxlab.load(recorded("straggler"))


@pytest.fixture(scope="module")
def large(whole, tmp_path_factory):
    folder = shutil.copytree(whole.path, tmp_path_factory.mktemp("large") / "it's [large]")
    begin_in_even_spans(whole, folder)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(memory.VARIABLE, too_little_for(folder)[memory.VARIABLE])
        trace = ucxlab.load(folder)
        assert trace.large and len(trace.source.index().spans()) > 5
    return trace


@pytest.fixture(autouse=True)
def no_whole_frames(monkeypatch):
    def check(self, name, rows):
        assert name in ("control", "regions") or name not in INDEXED, f"all of `{name}` was read"

    monkeypatch.setattr(IndexedFrames, "check", check)


@pytest.mark.parametrize(
    "analysis",
    [
        lambda trace: trace.summary(),
        lambda trace: trace.summary(["size", "peer", "nbytes"]),
        lambda trace: trace.traffic_matrix(),
        lambda trace: trace.time_split()[
            ["process", "total_ns", "outside_ns", "late_sender_ns", "collective_ns"]
        ],
        lambda trace: trace.profile()[["site", "name", "calls", "time_ns", "nbytes", "setup_ns"]],
        lambda trace: trace.efficiency()[["run_ns", "load_balance", "parallel"]],
        lambda trace: trace.sql(
            "select protocol, count(*) n, sum(nbytes) b from messages group by all order by 1"
        ),
        lambda trace: trace.sql(
            "from ops join calls using (call_id) where name = ? order by op_id", ["MPI_Send"]
        ),
        lambda trace: trace.sql("from segments"),
    ],
)
def test_equal(large, whole, analysis):
    pd.testing.assert_frame_equal(analysis(large), analysis(whole))


def test_a_wait_that_lasts_many_spans_keeps_its_reason(large, whole):
    barrier = whole.calls.query("process == 2 and name == 'MPI_Barrier'").iloc[0]
    assert sum(barrier.start_ns < cut < barrier.end_ns for cut in large.source.index().cuts) >= 1
    got, expected = (
        trace.waits.query(f"call_id == {barrier.call_id} and state == 'collective'")
        .groupby("peer")
        .wait_ns.sum()
        for trace in (large, whole)
    )
    assert len(got) == 1 and got.to_dict() == expected.to_dict()


def test_the_critical_path_is_unbroken(large, whole):
    path, expected = large.critical_path(), whole.critical_path()
    assert path.start_ns[1:].tolist() == path.end_ns[:-1].tolist()
    assert path.end_ns.max() == expected.end_ns.max()
    assert large.critical_sites().path_ns.sum() == path.end_ns.max() - path.start_ns.min()
    assert set(path.process) >= {0, 1}


def test_coverage_and_findings(large, whole):
    seen, expected = large.coverage(), whole.coverage()
    assert (seen.headline, seen.blind_spots) == (expected.headline, expected.blind_spots)
    assert seen.sends == seen.paired + 1 and "one span of time after another" in str(seen)
    lost, truth = (
        rows(trace.findings().query("kind == 'never_received'"), "detail") for trace in (large, whole)
    )
    assert lost == truth and len(lost) == 1


def test_diff_sees_no_difference(large, whole):
    assert ucxlab.diff(whole, large).empty


@pytest.mark.parametrize("anonymize", [False, True])
def test_parquet(large, whole, tmp_path, anonymize):
    got, expected = (
        ucxlab.load(trace.export(tmp_path / name, anonymize=anonymize))
        for name, trace in (("large", large), ("whole", whole))
    )
    assert_same_frames(got, expected)


def test_csv_and_perfetto(large, whole, tmp_path):
    messages = ucxlab.load(large.export(tmp_path / "csv", "csv")).messages
    assert sorted(rows(messages, "send_op", "recv_op")) == sorted(rows(whole.messages, "send_op", "recv_op"))
    timeline = large.export(tmp_path / "large.pftrace", "perfetto").read_bytes()
    assert timeline.count(b"MPI_Irecv") == (whole.calls.name == "MPI_Irecv").sum()


def test_otf2(large, whole, tmp_path):
    def events(trace, name):
        """Requests are numbered in the order of the spans."""
        with otf2.reader.open(str(trace.export(tmp_path / name, "otf2") / "traces.otf2")) as archive:
            return [
                (place.name, type(event), event.time, getattr(event, "msg_length", None))
                for place, event in archive.events
            ]

    found = events(large, "large")
    assert found == events(whole, "whole") and len(found) > 2 * len(whole.calls)


def test_a_plot_says_when_it_shows_only_a_span(large, whole):
    def notes(**options):
        ax = large.plot("phases", figure=Figure(), **options)
        return [text.get_text() for text in ax.texts if "of a large trace" in text.get_text()]

    start = int(whole.messages.start_ns.median())
    assert notes() and not notes(time_ns=(start, start + 1000))


def test_the_anatomy_of_an_operation_on_either_side_of_a_cut(large, whole):
    sends = whole.ops[whole.ops.op_id.isin(whole.messages.send_op)].sort_values("start_ns")
    places = sends.start_ns.searchsorted(large.source.index().cuts[1:-1])
    for op_id in sends.op_id.iloc[[*(places - 1), *places.clip(max=len(sends) - 1)]]:
        got, expected = (
            trace.plot("anatomy", op_id=op_id, figure=Figure()).get_title("left") for trace in (large, whole)
        )
        assert got == expected != ""


@pytest.mark.parametrize("kind", ["throughput", "in_flight"])
def test_a_flow_covers_the_whole_run(large, whole, kind):
    for filters in ({}, {"op": "tag_recv", "time_ns": (whole.ops.start_ns.median(), None)}):
        got, expected = (trace.plot(kind, figure=Figure(), **filters).patches for trace in (large, whole))
        assert [each.get_label() for each in got] == [each.get_label() for each in expected] != []
        for one, other in zip(got, expected, strict=True):
            assert one.get_data().values == pytest.approx(other.get_data().values)


def test_the_explorer(large, whole):
    explorer = large.explore()
    explorer.controls["kind"].value = "throughput"
    assert (
        explorer.picture.image.value
        and explorer.controls["time_ns"].max == whole.explore().controls["time_ns"].max
    )
    for place in (1, len(explorer.controls["message"].options) - 1):
        explorer.controls["reset"].click()
        explorer.controls["message"].index = place
        chosen = explorer.controls["message"].value
        explorer.controls["zoom"].click()
        assert explorer.controls["message"].value == chosen and explorer.detail.image.value
    assert "time_ns=" in explorer.code


def test_commands(large, monkeypatch, tmp_path):
    monkeypatch.setattr("ucxlab.load", lambda _: large)
    for command, expected in [
        ("show", "MPI_Barrier"),
        ("profile", "mpi_straggler.c"),
        ("explain", "critical path"),
    ]:
        result = CliRunner().invoke(main, [command, str(large.path)], catch_exceptions=False)
        assert expected in result.output
    assert "one span of time after another" in ucxlab.report(large, tmp_path / "report.html").read_text()
