from pathlib import Path

from support import run
from support.programs import QUICK_START, tally, traced
from support.ucx_builds import build

from ucxlab.native import probe

SOURCE = Path(__file__).with_name("hazards.c")


def test_keepalive_is_not_taken_for_rkey_ptr(tmp_path):
    ucx = build()
    env = ucx.env | QUICK_START | {"UCX_TLS": "self,posix", "UCX_MM_ERROR_HANDLING": "y"}
    trace = traced(tmp_path, ucx.compile(SOURCE), "keepalive", env=env).trace
    assert tally(trace.segments, "nbytes") == {(1 << 19,): 64}


def test_fork_beside_a_thread_that_registers_memory(tmp_path):
    ucx = build()
    env = ucx.env | QUICK_START | {"UCX_TLS": "self,posix,cma,tcp", "LD_PRELOAD": probe.PATH}
    run(ucx.compile(SOURCE), "fork", f"{tmp_path}/", env=env)
    assert len(list(tmp_path.iterdir())) == 1
