"""From stored passes to a row per repeat, and from those to a row per point."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ucxlab.errors import Error, suggest
from ucxlab.experiments.results import stats
from ucxlab.experiments.results.columns import COUNTS, FRAME, GROUP, OVERLAP, STATUSES, TIMES
from ucxlab.experiments.results.store import Pass, Passes
from ucxlab.experiments.spec.plan import TRACED
from ucxlab.experiments.spec.settings import meaning
from ucxlab.experiments.spec.sizes import parse_sizes
from ucxlab.experiments.spec.workloads import BUILTIN

_POINTS_FOR_DRIFT = 20
_OBSERVED = ("protocol", "carried_by", *COUNTS)
_DTYPES: dict[str, Any] = {
    **dict.fromkeys(("nbytes", "point", "repeat"), "int64"),
    **dict.fromkeys(("processes", "window", "iov", "iterations"), "Int64"),
    **dict.fromkeys(("ns_per_op", "bytes_per_s", *COUNTS, *TIMES, "contention", *GROUP, *OVERLAP), "float64"),
    **dict.fromkeys(("protocol", "carried_by"), "category"),
    "status": pd.CategoricalDtype(list(STATUSES)),
    "message": "string",
}


def _measured(meta: dict[str, Any]) -> list[str]:
    axes = meta["axes"]
    return [
        *FRAME,
        *(GROUP if "processes" in axes else ()),
        *(OVERLAP if "tag_overlap" in axes["workload"] else ()),
    ]


def row_of(record: Pass, meta: dict[str, Any], passes: Passes) -> dict[str, Any]:
    point = meta["points"][record["point"]]
    row = point | {name: record.get(name) for name in _measured(meta)}
    if record["status"] == "ok":
        traced = passes.get((record["point"], TRACED), {})
        row |= {name: traced.get(name) for name in _OBSERVED}
        if "message" in traced:
            row["message"] = f"The traced pass failed: {traced['message']}"
        if row["ns_per_op"] and not record.get("whole_run"):
            row["bytes_per_s"] = point["nbytes"] / row["ns_per_op"] * 1e9
            # An operation of a user's workload need not be a message.
            if "messages_per_s" in row and point["workload"] in BUILTIN:
                row["messages_per_s"] = 1e9 / row["ns_per_op"]
    return row


def frame_of(meta: dict[str, Any], passes: Passes) -> pd.DataFrame:
    rows = [row_of(passes[key], meta, passes) for key in sorted(passes) if key[1] != TRACED]
    labels = {axis: pd.CategoricalDtype(values) for axis, values in meta["axes"].items()}
    columns = {}
    for name in [*meta["axes"], *_measured(meta)]:
        dtype = _DTYPES[name] if name in _DTYPES else labels[name]
        columns[name] = pd.Series([row[name] for row in rows], dtype=dtype)
    return pd.DataFrame(columns)


def times_by_point(frame: pd.DataFrame) -> dict[Any, NDArray[np.float64]]:
    """The times of each point's good repeats."""
    good = frame[frame["status"] == "ok"]
    times = good["ns_per_op"].to_numpy(float)
    return {point: times[rows] for point, rows in good.groupby("point").indices.items()}


def summarize(frame: pd.DataFrame, axes: list[str]) -> pd.DataFrame:
    """A point's status is ok only if that of every repeat is; its figures come from those that are."""
    failed_first = frame.sort_values(["point", "status"], ascending=[True, False], kind="stable")
    summary = failed_first.drop_duplicates("point").set_index("point", drop=False)
    good = frame[frame["status"] == "ok"].groupby("point")
    summary[list(_OBSERVED)] = good[list(_OBSERVED)].first().reindex(summary.index)
    medians = ["ns_per_op", *TIMES, "contention"]
    medians += [name for name in ("round_ns", "compute_ns", "combined_ns") if name in frame]
    summary[medians] = good[medians].median().reindex(summary.index)
    summary["iterations"] = good["iterations"].median().round().astype("Int64")

    by_point = times_by_point(frame)
    times = [by_point.get(point, np.empty(0)) for point in summary.index]
    intervals = np.array([stats.median_interval(values) for values in times], float).reshape(-1, 4)
    # Where a repeat has no rate, because it timed a whole command, the summary has none either.
    scale = (summary["nbytes"] * 1e9).where(good["bytes_per_s"].count().reindex(summary.index) > 0)
    summary = summary.assign(
        repeats=np.array([len(values) for values in times], "int64"),
        ns_per_op_low=intervals[:, 1],
        ns_per_op_high=intervals[:, 2],
        bytes_per_s=scale / intervals[:, 0],
        bytes_per_s_low=scale / intervals[:, 2],
        bytes_per_s_high=scale / intervals[:, 1],
        confidence=intervals[:, 3],
        unstable=np.array([stats.is_unstable(values) for values in times], bool),
    )
    if "messages_per_s" in frame:
        second = pd.Series(1e9, summary.index).where(good["messages_per_s"].first().notna())
        for end, column in (("", 0), ("_low", 2), ("_high", 1)):
            summary[f"messages_per_s{end}"] = second / intervals[:, column]
        summary["processes_per_core"] = good["processes_per_core"].max()
    if "overlap" in frame:
        shares = {point: values.dropna().to_numpy() for point, values in good["overlap"]}
        ends = [stats.median_interval(shares.get(point, np.empty(0)))[:3] for point in summary.index]
        summary[["overlap", "overlap_low", "overlap_high"]] = np.array(ends, float).reshape(-1, 3)
    ranged = [name for name in ("ns_per_op", "bytes_per_s", "messages_per_s", "overlap") if name in frame]
    figures = [f"{name}{end}" for name in ranged for end in ("", "_low", "_high")]
    figures += [name for name in (*GROUP, *OVERLAP) if name in frame and name not in ranged]
    rest = [
        *_OBSERVED,
        *TIMES,
        "iterations",
        "contention",
        "repeats",
        "confidence",
        "unstable",
        "status",
        "message",
        "point",
    ]
    return summary[[*axes, *figures, *rest]].reset_index(drop=True)


