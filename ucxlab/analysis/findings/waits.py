"""Time lost in waiting. The limits sit well above what an ordinary pause of the scheduler causes."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from ucxlab.analysis.findings.cost import covered, price, share, waits_of
from ucxlab.analysis.findings.facts import both_ends, left_at, mpi_processes, of_ops, progress_call, setting
from ucxlab.analysis.findings.finding import Finding, sentence, who
from ucxlab.analysis.intervals import Intervals, times
from ucxlab.trace.frames import TraceFrames
from ucxlab.units import format_size, format_time, plural

_MS = 10**6
_LATE_EACH_NS, _LATE_NS, _LATE_SHARE = _MS, 50 * _MS, 0.25
_REGISTRATION_NS, _REGISTRATION_SHARE = 10 * _MS, 0.1
_NAP_NS, _SLICE_NS, _OFTEN = 3 * _MS // 2, 15 * _MS, 0.2
_SETUP_NS = 100 * _MS


def late_receiver(trace: TraceFrames) -> Iterator[Finding]:
    messages = trace.messages
    if not (waited := messages["receiver_wait_ns"] >= _LATE_EACH_NS).any():
        return
    messages = messages[waited]
    left, wanted = times(left_at(messages)), times(left_at(messages) + messages["receiver_wait_ns"])
    # A send that was over before its receive was posted, as an eager one is, did not wait for it.
    is_held = times(of_ops(trace, messages["send_op"], "end_ns")) >= wanted
    messages = messages.assign(left=left, wanted=wanted)[is_held]
    # No sender lost more than its sends waited in all. Among thousands of receivers, that leaves few to look at.
    at_most = messages.groupby(["receiver", "sender"])["receiver_wait_ns"].transform("sum")
    suspects = messages["receiver"][at_most >= _LATE_NS]
    for receiver, held in messages[messages["receiver"].isin(suspects)].groupby("receiver"):
        # In a stream each message waits its turn, which no earlier posting would shorten.
        idle = _receiving(trace, receiver).pauses(_LATE_EACH_NS)
        if (held["sender"] != receiver).all():
            idle &= _stopped(trace, receiver).pauses(1)
        held = held.assign(late=idle.within(times(held["left"]), times(held["wanted"])))
        late = _habitual(trace, held[held["late"] >= _LATE_EACH_NS], receiver)
        lost = {
            sender: int(idle.within(*Intervals.union(times(each["left"]), times(each["wanted"]))).sum())
            for sender, each in late.groupby("sender")
        }
        if max(lost.values(), default=0) < _LATE_NS:
            continue
        sender = max(lost, key=lost.__getitem__)
        if (part := share(trace, [sender], lost[sender])) < _LATE_SHARE:
            continue
        cost = price(trace, late["send_op"], times(late["left"]), times(late["wanted"]), during=idle)
        # A rank that works while its sends are open loses nothing by them.
        if sender in mpi_processes(trace) and cost.cost_ns is not None and cost.cost_ns < _LATE_EACH_NS:
            continue
        others = f", and those of {plural(len(lost) - 1, 'other process')}" if len(lost) > 1 else ""
        is_eager_already = any("inf" in value for value in setting(trace, [sender], "UCX_RNDV_THRESH"))
        eager = (
            " With UCX_RNDV_THRESH=inf a send needs no receive, for an extra copy, while the transport has room."
            if late["protocol"].astype("string").str.contains("rndv").any() and not is_eager_already
            else ""
        )
        yield Finding(
            sentence(
                f"{who(trace, receiver)} posted {plural(len(late), 'receive')} late, by up to "
                f"{format_time(late['late'].max())}. That held {who(trace, sender)}'s sends open for "
                f"{format_time(lost[sender])}, {part:.0%} of its time in UCX{others}."
            ),
            f"Post the receives before the work that delays them, and call {progress_call(trace, receiver)} "
            f"during it, or balance that work.{eager}",
            both_ends(late),
            *cost,
        )


def _habitual(trace: TraceFrames, late: pd.DataFrame, receiver: Any) -> pd.DataFrame:
    """Without those that were late by a time slice only, and unlike most of their kind."""
    messages = trace.messages
    messages = messages[messages["receiver"] == receiver]
    messages = messages.assign(site=of_ops(trace, messages["recv_op"], "site").array)
    alike = [messages[name] for name in ("sender", "site", "tag", "nbytes")]
    often = messages["send_op"].isin(late["send_op"]).groupby(alike, dropna=False).transform("mean")
    return late[(late["late"] > _SLICE_NS) | (often[late.index] >= _OFTEN)]


def _stopped(trace: TraceFrames, process: Any) -> Intervals:
    """When the process was in UCX and yet did not poll, for a time slice: the scheduler's doing."""
    gaps, workers = trace.gaps, trace.workers
    gaps = gaps[(gaps["process"] == process) & (gaps["end_ns"] - gaps["start_ns"] <= _SLICE_NS)]
    busiest = workers[workers["process"] == process].nlargest(1, "polls")["worker"]
    gaps = gaps[gaps["worker"].isin(busiest) & (gaps["end_ns"] - gaps["start_ns"] >= _NAP_NS)]
    return Intervals.union(times(gaps["start_ns"]), times(gaps["end_ns"])) & covered(waits_of(trace, process))


