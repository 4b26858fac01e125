"""Warm-up, calibration, and the figures that one timed run gives."""

import array
import base64
import math
import zlib
from collections.abc import Iterator, Sequence
from typing import Any

TRACED_ITERATIONS = 10
LEAST_ITERATIONS = 10
USUAL_WINDOW = 32
_WARM_UP_SHARE = 0.25
_MOST_SAMPLES = 100_000  # of one pass, so that they fit in a message
_AMPLE_NS = 1e9  # a run this long needs no least number of iterations


class Calibration:
    """Finds how many iterations fill the job's duration. Given the same times, all sides agree."""

    def __init__(self, job: dict[str, Any], least: int, most: int) -> None:
        self._duration_ns = job["duration"] * 1e9
        self._fixed = job["iterations"]
        self._traced = job["traced"]
        self._least, self._most = least, max(least, most)
        self._elapsed_ns = 0.0
        self.iteration_ns = math.inf

    def warm_up(self) -> Iterator[int]:
        """Sizes of batches to run, each followed by `note`. The first pays for the connection."""
        yield 2
        count, left_ns = 2, self._duration_ns * _WARM_UP_SHARE
        while True:
            yield count
            # A batch that lost the core looks slow, so trust the fastest.
            self.iteration_ns = min(self.iteration_ns, self._elapsed_ns / count)
            left_ns -= self._elapsed_ns
            if self._traced or left_ns < 2 * self.iteration_ns or count == self._most:
                return
            count = min(count * 16, math.ceil(left_ns / self.iteration_ns), self._most)

    def note(self, elapsed_ns: float) -> None:
        self._elapsed_ns = max(elapsed_ns, 1)

    @property
    def iterations(self) -> int:
        if self._traced:
            return TRACED_ITERATIONS
        least = min(self._least, math.ceil(_AMPLE_NS / self.iteration_ns))
        return self._fixed or min(max(round(self._duration_ns / self.iteration_ns), least), self._most)


def packed_samples(stamps: Sequence[int], ns_per_step: float) -> str:
    """The steps between consecutive `stamps`, in nanoseconds, as text for a message."""
    steps = map(int.__sub__, stamps[1 : _MOST_SAMPLES + 1], stamps)
    times = array.array("d", (step * ns_per_step for step in steps))
    return base64.b64encode(zlib.compress(times, 1)).decode()


def unpacked_samples(text: str) -> "array.array[float]":
    return array.array("d", zlib.decompress(base64.b64decode(text)))


def percentiles(stamps: Sequence[int], ns_per_step: float) -> dict[str, float]:
    """Of the steps between consecutive `stamps`, by nearest rank."""
    steps = sorted(map(int.__sub__, stamps[1:], stamps))
    return {
        f"p{rank}_ns": steps[math.ceil(len(steps) * rank / 100) - 1] * ns_per_step for rank in (50, 90, 99)
    }
