"""The C loop, and how the benchmarks run it under the probe."""

import os
import subprocess
from pathlib import Path

from ucxlab import native
from ucxlab.native import probe
from ucxlab.trace.record import launch, manifest

LIBRARIES = Path(native.locate())
PROBE_SOURCE = Path(__file__).parents[1] / "ucxlab/trace/probe"
CPU = max(os.sched_getaffinity(0))
SELF_ONLY = {
    "LD_LIBRARY_PATH": str(LIBRARIES),
    "UCX_TLS": "self",
    "UCX_MEM_BISTRO_GRACE_DURATION": "0",
    "UCX_WARN_UNUSED_ENV_VARS": "n",
}


def compile_loop(folder: Path) -> Path:
    source, program = Path(__file__).with_name("loop.c"), folder / "loop"
    paths = [
        f"-I{PROBE_SOURCE}",
        f"-I{LIBRARIES.parent / 'include'}",
        f"-L{LIBRARIES}",
        f"-Wl,-rpath-link,{LIBRARIES}",
    ]
    subprocess.run(["cc", "-O2", source, "-o", program, *paths, "-lucp", "-lucs"], check=True)
    return program


def only_clocks(folder: Path) -> dict[str, str]:
    """The variables that make programs read the clock as often as the probe does, with no probe."""
    source, library = Path(__file__).with_name("clocks.c"), folder / "clocks.so"
    subprocess.run(
        ["cc", "-O2", "-shared", "-fPIC", f"-I{PROBE_SOURCE}", source, "-o", library, "-ldl"], check=True
    )
    return {"LD_PRELOAD": str(library)}


def recording(folder: Path, level: str, max_bytes: int = 8 << 30, keep: str = "first") -> dict[str, str]:
    """The variables that make programs record to `folder`, which is emptied."""
    prefix = manifest.claim(folder, manifest.new_run(), overwrite=True)
    return launch.environment_for(folder / prefix, level, max_bytes, probe.PATH, keep=keep)


def numbers(*command: object, env: dict[str, str]) -> list[float]:
    """What a pinned program prints."""
    words = ["taskset", "-c", str(CPU), *map(str, command)]
    done = subprocess.run(
        words, env=os.environ | SELF_ONLY | env, stdout=subprocess.PIPE, text=True, check=True
    )
    return [float(word) for word in done.stdout.split()]
