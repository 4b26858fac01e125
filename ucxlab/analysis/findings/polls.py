"""Polls of MPI that take the time themselves."""

import functools
import operator
from collections.abc import Iterator

import numpy as np
import pandas as pd

from ucxlab.analysis.findings.cost import total
from ucxlab.analysis.findings.facts import setting
from ucxlab.analysis.findings.finding import Finding
from ucxlab.analysis.intervals import Intervals, times
from ucxlab.trace.frames import TraceFrames
from ucxlab.units import format_time

_RUN, _LEAST_NS, _LEAST_SHARE = 100, 10**8, 0.25
# A larger message takes many polls to move.
_SMALL = 1 << 16
_YIELD = "OMPI_MCA_mpi_yield_when_idle"


def idle_polling(trace: TraceFrames) -> Iterator[Finding]:
    """While every rank polls and no large message moves, nobody is being waited for."""
    calls, processes = trace.calls, trace.processes
    if not calls["fruitless"].any():
        return
    runs = calls[calls["fruitless"] & (calls["count"] >= _RUN) & calls["end_ns"].notna()]
    ranks = set(runs["process"])
    if len(ranks) < 2 or ranks != set(calls["process"]) or (processes["ended"] != "clean").any():
        return
    if not trace.losses.empty:
        return
    large = trace.ops[(trace.ops["nbytes"] > _SMALL).fillna(False) & (trace.ops["op"] != "tag_recv")]
    together = functools.reduce(
        operator.and_,
        (Intervals.union(times(own["start_ns"]), times(own["end_ns"])) for _, own in runs.groupby("process")),
        Intervals.union(times(large["start_ns"]), times(large["end_ns"])).pauses(1),
    )
    together &= Intervals(*np.array(trace.own)[:, None])
    start, end = times(runs["start_ns"]), times(runs["end_ns"])
    part = together.within(start, end) / (end - start).clip(1)
    runs = runs.assign(wait_ns=runs["time_ns"].fillna(0) * part)
    cost, recorded = total(runs), (processes["end_ns"] - processes["start_ns"]).sum()
    if (cost.cost_ns or 0) < max(_LEAST_NS, _LEAST_SHARE * recorded):
        return
    count = (runs["count"] * part).sum()
    advice = ["Poll less often, such as once in a thousand steps of work."]
    advice += [
        f"If each rank has a core of its own, remove {_YIELD}={value} from the environment: it gives the core "
        "away in every poll."
        for value in setting(trace, ranks, _YIELD)[:1]
        if value.lower() not in ("0", "false", "no")
    ]
    yield Finding(
        f"Every rank was polling at the same time, so none was waiting for another's work. {count:,.0f} calls "
        f"of {runs.groupby('name', observed=True)['wait_ns'].sum().idxmax()} found nothing, and took "
        f"{format_time(runs['wait_ns'].sum() / count)} each.",
        " Or: ".join(advice),
        pd.Series(dtype="int64"),
        *cost,
    )
