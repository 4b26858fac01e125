"""What `waits` and the critical path add to loading and joining a trace, and how that grows.

A part of overhead.py. `waits.py DIR` prints one measurement: the nanoseconds of the joins, and of the rest.
"""

import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from mpi import ON_UCX
from programs import compile_loop, numbers, recording
from rounds import Row, row, typical

import ucxlab.analysis.waits
import ucxlab.api.opening
import ucxlab.trace.joins.frames

MESSAGES = 500_000
JOINED = ("ops", "transfers", "messages", "calls", "requests")


def measure(folder: str) -> None:
    began = time.perf_counter_ns()
    trace = ucxlab.load(folder)
    for name in JOINED:
        trace.frame(name)
    joined = time.perf_counter_ns()
    assert len(trace.waits) > 0 and len(trace.critical_path()) > 0
    print(joined - began, time.perf_counter_ns() - joined)


def recorders(folder: Path) -> Iterator[tuple[str, Callable[[int, dict[str, str]], object]]]:
    def with_mpi(name: str, ranks: int) -> Callable[[int, dict[str, str]], object]:
        subprocess.run(
            ["mpicc", "-O2", Path(__file__).with_name(f"{name}.c"), "-o", folder / name], check=True
        )
        words = ["mpirun", "--oversubscribe", "--bind-to", "none", "-n", str(ranks), folder / name]
        sharing = os.environ | ON_UCX | {"OMPI_MCA_mpi_yield_when_idle": "1"}
        return lambda count, env: subprocess.run(
            [*words, str(count)], env=sharing | env, stdout=subprocess.DEVNULL, check=True, timeout=120
        )

    loop = compile_loop(folder)
    yield "C loop", lambda count, env: numbers(loop, count, env=env)
    if shutil.which("mpicc"):
        yield "MPI ping-pong", with_mpi("ping_pong", 2)
        yield "MPI ring of 4", with_mpi("ring", 4)


def waits(folder: Path) -> Iterator[Row]:
    for name, record in recorders(folder):
        traces = {folder / "small": MESSAGES // 10, folder / "large": MESSAGES}
        for trace, count in traces.items():
            record(count, recording(trace, "events"))
        times = [[numbers(sys.executable, __file__, each, env={}) for each in traces] for _ in range(3)]
        (_, small), (joins, large) = np.transpose(times, (1, 2, 0))
        yield row(f"waits and critical path, {name}", large / joins, 1, typical("the joins", joins))
        yield row("  at 10x the messages", large / small, 12, typical("the small case", small))


if __name__ == "__main__":
    measure(sys.argv[1])
