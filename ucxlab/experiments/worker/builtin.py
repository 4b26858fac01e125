"""Measures one point of a built-in workload."""

import math
from typing import Any

from ucxlab.experiments.spec.workloads import BUILTIN, Builtin
from ucxlab.experiments.worker import groups, host, limits, overlap
from ucxlab.experiments.worker._loops import ffi, lib
from ucxlab.experiments.worker.buffers import Buffer, check_payload, pattern, slot_step
from ucxlab.experiments.worker.calibration import (
    LEAST_ITERATIONS,
    USUAL_WINDOW,
    Calibration,
    packed_samples,
    percentiles,
)
from ucxlab.experiments.worker.communicator import Communicator
from ucxlab.experiments.worker.links import connect

_FRESH_BYTES = 32 << 20  # what one run may use up, unless it needs more for its least iterations
_SAMPLE_NS = 2_000  # a shorter iteration is timed in groups, so that reading the clock does not count
_MOST_SAMPLES = 1 << 20
_SINGLE_SAMPLES = 5_000


def measure(comm: Communicator, point: dict[str, Any]) -> dict[str, Any]:
    workload = BUILTIN[point["workload"]]
    iov = point.get("iov") or 1
    limits.check_point(workload, point["nbytes"], iov, comm.job["memory"], comm.alone)
    if workload.group:
        return groups.measure(comm, workload, point)
    link = connect(comm, workload)
    if workload.layer == "uct":
        limits.check_interface(link.capabilities, workload.op, point["method"], point["nbytes"], iov)

    traffic = _Traffic(link, workload, point)
    calibration = Calibration(comm.job, max(LEAST_ITERATIONS, traffic.window), traffic.most_iterations)
    for count in calibration.warm_up():
        calibration.note(traffic.time(count, count).elapsed_ns)
    report = _trace(traffic, calibration, point) if comm.job["traced"] else _time(traffic, calibration)
    traffic.verify()
    traffic.close()
    return report


def _trace(traffic: "_Traffic", calibration: Calibration, point: dict[str, Any]) -> dict[str, Any]:
    traffic.prepare(calibration.iterations)
    with traffic.link.comm.recording(point, traffic.link.exchange):
        traffic.run(traffic.role, iterations=calibration.iterations, stride=calibration.iterations)
    return {"operations": calibration.iterations * traffic.operations}


