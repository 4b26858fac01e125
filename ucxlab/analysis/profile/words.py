"""A profile in words, the same for a terminal and a page."""

from collections.abc import Callable
from typing import Any, NamedTuple

import pandas as pd

from ucxlab.analysis import crowds
from ucxlab.analysis.waits import STATES
from ucxlab.analysis.waits.split import STATE_COLUMNS
from ucxlab.units import format_size, format_time

_TITLES = {
    "site": "Time in communication, by place in the program, summed over processes",
    "name": "Time in communication, by call",
    "region": "Time in communication, by region",
    "process": "Each process's time inside and outside communication",
}
_ESTIMATES = "~ marks an estimate: for operations outside MPI, the time that they were open. Calls and bytes are exact."


class Words(NamedTuple):
    title: str
    texts: pd.DataFrame  # its columns are the headings
    numbers: list[str]  # those of them that hold numbers
    left_out: int
    notes: list[str]


def _each(values: pd.Series, word: Callable[[Any], str] = str) -> pd.Series:
    texts = [None if pd.isna(each) else word(each) for each in values.astype(object)]
    return pd.Series(texts, values.index, object)


def worded(profile: pd.DataFrame, by: str, most: int = 0) -> Words:
    """The `most` costliest rows, or all for 0. Columns that hold nothing are left out."""
    setup = profile["setup_ns"].sum()
    notes = [f"Init and finalize took {format_time(setup)} more."] if setup and by != "process" else []
    if by in ("site", "name"):
        profile = profile[(profile["setup_ns"] == 0) | (profile["time_ns"] > 0)]
    if by == "process" and 0 < most < len(profile):
        notes.append(crowds.in_words(profile))
        odd = crowds.distances(profile["outside_ns"], profile["total_ns"]).index[: (most + 1) // 2]
        profile = pd.concat([profile.loc[odd], profile.drop(odd)])
    rows = profile.head(most or len(profile))
    if by == "process" and len(rows) == len(profile):
        rows = rows.sort_values("process")
    numbers = _times(rows, by) | {
        "calls": _each(rows["calls"], "{:,}".format),
        "bytes": _each(rows["nbytes"], format_size),
    }
    labels = {"mostly": _main_state(rows), **{name: _each(rows[name]) for name in ("protocol", "transport")}}
    if by == "region":
        labels["region"] = _each(rows["region"].astype("string").fillna("(none)"))
    elif by != "process":
        labels["call"] = _each(rows["name"])
    if by == "site":
        labels["where"] = _each(rows["where"] + (" ← " + rows["callers"]).fillna(""))
    texts = pd.DataFrame(numbers | labels).dropna(axis="columns", how="all")
    notes += [_ESTIMATES] * bool(rows["estimated"].any())
    return Words(_TITLES[by], texts, list(numbers), len(profile) - len(rows), notes)


def _times(rows: pd.DataFrame, by: str) -> dict[str, pd.Series]:
    about = _each(rows["estimated"], lambda estimated: "~" * estimated)
    if by != "process":
        return {
            **({"length": _each(rows["total_ns"], format_time)} if by == "region" else {}),
            "time": about + _each(rows["time_ns"], format_time),
            "of run": _each(rows["share"], "{:.1%}".format),
        }
    seen = (rows["total_ns"] - rows["unseen_ns"]).clip(lower=1)
    return {
        "process": _each(rows["process"]),
        "rank": _each(rows["rank"]),
        "run": _each(rows["total_ns"], format_time),
        "init, finalize": _each(rows["setup_ns"].where(rows["setup_ns"] > 0), format_time),
        "not seen": _each(rows["unseen_ns"].where(rows["unseen_ns"] > 0), format_time),
        "outside": about + _each(rows["outside_ns"], format_time),
        "inside": about + _each(rows["inside_ns"], format_time),
        "of run": _each(rows["inside_ns"] / seen, "{:.1%}".format),
    }


def _main_state(rows: pd.DataFrame) -> pd.Series:
    times = rows[STATE_COLUMNS].to_numpy("int64", na_value=0)
    texts = [f"{STATES[row.argmax()]} {row.max() / row.sum():.0%}" if row.any() else None for row in times]
    return pd.Series(texts, rows.index, object)
