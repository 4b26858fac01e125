"""Requests whose memory the program takes back while another thread is still completing them."""

import platform
from pathlib import Path

import pytest
from support.mpi import compile_mpi, open_mpi_4
from support.programs import QUICK_START, reports, story, tally, traced, untraced
from support.ucx_builds import VERSIONS, build

SOURCE = Path(__file__).with_name("reuse.c")


def both_ways(folder, version, tls, mode):
    ucx = build(version)
    command, env = (ucx.compile(SOURCE), mode), ucx.env | QUICK_START | {"UCX_TLS": tls}
    alone, recorded = untraced(*command, env=env), traced(folder, *command, env=env)
    assert story(recorded.output) == story(alone)
    return recorded


@pytest.mark.skipif(platform.machine() != "x86_64", reason="steps a thread by x86's trap flag")
@pytest.mark.parametrize("version", VERSIONS)
def test_a_request_taken_back_at_the_worst_instruction(tmp_path, version):
    recorded = both_ways(tmp_path, version, "self", "stepped")
    assert reports(recorded.output, "message").got.tolist() == list(range(100, 108))
    ops = recorded.trace.ops
    assert tally(ops, "status", "nbytes") == {("ok", 8): 32}
    assert (ops.end_ns > ops.start_ns).all()


@pytest.mark.parametrize("version", [VERSIONS[0], VERSIONS[-1]])
def test_threads_that_reuse_free_and_cancel_requests(tmp_path, version):
    recorded = both_ways(tmp_path, version, "posix", "crowd")
    total = reports(recorded.output, "total").iloc[0]
    assert (total.arrived, total.called_back, total.cancelled) == (7200, 2400, 2400)
    ops = recorded.trace.ops
    assert tally(ops[ops.status == "ok"], "op", "nbytes") == {("tag_send", 8): 7200, ("tag_recv", 8): 7200}
    assert (len(ops), ops.end_ns.count(), len(recorded.trace.messages)) == (16800, 16800, 7200)


def test_open_mpi_receiving_on_many_threads(tmp_path):
    mpi = open_mpi_4()
    env = mpi.env | {"UCX_TLS": "self,posix"}
    recorded = traced(tmp_path, *mpi.mpirun(2), compile_mpi("mpi_threads.c"), env=env)
    assert recorded.output.count("sum 4950\n") == 6
    messages = recorded.trace.messages
    assert tally(messages[messages.nbytes == 8], "nbytes") == {(8,): 600}
    assert set(recorded.trace.ops.status) == {"ok"}
