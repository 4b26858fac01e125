"""How long the traced run would take on another network: its own work, replayed with other costs for messages."""

import math
import numbers
import warnings
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from ucxlab.analysis.prediction import networks, scope
from ucxlab.analysis.prediction.curves import Curves, costs
from ucxlab.analysis.prediction.plan import Replayed
from ucxlab.analysis.prediction.timeline import Timeline
from ucxlab.analysis.waits.account import Account, account
from ucxlab.analysis.waits.arrays import greatest, nullable
from ucxlab.analysis.waits.pop import working_span
from ucxlab.errors import Error, TraceWarning
from ucxlab.trace.frames import TraceFrames
from ucxlab.units import format_time, plural

__all__ = ["Curves", "Prediction", "predict"]

_MOST_LATENCY_NS = 10**9
_ALWAYS = (
    "The program's own work, its start-up and its order of operations stay as traced, each thread on a core."
)


@dataclass(frozen=True, repr=False)
class Prediction:
    """A run's length on another network.

    Attributes:
        network: That network, in words.
        total_ns: From the first process's start to the last one's end.
        working_ns: From the first return of MPI_Init to the last call of MPI_Finalize; without MPI, `total_ns`.
        traced_ns, traced_working_ns: The same two in the trace.
        probe_ns: The probe's cost that was taken out of the process where it was greatest.
        processes: A row per `process`: its `traced_ns` and `total_ns`.
        calls: A row per `site` and MPI function `name`: `count`, and `traced_ns` and `total_ns` inside it.
        assumptions: What the figures rest on.
        caveats: What makes them doubtful for this trace. Each is also a `TraceWarning`.
    """

    network: str
    total_ns: int
    working_ns: int
    traced_ns: int
    traced_working_ns: int
    probe_ns: int
    processes: pd.DataFrame
    calls: pd.DataFrame
    assumptions: list[str]
    caveats: list[str]

    @property
    def headline(self) -> str:
        text = f"On {self.network} the run would take {_against(self.total_ns, self.traced_ns)}."
        if self.traced_working_ns != self.traced_ns:
            text += (
                f"\nBetween MPI_Init and MPI_Finalize: {_against(self.working_ns, self.traced_working_ns)}."
            )
        return text

    def __repr__(self) -> str:
        assumed = [f"- {line}" for line in self.assumptions]
        return "\n".join(
            [self.headline, "Assumed:", *assumed, *(f"Doubtful: {line}" for line in self.caveats)]
        )


def _against(predicted: int, traced: int) -> str:
    return f"{format_time(predicted)}, against {format_time(traced)} as traced ({predicted / max(traced, 1) - 1:+.0%})"


def predict(
    trace: TraceFrames, network: Curves | Literal["ideal"] | None, extra_latency_ns: float
) -> Prediction:
    """With no `network`, messages cost what they did."""
    late = _latency(extra_latency_ns)
    known = account(trace)
    scope.require_whole(known.facts)
    line = Timeline(known)
    caveats = [*scope.unpaired(line), *scope.doubts(line), *(scope.stalls(line) if network else ())]
    if isinstance(network, Curves):
        caveats += scope.fit(line, network)
        priced, assumed, doubted = costs(line, network)
        plan, label, caveats = networks.on_curves(line, priced, late), network.label, caveats + doubted
        assumed = [
            "Every message between two processes costs what the sweep measured on an idle network, by its "
            f"protocol: {plural(int(priced.rendezvous.sum()), 'message')} of {len(priced):,} by rendezvous.",
            "Data moves only while a thread that must handle it waits in UCX. Eager sends never lack room.",
            *assumed,
        ]
    elif network:
        plan, label = networks.ideal(line, late), "an ideal network"
        assumed = ["A message takes no time, but a rendezvous still waits for its receive to be posted."]
    else:
        plan, label = networks.as_traced(line, late), "the traced network"
        assumed = ["Once both sides have done their part, a message takes as long as it did."]
    if late:
        label += f" with {format_time(late)} more latency"
        assumed.append(
            "The latency is added to each packet in turn: once if eager, three times in a rendezvous."
        )
    replayed = plan.run()
    if replayed.forced:
        caveats.append(
            f"The replay deadlocked {plural(replayed.forced, 'time')}, and went on without the wait. A program that "
            "counts on its sends being eager would hang on this network."
        )
    for caveat in caveats:
        warnings.warn(caveat, TraceWarning, stacklevel=3)
    return _summary(known, replayed, label, [_ALWAYS, *assumed], caveats)