def _time(traffic: "_Traffic", calibration: Calibration) -> dict[str, Any]:
    iterations, operations = calibration.iterations, traffic.operations
    if traffic.workload.pattern == "overlap":
        return overlap.measure(traffic.time_with_work, iterations, traffic.link.gather)
    # Operations that overlap have no times of their own, so a bandwidth workload takes no stamps.
    latency = traffic.workload.pattern == "latency"
    stride = (
        max(math.ceil(_SAMPLE_NS / calibration.iteration_ns), iterations // _MOST_SAMPLES)
        if latency
        else iterations
    )
    stride = min(stride, iterations)
    report: dict[str, Any] = {"iterations": iterations}
    with host.contention(report, traffic.link.gather):
        main = traffic.time(iterations, stride)
    report["ns_per_op"] = report["mean_ns"] = main.elapsed_ns / iterations / operations
    if latency:
        single = main if stride == 1 else traffic.time(min(iterations, _SINGLE_SAMPLES), 1)
        report |= single.percentiles(operations)
        report["ns_per_op"] = main.percentiles(operations * stride)["p50_ns"]
        if not traffic.link.comm.rank:
            report["samples"] = single.samples(operations)
    return report


class _Timing:
    def __init__(self, stamps: Any, elapsed_ns: int, elapsed_ticks: int) -> None:
        self.elapsed_ns = elapsed_ns
        self._stamps = stamps
        self._ns_per_tick = elapsed_ns / max(elapsed_ticks, 1)

    def percentiles(self, operations_per_stamp: int) -> dict[str, float]:
        return percentiles(
            ffi.unpack(self._stamps, len(self._stamps)), self._ns_per_tick / operations_per_stamp
        )

    def samples(self, operations_per_stamp: int) -> str:
        return packed_samples(
            ffi.unpack(self._stamps, len(self._stamps)), self._ns_per_tick / operations_per_stamp
        )


class _Traffic:
    """One side's buffers and part in a workload."""

    def __init__(self, link: Any, workload: Builtin, point: dict[str, Any]) -> None:
        self.link, self.workload, self._point = link, workload, point
        self.window = (point.get("window") or USUAL_WINDOW) if workload.streaming else 1
        both_ways = workload.ping_pong or workload.pattern in ("bibandwidth", "overlap")
        self.operations = 2 if both_ways and not link.comm.alone else 1  # per iteration
        self.role = self._role()

        origin = point.get("buffers") or ("ucx" if workload.layer == "uct" else "malloc")
        self._allocate = origin.startswith("ucx")
        self._exposed = None if workload.two_sided else "send" if workload.op == "get" else "recv"
        self._fresh = {"send", "recv"} - {self._exposed} if origin.endswith("fresh") else set()
        self.most_iterations = _FRESH_BYTES // slot_step(point["nbytes"]) if self._fresh else 10**9

        self._payload = pattern(point["nbytes"])
        self._buffers: dict[str, Buffer] = {}
        for name in ("send", "recv"):
            self._make(name, 1)
        self._remote = None
        if self._exposed:
            key = link.exchange(self._buffers[self._exposed].memory.pack().hex())
            self._remote = link.unpack(bytes.fromhex(key))

    def _role(self) -> int | None:
        """None for the target of one-sided traffic, which only makes progress."""
        comm, workload = self.link.comm, self.workload
        if workload.ping_pong and not (comm.alone and workload.two_sided):
            return lib.LAB_PONG if comm.rank else lib.LAB_PING
        if workload.pattern == "overlap":
            return lib.LAB_OVERLAP
        if workload.pattern == "bibandwidth":
            return lib.LAB_DUPLEX if workload.two_sided else lib.LAB_SOURCE
        return self._one_way_role()

    def _one_way_role(self) -> int | None:
        if not self.workload.two_sided:
            return None if self.link.comm.rank else lib.LAB_SOURCE
        if self.link.comm.alone:
            return lib.LAB_DUPLEX
        return lib.LAB_SINK if self.link.comm.rank else lib.LAB_SOURCE

    def _make(self, name: str, slots: int) -> None:
        register = name == self._exposed or self._point.get("method") == "zcopy"
        # A GPU copy transport moves bytes between a local buffer on the host and a remote one on the device.
        memory = (
            self.link.comm.job["memory"] if self.workload.layer == "ucp" or name == self._exposed else "host"
        )
        # The old one goes last, or malloc would hand its pages out again.
        new = Buffer(self.link, len(self._payload), slots, memory, allocate=self._allocate, register=register)
        if name in self._buffers:
            self._buffers[name].close()
        self._buffers[name] = new
        self._reset(name)

    def _reset(self, name: str) -> None:
        self._buffers[name].fill(self._payload if name == "send" else bytes(len(self._payload)))

    def prepare(self, iterations: int, keep: bool = False) -> None:
        for name in sorted(self._fresh):
            self._make(name, iterations)
        if self.workload.op == "put" and self.workload.ping_pong:
            self._buffers["recv"].base[len(self._payload) - 1] = b"\0"
        traffic = {
            "op": getattr(lib, f"LAB_{self.workload.op.upper()}"),
            "method": getattr(lib, f"LAB_{self._point.get('method') or 'short'}".upper()),
            "nbytes": len(self._payload),
            "iov": self._point.get("iov") or 1,
            "window": self.window,
            "streaming": self.workload.streaming,
            "keep": keep and self._buffers["recv"].on_host,
            "remote_address": self._remote.address if self._remote else 0,
            "rkey": self._remote.handle if self._remote else 0,
            **{name: buffer.describe() for name, buffer in self._buffers.items()},
        }
        self.link.check(lib.lab_prepare(self.link.native, ffi.new("lab_traffic *", traffic)))

    def run(self, role: int | None, iterations: int, stride: int, **options: int) -> _Timing:
        stamps = ffi.new("uint64_t[]", iterations // stride + 1)
        flush_each = self.workload.op == "add" and self.workload.pattern == "latency"
        run = ffi.new(
            "lab_run *",
            {
                "iterations": iterations,
                "stride": stride,
                "stamps": stamps,
                "flush_each": flush_each,
                **options,
            },
        )
        if role is not None:
            run.role = role
            self.link.check(lib.lab_time(self.link.native, run))
        return _Timing(stamps, run.elapsed_ns, run.elapsed_ticks)

    def time(self, iterations: int, stride: int) -> _Timing:
        """Run on both sides. `elapsed_ns` comes out the same on each."""
        workload, paired = self.workload, not self.link.comm.alone
        self.prepare(iterations)
        self.link.exchange()
        # Signals are active messages, which a UCT interface that only puts and gets may lack.
        barrier = paired and (workload.two_sided or (workload.layer == "ucp" and self.operations == 2))
        acknowledge = paired and workload.two_sided and workload.pattern == "bandwidth"
        timing = self.run(self.role, iterations, stride, barrier=barrier, acknowledge=acknowledge)
        theirs = self.link.exchange(timing.elapsed_ns)
        if workload.pattern in ("bibandwidth", "overlap"):
            timing.elapsed_ns = max(timing.elapsed_ns, theirs)
        elif self.link.comm.rank:
            timing.elapsed_ns = theirs
        return timing

    def time_with_work(self, iterations: int, work: int, transfer: bool) -> float:
        """An iteration's mean time on the slower side, with `work` steps of arithmetic in it."""
        self.prepare(iterations)
        self.link.exchange()
        role = lib.LAB_OVERLAP if transfer else lib.LAB_COMPUTE
        timing = self.run(role, iterations, iterations, barrier=True, work=work)
        return max(self.link.gather(timing.elapsed_ns)) / iterations

    def verify(self) -> None:
        """One more operation, into a cleared buffer, must deliver the payload."""
        comm = self.link.comm
        self.prepare(1, keep=True)
        for name in self._buffers:
            self._reset(name)
        self.link.exchange()
        self.run(self._one_way_role(), 1, 1)
        self.link.exchange()
        if comm.rank != (0 if comm.alone or self.workload.op == "get" else 1):
            return
        arrived = self._buffers["recv"].read()
        # An eager active message stays in host memory: the loops cannot copy it on to a device.
        stayed = self.workload.op == "am" and not self._buffers["recv"].on_host and not any(arrived)
        if not stayed:
            check_payload(arrived, self._payload)

    def close(self) -> None:
        if self._remote:
            self._remote.close()
        self.link.exchange()
        for buffer in self._buffers.values():
            buffer.close()
