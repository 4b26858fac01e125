"""The critical path: the chain of work and transfers that set the length of the run."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from ucxlab.analysis.intervals import NEVER
from ucxlab.analysis.waits.account import Account, account
from ucxlab.analysis.waits.arrays import (
    STATES,
    UNKNOWN,
    codes_of,
    greatest,
    holding,
    nullable,
    ranges,
    sums_of_alike,
)
from ucxlab.analysis.waits.pop import is_whole
from ucxlab.analysis.waits.split import Span, seen_spans
from ucxlab.trace.format.table import NONE, chain, pick, rows_where, search
from ucxlab.trace.frames import TraceFrames

ACTIVITIES = (*STATES, "outside")
_OUTSIDE = len(STATES)
_TO_RESUME_NS = 2_000_000


def critical_path(trace: TraceFrames) -> pd.DataFrame:
    """Steps in order of time, each beginning where the last ended."""
    return trace.remembered(steps).copy(deep=False)


def steps(trace: TraceFrames) -> pd.DataFrame:
    return steps_of(account(trace))


def steps_of(known: Account, until: int | None = None) -> pd.DataFrame:
    """Up to the end of the run, or to a key through which the path is known to lead."""
    facts, rows = known.facts, known.rows
    low, high = _legs(known, until)
    # A leg is the rows that it touches, each with the work before it, and then the work after the last.
    first, beyond = search(rows.end, low, "right"), search(rows.start, high)
    edges = np.empty(2 * len(rows) + 2, np.int64)
    edges[0], edges[1:-1:2], edges[2::2], edges[-1] = 0, rows.start, rows.end, NEVER
    count = 2 * (beyond - first) + 1
    step, lasts = ranges(2 * first, count), np.cumsum(count) - 1
    start, end = edges[step], edges[1:][step]
    for at in (lasts - count + 1, np.minimum(lasts - count + 2, lasts)):
        start[at] = np.maximum(start[at], low)
    for at in (lasts, np.maximum(lasts - 1, lasts - count + 1)):
        end[at] = np.minimum(end[at], high)
    # The work after a thread's last row leads up to no call.
    step[
        lasts[facts.lane(pick(rows.start, np.where(beyond < len(rows), beyond, NONE))) != facts.lane(high)]
    ] = -2
    keep = rows_where(end > start)
    lane = np.repeat(facts.lane(high).astype(np.int32), count)[keep]
    start = facts.time(start[keep])
    end = facts.time(end[keep])
    step = step[keep]
    activities = np.full(2 * len(rows) + 2, _OUTSIDE, np.int8)
    activities[1:-1:2] = rows.state
    activity, process = activities[step], facts.process.astype(np.int32)[lane]
    if not is_whole(facts):
        began, ended = seen_spans(known)
        activity[(start >= ended[process]) | (end <= began[process])] = UNKNOWN
    stretch = pick(known.stretch, np.right_shift(step, 1, out=step))
    columns = {
        "process": process,
        "thread": facts.thread.astype(np.int32)[lane],
        "start_ns": start,
        "end_ns": end,
        "activity": pd.Categorical.from_codes(activity, pd.Index(ACTIVITIES), validate=False),
        "site": nullable(pick(known.sites, stretch)),
        "call_id": nullable(pick(known.call_ids, stretch), np.int64),
    }
    return pd.DataFrame(columns, copy=False)


def _legs(known: Account, until: int | None) -> tuple[np.ndarray, np.ndarray]:
    """The keys between which the path stays on one thread. It is found backwards, from the last process to end:
    wherever a thread was released by another, the path came from that other."""
    facts, rows, found = known.facts, known.rows, known.stretches
    if not len(rows):
        return rows.start, rows.end
    _, lasts = facts.ends_of_lanes(found.start)
    lanes, left = facts.lane(found.end[lasts]), facts.time(found.end[lasts])
    process = facts.process[lanes]
    # A progress thread outlives the work that it serves.
    final = pick(
        lanes, greatest(process, left * ~np.isin(lanes, facts.lane(known.standing_by.start)), facts.count)
    )
    began, ended = seen_spans(known)
    last = process[np.argmax(ended[process])]

    released = np.flatnonzero(rows.lane >= 0)
    at, to = rows.end[released], rows.lane[released]
    if len(np.unique(process)) < len(process):
        links = [(at, to), *_between_threads(known, final, at_the_end=until is None)]
        at, to = map(np.concatenate, zip(*links, strict=True))
        order = np.argsort(at, kind="stable")
        at, to = at[order], to[order]
    # The last entry is where the walk begins.
    high = np.append(
        facts.key(to, facts.time(at)), facts.key(final[last], ended[last]) if until is None else until
    )
    before = search(at, high) - 1
    before[facts.lane(pick(at, before)) != facts.lane(high)] = NONE

    # Each link is strictly earlier than the last.
    high = high[chain(before)]
    lane = facts.lane(high)
    start = np.insert(facts.time(high[:-1]), 0, min(began[facts.process[lane[0]]], facts.time(high[0])))
    return facts.key(lane, start), high


def _between_threads(
    known: Account, final: np.ndarray, at_the_end: bool
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Keys at which the path came from another lane of the same process. Locks and joins are not recorded."""
    facts, found = known.facts, known.stretches
    firsts, lasts = facts.ends_of_lanes(found.start)
    lanes = facts.lane(found.start[firsts])
    process, serving = facts.process[lanes], np.isin(lanes, facts.lane(known.standing_by.start))
    # The first thread started the others, and one that is outside UCX when another leaves for good joined it.
    first = lanes[np.searchsorted(process, process)]
    # In an excerpt of a large trace, most threads only seem to begin and to end.
    started = (lanes != first) & (facts.trace.own[0] == 0)
    yield found.start[firsts][started], first[started]
    joins = facts.key(final[process], facts.time(found.end[lasts]))
    joined = (
        at_the_end & (final[process] != lanes) & ~serving & (holding(found.start, found.end + 1, joins) < 0)
    )
    yield joins[joined], lanes[joined]

    woken = known.standing_by.end
    yield woken, np.searchsorted(facts.process, facts.process[facts.lane(woken)])
    # A thread that goes on just after a progress thread has completed its operation was waiting for that.
    rows = np.flatnonzero(found.op >= 0)
    op, server = found.op[rows], facts.lane(found.end[rows])
    poster, done = facts.of("ops", "lane")[op], facts.end_of("ops")[op]
    ended = (poster != server) & (done == facts.time(found.end[rows]))
    op, server, poster, done = op[ended], server[ended], poster[ended], facts.key(poster, done)[ended]
    resumed = np.append(found.start, NEVER)[np.searchsorted(found.end, done)] - done
    waited = (resumed > 0) & (resumed < _TO_RESUME_NS)
    yield done[waited], server[waited]
    yield facts.key(server, facts.of("ops", "start_ns")[op]), poster


def path_sums(trace: TraceFrames, span: Span | None) -> pd.DataFrame:
    return summed(critical_path(trace), span)


def summed(path: pd.DataFrame, span: Span | None) -> pd.DataFrame:
    """`wait_ns` within the span, by thread, activity and site."""
    start, end = (path[name].to_numpy().clip(*span or (0, NEVER)) for name in ("start_ns", "end_ns"))
    keys = path[["process", "thread", "activity", "site"]]
    first, sums = sums_of_alike([codes_of(column) for _, column in keys.items()], end - start)
    return keys.take(first).assign(wait_ns=sums).reset_index(drop=True)


def critical_sites(trace: TraceFrames) -> pd.DataFrame:
    """Each site's time on the critical path: in its calls, and in the work that leads up to them."""
    path = trace.remembered(path_sums, None)
    length, outside = path["wait_ns"], path["activity"] == "outside"
    parts = pd.DataFrame({"path_ns": length, "before_ns": length * outside, "inside_ns": length * ~outside})
    sums = parts.groupby(path["site"], dropna=False).sum().reset_index()
    sums.insert(2, "share", sums["path_ns"] / max(int(length.sum()), 1))
    return sums.sort_values("path_ns", ascending=False, kind="stable", ignore_index=True)