def _latency(value: object) -> int:
    plain = float(value) if isinstance(value, numbers.Real) and not isinstance(value, bool) else math.nan
    if not 0 <= plain <= _MOST_LATENCY_NS:
        raise Error(
            f"extra_latency_ns is {value!r:.40}. Give a number of nanoseconds, from 0 up to a second."
        )
    return round(plain)


def _summary(
    known: Account, replayed: Replayed, label: str, assumed: list[str], caveats: list[str]
) -> Prediction:
    facts, found = known.facts, known.stretches
    process, lanes = facts.of("processes", "process"), np.arange(len(facts.process))
    # A process ends with the thread that was last in UCX. The others would only seem to work until then.
    last = np.zeros(len(lanes), np.int64)
    last[facts.lane(found.end)] = facts.time(found.end)
    lanes = greatest(facts.process, last, facts.count)
    lanes = lanes[lanes >= 0]
    ended = facts.ended.copy()
    ended[facts.process[lanes]] = replayed.time(facts.key(lanes, facts.ended[facts.process[lanes]]))
    began, traced_end, ended = facts.began[process], facts.ended[process], ended[process]
    # One that never entered UCX, such as a launching script, waits for the others as it did.
    idle = ~np.isin(process, facts.process)
    ended[idle] = np.maximum(ended[idle] + ended[~idle].max() - traced_end[~idle].max(), began[idle])
    total, traced = int(ended.max() - began.min()), int(traced_end.max() - began.min())

    lane = facts.of("calls", "lane")
    start = replayed.time(facts.key(lane, facts.of("calls", "start_ns")), waited=False)
    end = replayed.time(facts.key(lane, facts.end_of("calls")))
    span = working_span(facts)
    finalize = facts.calls["name"].isin(["MPI_Finalize", "shmem_finalize"]).to_numpy()
    working = (int(start[finalize].max()) if finalize.any() else int(ended.max())) - span.start

    probe = int(np.bincount(facts.process, replayed.probe_ns).max())
    assumed = [*assumed, f"The probe's measured cost is taken out: up to {format_time(probe)} a process."]
    processes = pd.DataFrame(
        {"process": process.astype(np.int32), "traced_ns": traced_end - began, "total_ns": ended - began}
    )
    calls = _calls(known, end - start)
    figures = (total, working, traced, span.end - span.start, probe)
    return Prediction(label, *figures, processes, calls, assumed, caveats)


def _calls(known: Account, predicted: np.ndarray) -> pd.DataFrame:
    facts = known.facts
    traced = facts.end_of("calls") - facts.of("calls", "start_ns")
    # A run of polls spans the work between them too.
    inside = np.maximum(facts.of("calls", "time_ns"), 0) / np.maximum(traced, 1)
    share = np.where(facts.calls["fruitless"], inside, 1)
    rows = {
        "site": nullable(facts.of("calls", "site")),
        "name": facts.calls["name"].array,
        "count": facts.of("calls", "count"),
        "traced_ns": np.rint(traced * share).astype(np.int64),
        "total_ns": np.rint(predicted * share).astype(np.int64),
    }
    sums = pd.DataFrame(rows).groupby(["site", "name"], observed=True, dropna=False).sum().reset_index()
    change = (sums["total_ns"] - sums["traced_ns"]).abs()
    return sums.loc[change.sort_values(ascending=False, kind="stable").index].reset_index(drop=True)
