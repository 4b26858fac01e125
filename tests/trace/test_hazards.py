from pathlib import Path

from support import run
from support.programs import QUICK_START, rows, tally, traced
from support.ucx_builds import build

from ucxlab.native import probe

SOURCE = Path(__file__).with_name("hazards.c")


def test_keepalive_is_not_taken_for_rkey_ptr(tmp_path):
    ucx = build()
    env = ucx.env | QUICK_START | {"UCX_TLS": "self,posix", "UCX_MM_ERROR_HANDLING": "y"}
    trace = traced(tmp_path, ucx.compile(SOURCE), "keepalive", env=env).trace
    assert tally(trace.segments, "nbytes") == {(1 << 19,): 64}


def test_a_receive_that_fails_has_still_taken_a_message(tmp_path):
    ucx = build()
    env = ucx.env | QUICK_START | {"UCX_TLS": "tcp", "UCX_RNDV_THRESH": "1k"}
    trace = traced(tmp_path, ucx.compile(SOURCE), "lost", env=env).trace
    assert rows(trace.messages, "send_op", "recv_op") == [(3, 4), (5, 6), (7, 8)]


def test_fork_beside_a_thread_that_registers_memory(tmp_path):
    ucx = build()
    env = ucx.env | QUICK_START | {"UCX_TLS": "self,posix,cma,tcp", "LD_PRELOAD": probe.PATH}
    run(ucx.compile(SOURCE), "fork", f"{tmp_path}/", env=env)
    assert len(list(tmp_path.iterdir())) == 1
