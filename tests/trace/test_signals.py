"""Nothing that is done to its trace file ends a program, and its own signals work as they would untraced."""

import signal
import subprocess
from pathlib import Path

import pytest
from support import flight, run_python
from support.programs import QUICK_START
from support.ucx_builds import build

ENDS = {"default": (-signal.SIGBUS, "survived\n"), "handled": (42, "survived\n"), "blocked": (0, "")}


@pytest.mark.parametrize("keep", ["first", "last"])
@pytest.mark.parametrize("harm", ["empty", "cut", "remove", "limit", "ones", "noise"])
@pytest.mark.parametrize("setup", ENDS)
def test_a_program_outlives_its_trace_file(tmp_path, setup, harm, keep):
    program = build().compile(Path(__file__).with_name("signals.c"))
    env = flight.environment(tmp_path, max_bytes=192 << 10, keep=keep) | {"UCX_HANDLE_ERRORS": "none"}
    done = subprocess.run(
        [program, setup, harm], env=env, cwd=tmp_path, capture_output=True, text=True, timeout=60
    )
    assert (done.returncode, done.stdout) == ENDS[setup], done.stderr


@pytest.mark.parametrize("version", ["1.13", "1.22"])
def test_the_handler_of_ucx_gets_the_programs_fault_and_not_the_probes(tmp_path, version):
    ucx = build(version)
    program = ucx.compile(Path(__file__).with_name("signals.c"))
    env = flight.environment(tmp_path, max_bytes=192 << 10) | ucx.env | {"UCX_HANDLE_ERRORS": "bt"}
    done = subprocess.run(
        [program, "default", "empty"], env=env, cwd=tmp_path, capture_output=True, text=True, timeout=60
    )
    assert (done.returncode, done.stdout) == ENDS["default"], done.stderr
    assert done.stderr.count(f"Caught signal {signal.SIGBUS:d}") == 1


def test_python_outlives_its_trace_file_and_records_again(tmp_path):
    code = """
import faulthandler, os, sys, ucxlab
faulthandler.enable()
worker = ucxlab.Context({"TLS": "self"}).worker()
ep = worker.connect(worker.address)
for harmed in (True, False):
    with ucxlab.record() as trace:
        for turn in range(500):
            if harmed and turn == 100:
                os.truncate(*trace.path.glob("*.ucxtrace"), 0)
            ep.tag_send(bytes(8)).wait()
            worker.tag_recv(bytearray(8)).wait()
print(len(trace.messages))
"""
    assert run_python(code, env=QUICK_START).stdout == "500\n"
