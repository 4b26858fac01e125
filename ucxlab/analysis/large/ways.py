"""For each analysis that can go span by span, the function that does."""

from collections.abc import Callable
from typing import Any

from ucxlab.analysis import diff, summary, time_spent
from ucxlab.analysis.findings import all_findings
from ucxlab.analysis.large import findings, times, totals
from ucxlab.analysis.large.excerpts import indexed
from ucxlab.analysis.profile.places import places as profile_places
from ucxlab.analysis.waits import all_waits, path, split
from ucxlab.analysis.waits.account import Account
from ucxlab.analysis.waits.places import place_sums
from ucxlab.analysis.waits.pop import efficiencies
from ucxlab.trace.frames import TraceFrames

_BY_SPANS: dict[Callable[..., Any], Callable[..., Any]] = {
    all_findings: findings.all_findings,
    all_waits: totals.all_waits,
    diff.by_size: times.by_size,
    efficiencies: totals.efficiencies,
    path.path_sums: totals.path_sums,
    path.steps: totals.steps,
    place_sums: totals.place_sums,
    profile_places: totals.profile_places,
    split.seen_times: totals.seen_times,
    split.split_time: totals.split_time,
    summary.times_of: times.times_of,
    time_spent.outline: totals.outline,
    time_spent.stalled: totals.stalled,
}


def by_spans(trace: TraceFrames, analysis: Callable[..., Any]) -> Callable[..., Any]:
    """What gives the same as `analysis` in bounded memory. Any other reads whole frames, which may be refused."""
    if analysis is Account:
        indexed(trace).check_whole("This analysis needs all of the trace at once, which")
    return _BY_SPANS.get(analysis, analysis)
