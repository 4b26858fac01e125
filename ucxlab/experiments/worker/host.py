"""Pins a worker to a core, and describes where it runs."""

import contextlib
import os
import platform
import re
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from ucxlab.errors import Error
from ucxlab.experiments.worker._loops import lib
from ucxlab.experiments.worker.communicator import Communicator
from ucxlab.native.loader import library
from ucxlab.native.releases import MMAP_GRACE_SETTING

_PATIENCE_NS = 50_000


def pin_and_load(comm: Communicator) -> dict[str, Any]:
    """Pin, then load UCX, so that its threads and memory start out in the right place."""
    if comm.job["task"] == "command":
        return {}
    name = platform.node()
    mine: dict[str, Any] = {"host": name, "cores": _cores()}
    theirs = comm.exchange(mine)
    first, second = (mine, theirs) if comm.rank == 0 else (theirs, mine)
    together = not comm.alone and name == theirs["host"]
    cpus = comm.job["cpus"] or _choose(first["cores"], second["cores"], together)
    allowed = sorted(os.sched_getaffinity(0))
    # A survey by one process stands for both sides.
    for cpu in cpus if comm.alone and comm.job["task"] == "survey" else [cpus[comm.rank]]:
        try:
            os.sched_setaffinity(0, {cpu})
        except (OSError, ValueError):
            raise Error(f"cpus: CPU {cpu} is not available on {name}. Choose from {allowed}.") from None
    crowded = together and cpus[0] == cpus[1]
    lib.lab_set_patience(0 if crowded else _PATIENCE_NS)
    _load_ucx()
    return {"host": name, "cpu": cpus[comm.rank], "crowded": crowded or (together and _quota() < 2)}


def _load_ucx() -> None:
    # The only other thread, our guard, never calls mmap.
    chosen = MMAP_GRACE_SETTING in os.environ
    os.environ.setdefault(MMAP_GRACE_SETTING, "0")
    library()
    if not chosen:
        del os.environ[MMAP_GRACE_SETTING]


def _read(path: str) -> str:
    try:
        return Path(path).read_text().strip()
    except OSError:
        return ""


def _cores() -> list[tuple[int, str]]:
    """The CPUs that this process may use, each with the name of its physical core."""
    topology = "/sys/devices/system/cpu/cpu{}/topology/thread_siblings_list"
    return [(cpu, _read(topology.format(cpu)) or str(cpu)) for cpu in sorted(os.sched_getaffinity(0))]


def _choose(first: list[Any], second: list[Any], together: bool) -> list[int]:
    """Two physical cores, and if there are enough, not that of CPU 0, which takes most interrupts."""
    if len({core for _, core in first}) > 2:
        busy = {core for cpu, core in first if cpu == 0}
        first, second = (sorted(cpus, key=lambda each: each[1] in busy) for cpus in (first, second))
    cpu, core = first[0]
    other = min(second, key=lambda each: (each[1] == core, each[0] == cpu)) if together else second[0]
    return [cpu, other[0]]


def _quota() -> float:
    """How many CPUs' worth of time a container allows."""
    limit, _, period = _read("/sys/fs/cgroup/cpu.max").partition(" ")
    return int(limit) / int(period) if limit.isdigit() else float("inf")


def _queued_ns() -> int | None:
    """How long this thread has been ready to run while another had its core, if the kernel keeps count."""
    fields = _read("/proc/thread-self/schedstat").split()
    return int(fields[1]) if fields else None


@contextlib.contextmanager
def contention(report: dict[str, Any], exchange: Callable[[Any], Any]) -> Iterator[None]:
    """Note the larger of the two sides' shares of this block that went in waiting for a core."""
    start, before = time.monotonic_ns(), _queued_ns()
    yield
    after = _queued_ns()
    mine = None if before is None or after is None else (after - before) / (time.monotonic_ns() - start)
    theirs = exchange(mine)
    report["contention"] = None if mine is None or theirs is None else min(max(mine, theirs), 1)


def memory_bytes() -> int:
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")


def describe() -> dict[str, Any]:
    info = _read("/proc/cpuinfo")
    # Arm's kernels give a part number and no name.
    model = re.search(r"^(?:model name|CPU part)\s*: *(.+)$", info, re.MULTILINE)
    return {
        "name": platform.node(),
        "cpu": model[1] if model else None,
        "architecture": platform.machine(),
        "cpus": os.cpu_count(),
        "governor": _read("/sys/devices/system/cpu/cpu0/cpufreq/scaling_governor") or None,
        "memory_bytes": memory_bytes(),
        "kernel": platform.release(),
    }
