"""Time lost in waiting. The limits sit well above what an ordinary pause of the scheduler causes."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from ucxlab.analysis.findings.words import Finding, sentence, several, who
from ucxlab.trace.frames import TraceFrames
from ucxlab.units import format_size, format_time

_MS = 10**6
_LATE_EACH_NS, _LATE_NS, _LATE_SHARE = _MS, 50 * _MS, 0.25
_GAP_NS, _GAPS_EXAMINED = 100 * _MS, 100
_BACKLOG_DEPTH = 256
_REFUSALS, _REFUSED_SHARE = 100, 0.1
_REGISTRATION_NS, _REGISTRATION_SHARE = 10 * _MS, 0.1
_SETUP_NS = 100 * _MS


def _covered(start: np.ndarray, end: np.ndarray) -> int:
    """The length of the union of intervals, so that waits that overlap count once."""
    order = np.argsort(start, kind="stable")
    start, end = start[order], end[order]
    reached = np.concatenate([start[:1], np.maximum.accumulate(end)[:-1]])
    return int(np.maximum(end - np.maximum(start, reached), 0).sum())


def _ns(column: pd.Series) -> np.ndarray:
    """Times, with the end of time for those that never came."""
    return column.to_numpy(dtype=np.int64, na_value=2**62)


def _of_ops(trace: TraceFrames, op_ids: pd.Series, column: str) -> pd.Series:
    return trace.ops.set_index("op_id")[column].reindex(op_ids)


def _busy_ns(frame: pd.DataFrame, process: Any) -> int:
    """From a process's first row to its last."""
    times = frame[["start_ns", "end_ns"]][frame["process"] == process]
    return 0 if times.empty else int(times.max().max() - times["start_ns"].min())


def late_receiver(trace: TraceFrames) -> Iterator[Finding]:
    messages = trace.messages
    messages = messages[messages["receiver_wait_ns"] >= _LATE_EACH_NS]
    if messages.empty:
        return
    left = _ns(messages["start_ns"] + messages["setup_ns"] + messages["queued_ns"])
    # An eager send is over before its receive is posted: only a send that was held open lost time.
    until = np.minimum(
        left + _ns(messages["receiver_wait_ns"]), _ns(_of_ops(trace, messages["send_op"], "end_ns"))
    )
    held = messages.assign(left=left, until=until)[until - left >= _LATE_EACH_NS]
    for receiver, group in held.groupby("receiver"):
        lost = {
            sender: _covered(_ns(each["left"]), _ns(each["until"]))
            for sender, each in group.groupby("sender")
        }
        sender = max(lost, key=lost.__getitem__)
        share = (
            lost[sender] / max(_busy_ns(trace.ops, sender), lost[sender]) if lost[sender] >= _LATE_NS else 0
        )
        if share < _LATE_SHARE:
            continue
        rendezvous = group["protocol"].astype("string").str.contains("rndv").any()
        yield Finding(
            sentence(
                f"{who(trace, receiver)} posted {several(len(group), 'receive')} late, by up to "
                f"{format_time(group['receiver_wait_ns'].max())}. That held {who(trace, sender)}'s sends open for "
                f"{format_time(lost[sender])}, {share:.0%} of its time in UCX."
            ),
            "Post the receives before the work that delays them, or balance that work."
            + (
                " UCX_RNDV_THRESH=inf lets sends finish without the receiver, for an extra copy."
                if rendezvous
                else ""
            ),
            pd.concat([group["send_op"], group["recv_op"]]),
        )


def progress_gap(trace: TraceFrames) -> Iterator[Finding]:
    gaps = trace.gaps
    gaps = gaps.assign(ns=gaps["end_ns"] - gaps["start_ns"])
    gaps = gaps[(gaps["ns"] >= _GAP_NS) & ~gaps["armed"]].nlargest(_GAPS_EXAMINED, "ns")
    messages = trace.messages
    messages = messages[(messages["transfer_ns"] >= _GAP_NS).fillna(False)]
    if gaps.empty or messages.empty:
        return
    ready = _ns(
        messages["start_ns"] + messages["setup_ns"] + messages["queued_ns"] + messages["receiver_wait_ns"]
    )
    received = ready + _ns(messages["transfer_ns"])
    sender, receiver = (_ns(_of_ops(trace, messages[end], "worker")) for end in ("send_op", "recv_op"))
    sent = _ns(_of_ops(trace, messages["send_op"], "end_ns"))
    # A rank looks at a message only in a call that makes progress, so a send that is over costs it nothing.
    processes = trace.processes
    in_mpi = messages["receiver"].isin(processes["process"][processes["rank"].notna()]).to_numpy()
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
            yield Finding(
                sentence(
                    f"{who(trace, process)} made no progress call for {format_time(max(lengths))} "
                    f"({several(len(lengths), 'such pause')}), while {several(stalled.sum(), 'message')} with both "
                    "ends posted waited."
                ),
                "UCX moves data only inside progress calls. Call it (or MPI_Test) during long computations, or "
                "from a thread of its own.",
                pd.concat([messages["send_op"][stalled], messages["recv_op"][stalled]]),
            )


