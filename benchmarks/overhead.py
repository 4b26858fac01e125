"""What tracing and reading cost. Each figure is the median of ratios within interleaved rounds of fresh processes.

overhead.py [loop|stall|latency|bandwidth|ping_pong|lammps|python|reading|scaling|waits|start|large|zoom ...]
measures those parts, or all. Run nothing beside it. Traces go to TMPDIR.
UCXX is compared if it can be imported, or if `.ci/setup.d/20-ucx-builds.sh` has installed it.
"""

import functools
import importlib.util
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
from large import larger_than_memory
from mpi import lammps, ping_pong
from programs import compile_loop, numbers, only_clocks, recording
from rounds import Row, interleave, row, typical
from sweep_perftest import perftest_ns
from tabulate import tabulate
from waits import waits
from zoom import zoom

from ucxlab.native import probe

HERE = Path(__file__).parent
UCXX = Path(os.environ.get("UCXLAB_TEST_TOOLS", Path.home() / ".cache" / "ucxlab-test-tools")) / "ucxx"
MESSAGES = 2_000_000


def loop(folder: Path) -> Iterator[Row]:
    program = compile_loop(folder)

    def at(level: str, **options: Any) -> Callable[[], float]:
        trace = folder / (options.get("keep") or level)
        return lambda: numbers(program, MESSAGES, env=recording(trace, level, **options))[0]

    ns = interleave(
        18,
        untraced=lambda: numbers(program, MESSAGES, env={})[0],
        clocks=lambda: numbers(program, MESSAGES, "clocks", env={})[0],
        idle=lambda: numbers(program, MESSAGES, env={"LD_PRELOAD": probe.PATH})[0],
        last=at("events", max_bytes=2 << 20, keep="last"),
        **{level: at(level) for level in ("counts", "profile", "events")},
    )
    against, slowed = typical("untraced", ns["untraced"]), {name: ns[name] / ns["untraced"] for name in ns}
    size = sum(file.stat().st_size for file in (folder / "events").iterdir())
    yield row("trace size per 8 B message", [size / MESSAGES], 24, unit=" B")
    yield row("C loop, 8 B on self, events", slowed["events"], 3.5, against)
    yield row("the worst of nine such runs", slowed["events"].reshape(-1, 9).max(axis=1), 4.5, against)
    yield row("the floor: no probe, but its five clock reads", slowed["clocks"], None, against)
    yield row("the same loop, events, --keep last", slowed["last"], None, against)
    yield row("the same, profile", slowed["profile"], 1.7, against)
    yield row("the same, counts", slowed["counts"], 1.2, against)
    yield row("the same, not recording", slowed["idle"], 1.15, against)


def stall(folder: Path) -> Iterator[Row]:
    program = compile_loop(folder)
    ns = interleave(
        9,
        untraced=lambda: numbers(program, MESSAGES, "stalls", env={})[0],
        events=lambda: numbers(program, MESSAGES, "stalls", env=recording(folder / "trace", "events"))[0],
    )
    added, against = (ns["events"] - ns["untraced"]) / 1000, typical("untraced", ns["untraced"])
    yield row("stall added to one operation, 99.99th percentile", added, 100, against, unit=" µs")


def perftest(
    folder: Path, work: str, rounds: int, target: float, *test: str | int, floor: bool = False
) -> Iterator[Row]:
    def under(env: dict[str, str]) -> float:
        with mock.patch.dict(os.environ, env):
            return perftest_ns(*test)

    floors = {"clocks": functools.partial(under, only_clocks(folder))} if floor else {}
    ns = interleave(
        rounds,
        untraced=lambda: under({}),
        events=lambda: under(recording(folder / "trace", "events")),
        **floors,
    )
    against = typical("untraced", ns["untraced"])
    yield row(f"ucx_perftest {work}", ns["events"] / ns["untraced"], target, against)
    if floor:
        yield row("its floor: no probe, but its clock reads", ns["clocks"] / ns["untraced"], None, against)


def latency(folder: Path) -> Iterator[Row]:
    yield from perftest(
        folder, "tag_lat, posix, 8 B", 21, 1.5, "tag_latency", "posix", 8, 200_000, floor=True
    )


def bandwidth(folder: Path) -> Iterator[Row]:
    yield from perftest(folder, "tag_bw, cma, 1 MiB", 15, 1.05, "tag_bandwidth", "cma", 1 << 20, 2000)
    yield from perftest(folder, "tag_bw, tcp, 1 MiB", 11, 1.05, "tag_bandwidth", "tcp", 1 << 20, 300)


def python(folder: Path) -> Iterator[Row]:
    if not (UCXX.is_dir() or importlib.util.find_spec("ucxx")):
        print("UCXX is not installed, so the bindings are not compared.", file=sys.stderr)
        return

    def run(which: str) -> Callable[[], float]:
        env = {"PYTHONPATH": str(UCXX)} if which == "ucxx" and UCXX.is_dir() else {}
        return lambda: numbers(sys.executable, HERE / "python_loop.py", which, 200_000, env=env)[0]

    ns = interleave(5, ucxx=run("ucxx"), ucxlab=run("ucxlab"), traced=run("traced"))
    against = typical("UCXX", ns["ucxx"])
    yield row("Python loop, speed", ns["ucxx"] / ns["ucxlab"], 2, against, least=True)
    yield row("the same while tracing", ns["ucxx"] / ns["traced"], 1, against, least=True)


def reading(folder: Path) -> Iterator[Row]:
    program, trace, rounds = compile_loop(folder), folder / "trace", []
    for _ in range(3):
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
        ns = interleave(3, small=case("small", *small), large=case("large", *large))
        yield row(work, ns["large"] / ns["small"], 12, typical("the small case", ns["small"]))


def start(folder: Path) -> Iterator[Row]:
    def seconds(*command: str | Path) -> float:
        began = time.perf_counter()
        subprocess.run(command, check=True, capture_output=True)
        return time.perf_counter() - began

    record = [sys.executable, "-m", "ucxlab", "record", "-o", folder / "trace", "--"]
    took = interleave(11, alone=lambda: seconds("true"), recorded=lambda: seconds(*record, "true"))
    yield row("ucxlab record -- true, added", took["recorded"] - took["alone"], 0.3, unit=" s")


def main() -> None:
    in_order = loop, stall, latency, bandwidth, ping_pong, lammps, python, reading, scaling, waits, start
    parts = {part.__name__: part for part in in_order} | {"large": larger_than_memory, "zoom": zoom}
    if unknown := set(sys.argv[1:]) - set(parts):
        raise SystemExit(f"No such part: {', '.join(unknown)}. There are {', '.join(parts)}.")
    rows = []
    for name in sys.argv[1:] or parts:
        began = time.monotonic()
        with tempfile.TemporaryDirectory() as folder:
            rows += parts[name](Path(folder))
        print(f"{name} took {time.monotonic() - began:.0f} s", file=sys.stderr)
    print(
        tabulate(
            rows, ["work", "against", "median", "quartiles", "target", ""], "github", disable_numparse=True
        )
    )


if __name__ == "__main__":
    main()
