"""Interleaved rounds, and the rows of the table that they give."""

import random
import statistics
from collections.abc import Callable, Sequence

import numpy as np

from ucxlab.units import format_time

Row = tuple[str, str, str, str, str, str]


def interleave(rounds: int, **variants: Callable[[], float]) -> dict[str, np.ndarray]:
    order, results = random.Random(0), {name: [] for name in variants}
    for _ in range(rounds):
        for name in order.sample(list(variants), len(variants)):
            results[name].append(variants[name]())
    return {name: np.array(values) for name, values in results.items()}


def row(
    work: str,
    values: Sequence[float],
    target: float | None,
    against: str = "",
    unit: str = "x",
    least: bool = False,
) -> Row:
    low, median, high = np.percentile(values, [25, 50, 75])
    figures = work, against, f"{median:.2f}{unit}", f"{low:.2f} to {high:.2f}" if len(values) > 1 else ""
    if target is None:
        return (*figures, "", "")
    met = median >= target if least else median <= target
    bound = f"{'≥' if least else '≤'} {target:g}{unit}"
    return (*figures, bound, "met" if met else "MISSED")


def typical(name: str, ns: np.ndarray) -> str:
    return f"{name}, {format_time(statistics.median(ns))}"
