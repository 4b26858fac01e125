"""Children, crashes, kills, and traces that are still being written."""

import os
import random
import signal
import time

import numpy as np
import pytest
from support.programs import QUICK_START, assert_whole, next_report, recording, reports, rows, tally, traced
from support.ucx_builds import build

import ucxlab

NEVER_SENT = 999_999_999


@pytest.fixture
def program():
    return build().compile("lifecycle.c")


@pytest.fixture
def env():
    return build().env | QUICK_START | {"UCX_TLS": "self"}


def messages_by_process(trace):
    """For each process, oldest first: its sends, which must equal its receives and its counts."""
    found = []
    for process in trace.processes.sort_values("start_ns").process:
        ops = trace.ops[(trace.ops.process == process) & (trace.ops.status == "ok")]
        sends, receives = (rows(ops[ops.op == op], "tag", "nbytes") for op in ["tag_send", "tag_recv"])
        assert sends == receives
        counts = trace.counts[(trace.counts.process == process) & (trace.counts.method == "short")]
        assert (counts["count"].sum(), counts.nbytes.sum()) == (len(sends), sum(8 + n for _, n in sends))
        found.append(sends)
    return found


def numbered(count, nbytes):
    return [(tag, nbytes) for tag in range(count)]


@pytest.mark.parametrize("how", ["fork", "spawn"])
def test_child_has_its_own_records(tmp_path, program, env, how):
    trace = traced(tmp_path, program, how, env=env).trace
    assert_whole(trace, processes=2)
    assert trace.processes.pid.nunique() == 2
    assert messages_by_process(trace) == [numbered(15, 8), numbered(3, 16)]


def test_child_that_leaves_ucx_alone_is_not_a_process(tmp_path, program, env):
    run = traced(tmp_path, program, "fork-idle", env=env)
    assert_whole(run.trace, processes=1)
    assert run.trace.processes.pid.tolist() == reports(run.output, "parent").pid.tolist()
    assert messages_by_process(run.trace) == [numbered(15, 8)]


def test_exec_keeps_both_programs_of_one_pid(tmp_path, program, env):
    trace = traced(tmp_path, program, "exec", env=env).trace
    assert trace.processes.pid.nunique() == 1
    assert trace.processes.sort_values("start_ns").command.tolist() == [f"{program} exec", f"{program} last"]
    assert messages_by_process(trace) == [numbered(10, 8), numbered(3, 16)]
    assert "running" not in set(trace.processes.ended)


def test_shell_between_is_followed_and_not_listed(tmp_path, program, env):
    trace = traced(tmp_path, "sh", "-c", '"$0" last; ("$0" last) & wait', program, env=env).trace
    assert_whole(trace, processes=2)
    assert messages_by_process(trace) == [numbered(3, 16)] * 2


@pytest.mark.parametrize(
    ("how", "statuses"),
    [
        ("segfault", [-signal.SIGSEGV, 128 + signal.SIGSEGV]),
        ("abort", [-signal.SIGABRT, 128 + signal.SIGABRT]),
        ("_exit", [3]),
    ],
)
def test_sudden_end_loses_nothing(tmp_path, program, env, how, statuses):
    run = traced(tmp_path, program, how, env=env, check=False)
    assert run.status in statuses
    assert rows(run.trace.processes, "ended", "dropped") == [("unclean", 0)]
    assert messages_by_process(run.trace) == [numbered(10, 8)]
    unfinished = run.trace.ops[run.trace.ops.status != "ok"]
    assert rows(unfinished, "op", "tag", "status", "end_ns") == [("tag_recv", NEVER_SENT, "pending", None)]


@pytest.fixture
def counter(tmp_path):
    """Where `lifecycle stream` counts the messages that it has finished."""
    return np.memmap(tmp_path / "finished", "u8", "w+", shape=1)


def assert_holds(trace, finished):
    """The first `finished` messages are all there, once and in order, and so is the open receive."""
    tags = np.arange(finished)
    sizes = np.where((tags % 64 == 0) & (tags > 0), 20000, 8)
    for op in ["tag_send", "tag_recv"]:
        ops = trace.ops[(trace.ops.op == op) & (trace.ops.tag < finished)]
        assert np.array_equal(ops.tag.to_numpy("int64"), tags)
        assert np.array_equal(ops.nbytes.to_numpy("int64"), sizes)
        assert set(ops.status) == {"ok"}
    assert rows(trace.ops[trace.ops.tag == NEVER_SENT], "op", "status") == [("tag_recv", "pending")]
    assert len(trace.segments) >= (sizes > 8).sum()
    assert min(len(trace.transfers), trace.counts["count"].sum(), len(trace.messages)) >= finished


def test_fifty_kills(tmp_path, program, env, counter):
    dice = random.Random(1)
    for attempt in range(50):
        folder = tmp_path / str(attempt)
        with recording(folder, program, "stream", counter.filename, env=env) as recorder:
            pid = next_report(recorder, "streaming").pid
            time.sleep(dice.uniform(0, 0.02))
            os.kill(pid, signal.SIGKILL)
            assert recorder.wait(60) in [-signal.SIGKILL, 128 + signal.SIGKILL]
        trace, finished = ucxlab.load(folder), int(counter[0])
        assert rows(trace.processes, "pid", "ended", "dropped") == [(pid, "unclean", 0)]
        assert_holds(trace, finished)
        # Only the message in flight may follow: nothing half-written turns into an operation.
        rest = trace.ops[(trace.ops.tag >= finished) & (trace.ops.tag != NEVER_SENT)]
        assert tally(rest, "op", "tag").items() <= {(("tag_recv", finished), 1), (("tag_send", finished), 1)}
        assert len(trace.ops) == 2 * finished + 1 + len(rest)


def test_loading_while_it_is_written(tmp_path, program, env, counter):
    with recording(tmp_path / "trace", program, "stream", counter.filename, env=env) as recorder:
        next_report(recorder, "streaming")
        for _ in range(4):
            finished = int(counter[0])
            trace = ucxlab.load(tmp_path / "trace")
            assert trace.processes.ended.tolist() == ["running"]
            assert_holds(trace, finished)
