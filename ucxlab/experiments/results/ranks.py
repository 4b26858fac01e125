"""Who is fastest at each size, and who cannot be told apart from it."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ucxlab.errors import Error
from ucxlab.experiments.results import stats, tables
from ucxlab.experiments.results.comparison import VERDICTS, verdict
from ucxlab.experiments.spec.transports import ALONE

# With UCX's settings, these are ways to do a job. Any other axis, such as a count of processes, changes the job.
_CHOICES = ("run", "transport", "method", "ucx", "window", "buffers", "iov", "memory")
_NAMED_BY_VALUE = ("run", "transport", "method")
_FIGURES = (
    "ns_per_op",
    "bytes_per_s",
    "runner_up_ns",
    "speedup",
    "speedup_low",
    "speedup_high",
    "confidence",
)

Point = dict[Any, Any]  # a row of a summary


class Rival(NamedTuple):
    point: Point
    ratio: stats.Interval  # its time over the fastest's
    verdict: str  # as `compare` gives it, with the fastest as the baseline


class Contest(NamedTuple):
    """Points that do the same job, from the lowest median up."""

    best: Point
    rivals: list[Rival]

    @property
    def tied(self) -> list[Rival]:
        return [rival for rival in self.rivals if rival.verdict != "slower"]


def choices(axes: list[str], by: str | Iterable[str] | None = None) -> list[str]:
    """The axes along which points compete."""
    if by is None:
        return [axis for axis in axes if axis in _CHOICES or axis.isupper()]
    names = list(by) if pd.api.types.is_list_like(by) else [by]
    wanted = {tables.axis_name(str(name), axes) for name in names}
    if not wanted or "nbytes" in wanted:
        raise Error(f"Cannot choose by {by!r}. Name an axis other than the size, as in by='transport'.")
    return [axis for axis in axes if axis in wanted]


def name(point: Mapping[Any, Any], axes: list[str], unset: str = "defaults") -> str:
    given = [axis for axis in axes if pd.notna(point[axis])]
    return ", ".join(f"{point[a]}" if a in _NAMED_BY_VALUE else f"{a}={point[a]}" for a in given) or unset


def contests(summary: pd.DataFrame, frame: pd.DataFrame, job: list[str]) -> Iterator[Contest]:
    """One for each combination of the axes `job`. `frame` has the repeats of the summary's points."""
    times = tables.times_by_point(frame)
    order = [*(axis for axis in job if axis != "nbytes"), "nbytes"]
    for rows in tables.groups(summary[summary["ns_per_op"].notna()].sort_values(order, kind="stable"), job):
        # Within one process there is less to do.
        alone = rows["transport"].isin(ALONE)
        rows = rows if alone.all() else rows[~alone]
        best, *rest = rows.sort_values("ns_per_op", kind="stable").to_dict("records")
        ratios = [stats.ratio_interval(times[each["point"]], times[best["point"]]) for each in rest]
        yield Contest(best, [Rival(each, r, verdict(r)) for each, r in zip(rest, ratios, strict=True)])


def fastest(summary: pd.DataFrame, frame: pd.DataFrame, axes: list[str], by: list[str]) -> pd.DataFrame:
    job = [axis for axis in axes if axis not in by]
    named = [axis for axis in by if summary[axis].nunique(dropna=False) > 1] or by[:1]
    rows = [_row(contest, named) for contest in contests(summary, frame, job)]
    columns = ["fastest", *_FIGURES[:2], "runner_up", *_FIGURES[2:], "verdict", "tied", "point"]
    found = pd.DataFrame(rows, columns=columns).astype(
        {
            **dict.fromkeys(_FIGURES, "float64"),
            **dict.fromkeys(("fastest", "runner_up"), "category"),
            "verdict": pd.CategoricalDtype(list(VERDICTS)),
            "tied": object,
            "point": "int64",
        }
    )
    winners = summary.set_index("point").loc[found["point"], axes].reset_index(drop=True)
    return pd.concat([winners, found], axis=1)


def _row(contest: Contest, named: list[str]) -> dict[str, Any]:
    row = {column: contest.best[column] for column in ("ns_per_op", "bytes_per_s", "point")}
    row |= {"fastest": name(contest.best, named), "tied": [name(each.point, named) for each in contest.tied]}
    if not contest.rivals:
        return row | dict.fromkeys(_FIGURES[2:], np.nan)
    second = contest.rivals[0]
    row |= {"runner_up": name(second.point, named), "runner_up_ns": second.point["ns_per_op"]}
    row |= dict(zip(_FIGURES[3:], second.ratio, strict=True))
    return row | {"verdict": next((each.verdict for each in contest.tied), "faster")}
