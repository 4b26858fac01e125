"""What many ranks cost: the report of a generated trace, and one rank's recording in a folder full of others."""

import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from pathlib import Path

from many_ranks import generate
from programs import compile_loop

UCXLAB = [sys.executable, "-m", "ucxlab"]
ROUNDS = 5


def seconds(*command: object, **variables: str) -> tuple[float, float]:
    """By the wall clock, and of CPU."""
    before = time.perf_counter(), sum(os.times()[2:4])
    subprocess.run(list(map(str, command)), env=os.environ | variables, check=True, capture_output=True)
    return time.perf_counter() - before[0], sum(os.times()[2:4]) - before[1]


def report(scratch: Path, ranks: int) -> None:
    folder, page = scratch / f"generated-{ranks}", scratch / "report.html"
    generate(folder, ranks)
    wall, cpu = seconds(*UCXLAB, "report", folder, "-o", page)
    print(
        f"report of {ranks:6,} ranks: {wall:5.1f} s, {cpu:5.1f} s of CPU, {page.stat().st_size / 1e6:.2f} MB"
    )
    shutil.rmtree(folder)


def recording(scratch: Path) -> None:
    """Empty files stand for those of the other ranks."""
    program, log = [compile_loop(scratch), 1], scratch / "strace.log"

    def record(size: int, rank: int, *before: object) -> float:
        job = {"OMPI_COMM_WORLD_RANK": str(rank), "OMPI_COMM_WORLD_SIZE": str(size)}
        return seconds(
            *before, *UCXLAB, "record", "-o", scratch / f"job-{size}", "--overwrite", *program, **job
        )[0]

    sizes, took = (8, 16384), defaultdict(list)
    for size in sizes:
        record(size, 0)
        first = next((scratch / f"job-{size}").glob("*.ucxtrace"))
        for rank in range(ROUNDS + 2, size):
            first.with_name(first.name.replace("-r0", f"-r{rank}")).touch()
    for rank in range(1, ROUNDS + 1):
        for size in sizes:
            took[size].append(record(size, rank))
    for size in sizes:
        record(size, ROUNDS + 1, "strace", "-f", "-y", "-e", "trace=%file,%desc", "-o", log)
        lines = (
            line for line in log.read_text().splitlines() if f"job-{size}" in line and "execve" not in line
        )
        calls = Counter(found[1] for line in lines if (found := re.match(r"\d+ +(\w+)\(", line)))
        print(
            f"a rank of {size:6,}: {statistics.median(took[size]) * 1e3:4.0f} ms, {calls.total()} calls on the "
            f"folder and its files, {calls['getdents64']} of them listings"
        )


with tempfile.TemporaryDirectory() as temporary:
    for each in sys.argv[1:] or ["recording", "1024", "4096"]:
        if each == "recording":
            recording(Path(temporary))
        else:
            report(Path(temporary), int(each))
