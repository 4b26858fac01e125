"""Indexes, explains and exports a trace of the C loop that is too large for memory, and one a tenth as long.

Each step is the command itself in a fresh process. Traces go to TMPDIR, which needs 40 bytes for each message.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from programs import compile_loop, numbers, recording
from rounds import Row, row
from tabulate import tabulate

MESSAGES = 100_000_000


def record(trace: Path, messages: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        numbers(compile_loop(Path(folder)), messages, env=recording(trace, "events", max_bytes=1 << 40))


def command(*words: object) -> tuple[float, int, str]:
    """Its seconds, its peak resident bytes, and what it printed."""
    began = time.perf_counter()
    with subprocess.Popen(
        [sys.executable, "-m", "ucxlab", *map(str, words)], stdout=subprocess.PIPE
    ) as child:
        said = child.stdout.read().decode()
        _, status, usage = os.wait4(child.pid, 0)
    assert status == 0, said
    return time.perf_counter() - began, usage.ru_maxrss << 10, said


def measure(folder: Path, messages: int) -> tuple[dict[str, float], int, int]:
    """The seconds of each step, the greatest peak, and the bytes of the index."""
    trace, out = folder / "trace", folder / "out"
    record(trace, messages)
    steps = {
        "index": command("index", trace),
        "explain": command("explain", trace),
        "export": command("export", trace, "-o", out),
    }
    assert f"{messages:,} of {messages:,} sends paired" in steps["explain"][2]
    exported = json.loads((out / "dataset.json").read_text())["frames"]["messages"]["files"]
    assert sum(file["rows"] for file in exported) == messages
    nbytes = sum(file.stat().st_size for file in trace.rglob("*.parquet"))
    shutil.rmtree(trace)
    shutil.rmtree(out)
    return {name: step[0] for name, step in steps.items()}, max(step[1] for step in steps.values()), nbytes


def larger_than_memory(folder: Path, messages: int = MESSAGES, tenth: bool = True) -> Iterator[Row]:
    seconds, peak, nbytes = measure(folder, messages)
    total, millions = sum(seconds.values()), messages / 1e6
    yield row(
        f"{messages:,} messages indexed, explained and exported, per million",
        [total / millions],
        1,
        unit=" s",
    )
    for name, took in seconds.items():
        yield row(f"of which `ucxlab {name}`", [took / millions], None, unit=" s")
    yield row("their peak memory", [peak / 2**30], 2, unit=" GiB")
    yield row("size of the index per message", [nbytes / messages], None, unit=" B")
    if tenth:
        small = sum(measure(folder, messages // 10)[0].values())
        yield row("their time", [total / small], 12, f"a tenth of the messages, {small:.0f} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--messages", type=int, default=MESSAGES)
    parser.add_argument("--no-tenth", action="store_true")
    parser.add_argument("--record-only", type=Path, metavar="DIR", help="only leave the trace there")
    options = parser.parse_args()
    if options.record_only:
        record(options.record_only, options.messages)
    else:
        with tempfile.TemporaryDirectory() as scratch:
            rows = list(larger_than_memory(Path(scratch), options.messages, not options.no_tenth))
        print(tabulate(rows, ["work", "against", "median", "quartiles", "target", ""], "github"))
