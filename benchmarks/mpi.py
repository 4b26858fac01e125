"""What recording MPI's calls, their sites and all of UCX's events costs, beside EZTrace, which sees only MPI.

These are parts of overhead.py. They need two idle cores and Debian's Open MPI, and compare what else is installed.
"""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from programs import only_clocks, recording
from rounds import Row, interleave, row, typical

MESSAGES = 500_000
MELT = Path("/usr/share/lammps/examples/melt/in.melt")
ON_UCX = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_pml": "ucx",
    "OMPI_MCA_btl": "self",
    "OMPI_MCA_pml_ucx_tls": "any",
    "OMPI_MCA_pml_ucx_devices": "any",
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "OMPI_MCA_mpi_yield_when_idle": "0",
    "UCX_TLS": "self,posix,cma",
}


def two_ranks(*command: object, env: dict[str, str] | None = None) -> str:
    launcher = ["mpirun", "--use-hwthread-cpus", "--bind-to", "hwthread", "-n", "2"]
    words, variables = [*launcher, *map(str, command)], os.environ | ON_UCX | (env or {})
    return subprocess.run(
        words, env=variables, capture_output=True, text=True, check=True, timeout=120
    ).stdout


def bytes_in(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def ping_pong(folder: Path) -> Iterator[Row]:
    if not shutil.which("mpicc"):
        print("Open MPI is not installed, so MPI is not measured: see .ci/setup.d.", file=sys.stderr)
        return
    program, ours, theirs = folder / "ping_pong", folder / "ours", folder / "theirs"
    subprocess.run(["mpicc", "-O2", "-g", Path(__file__).with_name("ping_pong.c"), "-o", program], check=True)

    def ns(*tool: object, env: dict[str, str] | None = None) -> float:
        return float(re.findall(r"(?m)^[\d.]+$", two_ranks(*tool, program, MESSAGES, env=env))[0])

    def with_eztrace() -> float:
        shutil.rmtree(theirs, ignore_errors=True)
        return ns("eztrace", "-o", theirs, "-t", "openmpi")

    peers = {"eztrace": with_eztrace} if shutil.which("eztrace") else {}
    clocks = only_clocks(folder)
    times = interleave(
        11, plain=ns, clocks=lambda: ns(env=clocks), ours=lambda: ns(env=recording(ours, "events")), **peers
    )
    against = typical("untraced", times["plain"])
    yield row(
        "the floor of MPI's ping-pong: no probe, but its clock reads",
        times["clocks"] / times["plain"],
        None,
        against,
    )
    yield row("MPI ping-pong, 8 B", times["ours"] / times["plain"], 1.7, against)
    if peers:
        yield row("  the same", times["ours"] / times["eztrace"], 1, typical("EZTrace", times["eztrace"]))
        sizes = f"EZTrace, {bytes_in(theirs) / MESSAGES:.1f} B; ours, {bytes_in(ours) / MESSAGES:.1f} B"
        yield row("  bytes per message", [bytes_in(ours) / bytes_in(theirs)], 0.5, sizes)


def lammps(folder: Path) -> Iterator[Row]:
    def ns(env: dict[str, str] | None = None) -> float:
        output = two_ranks("lmp", "-log", "none", "-in", MELT, env=env)
        return float(re.findall(r"Loop time of (\S+)", output)[0]) * 1e9

    if shutil.which("lmp") and MELT.exists():
        times = interleave(15, plain=ns, ours=lambda: ns(recording(folder / "ours", "events")))
        yield row("LAMMPS, melt", times["ours"] / times["plain"], 1.03, typical("untraced", times["plain"]))
