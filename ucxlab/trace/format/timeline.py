"""From the probes' counter readings to nanoseconds since the trace began."""

import copy
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from ucxlab.trace.format._columns import ffi, lib

# Each reading of the two clocks is off by some tens of nanoseconds, so near ones would only add noise.
_KNOT_SPACING_NS = 10**9
_FAR = float(1 << 52)
# A reading further than this from the line through the others was torn or damaged. NTP slews by 0.05% at most.
_OUTLIER_SHARE, _OUTLIER_NS = 0.002, 20_000


class Readings(NamedTuple):
    """A process's readings of its counter and of CLOCK_MONOTONIC, each a pair of ticks and nanoseconds."""

    counter: tuple[str, ...]  # equal for processes that share one
    wall_ns: int  # at `start`
    start: tuple[int, int]
    later: Sequence[tuple[int, int]]


class Clock:
    """One host's counter. All its processes share this one map, so their events keep their true order."""

    def __init__(self, number: int, readings: Sequence[Readings], origin_wall_ns: int) -> None:
        self.number = number
        first = min(readings, key=lambda each: each.start[0])
        self._zero, zero_ns = first.start
        pairs = np.array(
            sorted(
                {
                    (ticks - self._zero, ns - zero_ns)
                    for each in readings
                    for ticks, ns in (each.start, *each.later)
                }
            ),
            float,
        )
        ticks, ns = pairs[(pairs > 0).all(axis=1)].T
        rate = _weighted_median(ns / ticks, np.arange(1, len(ticks) + 1)) if len(ticks) else 1.0
        knots = [(0.0, 0.0)]
        for knot in zip(ticks, ns, strict=True):
            if (
                abs(knot[1] - knot[0] * rate) > knot[1] * _OUTLIER_SHARE + _OUTLIER_NS
                or knot[1] <= knots[-1][1]
            ):
                continue
            if len(knots) > 1 and knots[-1][1] - knots[-2][1] < _KNOT_SPACING_NS:
                knots.pop()
            knots.append(knot)
        if len(knots) > 2 and knots[-1][1] - knots[-2][1] < _KNOT_SPACING_NS:
            del knots[-2]
        self.ns_per_tick = knots[-1][1] / knots[-1][0] if len(knots) > 1 else rate
        knots.append((knots[-1][0] + _FAR, knots[-1][1] + _FAR * self.ns_per_tick))
        self._ticks, self._ns = np.array(knots).T.copy()
        self.origin_wall_ns = origin_wall_ns
        self._begins_ns = min(max(first.wall_ns - origin_wall_ns, 0), 1 << 61)

    def shifted(self, offset_ns: int) -> Self:
        clock = copy.copy(self)
        clock._begins_ns += offset_ns
        clock.origin_wall_ns -= offset_ns
        return clock

    def ns(self, ticks: np.ndarray) -> np.ndarray:
        if not len(ticks):
            return np.zeros(0, np.int64)
        if len(self._ticks) <= 3:
            counts = ffi.from_buffer("uint64_t[]", np.require(ticks, np.uint64, ["C", "A"]))
            result = np.empty(len(ticks), np.int64)
            to = ffi.from_buffer("int64_t[]", result)
            lib.scale(counts, len(ticks), self._zero, self.ns_per_tick, self._begins_ns, to)
            return result
        elapsed = (ticks - np.uint64(self._zero)).view(np.int64).astype(float)
        result = np.interp(elapsed, self._ticks, self._ns).clip(0, float(1 << 61)).astype(np.int64)
        result += self._begins_ns
        return result

    def ticks(self, ns: float) -> float:
        return self._zero + float(np.interp(ns - self._begins_ns, self._ns, self._ticks))


def _weighted_median(values: np.ndarray, weights: np.ndarray) -> float:
    order = np.argsort(values)
    return float(values[order][np.searchsorted(np.cumsum(weights[order]), weights.sum() / 2)])


def clocks_of(readings: Sequence[Readings]) -> list[Clock]:
    """Each process's clock. Hosts are lined up by their wall clocks, which the messages later correct."""
    sharing: dict[tuple[str, ...], list[Readings]] = defaultdict(list)
    for each in readings:
        sharing[each.counter].append(each)
    origin = min(each.wall_ns for each in readings)
    clocks = {counter: Clock(number, sharing[counter], origin) for number, counter in enumerate(sharing)}
    return [clocks[each.counter] for each in readings]
