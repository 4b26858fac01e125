"""Measures one point of a user's Python function."""

import pickle
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ucxlab.errors import Error
from ucxlab.experiments.worker import host
from ucxlab.experiments.worker.calibration import LEAST_ITERATIONS, Calibration, packed_samples, percentiles
from ucxlab.experiments.worker.communicator import Communicator
from ucxlab.experiments.worker.links import UcpLink, connect
from ucxlab.native import Unsupported

_MOST_ITERATIONS = 1 << 20


class Side:
    """What a workload function is given. It runs once on each side, and times `for _ in side.loop()`.

    Attributes:
        rank: 0 or 1, and beyond for a function with the argument `processes`. The clock is rank 0's.
        alone: True on the `self` transport, where rank 0 is its own peer.
        nbytes: The point's size.
        context, worker, ep: UCP objects, with `ep` connected to the next rank: of two, the other.
        eps: An endpoint to each other rank, by rank.
    """

    def __init__(self, link: UcpLink, point: dict[str, Any]) -> None:
        self.rank = link.comm.rank
        self.eps = link.eps
        self.alone = link.comm.alone
        self.nbytes: int = point["nbytes"]
        self.context, self.worker, self.ep = link.owner, link.worker, link.ep
        self._link, self._point = link, point
        self._report: dict[str, Any] | None = None

    def exchange(self, data: bytes = b"") -> bytes:
        """Offer bytes, such as a packed key, outside UCX, and get those of `ep`'s side. Also a barrier."""
        return bytes.fromhex(self._link.exchange(bytes(data).hex()))

    def gather(self, data: bytes = b"") -> list[bytes]:
        """As `exchange`, but gives every side's bytes, by rank."""
        return [bytes.fromhex(each) for each in self._link.gather(bytes(data).hex())]

    def loop(self, operations: int = 1) -> Iterator[int]:
        """Warm up, then time or trace the body, which makes `operations` operations: 2 in a ping-pong."""
        if self._report is not None or operations < 1:
            raise Error("A workload runs side.loop() once, with at least one operation in each iteration.")
        link = self._link
        calibration = Calibration(link.comm.job, LEAST_ITERATIONS, _MOST_ITERATIONS)
        link.exchange()
        for count in calibration.warm_up():
            start = time.perf_counter_ns()
            yield from range(count)
            elapsed = time.perf_counter_ns() - start
            calibration.note(max(link.gather(elapsed)))

        iterations = calibration.iterations
        if link.comm.job["traced"]:
            with link.comm.recording(self._point, link.exchange):
                yield from range(iterations)
            self._report = {"operations": iterations * operations}
            return
        report: dict[str, Any] = {"iterations": iterations}
        with host.contention(report, link.gather):
            stamps = [time.perf_counter_ns()]
            for index in range(iterations):
                yield index
                stamps.append(time.perf_counter_ns())
        figures = percentiles(stamps, 1 / operations)
        mean = (stamps[-1] - stamps[0]) / iterations / operations
        self._report = report | figures | {"ns_per_op": figures["p50_ns"], "mean_ns": mean}
        if not self.rank:
            self._report["samples"] = packed_samples(stamps, 1 / operations)


def measure(comm: Communicator, point: dict[str, Any]) -> dict[str, Any]:
    if comm.alone and (count := point.get("processes")):
        raise Unsupported(f"This point needs {count} processes, and this transport reaches only its own.")
    sys.path[:] = comm.job["python_path"]
    # From the job's private folder, never from the network.
    function = pickle.loads(Path(comm.job["function_file"]).read_bytes())
    link = connect(comm, None)
    side = Side(link, point)
    function(side, **point["arguments"])
    if side._report is None:
        raise Error("The function must run `for _ in side.loop():` to its end, on every side.")
    link.exchange()
    return side._report
