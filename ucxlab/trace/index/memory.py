"""How much memory there is, and how much of it a trace may take before it is worked on in spans."""

import os
import resource
from collections.abc import Iterator
from pathlib import Path

from ucxlab.errors import Error, naming
from ucxlab.units import format_size, parse_size

VARIABLE = "UCXLAB_MEMORY"
DEFAULT = 2 << 30
# The peak of joining and explaining in memory, for each record of the files.
BYTES_PER_RECORD = 320
# Less than this is never worth asking the system about.
_TRIFLE = 32 << 20
# A controller's folder, and its names for the limit, the use, and the page cache that it would give up.
_CGROUP_2 = ("", "memory.max", "memory.current", ("inactive_file", "active_file"))
_CGROUP_1 = ("memory", "memory.limit_in_bytes", "memory.usage_in_bytes", ("total_cache",))


def budget() -> int:
    with naming(VARIABLE):
        return parse_size(os.environ.get(VARIABLE) or DEFAULT, "Write it as 16G or '512 MiB'.")


def is_small(records: int) -> bool:
    """Whether so many records are joined in memory."""
    need = records * BYTES_PER_RECORD
    return need <= budget() and (need < _TRIFLE or need <= available()[0])


def available() -> tuple[int, str]:
    """The bytes that this process can still take, and what sets that limit."""
    import psutil

    used = psutil.Process().memory_info()
    limits = [(psutil.virtual_memory().available, "of this machine"), *in_cgroups()]
    for kind, taken, flag in ((resource.RLIMIT_AS, used.vms, "-v"), (resource.RLIMIT_DATA, used.data, "-d")):
        if (limit := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
            limits.append((limit - taken, f"under `ulimit {flag}`"))
    room, source = min(limits)
    return max(room, 0), source


def in_cgroups(
    membership: Path = Path("/proc/self/cgroup"), root: Path = Path("/sys/fs/cgroup")
) -> Iterator[tuple[int, str]]:
    """The room in this process's cgroup and in each above it. Slurm limits the job, and not its steps."""
    for line in membership.read_text().splitlines() if membership.exists() else []:
        _, controllers, path = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        mount, limit, usage, cache = _CGROUP_1 if controllers else _CGROUP_2
        own = Path(path.lstrip("/"))
        for folder in (root / mount / each for each in (own, *own.parents)):
            try:
                room = int((folder / limit).read_text()) - int((folder / usage).read_text())
                statistics = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
            except (OSError, ValueError):  # a level that a container does not see, or whose limit is "max"
                continue
            yield room + sum(int(statistics.get(name, 0)) for name in cache), "of this cgroup"


def check(what: str, need: int, remedy: str) -> None:
    if need < _TRIFLE:
        return
    room, source = available()
    if need > room:
        raise Error(
            f"{what} would take about {format_size(need)} of memory, and only {format_size(room)} {source} "
            f"is free. {remedy}"
        )