def unexpected_backlog(trace: TraceFrames) -> Iterator[Finding]:
    queue = trace.unexpected
    for process, group in queue[queue["depth"] >= _BACKLOG_DEPTH].groupby("process"):
        peak, messages = group.nlargest(1, "depth").iloc[0], trace.messages
        left = messages["start_ns"] + messages["setup_ns"] + messages["queued_ns"]
        waiting = (left <= peak["time_ns"]) & (left + messages["receiver_wait_ns"] >= peak["time_ns"])
        yield Finding(
            f"Up to {peak['depth']:,} messages ({format_size(peak['nbytes'])}) had arrived at "
            f"{who(trace, process)} with no receive posted. UCX keeps a copy of each eager one, without limit.",
            "Post receives ahead of the sends, or limit how far senders run ahead.",
            messages["recv_op"][waiting & (messages["receiver"] == process)],
        )


def backpressure(trace: TraceFrames) -> Iterator[Finding]:
    totals = trace.counts.groupby(["process", "transport"], observed=True)[["count", "no_resource"]].sum()
    for (process, transport), accepted, refused in totals[totals["no_resource"] >= _REFUSALS].itertuples():
        messages = trace.messages
        messages = messages[(messages["sender"] == process) & (messages["transport"] == transport)]
        # A connection that is being made refuses each send too, up to twice: inline, then as a request.
        refused -= 2 * int((messages["setup_ns"] > 0).sum())
        if refused < max(_REFUSALS, _REFUSED_SHARE * accepted):
            continue
        posted = _ns(_of_ops(trace, messages["send_op"], "posted_ns"))
        queued = messages[_ns(messages["start_ns"] + messages["queued_ns"]) > posted]
        longest = (
            f" Sends waited up to {format_time(queued['queued_ns'].max())} for room." if len(queued) else ""
        )
        larger = (
            " A longer queue absorbs bursts: UCX_MM_FIFO_SIZE=4096." if transport in ("posix", "sysv") else ""
        )
        yield Finding(
            f"{transport} refused {refused:,} calls of {who(trace, process)} for lack of room, and accepted "
            f"{accepted:,}.{longest}",
            "The sender outruns the receiver or the link. Keep fewer operations in flight, or have the receiver "
            f"call progress more often.{larger}",
            queued["send_op"],
        )


def slow_registration(trace: TraceFrames) -> Iterator[Finding]:
    registrations = trace.registrations.dropna(subset="end_ns")
    # One made by the program itself, outside any operation, is set-up and holds up no message.
    registrations = registrations[registrations["op_id"].notna()]
    for process, group in registrations.groupby("process"):
        spent = _covered(_ns(group["start_ns"]), _ns(group["end_ns"]))
        share = spent / max(_busy_ns(trace.ops, process), spent) if spent >= _REGISTRATION_NS else 0
        if share >= _REGISTRATION_SHARE:
            yield Finding(
                sentence(
                    f"{who(trace, process)}'s operations spent {format_time(spent)}, {share:.0%} of its time in UCX, "
                    f"in {several(len(group), 'memory registration')} ({format_size(group['nbytes'].sum())})."
                ),
                "Reuse buffers, so that UCX's cache keeps their registration, or map them once beforehand "
                "(ucp_mem_map; `Context.map` in ucxlab).",
                group["op_id"].drop_duplicates(),
            )


def connection_setup(trace: TraceFrames) -> Iterator[Finding]:
    messages = trace.messages
    for sender, group in messages[messages["setup_ns"] > 0].groupby("sender"):
        lost = _covered(_ns(group["start_ns"]), _ns(group["start_ns"] + group["setup_ns"]))
        if lost >= _SETUP_NS:
            yield Finding(
                f"{several(len(group), 'message')} of {who(trace, sender)} waited {format_time(lost)} for "
                f"{several(group['receiver'].nunique(), 'connection')} to be set up.",
                "UCX connects on first use, and needs both sides to call progress. Flush each new endpoint, or "
                "exchange a first large message, before the part that you time.",
                group["send_op"],
            )