def axis_name(name: str, axes: list[str]) -> str:
    by_lower = {axis.lower(): axis for axis in axes}
    plain = {"size": "nbytes"}.get(name.lower(), name.lower().removeprefix("ucx_"))
    if plain not in by_lower:
        raise Error(f"This sweep has no axis {name!r}.{suggest(name, axes)} It has {', '.join(axes)}.")
    return by_lower[plain]


def spellings(values: pd.Series, wanted: object) -> list[Any]:
    """The values of an axis that `wanted` stands for."""
    forms = {meaning(wanted).lower(), str(wanted).lower()}  # True is a setting's y, and a parameter's true
    return [value for value in values.dropna().unique() if meaning(value).lower() in forms]


def matching(frame: pd.DataFrame, axes: list[str], where: Mapping[str, Any]) -> pd.Series:
    """Which rows have all these axis values, in any spelling. None matches an axis left unset."""
    mask = pd.Series(True, index=frame.index)
    for name, wanted in where.items():
        values = frame[axis_name(name, axes)]
        if wanted is None:
            mask &= values.isna()
            continue
        if not (found := spellings(values, wanted)):
            known = ", ".join(map(str, values.dropna().unique()))
            raise Error(f"No point has {name} = {wanted!r}. That axis has: {known or 'no results yet'}.")
        mask &= values.isin(found)
    return mask


def select(
    rows: pd.DataFrame, frame: pd.DataFrame, axes: list[str], where: Mapping[str, Any]
) -> pd.DataFrame:
    """Those of `rows` that have, on each axis, one of the values given. `frame` says which values exist."""
    for given, value in where.items():
        name = axis_name(given, axes)
        column = frame[name]
        wanted = list(value) if pd.api.types.is_list_like(value) else [value]
        if name == "nbytes":
            # A range need not have been measured at every size.
            wanted = [size for size in parse_sizes(value) if (column == size).any()] or wanted
        kept = [each for one in wanted for each in column[matching(frame, axes, {name: one})].unique()]
        rows = rows[rows[name].isin(kept)]
    return rows


def detoured(summary: pd.DataFrame) -> pd.Series:
    """Points labelled with one transport, not with a list or an alias, and carried by another."""
    asked, carrier = summary["transport"].astype(str), summary["carried_by"].astype(str)
    return summary["carried_by"].notna() & (asked != carrier) & asked.isin([*carrier, "cma", "knem"])


def drift(frame: pd.DataFrame) -> float:
    """The typical point's time in the slowest round over that in the fastest. Null for too few points."""
    good = frame[frame["status"] == "ok"]
    rounds = (good["ns_per_op"] / good.groupby("point")["ns_per_op"].transform("median")).groupby(
        good["repeat"]
    )
    typical = rounds.median()[rounds.count() >= _POINTS_FOR_DRIFT]
    return float(typical.max() / typical.min())


def oversubscribed(summary: pd.DataFrame) -> pd.Series:
    """Points whose processes had to share cores, in a sweep with a `processes` axis."""
    return summary.reindex(columns=["processes_per_core"])["processes_per_core"] > 1


def groups(frame: pd.DataFrame, by: list[str]) -> Iterator[pd.DataFrame]:
    """An axis that does not apply is null, and those rows form groups too."""
    return (group for _, group in frame.groupby(by, dropna=False, observed=True, sort=False))
