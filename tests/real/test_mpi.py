"""Open MPI 4 from C, and Open MPI 5 from mpi4py."""

import os
import signal
import sys
import time

import pytest
from support import run, run_cli
from support.mpi import compile_mpi, open_mpi_4, open_mpi_5
from support.programs import assert_whole, next_report, recording, rows, tally, totals, traced
from support.ucx_builds import PROGRAMS

import ucxlab

SHARED_MEMORY = {"UCX_TLS": "self,posix,cma"}
ROUNDS = 5
RING = [(rank, (rank + 1) % 4, (rank + 1) * unit) for rank in range(4) for unit in [100, 100_000]]


def with_mpi_tag(frame):
    """Open MPI keeps the program's tag in the top 24 bits of UCX's."""
    return frame.assign(mpi_tag=frame.tag.to_numpy("u8", na_value=0) >> 40)


def point_to_point(trace):
    return with_mpi_tag(trace.ops[trace.ops.op != "flush"])


@pytest.fixture(scope="module", params=["around mpirun", "inside mpirun"])
def ring(request, tmp_path_factory):
    mpi, folder = open_mpi_4(), tmp_path_factory.mktemp("ring")
    program, env = [compile_mpi("mpi_ring.c"), ROUNDS], mpi.env | SHARED_MEMORY
    if request.param == "around mpirun":
        return traced(folder, *mpi.mpirun(4), *program, env=env).trace
    run(
        *mpi.mpirun(4),
        sys.executable,
        "-m",
        "ucxlab",
        "record",
        "-o",
        folder / "trace",
        "--",
        *program,
        env=env,
    )
    return ucxlab.load(folder / "trace")


def test_ring_ranks_operations_and_counts(ring):
    assert_whole(ring, processes=4)
    assert rows(ring.processes, "process", "rank", "ucx_version") == [(n, n, "1.13.1") for n in range(4)]
    expected = {}
    for sender, receiver, nbytes in RING:
        expected[sender, "tag_send", 42, nbytes, "ok"] = ROUNDS
        expected[receiver, "tag_recv", 42, nbytes, "ok"] = ROUNDS
    assert tally(point_to_point(ring), "process", "op", "mpi_tag", "nbytes", "status") == expected
    # MPI_Send uses ucp_tag_send_nbr, which stays eager below 256 KiB.
    assert totals(ring.counts.query("transport == 'cma'"), "process", "op", "method") == {
        (receiver, "get", "zcopy"): (ROUNDS, ROUNDS * nbytes)
        for _, receiver, nbytes in RING
        if nbytes >= 1 << 18
    }


def test_ring_traffic_matrix(ring):
    assert tally(ring.messages, "sender", "receiver", "nbytes") == dict.fromkeys(RING, ROUNDS)
    nbytes, count = [[0] * 4 for _ in range(4)], [[0] * 4 for _ in range(4)]
    for sender, receiver, size in RING:
        nbytes[sender][receiver] += ROUNDS * size
        count[sender][receiver] += ROUNDS
    assert ring.traffic_matrix().to_numpy().tolist() == nbytes
    assert ring.traffic_matrix("count").to_numpy().tolist() == count


@pytest.fixture(scope="module")
def ping_pong(tmp_path_factory):
    mpi = open_mpi_5()
    command = [*mpi.mpirun(2), mpi.ucx.tool("python"), PROGRAMS / "mpi4py_pingpong.py"]
    return traced(tmp_path_factory.mktemp("mpi4py"), *command, env=mpi.env | SHARED_MEMORY).trace


