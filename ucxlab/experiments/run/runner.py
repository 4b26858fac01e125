"""Runs jobs, and stores a record for each pass, whatever becomes of its workers."""

import os
import sys
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from ucxlab.errors import Error
from ucxlab.experiments.results import samples
from ucxlab.experiments.results.store import Pass, Passes, Store
from ucxlab.experiments.run.observe import observe
from ucxlab.experiments.run.workers import Workers, started
from ucxlab.experiments.spec import transports
from ucxlab.experiments.spec.model import DEFAULT_UCX, Spec
from ucxlab.experiments.spec.plan import TRACED, Job, Point
from ucxlab.experiments.spec.settings import settings_of
from ucxlab.experiments.worker.calibration import USUAL_WINDOW, unpacked_samples
from ucxlab.experiments.worker.channel import Failure

_START_TIMEOUT_S = 60.0
_POINT_TIMEOUT_S = 30.0
_SLOWEST_BYTES_PER_S = 100e6


def environment_of(spec: Spec, build: str) -> dict[str, str]:
    environment = dict(spec.environment)
    if prefix := spec.builds[build] or os.environ.get("UCXLAB_UCX"):
        environment["UCXLAB_UCX"] = prefix
    return environment


def start_timeout(spec: Spec) -> float:
    return max(_START_TIMEOUT_S, spec.timeout or 0)


class Runner:
    def __init__(
        self,
        spec: Spec,
        points: list[Point],
        store: Store,
        passes: Passes,
        stop: threading.Event,
        notify: Callable[[Pass], None],
    ) -> None:
        self._spec, self._points, self._store, self._passes = spec, points, store, passes
        self._stop, self._notify = stop, notify

    def run(self, job: Job) -> None:
        left = []
        for index in job.points:
            if hopeless := self._hopeless(index):
                self._record(index, job.repeat, hopeless)
            else:
                left.append(index)
        while left:
            self._use_one_set(left, job.repeat)

    def _hopeless(self, index: int) -> Pass | None:
        """The outcome of a point that is not worth another try: it cannot run, or it has only ever hung."""
        keys = ((index, repeat) for repeat in range(TRACED, self._spec.repeats))
        earlier = [self._passes[key] for key in keys if key in self._passes]
        statuses = [record["status"] for record in earlier]
        if "ok" in statuses or not ("unsupported" in statuses or statuses.count("timeout") > 1):
            return None
        return {key: earlier[-1][key] for key in ("status", "message")}

    def _use_one_set(self, left: list[int], repeat: int) -> None:
        """Take points off `left` until it is empty or a worker fails."""
        spec = self._spec
        with tempfile.TemporaryDirectory(dir=self._store.scratch, ignore_cleanup_errors=True) as name:
            folder = Path(name)
            job = self._describe(left, repeat, folder)
            timeout, here = start_timeout(spec), job["task"] == "command"
            with started(job, spec, folder, self._stop, timeout, here=here) as workers:
                try:
                    places = workers.assign(job["sides"], timeout)
                except Failure as failure:
                    for index in left:
                        self._record(index, repeat, {"status": failure.status, "message": str(failure)})
                    left.clear()
                    return
                while left and self._measure(workers, left.pop(0), repeat, folder, places):
                    pass

    def _measure(self, workers: Workers, index: int, repeat: int, folder: Path, places: list[Any]) -> bool:
        point = self._points[index]
        try:
            record = workers.ask({"point": str(index)}, self._timeout(point))[0]
        except Failure as failure:
            self._record(index, repeat, {"status": failure.status, "message": str(failure)})
            return False
        if packed := record.pop("samples", None):
            samples.write(
                self._store.path, self._store.number(index), repeat, np.array(unpacked_samples(packed))
            )
        if repeat == TRACED and record["status"] == "ok":
            try:
                record |= observe(folder / str(index), point, record["operations"])
                self._store.keep_trace(folder / str(index), index)
            except Error as error:
                record = {"status": "error", "message": str(error)}
        elif record["status"] == "ok" and places[0]:
            record["cpus"] = [place["cpu"] for place in places]
            record |= {key: max(place[key] for place in places) for key in ("crowded", "processes_per_core")}
        self._record(index, repeat, record)
        return True

    def _timeout(self, point: Point) -> float:
        """By default, ample time for the least traffic that a point needs, on a slow link."""
        spec = self._spec
        messages = 4 * max(spec.iterations or 0, point.get("window") or USUAL_WINDOW)
        processes = point.get("processes") or 2
        messages *= processes * (processes - 1) // 2
        transfer_s = messages * (point["nbytes"] / _SLOWEST_BYTES_PER_S + 1e-5)
        # The exchange, a computation as long, and the two together.
        lengths = 4 if point["workload"] == "tag_overlap" else 1
        return spec.timeout or _POINT_TIMEOUT_S + lengths * (4 * spec.duration + transfer_s)

    def _record(self, index: int, repeat: int, outcome: Pass) -> None:
        record = {**outcome, "point": index, "repeat": repeat}
        self._store.append(record)
        self._passes[index, repeat] = record
        self._notify(record)

    def _describe(self, indices: list[int], repeat: int, folder: Path) -> dict[str, Any]:
        """Everything that the workers need to know. A job's points agree on all but their own axes."""
        spec, first = self._spec, self._points[indices[0]]
        transport, memory = first["transport"], first.get("memory") or "host"
        environment = environment_of(spec, first.get("ucx", DEFAULT_UCX))
        settings = settings_of(first, launched=bool(spec.launcher), inherited=environment)
        environment |= {f"UCX_{name}": value for name, value in settings.items()}
        job: dict[str, Any] = {
            "task": "builtin",
            "sides": 1 if transport in transports.ALONE else first.get("processes") or 2,
            "traced": repeat == TRACED,
            "transport": transport,
            "memory": memory,
            "environment": environment,
            "cpus": spec.cpus,
            "duration": spec.duration,
            "iterations": spec.iterations,
            "points": {
                i: self._points[i]
                | {"trace": str(folder / str(i)), "arguments": spec.arguments(self._points[i])}
                for i in indices
            },
        }
        custom = spec.custom.get(first["workload"])
        if custom and custom.is_command:
            job |= {"task": "command", "sides": 1, "workload": custom.description}
        elif custom:
            (folder / "function").write_bytes(custom.pickled)
            job |= {"task": "function", "function_file": str(folder / "function"), "python_path": sys.path}
        return job
