"""Zooms the timeline of a trace of ten million messages in JupyterLab, from the whole run to a few packets and back.

A zoom is timed in the browser: from the wheel's event until the frame after the one that drew the kernel's answer.
"""

import argparse
import contextlib
import random
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from large import command, record
from rounds import Row, row
from tabulate import tabulate

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

MESSAGES, ROUNDS, TARGET_MS = 10_000_000, 5, 200
# A turn of the wheel that zooms by a factor of three, and the least time that is zoomed to.
_TURN, _FACTOR, _DEEPEST_NS = 190, 3, 500
_WATCH = """root => {
    window.redrawn = new Promise(resolve => root.addEventListener("wheel", event => {
        const watcher = new MutationObserver(() => {
            if (root.getAttribute("aria-busy") !== "false") return;
            watcher.disconnect();
            requestAnimationFrame(() => resolve(performance.now() - event.timeStamp));
        });
        watcher.observe(root, {attributeFilter: ["aria-busy"]});
    }, {once: true, capture: true}));
}"""


@contextlib.contextmanager
def opened(folder: Path, trace: Path) -> Iterator[tuple[object, float, int]]:
    """The timeline, the seconds from running the cell to its first picture, and the kernel's peak resident bytes."""
    from support.browser import browser_page, jupyter_lab
    from support.timeline import Driver, open_notebook

    cells = (
        f"import ucxlab\nucxlab.load({str(trace.absolute())!r}).timeline()",
        "print(next(line for line in open('/proc/self/status') if 'VmHWM' in line))",
    )
    with jupyter_lab(folder, folder / "home") as address, browser_page(1600, 1200) as page:
        run = open_notebook(page, address, folder / "zoom.ipynb", *cells)
        cell, began = run(0), time.perf_counter()
        cell.locator(".ucxlab-timeline").wait_for(timeout=3_600_000)
        timeline, seconds = Driver(cell), time.perf_counter() - began
        peak = int(run(1).locator(".jp-OutputArea").get_by_text("VmHWM").inner_text().split()[1]) << 10
        yield timeline, seconds, peak


def span_ns(timeline) -> float:
    number, unit = timeline.status.inner_text().split()[:2]
    return float(number) * {"ns": 1, "µs": 1e3, "ms": 1e6, "s": 1e9}[unit]


def zooms(timeline, rounds: int = ROUNDS) -> dict[int, list[float]]:
    """Milliseconds by depth. Each round goes in and out again at random places."""
    places, found = random.Random(0), {}
    timeline.press("0")
    deepest = int(np.log(span_ns(timeline) / _DEEPEST_NS) / np.log(_FACTOR))
    for _ in range(rounds):
        for turn, depths in ((-_TURN, range(1, deepest + 1)), (_TURN, range(deepest - 1, -1, -1))):
            for depth in depths:
                before = span_ns(timeline)
                timeline.root.evaluate(_WATCH)
                timeline.wheel(places.uniform(0.2, 0.8), turn)
                found.setdefault(depth, []).append(timeline.page.evaluate("window.redrawn"))
                assert abs(np.log(span_ns(timeline) / before)) > 1, timeline.status.inner_text()
    return found


def rows_of(by_depth: dict[int, list[float]], name: str) -> Iterator[Row]:
    every = np.concatenate(list(by_depth.values()))
    yield row(f"a zoom of the timeline, {name}", every, TARGET_MS, unit=" ms")
    yield row(
        f"the slowest of its {len(by_depth)} depths",
        max(by_depth.values(), key=np.median),
        TARGET_MS,
        unit=" ms",
    )
    yield row(f"the slowest of all {len(every)} zooms", [every.max()], TARGET_MS, unit=" ms")


def zoom(folder: Path, messages: int = MESSAGES, trace: Path | None = None) -> Iterator[Row]:
    name = trace.name if trace else f"{messages:,} messages"
    if trace is None:
        record(trace := folder / "trace", messages)
    command("index", trace)
    with opened(folder, trace) as (timeline, seconds, peak):
        yield from rows_of(zooms(timeline), name)
    yield row("its first picture, once the trace is indexed", [seconds], None, unit=" s")
    yield row("the kernel's peak memory", [peak / 2**30], None, unit=" GiB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--messages", type=int, default=MESSAGES)
    parser.add_argument("--trace", type=Path, metavar="DIR", help="zoom this trace instead of the C loop's")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        rows = list(zoom(Path(scratch), options.messages, options.trace))
    print(tabulate(rows, ["work", "against", "median", "quartiles", "target", ""], "github"))
