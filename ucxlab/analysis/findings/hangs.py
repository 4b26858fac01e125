"""Calls and operations that never finished."""

import itertools
from collections.abc import Iterator
from typing import Any

import pandas as pd

from ucxlab.analysis.findings.cost import Price, price
from ucxlab.analysis.findings.facts import losing_events, unseen_calls
from ucxlab.analysis.findings.finding import Finding, sentence, who
from ucxlab.analysis.findings.stuck_calls import STUCK_NS, stuck_calls
from ucxlab.trace.frames import TraceFrames
from ucxlab.units import format_size, format_tag, plural

_MOST_TRIED = 4
_FULL_MASK = 2**64 - 1
_STEPS = {
    "rts": "sent its rendezvous request (RTS), and has had no answer",
    "rtr": "told the sender to go ahead (RTR), and waits for the data",
    "eager": "sent eager data, and waits for room or for an acknowledgement",
    "data": "was moving the data",
    "request": "asked the peer for the data",
}


def unfinished(trace: TraceFrames) -> Iterator[Finding]:
    ops = trace.ops
    ops = ops[ops["status"] == "pending"]
    stuck = list(stuck_calls(trace))
    waits = {(process, peer) for each in stuck for process in each.processes for peer in each.awaited}
    for each in stuck:
        # What the process has pending beneath MPI is part of the same story.
        beneath = ops["process"].isin(each.processes) & ops["call_id"].notna()
        own, ops = ops[beneath], ops[~beneath]
        detail = " ".join([each.detail, *_beneath(trace, own)])
        circles = (_circle(trace, each.call.process, peer, waits) for peer in each.awaited[:_MOST_TRIED])
        advice = " ".join([*itertools.islice(filter(None, circles), 1), each.advice])
        yield Finding(detail, advice, own["op_id"], *each.price)
    if len(ops):
        yield from _unfinished_ops(trace, ops)


def _beneath(trace: TraceFrames, ops: pd.DataFrame) -> Iterator[str]:
    op: Any
    for op in ops.head(1).itertuples():
        transfers = trace.transfers
        steps = transfers["kind"][transfers["op_id"].isin([op.op_id])].tolist() or [None]
        wildcard = " wildcard" * bool(pd.notna(op.tag_mask) and op.tag_mask != _FULL_MASK)
        size = "" if pd.isna(op.nbytes) else f" of {format_size(op.nbytes)}"
        oldest = f", the oldest of {len(ops):,} unfinished operations," * (len(ops) > 1)
        last = _last_step(op, steps[-1], op.process in _partly_seen(trace))
        yield f"In UCX, a{wildcard} {op.op}{size}{oldest} {last}."


def _partly_seen(trace: TraceFrames) -> set[int]:
    unseen, processes = unseen_calls(trace), trace.processes
    return {
        *losing_events(trace),
        *unseen[unseen > 0].index.get_level_values("process"),
        *processes["process"][processes["unobserved"].notna()],
    }


def _unfinished_ops(trace: TraceFrames, ops: pd.DataFrame) -> Iterator[Finding]:
    processes = trace.processes.set_index("process")
    ended, seen_ns = (processes[name].reindex(ops["process"]).to_numpy() for name in ("ended", "end_ns"))
    # Programs that end well often leave a receive for any message posted.
    catch_all = (ops["tag_mask"] != _FULL_MASK).fillna(False) & ops["peer"].isna()
    young = seen_ns - ops["start_ns"] < STUCK_NS
    ops = ops[~((ended == "clean") & catch_all) & ~((ended == "running") & young)]
    transfers = trace.transfers
    steps = transfers[transfers["op_id"].isin(ops["op_id"])].groupby("op_id")["kind"].last()
    waits = set(ops[["process", "peer"]].dropna().itertuples(index=False, name=None))
    partly_seen = _partly_seen(trace)

    for _, group in ops.groupby(["process", "peer", "op"], observed=True, dropna=False):
        oldest: Any = next(group.nsmallest(1, "start_ns").itertuples())
        yield Finding(
            _describe(trace, oldest, len(group), steps.get(oldest.op_id), oldest.process in partly_seen),
            _advise(trace, oldest, waits),
            group["op_id"],
            # What a program that ended well left behind held nothing up.
            *(Price() if processes["ended"][oldest.process] == "clean" else price(trace, group["op_id"])),
        )


def _describe(trace: TraceFrames, op: Any, count: int, step: Any, partly_seen: bool) -> str:
    peer = "a peer that the trace does not name" if pd.isna(op.peer) else who(trace, op.peer)
    facts = [] if pd.isna(op.tag) else [f"tag {format_tag(op.tag)}"]
    if pd.notna(op.tag_mask) and op.tag_mask != _FULL_MASK:
        facts += [f"a wildcard with mask {op.tag_mask:#x}"]
    facts += [] if pd.isna(op.nbytes) else [format_size(op.nbytes)]
    last = _last_step(op, step, partly_seen)
    return sentence(
        f"{who(trace, op.process)} waits for {peer} in {plural(count, f'unfinished {op.op}')}. "
        f"{'It' if count == 1 else 'The oldest'}{' (' + ', '.join(facts) + ')' if facts else ''} {last}."
    )


def _last_step(op: Any, step: Any, partly_seen: bool) -> str:
    if pd.isna(op.posted_ns):
        return "was still inside its call"
    if partly_seen:
        return "was posted; its later steps may be missing from the trace"
    if isinstance(step, str):
        return _STEPS.get(step, f"sent its {step} packet")
    if op.op.endswith("recv"):
        return "was posted, and no message has matched it" if pd.isna(op.protocol) else "was matched"
    return "was posted" if op.op == "flush" else "was queued, and nothing of it has left"


def _circle(trace: TraceFrames, process: int, peer: Any, waits: set[tuple[int, int]]) -> str:
    names = " → ".join(who(trace, each) for each in _cycle(process, peer, waits))
    return names and f"These wait for each other: {names}."


def _advise(trace: TraceFrames, op: Any, waits: set[tuple[int, int]]) -> str:
    if circle := _circle(trace, op.process, op.peer, waits):
        return f"{circle} Post both the send and the receive before waiting for either."
    if op.op == "tag_recv" and pd.isna(op.protocol):
        return "Check that the sender sends this tag to this worker, or cancel a receive that is not needed."
    if op.op == "stream_recv":
        return "Check that the peer sends that many bytes on this endpoint."
    if op.op in ("tag_send", "am_send"):
        return "Check that the peer is alive, posts a matching receive and keeps calling progress."
    return "Check that the peer is alive and keeps calling progress."


def _cycle(process: int, peer: Any, waits: set[tuple[int, int]]) -> list[int]:
    """The shortest chain of waits from `process`, through `peer`, back to it."""
    if pd.isna(peer) or peer == process:
        return []
    paths = {peer: [process, peer]}
    frontier = {peer}
    while frontier and process not in paths:
        reached = {b: [*paths[a], b] for a, b in sorted(waits) if a in frontier and b not in paths}
        paths |= reached
        frontier = set(reached)
    return paths.get(process, [])
