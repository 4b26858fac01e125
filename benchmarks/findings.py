"""Whether findings can be believed: none in healthy runs, and a gain from changing what one names.

    findings.py healthy [RUNS]
    findings.py hpcc|dask|nixl [ROUNDS]

It needs the programs of .ci/setup.d, and two idle cores.
"""

import os
import re
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ucxlab.analysis.findings import for_reading
from ucxlab.units import format_time

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.mpi import open_mpi_4
from support.programs import QUICK_START, reports, traced, untraced
from support.ucx_builds import PROGRAMS, build, dask_environment, wheel_folder

MELT = "/usr/share/lammps/examples/melt/in.melt"
# A line each: a matrix of 600 in blocks of 80, on one row of two ranks.
HPCC_INPUT = "- - - 8 1 600 1 80 0 1 1 2 16.0 1 2 1 4 1 2 1 1 1 1 1 1 2 64 0 0 1 8 - 0 0 0 0"
YIELD = "OMPI_MCA_mpi_yield_when_idle"

Run = tuple[list[Any], dict[str, str]]


def healthy(runs: int) -> None:
    mpi, sizes = open_mpi_4(), [8, 512, 2000, 8000, 30_000, 300_000]
    programs: dict[str, Run] = {
        "LAMMPS melt": ([*mpi.mpirun(2), "lmp", "-log", "none", "-in", MELT], mpi.env | {YIELD: "0"})
    }
    for habit, version in (("stream", "1.13"), ("stream", "1.22"), ("pingpong", "1.22")):
        ucx = build(version)
        command = [ucx.compile("costly.c"), habit, 800, *sizes]
        programs[f"{habit}, UCX {version}"] = command, ucx.env | QUICK_START | {"UCX_TLS": "sm,self"}
    for name, run in programs.items():
        found = [findings(run) for _ in range(runs)]
        print(f"{name}: findings in {sum(map(bool, found))} of {runs} runs", flush=True)
        for lines in filter(None, found):
            print(*lines, sep="\n")


def findings(run: Run) -> list[str]:
    with tempfile.TemporaryDirectory() as folder:
        found = for_reading(traced(Path(folder), *run[0], env=run[1]).trace)
    return [f"  {row.kind}: {row.price}. {row.detail} {row.advice}" for row in found.itertuples()]


def hpcc() -> tuple[Run, Run]:
    Path("hpccinf.txt").write_text(HPCC_INPUT.replace(" ", "\n") + "\n")
    mpi = open_mpi_4()
    command = [*mpi.mpirun(2), "hpcc"]
    return (command, mpi.env | {YIELD: "1"}), (command, mpi.env | {YIELD: "0"})


def dask() -> tuple[Run, Run]:
    env = dask_environment()
    command = [sys.executable, PROGRAMS / "dask_shuffle.py", Path.cwd(), 8_000_000]
    return (command, env), (command, env | {"UCX_MM_ERROR_HANDLING": "y"})


def nixl() -> tuple[Run, Run]:
    env = {"PYTHONPATH": str(wheel_folder("nixl")), "UCX_MODULES": "cma", "UCX_TLS": "self,posix,cma,tcp"}
    command = [sys.executable, PROGRAMS / "nixl_transfer.py", 5]
    return ([*command, 8000, 512, "polled"], env), ([*command, 1, 8000 * 512, "polled"], env)


def time_ns(run: Run) -> float:
    """What the program timed itself, or else all of it."""
    began = time.monotonic_ns()
    output = untraced(*run[0], env=run[1])
    own = reports(output, "time") if re.search('(?m)^{"is": "time"', output) else None
    return time.monotonic_ns() - began if own is None else float(own["ns"].sum())


def cured(case: Callable[[], tuple[Run, Run]], rounds: int) -> None:
    runs = dict(zip(("as it is", "changed"), case(), strict=True))
    for name, run in runs.items():
        print(f"{name}:", *findings(run) or ["  no findings"], sep="\n", flush=True)
    timed = [[time_ns(run) for run in runs.values()] for _ in range(rounds)]
    for name, each in zip(runs, zip(*timed, strict=True), strict=False):
        print(
            f"{name}, untraced: {format_time(statistics.median(each))} ({', '.join(map(format_time, each))})"
        )


if __name__ == "__main__":
    if len(sys.argv) < 2 or sys.argv[1] not in ("healthy", "hpcc", "dask", "nixl"):
        sys.exit(__doc__)
    os.environ["UCX_NET_DEVICES"] = "lo"
    count = int(sys.argv[2]) if len(sys.argv) > 2 else None
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        if sys.argv[1] == "healthy":
            healthy(count or 10)
        else:
            cured({"hpcc": hpcc, "dask": dask, "nixl": nixl}[sys.argv[1]], count or 5)
