"""The critical path: the chain of work and transfers that set the length of the run."""

import numpy as np
import pandas as pd

from ucxlab.analysis.waits.account import Account, account
from ucxlab.analysis.waits.arrays import STATES, UNKNOWN, greatest, holding, nullable, spread
from ucxlab.analysis.waits.split import seen_spans
from ucxlab.trace.format.table import NONE, pick
from ucxlab.trace.frames import TraceFrames

ACTIVITIES = (*STATES, "outside")
_OUTSIDE = len(STATES)


def critical_path(trace: TraceFrames) -> pd.DataFrame:
    """Steps in order of time, each beginning where the last ended."""
    return trace.remembered(_steps).copy(deep=False)


def _steps(trace: TraceFrames) -> pd.DataFrame:
    known = account(trace)
    facts, rows = known.facts, known.rows
    low, high = _legs(known)
    # A leg is the rows that it touches, each with the work before it, and then the work after the last.
    first, beyond = np.searchsorted(rows.end, low, "right"), np.searchsorted(rows.start, high)
    leg, step = spread(2 * first, 2 * (beyond - first) + 1)
    edges = np.concatenate([[0], np.column_stack([rows.start, rows.end]).ravel(), [np.iinfo(np.int64).max]])
    start, end = np.maximum(edges[step], low[leg]), np.minimum(edges[step + 1], high[leg])
    keep = np.flatnonzero(end > start)
    start, end, step = start[keep], end[keep], step[keep]
    lane, row = facts.lane(start), step >> 1
    row[np.append(facts.lane(rows.start), NONE)[row] != lane] = NONE
    activity = np.where(step & 1, pick(rows.state, row), np.int8(_OUTSIDE))
    process, stretch = facts.process[lane], pick(known.stretch, row)
    start, end = facts.time(start), facts.time(end)
    began, ended = seen_spans(known)
    activity[(start >= ended[process]) | (end <= began[process])] = UNKNOWN
    call_id = pick(facts.of("calls", "call_id"), known.stretches.call)
    columns = {
        "process": process.astype(np.int32),
        "thread": facts.thread[lane].astype(np.int32),
        "start_ns": start,
        "end_ns": end,
        "activity": pd.Categorical.from_codes(activity, pd.Index(ACTIVITIES), validate=False),
        "site": nullable(pick(known.sites, stretch)),
        "call_id": nullable(pick(call_id, stretch), np.int64),
    }
    return pd.DataFrame(columns, copy=False)


def _legs(known: Account) -> tuple[np.ndarray, np.ndarray]:
    """The keys between which the path stays on one thread. It is found backwards, from the last process to end:
    wherever a thread was released by another, the path came from that other."""
    facts, rows, found = known.facts, known.rows, known.stretches
    if not len(rows):
        return rows.start, rows.end
    lasts = np.flatnonzero(np.diff(facts.lane(found.end), append=NONE))
    lanes, left = facts.lane(found.end[lasts]), facts.time(found.end[lasts])
    process = facts.process[lanes]
    final = pick(lanes, greatest(process, left, facts.count))
    began, ended = seen_spans(known)
    last = process[np.argmax(ended[process])]

    released = np.flatnonzero(rows.lane >= 0)
    at, to = rows.end[released], rows.lane[released]
    # A thread that is outside UCX when another of its process leaves for good is taken to have joined it.
    joins = facts.key(final[process], left)
    joined = (final[process] != lanes) & (holding(found.start, found.end + 1, joins) < 0)
    if joined.any():
        order = np.argsort(at := np.concatenate([at, joins[joined]]), kind="stable")
        at, to = at[order], np.concatenate([to, lanes[joined]])[order]
    # The last entry is where the walk begins.
    high = np.append(facts.key(to, facts.time(at)), facts.key(final[last], ended[last]))
    before = np.searchsorted(at, high, "right") - 1
    before[facts.lane(pick(at, before)) != facts.lane(high)] = NONE

    links, chain, here = before.tolist(), [], len(at)
    # Each link is used once: two threads can seem to release each other at one instant.
    while here != NONE:
        chain.append(here)
        links[here], here = NONE, links[here]
    high = high[chain[::-1]]
    lane = facts.lane(high)
    start = np.insert(facts.time(high[:-1]), 0, min(began[facts.process[lane[0]]], facts.time(high[0])))
    return facts.key(lane, start), high


def critical_sites(trace: TraceFrames) -> pd.DataFrame:
    """Each site's time on the critical path: in its calls, and in the work that leads up to them."""
    path = critical_path(trace)
    length, outside = path["end_ns"] - path["start_ns"], path["activity"] == "outside"
    parts = pd.DataFrame({"path_ns": length, "before_ns": length * outside, "inside_ns": length * ~outside})
    sums = parts.groupby(path["site"], dropna=False).sum().reset_index()
    sums.insert(2, "share", sums["path_ns"] / max(int(length.sum()), 1))
    return sums.sort_values("path_ns", ascending=False, kind="stable", ignore_index=True)