def _receiving(trace: TraceFrames, process: Any) -> Intervals:
    """When the process was taking messages in. A receive whose send is unknown may have been, all along."""
    messages, ops = trace.messages, trace.ops
    messages = messages[(messages["receiver"] == process) & messages["transfer_ns"].notna()]
    wanted = times(left_at(messages) + messages["receiver_wait_ns"])
    receives = ops[(ops["process"] == process) & ops["op"].isin(["tag_recv", "am_recv"])]
    unpaired = receives[(receives["status"] == "ok") & ~receives["op_id"].isin(messages["recv_op"])]
    unpaired = unpaired.dropna(subset="end_ns")
    return Intervals.union(
        np.concatenate([wanted, times(unpaired["start_ns"])]),
        np.concatenate([wanted + times(messages["transfer_ns"]), times(unpaired["end_ns"])]),
    )


def slow_registration(trace: TraceFrames) -> Iterator[Finding]:
    if trace.registrations.empty:
        return
    registrations = trace.registrations.dropna(subset="end_ns")
    # One made by the program itself, outside any operation, is set-up and holds up no message.
    registrations = registrations[registrations["op_id"].notna()]
    for process, group in registrations.groupby("process"):
        spent = Intervals.union(times(group["start_ns"]), times(group["end_ns"])).length()
        if spent >= _REGISTRATION_NS and (part := share(trace, [process], spent)) >= _REGISTRATION_SHARE:
            mapping = ", or map them once beforehand (ucp_mem_map; `Context.map` in ucxlab)"
            yield Finding(
                sentence(
                    f"{who(trace, process)}'s operations spent {format_time(spent)}, {part:.0%} of its time in UCX, "
                    f"in {plural(len(group), 'memory registration')} ({format_size(group['nbytes'].sum())})."
                ),
                "Reuse buffers, so that UCX's cache keeps their registration"
                f"{'' if process in mpi_processes(trace) else mapping}.",
                group["op_id"].drop_duplicates(),
                spent,
            )


def connection_setup(trace: TraceFrames) -> Iterator[Finding]:
    messages = trace.messages
    if not (waited := messages["setup_ns"] > 0).any():
        return
    for sender, group in messages[waited].groupby("sender"):
        start, end = times(group["start_ns"]), times(group["start_ns"] + group["setup_ns"])
        lost = Intervals.union(start, end).length()
        if lost >= _SETUP_NS:
            yield Finding(
                f"{plural(len(group), 'message')} of {who(trace, sender)} waited {format_time(lost)} for "
                f"connections to {plural(group['receiver'].nunique(), 'peer')} to be set up.",
                "UCX connects on first use, and needs both sides to call progress. At start-up, when both wait "
                "for it, send each peer one large message: a small one may not complete the connection.",
                group["send_op"],
                *price(trace, both_ends(group), np.tile(start, 2), np.tile(end, 2)),
            )
