"""The calls that move no data, against what the programs say that they did."""

import pandas as pd
import pytest
from click.testing import CliRunner
from support import ROOT
from support.perfetto import query
from support.programs import QUICK_START, reports, rows, traced, untraced
from support.ucx_builds import build

import ucxlab
from ucxlab.analysis.control import control_times
from ucxlab.analysis.selection import select
from ucxlab.cli import main

MIB, PAUSE_NS, WAYS = 1 << 20, 20_000_000, 7
INVALID = "Invalid parameter"
ON_EACH_UCX = pytest.mark.parametrize("run", ["1.13", "1.22"], indirect=True)


@pytest.fixture(scope="module")
def run(request, tmp_path_factory):
    ucx = build(getattr(request, "param", "1.22"))
    program, env = ucx.compile("control.c"), ucx.env | QUICK_START | {"UCX_TLS": "tcp"}
    run = traced(tmp_path_factory.mktemp("control"), program, env=env)
    for output in (run.output, untraced(program, env=env)):
        assert reports(output, "close").callbacks.tolist() == [1] * WAYS
    return run


@ON_EACH_UCX
def test_each_call_has_a_row_and_none_is_an_op(run):
    control = run.trace.control
    assert set(control.process.map(run.ranks)) == {0}
    assert rows(
        control.assign(peer=control.peer.map(run.ranks)), "call", "peer", "nbytes", "memory_type", "status"
    ) == [
        ("mem_map", None, MIB, "host", "ok"),
        ("mem_unmap", None, MIB, "host", "ok"),
        ("mem_map", None, 5 << 30, None, INVALID),
        ("ep_create", None, None, None, INVALID),
        ("fence", None, None, None, "ok"),
        *[("ep_create", 1, None, None, "ok"), ("ep_close", 1, None, None, "ok")] * WAYS,
        ("ep_create", 0, None, None, "ok"),
        ("ep_close", 0, None, None, INVALID),
        ("ep_close", 0, None, None, "ok"),
    ]
    worker = run.trace.workers.set_index("process").worker[control.process[0]]
    assert rows(control, "worker") == [(None,)] * 3 + [(worker,)] * (len(control) - 3)
    assert run.trace.ops.empty


@ON_EACH_UCX
def test_a_close_is_timed_to_its_completion(run):
    closes = run.trace.control.query("call == 'ep_close'")[:WAYS]
    took = (closes.end_ns - closes.start_ns).to_numpy()
    # The last way blocks, and so is over before the pause. The third is not waited for.
    assert (took[:-1] >= PAUSE_NS).all()
    assert (took <= reports(run.output, "close").took_ns).drop(2).all()


def test_parts_keep_their_calls(run):
    control = run.trace.control
    window = {"start_ns": control.start_ns[3], "end_ns": control.start_ns[5]}
    for part in (select(run.trace, **window), ucxlab.load(run.trace.path, **window)):
        assert rows(part.control, "call", "status") == [("ep_create", INVALID), ("fence", "ok")]


def test_older_traces_and_datasets_have_none(run):
    for older in (ucxlab.load(ROOT / "tests/trace/stored-v1"), ucxlab.datasets.load("rkey_ptr")):
        assert older.control.empty
        assert older.control.dtypes.astype(str).equals(run.trace.control.dtypes.astype(str))


def test_show_and_pages_sum_them_up(run):
    times = control_times(run.trace.control)
    assert rows(times, "call", "memory_type", "count", "failed") == [
        ("ep_create", None, WAYS + 2, 1),
        ("ep_close", None, WAYS + 2, 1),
        ("fence", None, 1, 0),
        ("mem_map", "host", 1, 0),
        ("mem_map", None, 1, 1),
        ("mem_unmap", "host", 1, 0),
    ]
    assert times.total_ns.sum() == (run.trace.control.end_ns - run.trace.control.start_ns).sum()
    assert times.p50_ns[1] >= PAUSE_NS
    shown = CliRunner().invoke(main, ["show", str(run.trace.path)]).output
    assert ["mem_map", "host", "1", "1", "MiB", "0", "0"] in [line.split()[:7] for line in shown.splitlines()]
    assert "no UCP call that moves data" in shown
    assert "mem_unmap" in run.trace._repr_html_()


@pytest.mark.parametrize("to", ["parquet", "csv"])
def test_datasets_keep_them(run, tmp_path, to):
    run.trace.export(tmp_path / "out", to)
    pd.testing.assert_frame_equal(ucxlab.load(tmp_path / "out").control, run.trace.control)


def test_perfetto_draws_them(run, tmp_path):
    slices = "select name, ts, dur from slice where category = 'control' order by ts"
    control = run.trace.control.assign(took=lambda frame: frame.end_ns - frame.start_ns)
    drawn = query(run.trace.export(tmp_path / "out", "perfetto"), slices=slices)["slices"]
    assert drawn == rows(control, "call", "start_ns", "took")
