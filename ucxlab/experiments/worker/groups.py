"""Measures one point of a pattern among many processes: incast, all-to-all, ring or pairs."""

import platform
from typing import Any

from ucxlab.experiments.spec.workloads import Builtin
from ucxlab.experiments.worker import host
from ucxlab.experiments.worker._loops import ffi, lib
from ucxlab.experiments.worker.buffers import Buffer, check_payload, pattern, slot_step
from ucxlab.experiments.worker.calibration import LEAST_ITERATIONS, USUAL_WINDOW, Calibration
from ucxlab.experiments.worker.communicator import Communicator
from ucxlab.experiments.worker.links import connect
from ucxlab.native import Unsupported
from ucxlab.units import format_size


def _targets(shape: str, rank: int, size: int) -> list[int]:
    """Whom `rank` sends to in a round, in order."""
    if shape == "incast":
        return [0] if rank else []
    if shape == "pairs":
        return [rank + size // 2] if rank < size // 2 else []
    return [(rank + step) % size for step in range(1, 2 if shape == "ring" else size)]


def measure(comm: Communicator, workload: Builtin, point: dict[str, Any]) -> dict[str, Any]:
    if workload.pattern == "pairs" and comm.size % 2:
        raise Unsupported("Pairs need an even number of processes.")
    targets = [_targets(workload.pattern, rank, comm.size) for rank in range(comm.size)]
    messages, window = sum(map(len, targets)), point.get("window") or USUAL_WINDOW
    _check_memory(comm, targets, point["nbytes"])
    member = _Member(comm, workload, targets, point["nbytes"], window)
    calibration = Calibration(comm.job, max(LEAST_ITERATIONS, window), 10**9)
    for count in calibration.warm_up():
        calibration.note(member.time(count))

    rounds = calibration.iterations
    report: dict[str, Any]
    if comm.job["traced"]:
        with comm.recording(point, member.link.exchange):
            member.run(rounds, barrier=False)
        report = {"operations": rounds * messages}
    else:
        report = {"iterations": rounds}
        with host.contention(report, member.link.gather):
            report["round_ns"] = member.time(rounds) / rounds
        report["ns_per_op"] = report["mean_ns"] = report["round_ns"] / messages
    member.verify()
    member.close()
    return report


def _check_memory(comm: Communicator, targets: list[list[int]], nbytes: int) -> None:
    """A message has a buffer at each end. Half of a host is left for UCX and everything else."""
    here = [name == platform.node() for name in comm.gather(platform.node())]
    slots = sum(here[source] + here[target] for source, own in enumerate(targets) for target in own)
    if (total := slots * slot_step(nbytes)) > host.memory_bytes() / 2:
        raise Unsupported(f"Its buffers would need {format_size(total)} on one host, over half its memory.")


class _Member:
    """One process's buffers and part in the pattern."""

    def __init__(
        self, comm: Communicator, workload: Builtin, targets: list[list[int]], nbytes: int, window: int
    ) -> None:
        rank, size = comm.rank, comm.size
        self._rank, self._size, self._nbytes, self._targets = rank, size, nbytes, targets[rank]
        # Backwards, as the targets go forwards: the receive of each step then meets a send of that step.
        behind = ((rank - step) % size for step in range(1, size))
        self._sources = [source for source in behind if rank in targets[source]]
        clock = [0] if rank else range(1, size)
        self.link = link = connect(comm, workload, [*self._targets, *clock])

        self._send, self._recv = (
            Buffer(link, nbytes if peers else 0, len(peers) or 1, "host", allocate=False, register=False)
            for peers in (self._targets, self._sources)
        )
        for slot, target in enumerate(self._targets):
            self._slot(self._send, slot)[:] = self._payload(rank, target)
        self._clear()
        traffic = {
            "op": lib.LAB_TAG,
            "nbytes": nbytes,
            "iov": 1,
            "window": window * max(len(self._targets), len(self._sources)),
            "streaming": True,
            "send": self._send.describe(),
            "recv": self._recv.describe(),
        }
        link.check(lib.lab_prepare(link.native, ffi.new("lab_traffic *", traffic)))
        handles = [link.eps[peer].handle if peer in link.eps else 0 for peer in range(size)]
        # This table owns the arrays that C is given.
        self._group = {
            "rank": rank,
            "size": size,
            "eps": ffi.new("void *[]", [ffi.cast("void *", handle) for handle in handles]),
            "targets": ffi.new("int[]", self._targets),
            "sources": ffi.new("int[]", self._sources),
            "target_count": len(self._targets),
            "source_count": len(self._sources),
            # Nothing holds back eager senders to a rank that only receives. If it waited for the slowest
            # by name, the others' messages would pile up in UCX without limit.
            "any_source": len(self._sources) > 1 and not self._targets,
        }

    def _slot(self, buffer: Buffer, slot: int) -> Any:
        return ffi.buffer(buffer.base + slot * buffer.step, self._nbytes)

    def _payload(self, source: int, target: int) -> bytes:
        return pattern(self._nbytes, source * self._size + target)

    def _clear(self) -> None:
        if self._sources:
            self._recv.fill(bytes(self._nbytes))

    def run(self, rounds: int, *, barrier: bool) -> int:
        run = ffi.new("lab_run *", {"iterations": rounds, "barrier": barrier})
        self.link.check(lib.lab_time_group(self.link.native, ffi.new("lab_group *", self._group), run))
        return run.elapsed_ns

    def time(self, rounds: int) -> int:
        """Rank 0's time, on every rank."""
        return self.link.gather(self.run(rounds, barrier=True))[0]

    def verify(self) -> None:
        """One more round, into cleared buffers, must deliver what each source meant for this rank."""
        self._clear()
        self._group["any_source"] = False
        self.time(1)
        for slot, source in enumerate(self._sources):
            what = f"The payload from rank {source} to rank {self._rank}"
            check_payload(self._slot(self._recv, slot)[:], self._payload(source, self._rank), what)

    def close(self) -> None:
        self.link.exchange()
        self._send.close()
        self._recv.close()
