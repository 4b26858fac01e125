"""The checks that need UCX or the launcher, made before anything is measured, and what they learn."""

import datetime
import platform
import secrets
import tempfile
import threading
from pathlib import Path
from typing import Any

from ucxlab.errors import Error
from ucxlab.experiments.results import columns, store
from ucxlab.experiments.run.runner import environment_of, start_timeout
from ucxlab.experiments.run.workers import started
from ucxlab.experiments.spec import transports
from ucxlab.experiments.spec.model import Spec
from ucxlab.experiments.spec.plan import Point
from ucxlab.experiments.spec.settings import for_ucx
from ucxlab.experiments.spec.sizes import BUFFERS_PER_HOST
from ucxlab.experiments.worker.channel import Failure
from ucxlab.units import format_size
from ucxlab.version import __version__

_WORKER_BYTES = 100 << 20


def survey(spec: Spec, points: list[Point], scratch: Path) -> dict[str, Any]:
    """What `sweep.json` would hold if the sweep began now."""
    _check_names(spec)
    builds = {}
    for build in spec.builds:
        reports = survey_build(spec, build, scratch)
        hosts = [report.pop("host") for report in reports]
        builds[build] = reports[0]
    present = {name for build in builds.values() for name in build["transports"]}
    for name in spec.axes["transport"]:
        transports.check_known(name, present)
    largest, memory = max(spec.axes["nbytes"]), min(host["memory_bytes"] for host in hosts)
    if largest * BUFFERS_PER_HOST > memory and set(spec.axes["workload"]) - set(spec.custom):
        raise Error(
            f"sizes: Messages of {format_size(largest)} need {BUFFERS_PER_HOST} times that in memory, and a "
            f"host has {format_size(memory)}. Stay below {format_size(memory / BUFFERS_PER_HOST)}."
        )
    commands = [name for name, workload in spec.custom.items() if workload.is_command]
    most = max(
        (point.get("processes") or 2 for point in points if point["workload"] not in commands), default=2
    )
    if not spec.launcher and most * _WORKER_BYTES > memory:
        raise Error(
            f"processes: {most} workers need about {format_size(most * _WORKER_BYTES)}, and this host has "
            f"{format_size(memory)}. Ask for fewer, or spread them over hosts with `launcher`."
        )
    plain = not (spec.params or "processes" in spec.axes or "tag_overlap" in spec.axes["workload"])
    return {
        **store.stamp(len(points), plain=plain),
        "created": datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
        "spec": spec.describe(),
        "seed": secrets.randbelow(2**32) if spec.seed is None else spec.seed,
        "machine": {
            **{key: value for key, value in hosts[0].items() if key != "name"},
            "python": platform.python_version(),
            "ucxlab": __version__,
            "hosts": hosts,
        },
        "builds": builds,
        "environment": spec.environment,
        "axes": spec.axes,
        "points": points,
    }


def survey_build(spec: Spec, build: str, scratch: Path) -> list[dict[str, Any]]:
    """From each side: its `host`, and the `version`, `path`, `transports` and `settings` of that UCX there."""
    job: dict[str, Any] = {
        "task": "survey",
        "sides": spec.most_processes if spec.launcher else 1,
        "traced": False,
        "environment": environment_of(spec, build),
        "cpus": spec.cpus,
        "config": {name: [for_ucx(value) for value in values] for name, values in spec.config.items()},
    }
    timeout = start_timeout(spec)
    with (
        tempfile.TemporaryDirectory(dir=scratch, ignore_cleanup_errors=True) as folder,
        started(job, spec, Path(folder), threading.Event(), timeout) as workers,
    ):
        try:
            workers.assign(job["sides"], timeout)
            return workers.ask({"survey": True}, timeout)
        except Failure as failure:
            raise Error(f"With ucx = {build!r}: {failure}" if "ucx" in spec.axes else str(failure)) from None


def _check_names(spec: Spec) -> None:
    for name in spec.params:
        if name in columns.TAKEN or name.upper() in spec.config:
            raise Error(f"params: {name!r} has a meaning in a sweep's results. Rename the parameter.")
