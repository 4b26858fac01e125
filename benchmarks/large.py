"""Indexes, explains and exports a trace of the C loop that is too large for memory, and one a tenth as long.

Each step is the command itself in a fresh process. The floor is decoding the trace and encoding the export.
Traces go to TMPDIR, which needs 40 bytes for each message.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

from programs import compile_loop, numbers, recording
from rounds import Row, row
from tabulate import tabulate

MESSAGES = 100_000_000
_GROUPS_SAMPLED = 8


class Step(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_bytes: int
    said: str


class Measured(NamedTuple):
    steps: dict[str, Step]
    nbytes: dict[str, int]  # on disk
    floor: dict[str, float]  # seconds of CPU

    @property
    def seconds(self) -> float:
        return sum(step.seconds for step in self.steps.values())


def record(trace: Path, messages: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        numbers(compile_loop(Path(folder)), messages, env=recording(trace, "events", max_bytes=1 << 40))


def command(*words: object) -> Step:
    began = time.perf_counter()
    with subprocess.Popen(
        [sys.executable, "-m", "ucxlab", *map(str, words)], stdout=subprocess.PIPE
    ) as child:
        said = child.stdout.read().decode()
        _, status, usage = os.wait4(child.pid, 0)
    assert status == 0, said
    return Step(time.perf_counter() - began, usage.ru_utime + usage.ru_stime, usage.ru_maxrss << 10, said)


def floor(trace: Path, out: Path) -> dict[str, float]:
    """Seconds of CPU for work that no way of joining avoids, scaled up from a sample."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    from ucxlab.formats.dataset.tables import parquet_writer
    from ucxlab.trace.format.run import Run
    from ucxlab.trace.index import plan

    run = Run(trace)
    cuts = plan.cuts(run)
    span, encoding = cuts[len(cuts) // 2 - 1 :][:2], 0.0
    ops = len(run.between(*span).ops)
    decoding = (
        min(timeit.repeat(lambda: run.between(*span), timer=time.process_time, repeat=3, number=1)) / ops
    )
    for path in out.glob("*/process-*.parquet"):
        file = pq.ParquetFile(path)
        table = file.read_row_groups(range(min(file.num_row_groups, _GROUPS_SAMPLED)))
        began = time.process_time()
        with parquet_writer(pa.BufferOutputStream(), table.schema) as writer:
            for batch in table.to_batches():
                writer.write_batch(batch)
        encoding += (time.process_time() - began) * file.metadata.num_rows / len(table)
        decoding *= file.metadata.num_rows if path.parent.name == "ops" else 1
    return {"decoding the trace": decoding, "Arrow's encoding of the export": encoding}


def measure(folder: Path, messages: int) -> Measured:
    trace, out = folder / "trace", folder / "out"
    record(trace, messages)
    steps = {
        "index": command("index", trace),
        "explain": command("explain", trace),
        "export": command("export", trace, "-o", out),
    }
    assert f"{messages:,} of {messages:,} sends paired" in steps["explain"].said
    exported = json.loads((out / "dataset.json").read_text())["frames"]["messages"]["files"]
    assert sum(file["rows"] for file in exported) == messages
    files = {
        "trace": trace.glob("*.ucxtrace"),
        "index": trace.rglob("*.parquet"),
        "export": out.rglob("*.parquet"),
    }
    nbytes = {name: sum(file.stat().st_size for file in each) for name, each in files.items()}
    # A child's peak starts from its parent's size, so this process must stay small.
    with ProcessPoolExecutor(1) as other:
        measured = Measured(steps, nbytes, other.submit(floor, trace, out).result())
    shutil.rmtree(trace)
    shutil.rmtree(out)
    return measured


def larger_than_memory(folder: Path, messages: int = MESSAGES, tenth: bool = True) -> Iterator[Row]:
    found, millions = measure(folder, messages), messages / 1e6
    work = f"{messages:,} messages indexed, explained and exported, per million"
    yield row(work, [found.seconds / millions], 1, unit=" s")
    for name, step in found.steps.items():
        costs = f"{step.cpu_seconds / millions:.2f} s of CPU, {step.peak_bytes / 2**30:.2f} GiB at most"
        yield row(f"of which `ucxlab {name}`", [step.seconds / millions], None, costs, " s")
    for name, took in found.floor.items():
        yield row(f"floor, in CPU per million: {name}", [took / millions], None, unit=" s")
    yield row(
        "their peak memory", [max(step.peak_bytes for step in found.steps.values()) / 2**30], 2, unit=" GiB"
    )
    for name, nbytes in found.nbytes.items():
        yield row(f"size of the {name} per message", [nbytes / messages], None, unit=" B")
    if tenth:
        small = measure(folder, messages // 10).seconds
        yield row("their time", [found.seconds / small], 12, f"a tenth of the messages, {small:.0f} s")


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
