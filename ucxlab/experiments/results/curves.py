"""Time against size: where two curves cross, and the line through each protocol's range."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from ucxlab.experiments.results import stats, tables
from ucxlab.experiments.results.comparison import verdict

_CROSSOVER = ("axis", "faster_below", "faster_above", "nbytes", "low_nbytes", "high_nbytes")
_FIT = ("protocol", "first_byte", "last_byte", "points", "latency_ns", "bytes_per_s", "worst_error")


def crossovers(frame: pd.DataFrame, axes: list[str], by: list[str]) -> pd.DataFrame:
    """For each two curves that differ in one axis of `by`, the sizes where the faster one changes."""
    times = tables.times_by_point(frame)
    points = frame[frame["point"].isin(times)].drop_duplicates("point")
    series = [axis for axis in axes if axis != "nbytes"]
    rows = []
    for axis in by:
        rest = [other for other in series if other != axis]
        for family in tables.groups(points, rest):
            curves = {
                "default" if curve[axis].isna().all() else str(curve[axis].iloc[0]): dict(
                    zip(curve["nbytes"], map(times.get, curve["point"]), strict=True)
                )
                for curve in tables.groups(family, [axis])
            }
            labels = {other: family[other].iloc[0] for other in rest}
            for pair in itertools.combinations(curves, 2):
                for first_wins, *sizes in _crossings(curves[pair[0]], curves[pair[1]]):
                    order = pair if first_wins else pair[::-1]
                    rows.append(labels | dict(zip(_CROSSOVER, (axis, *order, *sizes), strict=True)))
    return _typed(rows, frame, series, _CROSSOVER)


def _crossings(first: dict[int, Any], second: dict[int, Any]) -> Iterator[tuple[bool, int, int, int]]:
    """Only a difference beyond the noise counts, so two curves that lie together never cross."""
    ratios = {size: stats.ratio_interval(first[size], second[size]) for size in sorted(first.keys() & second)}
    clear = [
        (size, said) for size, ratio in ratios.items() if (said := verdict(ratio)) in ("faster", "slower")
    ]
    for (low, before), (high, after) in itertools.pairwise(clear):
        if before != after:
            below, above = np.abs(np.log([ratios[low].estimate, ratios[high].estimate]))
            share = below / (below + above)
            yield before == "faster", round(max(low, 1) ** (1 - share) * high**share), low, high


def fit(summary: pd.DataFrame, axes: list[str]) -> pd.DataFrame:
    """`ns_per_op = latency_ns + nbytes / bytes_per_s` over each run of sizes that one protocol served."""
    series = [axis for axis in axes if axis != "nbytes"]
    rows = []
    for curve in tables.groups(summary[summary["ns_per_op"].notna()].sort_values("point"), series):
        labels = {axis: curve[axis].iloc[0] for axis in series}
        codes = curve["protocol"].astype("category").cat.codes
        for _, run in curve.groupby((codes != codes.shift()).cumsum()):
            sizes = run["nbytes"].to_numpy()
            line = _line(sizes.astype(float), run["ns_per_op"].to_numpy(float))
            values = (run["protocol"].iloc[0], sizes[0], sizes[-1], len(run), *line)
            rows.append(labels | dict(zip(_FIT, values, strict=True)))
    return _typed(rows, summary, [*series, "protocol"], _FIT[1:])


def _line(sizes: np.ndarray, times: np.ndarray) -> tuple[float, float, float]:
    """Least relative error, or the largest size would decide alone. A term that the data lack is null."""
    from scipy.optimize import nnls

    if len(sizes) < 2:
        return np.nan, np.nan, np.nan
    (latency, per_byte), _ = nnls(np.column_stack([1 / times, sizes / times]), np.ones(len(times)))
    error = np.abs((latency + per_byte * sizes) / times - 1).max()
    shows = per_byte * (sizes[-1] - sizes[0]) > 0.1 * times[-1]
    return latency or np.nan, 1e9 / per_byte if shows else np.nan, error


def _typed(rows: list[dict[str, Any]], like: pd.DataFrame, labels: list[str], more: tuple[str, ...]) -> Any:
    result = pd.DataFrame(rows, columns=[*labels, *more])
    for name in labels:
        values = [None if pd.isna(value := row.get(name)) else value for row in rows]
        result[name] = pd.Series(values, dtype=like[name].dtype)
    return result
