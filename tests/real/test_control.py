"""The calls that move no data, against what the programs say that they did."""

import pytest
from support import ROOT
from support.programs import QUICK_START, reports, rows, traced, untraced
from support.ucx_builds import build

import ucxlab
from ucxlab.analysis.selection import select

MIB, PAUSE_NS, WAYS = 1 << 20, 20_000_000, 7
INVALID = "Invalid parameter"


@pytest.fixture(scope="module", params=["1.13", "1.22"])
def run(request, tmp_path_factory):
    ucx = build(request.param)
    program, env = ucx.compile("control.c"), ucx.env | QUICK_START | {"UCX_TLS": "tcp"}
    run = traced(tmp_path_factory.mktemp("control"), program, env=env)
    for output in (run.output, untraced(program, env=env)):
        assert reports(output, "close").callbacks.tolist() == [1] * WAYS
    return run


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
    for older in (ucxlab.load(ROOT / "tests/trace/stored-v1"), ucxlab.datasets.load("mpi")):
        assert older.control.empty
        assert older.control.dtypes.astype(str).equals(run.trace.control.dtypes.astype(str))
