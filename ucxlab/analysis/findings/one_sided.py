"""Puts, gets and atomics, and the memory that they need."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from ucxlab.analysis.findings.cost import MOVING, covered, price, share, total, waits_of
from ucxlab.analysis.findings.facts import mpi_processes, progress_call, setting, with_flushes
from ucxlab.analysis.findings.finding import Finding, sentence, who
from ucxlab.analysis.findings.settings import allowing_cma
from ucxlab.analysis.intervals import Intervals, times
from ucxlab.analysis.waits.arrays import among
from ucxlab.trace.frames import TraceFrames
from ucxlab.units import format_size, format_time, plural

_MS = 10**6
_ONE_SIDED = ("put", "get", "atomic", "flush")
_TINY, _BURST, _APART_NS, _BURST_SHARE = 1024, 1000, 100_000, 0.05
_STALL_NS, _STALL_SHARE, _LONG_STALL_NS = 50 * _MS, 0.1, 100 * _MS
_MAPPING_NS, _MAPPING_SHARE = 50 * _MS, 0.1


def _allocating(trace: TraceFrames, processes: set[int]) -> str:
    in_mpi = processes <= mpi_processes(trace)
    how = "MPI_Win_allocate" if in_mpi else "UCP_MEM_MAP_ALLOCATE; `Context.allocate` in ucxlab"
    return f"Let UCX allocate the target's memory ({how})"


def emulated_rma(trace: TraceFrames) -> Iterator[Finding]:
    ops = trace.ops
    if not (emulated := among(ops["protocol"], "put/am/bcopy", "get/am/bcopy")).any():
        return
    ops = ops[emulated]
    ops = ops.assign(staged=ops["op_id"].isin(trace.transfers["op_id"][trace.transfers["kind"] == "staging"]))
    for (op, transport, staged), group in ops.groupby(
        ["op", "transport", "staged"], observed=True, dropna=False
    ):
        ends = {*group["process"].unique(), *group["peer"].dropna().unique()}
        remedies = list(_direct_access(trace, ends, op, transport))
        if staged:
            advice = (
                "They have GPU memory at one end or both. Within a host, cuda_ipc and rocm_ipc go directly, but "
                "only between device buffers that are not managed. Between hosts it takes GPUDirect RDMA."
            )
        elif remedies:
            advice = " Or: ".join(remedies)
        else:
            way = transport if isinstance(transport, str) else "this transport"
            advice = f"UCX found no direct {op} on {way} for this memory. Send the data as messages."
        yield Finding(
            f"{plural(len(group), str(op))} ({format_size(group['nbytes'].sum())}) went as active messages"
            f"{f' over {transport}' if isinstance(transport, str) else ''}: each is copied, and waits for its "
            "target to call progress.",
            advice,
            group["op_id"],
            *price(trace, with_flushes(trace, group), states=(*MOVING, "no_progress")),
        )


def _direct_access(trace: TraceFrames, ends: set[int], op: Any, transport: Any) -> Iterator[str]:
    """What would give this operation a direct path, under the protocols that these processes used."""
    # The older protocols use no transport that has only zcopy, such as cma and tcp, for put and get.
    older = "n" in setting(trace, ends, "UCX_PROTO_ENABLE")
    if transport in ("posix", "sysv"):
        for change in [] if older else allowing_cma(trace, ends):
            yield f"Allow cma, which reaches any memory of this host: {change}."
        # The newer ones get from shared memory through cma only.
        if older or op == "put":
            yield f"{_allocating(trace, ends)}, which is all that {transport} can reach."
    elif transport == "tcp" and op == "get" and not older:
        yield "tcp has a put of its own, but no get. Have the owner of the data put it."


def tiny_rma(trace: TraceFrames) -> Iterator[Finding]:
    ops = trace.ops
    if not among(ops["op"], "put", "get").any():
        return
    tiny = ops["op"].isin(["put", "get"]) & (ops["nbytes"] <= _TINY).fillna(False)
    if tiny.sum() < _BURST:
        return
    ops = ops.assign(tiny=tiny).sort_values(["process", "thread", "start_ns"], kind="stable")
    # Other traffic may depend on what went before it. So may a peer that puts back, after a flush.
    puts = ops[ops["op"] == "put"]
    answered = ops["process"].isin(puts["peer"][puts["peer"] != puts["process"]].dropna())
    parting = ~ops["tiny"] & ((ops["op"] != "flush") | answered)
    data = ops["op"].cat.codes.where(ops["tiny"]).ffill()
    parting |= data != data.shift()
    ops = ops.assign(burst=parting.cumsum())[ops["tiny"]]
    keys = ["process", "thread", "burst", "peer", "op"]
    ops["apart"] = ops.groupby(keys[:3])["start_ns"].diff()
    bursts = ops.groupby(keys, observed=True, dropna=False)["apart"]
    ops = ops.assign(length=bursts.transform("size"), apart=bursts.transform("median"))
    ops = ops[(ops["length"] >= _BURST) & (ops["apart"] <= _APART_NS)]
    for (op, _), group in ops.groupby(["op", "site"], observed=True, dropna=False):
        # The loop's own time tells whether it matters; only the part in UCX is known to be lost.
        cost = price(trace, with_flushes(trace, group), states=MOVING).cost_ns
        if share(trace, group["process"].unique(), max(int(group["apart"].sum()), cost or 0)) < _BURST_SHARE:
            continue
        names = [who(trace, process) for process in group["process"].unique()[:2]]
        longest = min(group["length"].max(), len(group))
        yield Finding(
            sentence(
                f"{names[0]}{' and others' * (len(names) > 1)} made {plural(len(group), f'tiny {op}')} of about "
                f"{format_size(group['nbytes'].median())}, up to {longest:,} in a row to one peer. "
                f"They moved {format_size(group['nbytes'].sum())} in all."
            ),
            f"Where the pieces lie side by side, one {op} does for all. Where they do not, gather them into one "
            "message for each peer.",
            group["op_id"],
            cost,
        )


def stalled_rma(trace: TraceFrames) -> Iterator[Finding]:
    ops = trace.ops
    if not (one_sided := among(ops["op"], *_ONE_SIDED)).any():
        return
    ops = ops[one_sided & (ops["end_ns"] - ops["start_ns"] >= _MS).fillna(False)]
    if ops.empty:
        return
    for target, group in _answered(trace, ops).groupby("target"):
        away = _away(trace, target, group)
        stalled = group.assign(ns=away.within(times(group["start_ns"]), times(group["answered_ns"])))
        stalled = stalled[stalled["ns"] >= _MS]
        if stalled.empty:
            continue
        cost = price(trace, stalled["op_id"], end=times(stalled["answered_ns"]), during=away)
        worst: Any = next(stalled.nlargest(1, "ns").itertuples())
        lost, origins = cost.cost_ns or 0, set(stalled["process"])
        # An operation that its thread did not wait for was overlapped with work.
        if lost < _STALL_NS or (worst.ns < _LONG_STALL_NS and share(trace, origins, lost) < _STALL_SHARE):
            continue
        cause, remedies = _needs_its_target(trace, worst)
        yield Finding(
            sentence(
                f"{who(trace, worst.process)}'s {worst.op} stalled for {format_time(worst.ns)}, until "
                f"{who(trace, target)} next called progress ({plural(len(stalled), 'such operation')}). {cause}"
            ),
            " Or: ".join(
                [f"Have {who(trace, target)} call {progress_call(trace, target)} during its work.", *remedies]
            ),
            stalled["op_id"],
            *cost,
        )


def _answered(trace: TraceFrames, ops: pd.DataFrame) -> pd.DataFrame:
    """Those that ended after a packet from their `target`, which left at `answered_ns`. Hardware sends none."""
    transfers = trace.transfers
    packets = transfers[transfers["kind"].isin(["data", "ack", "wireup"]) & (transfers["op"] == "am")]
    packets = packets.dropna(subset="peer").sort_values("start_ns")
    answers = pd.DataFrame(
        {
            "process": times(packets["peer"]),
            "target": times(packets["process"]),
            "answered_ns": packets["start_ns"],
        }
    )
    ops = ops.astype({"process": "int64", "end_ns": "int64"}).sort_values("end_ns")
    aimed = ops.dropna(subset="peer")
    # A worker's flush waits for every peer.
    cases = [
        (aimed.assign(target=times(aimed["peer"])), ["process", "target"]),
        (ops[ops["peer"].isna()], ["process"]),
    ]
    found = pd.concat(
        pd.merge_asof(each, answers, left_on="end_ns", right_on="answered_ns", by=keys)
        for each, keys in cases
    )
    return found[found["answered_ns"] > found["start_ns"]].astype({"target": "int64", "answered_ns": "int64"})


def _away(trace: TraceFrames, target: Any, ops: pd.DataFrame) -> Intervals:
    """The target's pauses between progress calls that ended while one of those operations was waiting."""
    gaps = trace.gaps
    gaps = gaps[(gaps["process"] == target) & ~gaps["armed"] & ~gaps["worker"].isin(ops["worker"])]
    waiting, ended = Intervals.union(times(ops["start_ns"]), times(ops["answered_ns"])), times(gaps["end_ns"])
    gaps = gaps[waiting.within(ended - 1, ended) > 0]
    away = Intervals.union(times(gaps["start_ns"]), times(gaps["end_ns"]))
    if (ops["process"] == target).any():
        return away
    # A thread that the scheduler stopped in mid-poll has a gap too.
    return away & covered(waits_of(trace, target)).pauses(_MS)