def test_mpi4py_operations_and_counts(ping_pong):
    assert_whole(ping_pong, processes=2)
    version = open_mpi_5().ucx.version
    assert rows(ping_pong.processes, "rank", "ucx_version") == [(0, version), (1, version)]
    calls = [(0, "tag_send", 5), (1, "tag_recv", 5), (1, "tag_send", 6), (0, "tag_recv", 6)]
    assert tally(point_to_point(ping_pong), "process", "op", "mpi_tag", "nbytes", "status") == {
        (*call, nbytes, "ok"): 10 for call in calls for nbytes in [64, 1 << 20]
    }
    assert totals(ping_pong.counts.query("transport == 'cma'"), "process", "op", "method") == {
        (process, "get", "zcopy"): (10, 10 << 20) for process in [0, 1]
    }


def test_mpi4py_messages(ping_pong):
    assert tally(ping_pong.messages, "sender", "receiver", "nbytes", "protocol", "transport") == {
        (sender, 1 - sender, *route): 10
        for sender in [0, 1]
        for route in [(64, "egr/short", "posix"), (1 << 20, "rndv/get/zcopy", "cma")]
    }


def test_killed_deadlock_shows_who_waited_for_whom(tmp_path):
    mpi = open_mpi_4()
    command = [*mpi.mpirun(3), compile_mpi("mpi_deadlock.c")]
    with recording(tmp_path / "trace", *command, env=mpi.env | SHARED_MEMORY) as recorder:
        pids = [next_report(recorder, "waiting").pid for _ in range(3)]
        time.sleep(0.5)
        for pid in pids:
            os.kill(pid, signal.SIGKILL)
        assert recorder.wait(60) != 0
    trace = ucxlab.load(tmp_path / "trace")
    assert rows(trace.processes, "rank", "ended") == [(rank, "unclean") for rank in range(3)]

    waiting = point_to_point(trace).query("status == 'pending'").sort_values("process")
    assert rows(waiting, "process", "op", "mpi_tag", "peer") == [
        (0, "tag_send", 10, 1),
        (1, "tag_recv", 11, 2),
        (2, "tag_recv", 0, 0),
    ]
    unfinished = trace.findings().query("kind == 'unfinished'")
    assert sorted(op for ops in unfinished.op_ids for op in ops) == sorted(waiting.op_id)
    assert unfinished.detail.str.contains("wildcard").tolist() == [False, False, True]


def test_a_first_rendezvous_waits_for_the_connection_and_overlap_is_no_fault(tmp_path):
    mpi = open_mpi_4()
    trace = traced(tmp_path, *mpi.mpirun(2), compile_mpi("mpi_late.c"), env=mpi.env | SHARED_MEMORY).trace
    (large,) = trace.messages.query("nbytes > 1000").itertuples()
    assert large.setup_ns > 0 and large.queued_ns == 0
    findings = trace.findings()
    assert [large.send_op] in findings.op_ids[findings.kind == "connection_setup"].tolist()
    overlapped = set(trace.messages.query("nbytes == 4").send_op)
    assert len(overlapped) == 2 and not overlapped & set(findings.op_ids.sum())


def test_a_job_with_only_the_printed_variables_gives_the_same_frames(tmp_path):
    mpi, folder = open_mpi_4(), tmp_path / "it's a $trace"
    command, env = [*mpi.mpirun(2), compile_mpi("mpi_ring.c"), ROUNDS], mpi.env | SHARED_MEMORY
    (tmp_path / "record.sh").write_text(run_cli("record", "-o", folder, "--print-env").stdout)
    run("sh", "-c", '. ./record.sh; exec "$@"', "sh", *command, env=env, cwd=tmp_path)
    printed, recorded = ucxlab.load(folder), traced(tmp_path, *command, env=env).trace
    assert printed.coverage().headline == recorded.coverage().headline
    for frame, columns in {
        "processes": ["rank", "ended", "level", "command"],
        "sites": ["function", "file", "line"],
        "calls": ["process", "name", "site", "peer", "tag", "nbytes"],
        "messages": ["sender", "receiver", "nbytes", "tag", "protocol", "transport"],
    }.items():
        assert tally(printed.frame(frame), *columns) == tally(recorded.frame(frame), *columns) != {}
