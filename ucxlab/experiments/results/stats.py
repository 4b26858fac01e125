"""Distribution-free intervals. A process is one observation: its own samples are not independent."""

import functools
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

LEVEL = 0.95
MUCH_CONTENTION = 0.2  # share of a run spent waiting for a core, above which its time is suspect
UNSTABLE_SPREAD = 0.2


class Interval(NamedTuple):
    estimate: float
    low: float
    high: float
    confidence: float


def median_interval(values: NDArray[np.float64]) -> Interval:
    """The narrowest pair of order statistics that reaches LEVEL, or else the extremes."""
    if len(values) < 2:
        return Interval(values[0] if len(values) else np.nan, np.nan, np.nan, np.nan)
    ordered = np.sort(values)
    trim, confidence = _trim(_signs(len(values)))
    return Interval(float(np.median(ordered)), ordered[trim], ordered[-1 - trim], confidence)


def ratio_interval(values: NDArray[np.float64], baseline: NDArray[np.float64]) -> Interval:
    """The ratio of the medians, in the interval that the Mann-Whitney test leaves for a common factor."""
    ratio = float(np.median(values) / np.median(baseline))
    if min(len(values), len(baseline)) < 2:
        return Interval(ratio, np.nan, np.nan, np.nan)
    ratios = np.sort(np.divide.outer(values, baseline), axis=None)
    trim, confidence = _rank_trim(len(values), len(baseline))
    return Interval(ratio, min(ratios[trim], ratio), max(ratios[-1 - trim], ratio), confidence)


def is_unstable(values: NDArray[np.float64]) -> bool:
    if len(values) < 2:
        return False
    low, middle, high = np.quantile(values, [0.25, 0.5, 0.75])
    return bool(high - low > UNSTABLE_SPREAD * middle)


@functools.cache
def _signs(n: int) -> tuple[float, ...]:
    """P(at most k of n values lie below the true median), for each k. scipy.stats is slow to import."""
    from scipy.special import bdtr

    return tuple(bdtr(np.arange(n), n, 0.5))


def _trim(tail: tuple[float, ...]) -> tuple[int, float]:
    trim = max(0, int(np.searchsorted(tail, (1 - LEVEL) / 2, side="right")) - 1)
    return trim, 1 - 2 * tail[trim]


@functools.cache
def _rank_trim(n: int, m: int) -> tuple[int, float]:
    """How many of the n * m pairwise ratios to drop at each end, and the confidence that leaves."""
    from bisect import bisect_right

    from scipy.stats import mannwhitneyu

    def p_value(wins: int) -> float:
        # Samples without ties in which the first wins exactly `wins` of the pairings.
        beaten = np.clip(wins - m * np.arange(n), 0, m)
        first = beaten - 0.5 + np.arange(n) / (4 * n)
        return float(
            mannwhitneyu(first, np.arange(m), method="exact" if n * m <= 400 else "asymptotic").pvalue
        )

    trim = max(0, bisect_right(range(n * m // 2), 1 - LEVEL, key=p_value) - 1)
    return trim, 1 - p_value(trim)
