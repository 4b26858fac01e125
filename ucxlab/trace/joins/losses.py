"""The frame `losses`: what a run's files lack, in words that name no host or path, so that exports can keep them."""

import re
from collections.abc import Iterator

import pandas as pd

from ucxlab.trace.format.run import Run
from ucxlab.trace.joins.columns import frame
from ucxlab.units import format_time

_Row = tuple[int | None, str, str]
_TO_THE_END = 1 << 62


def losses(run: Run) -> pd.DataFrame:
    return _of_rows([*_part(len(run.selected), len(run.processes), run.window), *_of_files(run)])


def of_part(
    whole: pd.DataFrame, chosen: set[int], present: int, window: tuple[int, int] | None
) -> pd.DataFrame:
    """The losses of some processes and a span of time, out of a trace that has `present` processes."""
    kept = whole[whole["process"].isna() | whole["process"].isin(chosen)]
    return _of_rows([*_part(len(chosen), present, window), *kept.itertuples(index=False, name=None)])


def of_filtered(whole: pd.DataFrame, filters: list[str]) -> pd.DataFrame:
    part = (None, "part", f"This is a part: only what passed the filters on {', '.join(filters)}.")
    return _of_rows([part, *whole.itertuples(index=False, name=None)])


def _of_rows(rows: list[_Row]) -> pd.DataFrame:
    return frame(
        "losses", {name: [row[at] for row in rows] for at, name in enumerate(("process", "kind", "detail"))}
    )


def _part(chosen: int, present: int, window: tuple[int, int] | None) -> Iterator[_Row]:
    limits = [f"{chosen:,} of {present:,} processes"] if chosen < present else []
    if window and window != (0, _TO_THE_END):
        end = "the end" if window[1] == _TO_THE_END else format_time(window[1])
        limits.append(f"events from {format_time(window[0])} to {end}")
    if limits:
        yield None, "part", f"This is a part: only {', and '.join(limits)}."


def _of_files(run: Run) -> Iterator[_Row]:
    for path, reason in run.unreadable:
        rank = re.match(r"\w+-r(\d+)-", path.name)
        name = f"rank {rank[1]}'s file" if rank else "a process's file"
        yield None, "unreadable", f"Left out: {reason.replace(str(path), name)}"
    chosen = {number: run.processes[number] for number in sorted(run.selected)}
    for number, each in chosen.items():
        if each.damage:
            yield number, "damaged", f"Process {number}: its file {each.damage}."
    for number, each in chosen.items():
        if each.dropped and each.kept_from_ns is not None and each.dropped_from_ns is None:
            yield (
                number,
                "dropped",
                f"Process {number}: {each.dropped:,} events before {format_time(each.kept_from_ns)} were "
                f"overwritten, because {each.drop_cause}. Operations that were still open are kept.",
            )
        elif each.dropped:
            since = "" if each.dropped_from_ns is None else f" from {format_time(each.dropped_from_ns)} on"
            yield (
                number,
                "dropped",
                f"Process {number}: {each.dropped:,} events went unrecorded{since}, because {each.drop_cause}. "
                + (
                    "Of the later ones, only those still open are kept"
                    if each.keeps_open
                    else "A hang after that would not show"
                )
                + ("; `counts` is still exact." if each.counts_exact else "."),
            )
