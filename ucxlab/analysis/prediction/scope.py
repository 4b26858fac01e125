"""Which traces can be replayed, and what about one makes the replay doubtful."""

from collections.abc import Iterator

import numpy as np

from ucxlab.analysis.prediction.curves import Curves
from ucxlab.analysis.prediction.timeline import Timeline
from ucxlab.analysis.waits.arrays import TRANSFER, among
from ucxlab.analysis.waits.facts import Facts
from ucxlab.analysis.waits.needs import message_ends
from ucxlab.analysis.waits.pop import is_whole, working_span
from ucxlab.errors import Error
from ucxlab.trace.format.table import pick
from ucxlab.trace.format.vocabulary import RECEIVES
from ucxlab.units import format_time, plural

_NEGLIGIBLE = 0.05
# No transport takes a millisecond for this much.
_STALL_NS, _SMALL_BYTES = 1_000_000, 64 << 10


def require_whole(facts: Facts) -> None:
    processes = facts.of("processes", "process")
    if not len(processes):
        raise Error(
            "This trace holds no process, so there is nothing to replay. Record a program that uses UCX."
        )
    if not facts.watched[processes].all():
        raise Error(
            "This trace does not hold when its threads waited: its level is not events, or it is in format 1. "
            "Record the program again, at level events."
        )
    if not len(facts.process):
        raise Error(
            "This trace holds no operation, so there is nothing to replay. Record a program that sends."
        )
    if not is_whole(facts):
        raise Error(
            "This trace lacks part of the run, as `trace.coverage()` says, so it cannot be replayed. "
            "Load all of it, or record a shorter run or with a larger --max-size."
        )


def unpaired(line: Timeline) -> Iterator[str]:
    """A receive whose sender is unknown keeps its time, whatever the network."""
    facts = line.facts
    alone = np.append(among(facts.ops["op"], *RECEIVES) & among(facts.ops["status"], "ok"), False)
    received = int(alone.sum())
    alone[message_ends(facts)[1]] = False
    peer = facts.of("requests", "peer")
    around = among(facts.trace.requests["kind"], "receive") & (facts.of("requests", "op_id") < 0)
    around &= (peer >= 0) & (peer != facts.of("requests", "process"))
    lacking = int(alone.sum() + around.sum())
    if around.sum() > _NEGLIGIBLE * received or not len(facts.ops):
        raise Error(
            "The program's messages did not go through UCX, so the trace does not hold them. Record with "
            "`--mca pml ucx` under Open MPI, or with MPIR_CVAR_NOLOCAL=1 under MPICH."
        )
    if lacking > _NEGLIGIBLE * received:
        raise Error(
            f"For {plural(lacking, 'receive')} of {received:,} the send is unknown, so the run cannot be replayed. "
            "Record every process, and see `trace.coverage()`. Streams are never paired."
        )
    if lacking:
        yield f"The send is unknown for {plural(lacking, 'receive')}, whose time stays as traced."


def fit(line: Timeline, curves: Curves) -> Iterator[str]:
    ops = line.facts.ops
    if count := int(among(ops["op"], "put", "get", "atomic").sum()):
        raise Error(
            f"The trace has {plural(count, 'one-sided operation')}. On another transport they may have to wait for "
            "their target, which no curve shows. Predict an ideal network or added latency instead."
        )
    if not len(line.send):
        raise Error("No message passed between two processes, so no curve applies. Record such a run.")
    if other := set(ops["memory_type"].take(np.append(line.send, line.recv)).dropna()) - {curves.memory}:
        raise Error(
            f"The trace has messages in {' and '.join(sorted(other))} memory, and the curves are for "
            f"{curves.memory} memory. They must be of one kind: sweep with that `memory`."
        )
    used = {part for each in line.facts.trace.processes["ucx_version"].dropna() for part in each.split(",")}
    if curves.ucx_version and used and curves.ucx_version not in used:
        yield (
            f"The program ran on UCX {', '.join(sorted(used))} and the sweep on {curves.ucx_version}, so this is "
            "its time on that version. Sweep with `ucx` set to the program's."
        )


def doubts(line: Timeline) -> Iterator[str]:
    facts = line.facts
    if (facts.trace.processes["ended"] != "clean").any():
        yield "A process did not end cleanly. The prediction is for the part of the run that took place."
    busy = np.unique(facts.lane(line.need[np.concatenate([line.send, line.recv, line.one_sided])]))
    if len(np.unique(facts.process[busy])) < len(busy):
        yield "Several threads of one process communicate. Where they wait for each other is not in the trace."
    armed = facts.trace.gaps["armed"].to_numpy(bool)
    process, start, end = (facts.of("gaps", name)[armed] for name in ("process", "start_ns", "end_ns"))
    lane = facts.lane(line.known.stretches.start)
    inside = np.bincount(
        facts.process[lane], line.known.stretches.end - line.known.stretches.start, facts.count
    )
    asleep = int((np.bincount(process, end - start, facts.count) - inside).max())
    if asleep > _NEGLIGIBLE * (facts.ended.max() - facts.began.min()):
        yield f"A process slept outside UCX for {format_time(asleep)} or more, waiting for events. That counts as work."
    if among(facts.ops["op"], "put", "atomic").any():
        yield "A process that watches its memory for a put or an atomic is taken to be working."


def stalls(line: Timeline) -> Iterator[str]:
    """Time off the core during a transfer vanishes with the transfer, which would pass for a faster network."""
    facts, rows = line.facts, line.known.rows
    nbytes, length = pick(facts.of("ops", "nbytes"), rows.op), rows.end - rows.start
    stalled = (rows.state == TRANSFER) & (length > _STALL_NS) & (nbytes >= 0) & (nbytes <= _SMALL_BYTES)
    worst = np.bincount(facts.lane(rows.start[stalled]), length[stalled]).max(initial=0)
    if worst > _NEGLIGIBLE * working_span(facts).length:
        yield (
            f"A thread stalled for {format_time(worst)} in all during small transfers, as when it shares its core. "
            "The replay leaves that out, which is no gain of the network's. Record on idle cores."
        )
