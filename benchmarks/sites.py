"""What stacks, Python's sites and regions cost, from interleaved rounds."""

import statistics
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from programs import compile_loop, numbers, recording

ROUNDS = 5
PYTHON_LOOP = Path(__file__).with_name("python_loop.py")
REGIONS = """
import timeit, ucxlab
with ucxlab.Context(features=["tag"]):
    print(timeit.timeit("with halo: pass", globals={"halo": ucxlab.region("halo")}, number=50_000) * 1e9 / 50_000)
"""


def main(folder: Path) -> None:
    c, python = [compile_loop(folder), 1_000_000], [sys.executable, PYTHON_LOOP, "ucxlab", 50_000]
    cases = {
        "C, a send and a receive": (c, {"untraced": None, "traced": 0, "--stacks 8": 8}),
        "Python, a send and a receive": (python, {"untraced": None, "traced": 0, "--stacks 8": 8}),
        "Python, an empty region": ([sys.executable, "-c", REGIONS], {"untraced": None, "traced": 0}),
    }
    took = defaultdict(list)
    for _ in range(ROUNDS):
        for case, (command, ways) in cases.items():
            for way, depth in ways.items():
                traced = recording(folder / "trace", "events") | {"UCXLAB_RECORD_STACKS": str(depth)}
                took[case, way] += numbers(*command, env={} if depth is None else traced)
    for (case, way), times in took.items():
        ratios = (each / plain for each, plain in zip(times, took[case, "untraced"], strict=True))
        print(f"{case:30} {way:12} {statistics.median(times):6.0f} ns {statistics.median(ratios):5.2f}x")


with tempfile.TemporaryDirectory() as scratch:
    main(Path(scratch))
