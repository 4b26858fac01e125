"""Finds the UCX to use among those that are installed. Nothing is loaded into this process."""

import functools
import importlib.util
import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from ucxlab.errors import Error
from ucxlab.native.releases import OLDEST

# Each needs those before it, and finds them by soname once they are loaded, whatever the search path says.
PARTS = ("libucm", "libucs", "libuct", "libucp")
BUNDLED = Path(__file__).with_name("bundled") / "libucx"
# In order of preference.
REASONS = {
    "already loaded": "this process had loaded it already",
    "UCXLAB_UCX": "UCXLAB_UCX names it",
    "wheel": "a libucx wheel is installed beside ucxlab",
    "conda": "the conda environment has it, and no libucx wheel is installed",
    "system": "the dynamic loader finds it, and the Python environment has none",
    "bundled": "it comes with ucxlab, and neither the environment nor the system has one that can be used",
}
_TRY_LOADING = """
import ctypes, re, sys
numbers = [ctypes.c_uint() for _ in range(3)]
ctypes.CDLL(sys.argv[1]).ucp_get_version(*map(ctypes.byref, numbers))
path = re.search(rb"/.*/libucp\\.so", open("/proc/self/maps", "rb").read())[0]
sys.stdout.buffer.write(b"%d %d %b" % (numbers[0].value, numbers[1].value, path))
"""


class Choice(NamedTuple):
    folder: Path
    origin: str
    passed_over: tuple[str, ...] = ()


def locate(prefix: str | os.PathLike[str] | None = None) -> Path:
    """The folder that holds the libraries of the UCX under `prefix`, or of the default one."""
    if prefix is None:
        return default().folder
    root = Path(os.path.expanduser(prefix)).absolute()
    tried = []
    for folder in (root / "lib", root / "lib64", root / "lib" / f"{os.uname().machine}-linux-gnu", root):
        missing = [f"{part}.so.0" for part in PARTS if not os.path.isfile(file_of(folder, part))]
        if not missing:
            return folder
        tried.append(
            f"  {folder}: {'no ' + ', '.join(missing) if os.path.isdir(folder) else 'no such folder'}"
        )
    raise Error(
        "\n".join([f"There is no UCX under {root}. Tried:", *tried])
        + "\nSet UCXLAB_UCX to the prefix that UCX was installed to, or unset it to use the default."
    )


def file_of(folder: Path, part: str) -> Path:
    # In the wheel each name is a separate copy. Its own loader opens this one, and must not get a second UCX.
    bare = folder / f"{part}.so"
    return bare if os.path.isfile(bare) and not bare.is_symlink() else folder / f"{part}.so.0"


@functools.cache
def default() -> Choice:
    wheel = importlib.util.find_spec("libucx")
    if wheel and wheel.origin:
        return Choice(locate(Path(wheel.origin).parent), "wheel")
    passed_over: list[str] = []
    for origin, library in _others():
        # One that is too old or broken could not be unloaded again, so another process tries it.
        command = [sys.executable, "-I", "-S", "-c", _TRY_LOADING, library]
        tried = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=False)
        if tried.returncode == 0:
            major, minor, path = os.fsdecode(tried.stdout.splitlines()[-1]).split(" ", 2)
            if (int(major), int(minor)) >= OLDEST[:2]:
                return Choice(locate(Path(path).parent), origin, tuple(passed_over))
            passed_over.append(f"{path} is UCX {major}.{minor}, which is too old")
        elif f"{library}: cannot open".encode() not in tried.stderr:
            passed_over.append(f"{library} cannot be loaded")
    return Choice(locate(BUNDLED), "bundled", tuple(passed_over))


def _others() -> Iterator[tuple[str, str]]:
    # A virtual environment may have been made from conda's Python, or while an environment was active.
    for prefix in dict.fromkeys(filter(None, [sys.base_prefix, os.environ.get("CONDA_PREFIX")])):
        library = Path(prefix, "lib", "libucp.so.0")
        if Path(prefix, "conda-meta").is_dir() and library.exists():
            yield "conda", str(library)
    yield "system", "libucp.so.0"
