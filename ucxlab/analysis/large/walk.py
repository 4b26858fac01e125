"""Goes through a large trace's spans from the last to the first.

Backwards, because only the end of a wait shows what it was for, and because the critical path is found so.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from ucxlab.analysis.large.excerpts import Excerpts
from ucxlab.analysis.waits.account import Account, account
from ucxlab.analysis.waits.arrays import COLLECTIVE, UNKNOWN, among
from ucxlab.analysis.waits.obstacles import Rows
from ucxlab.analysis.waits.path import ACTIVITIES, steps_of
from ucxlab.trace.format.table import NONE, nones, pick, rows_where
from ucxlab.trace.frames import TraceFrames
from ucxlab.trace.index.build import one_ahead, progress


@dataclass
class Visit:
    """`trace` is an excerpt whose waits are those of its own span."""

    trace: TraceFrames
    number: int
    is_last: bool
    later_step: pd.DataFrame | None  # where the critical path enters the next span

    @cached_property
    def path(self) -> pd.DataFrame:
        known, (start, end) = account(self.trace), self.trace.own
        steps = steps_of(known) if self.later_step is None else _back_from(known, self.later_step, end)
        steps, since, until = _within(steps, steps["end_ns"].to_numpy(), start, end)
        return _with(steps, start_ns=since, end_ns=until)


def _back_from(known: Account, later: pd.DataFrame, time: int) -> pd.DataFrame:
    facts, step = known.facts, later.iloc[0]
    lanes = np.flatnonzero((facts.process == step["process"]) & (facts.thread == step["thread"]))
    if not len(lanes):
        began = int(facts.began[step["process"]])
        outside = pd.Categorical(["outside"], pd.Index(ACTIVITIES))
        return later.assign(start_ns=began, end_ns=time, activity=outside)
    # One more, so that a release at the very cut is followed.
    steps = steps_of(known, int(facts.key(lanes, np.array(time))[0]) + 1)
    steps = steps.iloc[rows_where(steps["start_ns"].to_numpy() < time)]
    # The call that the last piece of work leads up to may lie beyond the excerpt.
    if (
        len(steps)
        and steps["activity"].iloc[-1] == "outside"
        and steps["process"].iloc[-1] == step["process"]
    ):
        ends = {name: steps[name].array.copy() for name in ("site", "call_id")}
        for name, column in ends.items():
            column[-1] = step[name]
        steps = _with(steps, **ends)
    return steps


def walk(trace: TraceFrames, *, path: bool = False) -> Iterator[Visit]:
    excerpts = trace.remembered(Excerpts)

    def prepared(number: int) -> TraceFrames:
        account(excerpt := excerpts[number])
        return excerpt

    last, long_calls, later_step = len(excerpts.spans) - 1, pd.DataFrame(), None
    numbers = range(last, -1, -1)
    with progress("Analysing", last + 1) as bar:
        for number, excerpt in zip(
            numbers, one_ahead(partial(prepared, each) for each in numbers), strict=True
        ):
            known, (start, end) = account(excerpt), excerpt.own
            if len(long_calls):
                _overlay(known, long_calls)
            long_calls = _under_way(known, start, excerpts.margin_start(number), long_calls)
            known.waits = _clipped(known.waits, start, end)
            visit = Visit(excerpt, number, number == last, later_step)
            if path and len(visit.path):
                later_step = visit.path[:1].copy()
            yield visit
            excerpt.forget()
            del known, visit
            bar.update()


def _under_way(known: Account, time: int, seen_from: int, inherited: pd.DataFrame) -> pd.DataFrame:
    """The rows of the calls that blocked at `time`, for the spans before it."""
    facts, found, rows = known.facts, known.stretches, known.rows
    blocked = (facts.time(found.start) < time) & (facts.time(found.end) >= time)
    blocked &= ~pick(facts.calls["fruitless"].to_numpy(bool), found.call, True)
    chosen = np.flatnonzero(blocked[known.stretch])
    rows, call = rows.take(chosen), found.call[known.stretch[chosen]]
    table = pd.DataFrame(
        {
            **vars(rows),
            "call_id": facts.of("calls", "call_id")[call],
            "start": facts.time(rows.start),
            "end": facts.time(rows.end),
            "op": pick(facts.of("ops", "op_id"), rows.op),
            "lane": pick(facts.process << 32 | facts.thread, rows.lane),
        }
    )
    # That a peer had not yet come is known however long ago it was. What else held the call up then is not.
    doubtful = (table["start"] < seen_from) & (table["state"] > COLLECTIVE)
    doubtful &= ~among(facts.calls["kind"], "setup")[call] & ~table["call_id"].isin(
        inherited.get("call_id", [])
    )
    earlier = table[doubtful].assign(state=np.int8(UNKNOWN), peer=NONE, lane=NONE, site=NONE)
    earlier["end"] = earlier["end"].clip(upper=seen_from)
    table.loc[doubtful, "start"] = seen_from
    table = pd.concat([earlier, table])
    return table[table["end"] > table["start"]]


def _overlay(known: Account, calls: pd.DataFrame) -> None:
    """Puts a later span's account of those calls in place of this one's."""
    facts, found = known.facts, known.stretches
    stretch_of = nones(len(facts.calls) + 1, np.int64)
    stretch_of[found.call], stretch_of[NONE] = np.arange(len(found)), NONE
    stretch = stretch_of[facts.call_rows(calls["call_id"].to_numpy())]
    calls, stretch = calls[stretch >= 0], stretch[stretch >= 0]
    lane = facts.lane(found.start[stretch])
    new = Rows(**{name: calls[name].to_numpy(column.dtype) for name, column in vars(known.rows).items()})
    new = replace(
        new,
        start=facts.key(lane, new.start),
        end=facts.key(lane, new.end),
        op=facts.op_rows(new.op),
        lane=pd.Index(facts.process << 32 | facts.thread).get_indexer(pd.Index(new.lane)),
    )
    kept = np.flatnonzero(~np.isin(known.stretch, stretch))
    both = Rows(
        *map(np.concatenate, zip(vars(known.rows.take(kept)).values(), vars(new).values(), strict=True))
    )
    order = np.argsort(both.start, kind="stable")
    known.rows, known.stretch = both.take(order), np.concatenate([known.stretch[kept], stretch])[order]


def _clipped(waits: pd.DataFrame, start: int, end: int) -> pd.DataFrame:
    waits, since, until = _within(
        waits, waits["start_ns"].to_numpy() + waits["wait_ns"].to_numpy(), start, end
    )
    return _with(waits, start_ns=since, wait_ns=until - since)


def _within(
    rows: pd.DataFrame, until: np.ndarray, start: int, end: int
) -> tuple[pd.DataFrame, np.ndarray, np.ndarray]:
    """Those that last for some of that time, and from when to when."""
    since, until = rows["start_ns"].to_numpy().clip(start, end), until.clip(start, end)
    kept = rows_where(until > since)
    return rows.iloc[kept], since[kept], until[kept]


def _with(rows: pd.DataFrame, **columns: Any) -> pd.DataFrame:
    """`assign` without a copy, and numbered from 0."""
    return pd.DataFrame({name: column.array for name, column in rows.items()} | columns, copy=False)
