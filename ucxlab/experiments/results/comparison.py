"""Ratios between points, and whether they exceed the noise."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ucxlab.errors import Error
from ucxlab.experiments.results import stats, tables
from ucxlab.experiments.spec.settings import meaning

VERDICTS = ("faster", "slower", "within noise", "too few repeats")
_ALWAYS = ("workload", "transport", "nbytes")
_LEAST_CONFIDENCE = 0.899  # what three repeats against three can reach


def verdict(ratio: stats.Interval) -> str:
    if not ratio.confidence >= _LEAST_CONFIDENCE:
        return "too few repeats"
    return "faster" if ratio.high < 1 else "slower" if ratio.low > 1 else "within noise"


def against_points(frame: pd.DataFrame, axes: list[str], baseline: object) -> pd.DataFrame:
    """Each point against the one that differs from it only in having the baseline's axis values."""
    where = baseline if isinstance(baseline, Mapping) else {_axis_with(frame, axes, baseline): baseline}
    is_baseline = tables.matching(frame, axes, where)
    fixed = {tables.axis_name(name, axes) for name in where}
    if "run" in fixed:
        # Runs may differ in a setting that neither varies, as the sweeps of `against_sweep` may.
        fixed |= {a for a in axes if a not in _ALWAYS and frame[a][is_baseline].nunique(dropna=False) == 1}
    return _compare(frame[~is_baseline], axes, frame[is_baseline], [a for a in axes if a not in fixed])


def against_sweep(
    frame: pd.DataFrame, axes: list[str], other: pd.DataFrame, others: list[str]
) -> pd.DataFrame:
    """Each point against its like in another sweep. An axis with one value in that sweep need not match."""
    varying = [axis for axis in others if other[axis].nunique() > 1]
    if extra := [axis for axis in varying if axis not in axes]:
        raise Error(
            f"The baseline varies {', '.join(extra)} and this sweep does not. Compare like with like."
        )
    table = _compare(frame, axes, other, [axis for axis in axes if axis in (*_ALWAYS, *varying)])
    if table.empty and len(frame):
        raise Error(
            "The two sweeps have no good point with the same workload, transport and size to compare."
        )
    return table


def _axis_with(frame: pd.DataFrame, axes: list[str], value: object) -> str:
    found = [axis for axis in axes if tables.spellings(frame[axis], value)]
    if len(found) != 1:
        problem = f"is a value of {' and '.join(found)}" if found else "is not a value of any axis"
        raise Error(f"The baseline {value!r} {problem}. Name the axis too, as in {{'transport': 'posix'}}.")
    return found[0]


def _keyed(frame: pd.DataFrame, on: list[str]) -> list[tuple[Any, tuple[Any, ...], NDArray[np.float64]]]:
    times = tables.times_by_point(frame)
    firsts = frame[frame["point"].isin(times)].drop_duplicates("point")
    keys = firsts[on].astype(object).itertuples(index=False) if on else [()] * len(firsts)
    return [
        (label, tuple(None if pd.isna(value) else meaning(value) for value in key), times[point])
        for label, point, key in zip(firsts.index, firsts["point"], keys, strict=True)
    ]


def _compare(frame: pd.DataFrame, axes: list[str], baseline: pd.DataFrame, on: list[str]) -> pd.DataFrame:
    references = {key: times for _, key, times in _keyed(baseline, on)}
    pairs = [(label, times, references[key]) for label, key, times in _keyed(frame, on) if key in references]
    ratios = [stats.ratio_interval(times, reference) for _, times, reference in pairs]
    ratio, low, high, confidence = np.array(ratios, float).reshape(-1, 4).T
    return (
        frame.loc[[label for label, _, _ in pairs], axes]
        .reset_index(drop=True)
        .assign(
            ns_per_op=np.array([np.median(times) for _, times, _ in pairs], float),
            baseline_ns=np.array([np.median(reference) for _, _, reference in pairs], float),
            ratio=ratio,
            ratio_low=low,
            ratio_high=high,
            speedup=1 / ratio,
            speedup_low=1 / high,
            speedup_high=1 / low,
            confidence=confidence,
            verdict=pd.Categorical([verdict(each) for each in ratios], VERDICTS),
        )
    )
