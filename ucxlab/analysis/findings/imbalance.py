"""Ranks whose own code runs longer than the others', so that the others wait."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from ucxlab.analysis.findings.finding import Finding, sentence, who
from ucxlab.analysis.intervals import Intervals, times
from ucxlab.analysis.sites import site_names
from ucxlab.analysis.waits.account import account
from ucxlab.analysis.waits.pop import is_whole, work
from ucxlab.trace.format.table import NONE
from ucxlab.trace.frames import TraceFrames
from ucxlab.units import format_time, plural

# The mean work over the greatest, and their difference as a share of the run.
_MOST_BALANCE, _LEAST_SHARE = 0.8, 0.1
_LEAST_NS = 50_000_000
_OPS_NAMED = 100


def load_imbalance(trace: TraceFrames) -> Iterator[Finding]:
    # Without MPI a process may be a server, whose idle time cannot be told from work.
    if trace.calls["process"].nunique() < 2 or not is_whole(account(trace).facts):
        return
    pieces = _pieces(trace)
    by_site = pieces.groupby(["process", "site"])["ns"].sum().unstack()
    if len(by_site) > 1 and (overall := _finding(trace, pieces, by_site.fillna(0))):
        yield overall
        return
    # Phases in which different ranks are slow cancel out in the totals.
    shared = by_site.dropna(axis="columns")
    for site in (shared.max() - shared.mean()).nlargest(3).index:
        if found := _finding(trace, pieces[pieces["site"] == site], shared[[site]]):
            yield found


def _pieces(trace: TraceFrames) -> pd.DataFrame:
    """Each piece of work between two calls, with their sites. Sites that read alike count as one."""
    known, worked = account(trace), trace.remembered(work)
    facts, found, names = known.facts, known.stretches, site_names(trace.sites)
    alike = np.full(names.index.to_numpy().max(initial=0) + 2, NONE)
    alike[names.index] = names.index.to_series().groupby(names).transform("first")
    lane, site = facts.lane(found.start), alike[np.minimum(known.sites, len(alike) - 1)]
    start, end = (np.clip(facts.time(at), *worked.span) for at in (found.end[:-1], found.start[1:]))
    ranks = worked.main[np.isin(facts.process[worked.main], facts.of("calls", "process"))]
    pieces = {"process": facts.process[lane[1:]], "after": site[:-1], "site": site[1:], "start": start}
    keep = (lane[1:] == lane[:-1]) & np.isin(lane[1:], ranks)
    return pd.DataFrame(pieces | {"ns": end - start}, copy=False)[keep]


def _finding(trace: TraceFrames, pieces: pd.DataFrame, by_site: pd.DataFrame) -> Finding | None:
    worked, run = by_site.sum(axis="columns"), trace.remembered(work).span.length
    most, mean, slowest = worked.max(), worked.mean(), worked.index[int(worked.argmax())]
    if mean > _MOST_BALANCE * most or most - mean < _LEAST_SHARE * run or most - worked.min() < _LEAST_NS:
        return None
    slow = worked.index[worked > (most + mean) / 2]
    others = worked.drop(slow)
    waits = account(trace).waits
    # An absent peer that had posted its part is another finding, with another cure.
    waits = waits[waits["state"].isin(["late_sender", "late_receiver", "collective"])]
    waits = waits[waits["cause_process"].isin(slow) & waits["process"].isin(others.index)]
    if by_site.shape[1] == 1:
        theirs, start = pieces[pieces["process"].isin(slow)], times(waits["start_ns"])
        busy = Intervals.union(times(theirs["start"]), times(theirs["start"] + theirs["ns"]))
        waits = waits.assign(wait_ns=busy.within(start, start + times(waits["wait_ns"])))
    idle = (most - others).sum()
    cost = int(min(waits["wait_ns"].sum(), idle))
    if cost < idle / 2:
        return None

    site = (by_site.loc[slowest] - by_site.drop(slow).mean()).idxmax()
    peers = (
        who(trace, others.index[0]) if len(others) == 1 else f"the {len(others):,} faster ranks on average"
    )
    too = f" ({plural(len(slow) - 1, 'other rank')} nearly as long)" if len(slow) > 1 else ""
    code = _code(trace, pieces[(pieces["process"] == slowest) & (pieces["site"] == site)], site)
    whole = by_site.shape[1] > 1
    detail = (
        f"{who(trace, slowest)} ran {'its own code' if whole or not code else code} for {format_time(most)}{too}, and "
        f"{peers} for {format_time(others.mean())}. That caused {format_time(cost)} of waiting."
    )
    if whole and code:
        longer = by_site[site][slowest] - by_site[site].drop(slow).mean()
        detail += f" It spent {format_time(longer)} longer in {code}."
    lost_at = waits.groupby("site")["wait_ns"].sum()
    return Finding(
        sentence(detail),
        f"Share that work evenly, which would shorten the run by up to {format_time(most - mean)} "
        f"({(most - mean) / run:.0%}). If it is even already, check that {who(trace, slowest)} has a core to itself.",
        waits.nlargest(_OPS_NAMED, "wait_ns")["op_id"].dropna().drop_duplicates(),
        cost,
        int(lost_at.index[int(lost_at.argmax())]) if len(lost_at) else None,
    )


def _code(trace: TraceFrames, pieces: pd.DataFrame, site: Any) -> str:
    names = site_names(trace.sites)
    if site not in names.index:
        return ""
    after: Any = pieces.groupby("after")["ns"].sum().idxmax()
    if after == site or after not in names.index:
        return f"the code that leads up to {names[site]}"
    return f"the code between {names[after]} and {names[site]}"
