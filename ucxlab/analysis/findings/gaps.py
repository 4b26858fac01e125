"""Messages that stood still because one end did not call progress."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ucxlab.analysis.findings.cost import price, share, total
from ucxlab.analysis.findings.facts import both_ends, left_at, mpi_processes, of_ops, progress_call
from ucxlab.analysis.findings.finding import Finding, sentence, who
from ucxlab.analysis.intervals import Intervals, times
from ucxlab.analysis.sites import name_sites
from ucxlab.analysis.waits import waits
from ucxlab.trace.frames import TraceFrames
from ucxlab.units import format_time, plural

_GAP_NS, _GAPS_EXAMINED = 100_000_000, 100
_SHORTEST_NS, _LEAST_SHARE = 1_000_000, 0.25


def progress_gap(trace: TraceFrames) -> Iterator[Finding]:
    long = list(_long_gaps(trace))
    yield from (finding for _, finding in long)
    yield from _short_gaps(trace, {process for process, _ in long})


def _short_gaps(trace: TraceFrames, named: set[Any]) -> Iterator[Finding]:
    """A rank that hopes to overlap its messages with its work, step after step."""
    if trace.calls.empty:
        return
    rows = waits(trace)
    rows = rows[(rows["state"] == "no_progress") & (rows["wait_ns"] >= _SHORTEST_NS)]
    rows = rows[rows["op_id"].isin(both_ends(trace.messages)) & ~rows["peer"].isin(named)]
    for peer, held in rows[rows.groupby("peer")["wait_ns"].transform("sum") >= _GAP_NS].groupby("peer"):
        if share(trace, held["process"].unique(), lost := held["wait_ns"].sum()) < _LEAST_SHARE:
            continue
        ahead = name_sites(held["cause_site"][held["cause_process"] == peer].mode(), trace.sites).dropna()
        yield Finding(
            sentence(
                f"{who(trace, peer)} worked outside MPI while {plural(held['op_id'].nunique(), 'message')} with "
                f"both ends posted needed it, which kept others waiting for {format_time(lost)}."
            ),
            f"UCX moves data only inside progress calls. Call {progress_call(trace, peer)} during "
            f"{f'the code that leads up to {ahead.iloc[0]}' if len(ahead) else 'that work'}.",
            held["op_id"].drop_duplicates(),
            *total(held),
        )


def _long_gaps(trace: TraceFrames) -> Iterator[tuple[Any, Finding]]:
    gaps = trace.gaps
    if gaps.empty:
        return
    gaps = gaps.assign(ns=gaps["end_ns"] - gaps["start_ns"])
    gaps = gaps[(gaps["ns"] >= _GAP_NS) & ~gaps["armed"]].nlargest(_GAPS_EXAMINED, "ns")
    messages = trace.messages
    messages = messages[(messages["transfer_ns"] >= _GAP_NS).fillna(False)]
    if gaps.empty or messages.empty:
        return
    ready = times(left_at(messages) + messages["receiver_wait_ns"])
    received = ready + times(messages["transfer_ns"])
    sender, receiver = (times(of_ops(trace, messages[end], "worker")) for end in ("send_op", "recv_op"))
    sent = times(of_ops(trace, messages["send_op"], "end_ns"))
    # A rank looks at a message only in a call that makes progress, so a send that is over costs it nothing.
    in_mpi = messages["receiver"].isin(mpi_processes(trace)).to_numpy()
    for (process, worker), group in gaps.groupby(["process", "worker"]):
        stalled, lengths = np.zeros(len(messages), bool), []
        involved = (receiver == worker) | (sender == worker)
        always_needed = (receiver == worker) & ~in_mpi
        for start, end in zip(group["start_ns"], group["end_ns"], strict=True):
            needed = always_needed | (involved & (sent >= end))
            waiting = needed & (received >= end) & (end - np.maximum(ready, start) >= _GAP_NS)
            stalled |= waiting
            lengths += [end - start] * bool(waiting.any())
        if lengths:
            ends = both_ends(messages[stalled])
            pauses = Intervals.union(times(group["start_ns"]), times(group["end_ns"]))
            which = f" on worker {worker}" if (trace.workers["process"] == process).sum() > 1 else ""
            finding = Finding(
                sentence(
                    f"{who(trace, process)} made no progress call{which} for {format_time(max(lengths))} "
                    f"({plural(len(lengths), 'such pause')}), while {plural(stalled.sum(), 'message')} with both "
                    "ends posted waited."
                ),
                f"UCX moves data only inside progress calls. Call {progress_call(trace, process)} during long "
                "computations, or from a thread of its own.",
                ends,
                *price(trace, ends, np.tile(ready[stalled], 2), during=pauses),
            )
            yield process, finding