def _needs_its_target(trace: TraceFrames, op: Any) -> tuple[str, list[str]]:
    transfers, hosts = trace.transfers, trace.processes.set_index("process")["host"]
    wireup = transfers[(transfers["kind"] == "wireup") & (transfers["process"] == op.target)]
    emulated = isinstance(op.protocol, str) and bool({"am", "sw"} & set(op.protocol.split("/")))
    if wireup["start_ns"].between(op.start_ns, op.end_ns).any():
        cause = "The connection was not yet up, and its handshake needs the target."
        if emulated:
            return f"{cause} So does every {op.op} by {op.protocol}.", []
        return cause, ["Flush each new endpoint at start-up, while the target still calls progress."]
    shared = op.op == "atomic" and op.transport in ("posix", "sysv") and hosts[op.process] == hosts[op.target]
    return (
        f"The target's software serves it{f' ({op.protocol})' * emulated}, not hardware.",
        [f"{_allocating(trace, {op.process, op.target})}, which the origin can change directly."] * shared,
    )


def slow_mem_map(trace: TraceFrames) -> Iterator[Finding]:
    control = trace.control
    if not (mapping := among(control["call"], "mem_map", "mem_unmap")).any():
        return
    control = control[mapping & control["end_ns"].notna()]
    processes = trace.processes
    lengths = dict(zip(processes["process"], processes["end_ns"] - processes["start_ns"], strict=True))
    for process, group in control.groupby("process"):
        spent = Intervals.union(times(group["start_ns"]), times(group["end_ns"])).length()
        recorded = lengths[process]
        maps = group[group["call"] == "mem_map"]
        if maps.empty or spent < max(_MAPPING_NS, _MAPPING_SHARE * recorded):
            continue
        unmapped = group["start_ns"][group["call"] == "mem_unmap"]
        if (unmapped < maps["start_ns"].max()).any():
            advice = "Map the memory once and keep it, instead of mapping and unmapping it for each use."
        else:
            advice = (
                "Map only what transfers will use, as one region: the time goes with bytes and with calls."
            )
        yield Finding(
            sentence(
                f"{who(trace, process)} spent {format_time(spent)}, {spent / max(recorded, spent):.0%} of the "
                f"recording, on {plural(len(maps), 'call')} of ucp_mem_map ({format_size(maps['nbytes'].sum())}) "
                f"and {len(unmapped):,} of ucp_mem_unmap. The longest took "
                f"{format_time((group['end_ns'] - group['start_ns']).max())}."
            ),
            advice,
            pd.Series(dtype="int64"),
            int((group["end_ns"].clip(*trace.own) - group["start_ns"].clip(*trace.own)).sum()),
            total(waits_of(trace, process).query("state == 'registration'")).site,
        )
