"""The checks that need UCX or the launcher, made before anything is measured, and what they learn."""

import datetime
import platform
import secrets
import tempfile
import threading
from pathlib import Path
from typing import Any

from ucxlab.errors import Error
from ucxlab.experiments.results import store
from ucxlab.experiments.run.runner import environment_of, start_timeout
from ucxlab.experiments.run.workers import started
from ucxlab.experiments.spec import transports
from ucxlab.experiments.spec.model import Spec
from ucxlab.experiments.spec.plan import Point
from ucxlab.experiments.spec.settings import for_ucx, meaning
from ucxlab.experiments.spec.sizes import BUFFERS_PER_HOST
from ucxlab.experiments.worker.channel import Failure
from ucxlab.units import format_size
from ucxlab.version import __version__


def survey(spec: Spec, points: list[Point], scratch: Path) -> dict[str, Any]:
    """What `sweep.json` would hold if the sweep began now."""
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
    return {
        "format": store.FORMAT,
        "version": store.VERSION,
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
    job = {
        "task": "survey",
        "sides": 2 if spec.launcher else 1,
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
            workers.assign(2 if spec.launcher else 1, timeout)
            return workers.ask({"survey": True}, timeout)
        except Failure as failure:
            raise Error(f"With ucx = {build!r}: {failure}" if "ucx" in spec.axes else str(failure)) from None


def check_resumable(path: Path, stored: dict[str, Any], fresh: dict[str, Any]) -> None:
    """Refuse to add numbers to a folder whose own were measured in another way."""
    then, now = _identity(stored), _identity(fresh)
    if fresh["spec"]["seed"] is None:
        now["seed"] = then["seed"]
    for key, value in now.items():
        if value != then.get(key):
            raise Error(
                f"{path} holds a different sweep: its {key} is {_brief(then.get(key))}, not {_brief(value)}. "
                "Choose another folder, or run what made this one to resume it."
            )


def _identity(meta: dict[str, Any]) -> dict[str, Any]:
    spec = {key: value for key, value in meta["spec"].items() if key != "timeout"}
    grids = spec["config"] if isinstance(spec["config"], list) else [spec["config"]]
    return spec | {
        "config": [{name: [meaning(v) for v in values] for name, values in grid.items()} for grid in grids],
        "seed": meta["seed"],
        "UCX version": [build["version"] for build in meta["builds"].values()],
        "environment": meta["environment"],
        "CPU": meta["machine"]["cpu"],
    }


def _brief(value: object) -> str:
    text = repr(value)
    return text if len(text) < 200 else f"{text[:100]} ... {text[-90:]}"
