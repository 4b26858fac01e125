"""What tracing and reading cost. Each figure is the median of ratios within interleaved rounds of fresh processes.

overhead.py [loop|perftest|python|reading|scaling|start ...]. Run nothing beside it. Traces go to TMPDIR.
UCXX is compared if it can be imported, or if `.ci/setup.d/20-ucx-builds.sh` has installed it.
"""

import importlib.util
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from unittest import mock

import numpy as np
from programs import compile_loop, numbers, recording
from sweep_perftest import perftest_ns
from tabulate import tabulate

from ucxlab.native import probe
from ucxlab.units import format_time

HERE = Path(__file__).parent
UCXX = Path(os.environ.get("UCXLAB_TEST_TOOLS", Path.home() / ".cache" / "ucxlab-test-tools")) / "ucxx"
MESSAGES = 2_000_000
Row = tuple[str, str, str, str, str, str]


def interleave(rounds: int, **variants: Callable[[], float]) -> dict[str, np.ndarray]:
    order, results = random.Random(0), {name: [] for name in variants}
    for _ in range(rounds):
        for name in order.sample(list(variants), len(variants)):
            results[name].append(variants[name]())
    return {name: np.array(values) for name, values in results.items()}


def row(
    work: str, values: Sequence[float], target: float, against: str = "", unit: str = "x", least: bool = False
) -> Row:
    low, median, high = np.percentile(values, [25, 50, 75])
    met = median >= target if least else median <= target
    bound = f"{'≥' if least else '≤'} {target:g}{unit}"
    return work, against, f"{median:.2f}{unit}", f"{low:.2f} to {high:.2f}", bound, "met" if met else "MISSED"


def typical(name: str, ns: np.ndarray) -> str:
    return f"{name}, {format_time(statistics.median(ns))}"


def loop(folder: Path) -> Iterator[Row]:
    program, trace = compile_loop(folder), folder / "trace"
    ns = interleave(
        31,
        untraced=lambda: numbers(program, MESSAGES, env={})[0],
        idle=lambda: numbers(program, MESSAGES, env={"LD_PRELOAD": probe.PATH})[0],
        counts=lambda: numbers(program, MESSAGES, env=recording(folder / "counts", "counts"))[0],
        events=lambda: numbers(program, MESSAGES, env=recording(trace, "events"))[0],
    )
    against = typical("untraced", ns["untraced"])
    yield row("C loop, 8 B on self, events", ns["events"] / ns["untraced"], 3, against)
    yield row("the same, counts", ns["counts"] / ns["untraced"], 1.5, against)
    yield row("the same, not recording", ns["idle"] / ns["untraced"], 1.15, against)
    yield row(
        "trace size per message",
        [sum(file.stat().st_size for file in trace.iterdir()) / MESSAGES],
        128,
        unit=" B",
    )


def perftest(folder: Path) -> Iterator[Row]:
    def traced(*test: str | int) -> float:
        with mock.patch.dict(os.environ, recording(folder / "trace", "events")):
            return perftest_ns(*test)

    for work, test, target in [
        ("ucx_perftest tag_lat, posix, 8 B, events", ("tag_latency", "posix", 8, 200_000), 1.5),
        ("ucx_perftest tag_bw, cma, 1 MiB, events", ("tag_bandwidth", "cma", 1 << 20, 2000), 1.05),
        ("ucx_perftest tag_bw, tcp, 1 MiB, events", ("tag_bandwidth", "tcp", 1 << 20, 600), 1.05),
    ]:
        ns = interleave(
            21, untraced=lambda test=test: perftest_ns(*test), events=lambda test=test: traced(*test)
        )
        yield row(work, ns["events"] / ns["untraced"], target, typical("untraced", ns["untraced"]))


def python(folder: Path) -> Iterator[Row]:
    if not (UCXX.is_dir() or importlib.util.find_spec("ucxx")):
        print("UCXX is not installed, so the bindings are not compared.", file=sys.stderr)
        return

    def run(which: str) -> Callable[[], float]:
        env = {"PYTHONPATH": str(UCXX)} if which == "ucxx" and UCXX.is_dir() else {}
        return lambda: numbers(sys.executable, HERE / "python_loop.py", which, 200_000, env=env)[0]

    ns = interleave(11, ucxx=run("ucxx"), ucxlab=run("ucxlab"), traced=run("traced"))
    against = typical("UCXX", ns["ucxx"])
    yield row("Python loop, speed", ns["ucxx"] / ns["ucxlab"], 2, against, least=True)
    yield row("the same while tracing", ns["ucxx"] / ns["traced"], 1, against, least=True)


def reading(folder: Path) -> Iterator[Row]:
    program, trace, rounds = compile_loop(folder), folder / "trace", []
    for _ in range(7):
        (ns,) = numbers(program, MESSAGES, env=recording(trace, "events"))
        rounds.append([ns * MESSAGES, *numbers(sys.executable, HERE / "reading.py", trace, env={})])
    loop_ns, load_s, memory, messages_s, _ = np.array(rounds).T
    yield row("loading 2 million messages", load_s * 1e9 / loop_ns, 10, typical("the traced loop", loop_ns))
    yield row("its peak memory", memory, 3, "the frames")
    yield row(
        "loading and joining, per million messages", (load_s + messages_s) * 1e6 / MESSAGES, 10, unit=" s"
    )


def scaling(folder: Path) -> Iterator[Row]:
    program = compile_loop(folder)

    def case(name: str, processes: int, messages: int) -> Callable[[], float]:
        env = recording(folder / name, "events")
        for _ in range(processes):
            numbers(program, messages, env=env)

        def read() -> float:
            load_s, _, *rest = numbers(sys.executable, HERE / "reading.py", folder / name, "export", env={})
            return (load_s + sum(rest)) * 1e9

        return read

    for work, small, large in [
        ("load, messages and export at 10x the events", (1, MESSAGES // 10), (1, MESSAGES)),
        ("the same at 256 processes against 25", (25, 4000), (256, 4000)),
    ]:
        ns = interleave(5, small=case("small", *small), large=case("large", *large))
        yield row(work, ns["large"] / ns["small"], 12, typical("the small case", ns["small"]))


def start(folder: Path) -> Iterator[Row]:
    def seconds(*command: str | Path) -> float:
        began = time.perf_counter()
        subprocess.run(command, check=True, capture_output=True)
        return time.perf_counter() - began

    record = [sys.executable, "-m", "ucxlab", "record", "-o", folder / "trace", "--"]
    took = interleave(21, alone=lambda: seconds("true"), recorded=lambda: seconds(*record, "true"))
    yield row("ucxlab record -- true, added", took["recorded"] - took["alone"], 0.3, unit=" s")


def main() -> None:
    parts = {part.__name__: part for part in (loop, perftest, python, reading, scaling, start)}
    if unknown := set(sys.argv[1:]) - set(parts):
        raise SystemExit(f"No such part: {', '.join(unknown)}. There are {', '.join(parts)}.")
    rows = []
    for name in sys.argv[1:] or parts:
        print(f"measuring {name}", file=sys.stderr)
        with tempfile.TemporaryDirectory() as folder:
            rows += parts[name](Path(folder))
    print(
        tabulate(
            rows, ["work", "against", "median", "quartiles", "target", ""], "github", disable_numparse=True
        )
    )


if __name__ == "__main__":
    main()
