"""Ranks that have as much work as each other, but do it one after another."""

from collections.abc import Iterator
from typing import Any

from ucxlab.analysis.findings.cost import total
from ucxlab.analysis.findings.finding import Finding
from ucxlab.analysis.findings.imbalance import load_imbalance
from ucxlab.analysis.waits.account import account
from ucxlab.analysis.waits.pop import efficiency, is_whole, work
from ucxlab.trace.frames import TraceFrames
from ucxlab.units import format_time

# What taking turns adds to the run must reach both.
_LEAST_SHARE, _LEAST_NS = 0.25, 100_000_000
# A shorter wait is the turn of a message, not of work.
_SHORTEST_WAIT_NS = 20_000
_OPS_NAMED = 100
_CAUSES_AND_CURES = {
    "collective": (
        "in collectives for whichever rank is still working",
        "Even out the work within each step, meet less often, or work on during a non-blocking collective.",
    ),
    "late_sender": (
        "for messages whose senders were still working",
        "Send each result as soon as it is ready, in smaller pieces if need be, and do other work before waiting.",
    ),
    "late_receiver": (
        "in sends whose receivers were still working",
        "Post those receives early, or use MPI_Isend and wait for it later.",
    ),
}


def serialisation(trace: TraceFrames) -> Iterator[Finding]:
    if trace.calls["process"].nunique() < 2 or not is_whole(account(trace).facts):
        return
    worked, waits = trace.remembered(work), account(trace).waits
    useful, run = worked.total[worked.main], worked.span.length
    waits = waits[(waits["wait_ns"] >= _SHORTEST_WAIT_NS) & waits["state"].isin(_CAUSES_AND_CURES)]
    waits = waits[waits["start_ns"].between(*worked.span)]
    least, uneven = max(_LEAST_SHARE * run, _LEAST_NS), int((useful.max() - useful).sum())
    if (beyond := int(waits["wait_ns"].sum()) - uneven) < least * len(useful):
        return
    pop = efficiency(trace).dropna()
    if pop.empty or (added := int(pop["ideal_ns"].iloc[0] - useful.max())) < least:
        return
    cost = min(added * len(useful), beyond)
    # Phases in which one rank is always the slow one have a finding that names it.
    if sum(each.cost_ns or 0 for each in load_imbalance(trace)) - uneven >= cost / 2:
        return
    by_state = waits.groupby("state", observed=True)["wait_ns"].sum().sort_values(ascending=False)
    main: Any = by_state.index[by_state >= by_state.sum() / 4]
    causes, cures = zip(*(_CAUSES_AND_CURES[state] for state in main), strict=True)
    yield Finding(
        f"The ranks take turns: none worked for more than {format_time(useful.max())}, but even if messages took "
        f"no time the run would last {format_time(useful.max() + added)}. They wait {', and '.join(causes)}.",
        f"{' '.join(cures)} Working at the same time would shorten the run by up to {format_time(added)} "
        f"({added / run:.0%}). Ranks that share a core also take turns.",
        waits.nlargest(_OPS_NAMED, "wait_ns")["op_id"].dropna().drop_duplicates(),
        cost,
        total(waits).site,
    )
