"""Pins a worker to a core, and describes where it runs."""

import contextlib
import os
import platform
import re
import time
from collections import Counter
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
    everyone = comm.gather({"host": name, "cores": _cores()})
    cpus = comm.job["cpus"] or choose_cpus(everyone)
    allowed = sorted(os.sched_getaffinity(0))
    # A survey by one process stands for all sides.
    for cpu in cpus if comm.alone and comm.job["task"] == "survey" else [cpus[comm.rank]]:
        try:
            os.sched_setaffinity(0, {cpu})
        except (OSError, ValueError):
            raise Error(f"cpus: CPU {cpu} is not available on {name}. Choose from {allowed}.") from None
    here = [cpus[rank] for rank, each in enumerate(everyone) if each["host"] == name]
    shared = here.count(cpu) > 1
    lib.lab_set_patience(0 if shared else _PATIENCE_NS)
    _load_ucx()
    rationed = len(here) / _quota()
    return {
        "host": name,
        "cpu": cpu,
        "crowded": shared or (len(here) > 1 and rationed > 1),
        "processes_per_core": max(list(map(_core, here)).count(_core(cpu)), rationed),
    }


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


def _core(cpu: int) -> str:
    """The name of a CPU's physical core."""
    return _read(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list") or str(cpu)


def _cores() -> list[tuple[int, str]]:
    """The CPUs that this process may use, each with its core."""
    return [(cpu, _core(cpu)) for cpu in sorted(os.sched_getaffinity(0))]


def choose_cpus(sides: list[dict[str, Any]]) -> list[int]:
    """A physical core for each side, and if there are enough, not that of CPU 0, which takes most interrupts."""
    taken: Counter[tuple[str, int | str]] = Counter()
    chosen = []
    for side in sides:
        host, cores = side["host"], side["cores"]
        ample = len({core for _, core in cores}) > 2
        busy = {core for cpu, core in cores if cpu == 0 and ample}
        *_, cpu, core = min(
            (taken[host, core], taken[host, cpu], core in busy, cpu, core) for cpu, core in cores
        )
        taken.update([(host, core), (host, cpu)])
        chosen.append(cpu)
    return chosen


def _quota() -> float:
    """How many CPUs' worth of time a container allows."""
    limit, _, period = _read("/sys/fs/cgroup/cpu.max").partition(" ")
    return int(limit) / int(period) if limit.isdigit() else float("inf")


def _queued_ns() -> int | None:
    """How long this thread has been ready to run while another had its core, if the kernel keeps count."""
    fields = _read("/proc/thread-self/schedstat").split()
    return int(fields[1]) if fields else None


@contextlib.contextmanager
def contention(report: dict[str, Any], gather: Callable[[Any], list[Any]]) -> Iterator[None]:
    """Note the largest of the sides' shares of this block that went in waiting for a core."""
    start, before = time.monotonic_ns(), _queued_ns()
    yield
    after = _queued_ns()
    mine = None if before is None or after is None else (after - before) / (time.monotonic_ns() - start)
    shares = gather(mine)
    report["contention"] = None if None in shares else min(max(shares), 1)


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
