"""Run times on tcp as predicted from a trace on shared memory, against untraced runs on tcp.

    prediction.py [ROUNDS [PROGRAM ...]]

It needs the Debian packages of .ci/setup.d, and two idle cores.
"""

import contextlib
import functools
import os
import re
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np

import ucxlab
from ucxlab.experiments import SweepWarning
from ucxlab.units import format_time

sys.path.insert(0, str(Path(__file__).absolute().parents[1] / "tests"))
from support.mpi import open_mpi_4
from support.programs import QUICK_START

HERE = Path(__file__).absolute().parent
MELT = Path("/usr/share/lammps/examples/melt/in.melt")
SIZES = [8, 256, "2k", "4k", "8k", "32k", "256k", "1M"]
TARGET = 0.15
PROGRAMS = {
    "ping-pong, 8 B, 20 µs of work": "./turns 8 2500 20",
    "ping-pong, 64 KiB, 50 µs of work": "./turns 65536 500 50",
    "ping-pong, 1 MiB, 200 µs of work": "./turns 1048576 100 200",
    "LAMMPS melt, 4,000 atoms": f"lmp -log none -in {MELT}",
    "LAMMPS melt, 500 atoms": "lmp -log none -in small.melt",
    "Meep, a waveguide": "meep waveguide.ctl",
    "Python turns, 8 B, 20 µs of work": "turns.py 8 2500 20",
    "Python turns, 1 MiB, 200 µs of work": "turns.py 1048576 60 200",
}
WAVEGUIDE = """
(set! geometry-lattice (make lattice (size 8 4 no-size)))
(set! geometry (list (make block (center 0 0) (size infinity 1 infinity) (material (make dielectric (epsilon 12))))))
(set! sources (list (make source (src (make continuous-src (frequency 0.15))) (component Ez) (center -3 0))))
(set! pml-layers (list (make pml (thickness 1))))
(set! resolution 10)
(run-until 50)
"""


def prepare() -> None:
    subprocess.run(["mpicc", "-O2", HERE / "turns.c", "-o", "turns"], check=True)
    subprocess.run(["mpicc", "-O2", "-shared", "-fPIC", HERE / "mpi_span.c", "-o", "span.so"], check=True)
    small = MELT.read_text().replace("0 10 0 10 0 10", "0 5 0 5 0 5")
    Path("small.melt").write_text(re.sub(r"(?m)^run.*", "run 1000", small))
    Path("waveguide.ctl").write_text(WAVEGUIDE)


def run(words: list[str], transport: str) -> float:
    """The span that the program reports, if it does."""
    env = os.environ | open_mpi_4().env | {"UCX_TLS": f"self,{transport}", "UCX_NET_DEVICES": "lo"}
    env |= {"OMP_NUM_THREADS": "1", "OMPI_MCA_mpi_yield_when_idle": "0", **QUICK_START}
    done = subprocess.run(
        words, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=60
    )
    if done.returncode:
        sys.exit(f"{' '.join(words)} failed. Has .ci/setup.d been run?\n{done.stderr}")
    return max(map(float, re.findall(r"span_ns=(\d+)", done.stderr)), default=np.nan)


@functools.cache
def curves(ucx: str) -> ucxlab.Results:
    workloads = ["tag_latency", "tag_bandwidth", "tag_bibandwidth"]
    with warnings.catch_warnings(action="ignore", category=SweepWarning):
        return ucxlab.sweep(workloads, "tcp", SIZES, duration="10ms", ucx=ucx)


def one_round(command: str) -> tuple[float, float, float]:
    """Without start-up and shut-down: as traced, as predicted, and as measured."""
    recorder = [sys.executable, "-m", "ucxlab", "record", "-o", "trace", "--overwrite", "--"]
    program, *arguments = command.split()
    if program.endswith(".py"):
        words = [sys.executable, str(HERE / program), *arguments]
        traced, measured = run([*recorder, *words], "sm"), run(words, "tcp")
        prediction = ucxlab.load("trace").predict(curves("default"))
        return traced, traced + prediction.total_ns - prediction.traced_ns, measured
    mpirun = ["mpirun", "-n", "2"]
    run([*recorder, *mpirun, program, *arguments], "sm")
    measured = run([*mpirun, "-x", f"LD_PRELOAD={Path('span.so').absolute()}", program, *arguments], "tcp")
    prediction = ucxlab.load("trace").predict(curves("/usr"))
    return prediction.traced_working_ns, prediction.working_ns, measured


def main(rounds: int, wanted: list[str]) -> None:
    prepare()
    chosen = [name for name in PROGRAMS if not wanted or any(part.lower() in name.lower() for part in wanted)]
    times = np.array([[one_round(PROGRAMS[name]) for name in chosen] for _ in range(rounds)])
    print("| program | traced on shared memory | predicted | measured on tcp | error | in single rounds | |")
    print("| --- | --- | --- | --- | --- | --- | --- |")
    for name, own in zip(chosen, times.swapaxes(0, 1), strict=True):
        medians, errors = np.median(own, axis=0), own[:, 1] / own[:, 2] - 1
        error = medians[1] / medians[2] - 1
        print(
            f"| {name} | {' | '.join(map(format_time, medians))} | {error:+.0%} | "
            f"{errors.min():+.0%} to {errors.max():+.0%} | {'met' if abs(error) <= TARGET else 'MISSED'} |"
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        main(int(sys.argv[1]) if sys.argv[1:] else 5, sys.argv[2:])
