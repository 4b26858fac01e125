"""Chooses one build of UCX and loads all of its libraries, never some from another."""

import functools
import os
import re
import threading
import warnings
from pathlib import Path
from typing import Any, NamedTuple

from ucxlab.errors import Error
from ucxlab.native import probe
from ucxlab.native.installed import PARTS, REASONS, default, file_of, locate
from ucxlab.native.releases import OLDEST

# Wheels that bundle UCX put a hash in its file names.
_MAPPED = re.compile(r" (/.*/(libuc[mstp])(-[0-9a-f]+)?\.so[.\d]*)$", re.MULTILINE)
_lock = threading.Lock()


class Library(NamedTuple):
    """The UCX that this process uses."""

    version: str
    path: Path
    origin: str  # "already loaded", "UCXLAB_UCX", "wheel", "conda", "system" or "bundled"

    @property
    def reason(self) -> str:
        """Why this one was chosen, and which were passed over."""
        named = self.origin in ("already loaded", "UCXLAB_UCX")
        return "; ".join([REASONS[self.origin], *(() if named else default().passed_over)])

    @property
    def release(self) -> tuple[int, ...]:
        return tuple(int(part) for part in self.version.split("."))


def library() -> Library:
    """Load UCX: the one already in the process, else the one under `UCXLAB_UCX`, else the default one."""
    with _lock:
        return _load()[0]


def symbol(name: str) -> int:
    """The address at which to call a UCX function, so that the probe sees the call."""
    import ctypes

    found = library()
    try:
        address = ctypes.cast(_load()[1][name], ctypes.c_void_p).value
    except AttributeError:
        raise Error(f"UCX {found.version} at {found.path} has no {name}. Use a newer UCX.") from None
    return probe.route(name, address or 0)


def _mapped() -> tuple[dict[str, Path], list[Path]]:
    """The parts of UCX in this process under their usual names, and each libucp that a wheel has renamed."""
    mapped = _MAPPED.findall(Path("/proc/self/maps").read_text(errors="surrogateescape"))
    plain = {part: Path(path) for path, part, renamed in mapped if not renamed}
    if len(folders := sorted({str(path.parent) for path in plain.values()})) > 1:
        raise Error(
            f"This process has loaded parts of several builds of UCX, from {' and '.join(folders)}. "
            "Take the unwanted one out of LD_LIBRARY_PATH."
        )
    return plain, [Path(path) for path, part, renamed in mapped if renamed and part == "libucp"]


def _choose() -> tuple[list[Path], str]:
    """The files to open, libucp last, and why those."""
    prefix = os.environ.get("UCXLAB_UCX") or None
    plain, renamed = _mapped()
    if not (plain or renamed):
        folder = locate(prefix)
        return [file_of(folder, part) for part in PARTS], "UCXLAB_UCX" if prefix else default().origin
    files = renamed[:1]
    if plain:
        folder = next(iter(plain.values())).parent
        files = [plain.get(part) or file_of(folder, part) for part in PARTS]
    if prefix and not files[-1].is_relative_to(os.path.realpath(os.path.expanduser(prefix))):
        warnings.warn(f"UCXLAB_UCX is ignored, because {files[-1]} was already loaded.", stacklevel=2)
    return files, "already loaded"


@functools.cache
def _load() -> tuple[Library, Any]:
    import ctypes

    files, origin = _choose()
    if files[0].name.startswith("libucm"):
        # It calls back into libucs, so it opens only lazily, which ctypes cannot ask for. A build that
        # forbids that leaves libucs to find it.
        ctypes.CDLL(None).dlopen(os.fsencode(files.pop(0)), os.RTLD_LAZY | os.RTLD_LOCAL)
    for path in files:
        try:
            handle = ctypes.CDLL(str(path), mode=os.RTLD_LOCAL)
        except OSError as error:
            raise Error(
                f"UCX cannot be loaded: {error}. Put its folder and what it was built with in "
                "LD_LIBRARY_PATH, or choose another with UCXLAB_UCX."
            ) from None
    _mapped()
    numbers = [ctypes.c_uint() for _ in range(3)]
    handle.ucp_get_version(*map(ctypes.byref, numbers))
    found = Library(".".join(str(number.value) for number in numbers), files[-1], origin)
    if found.release < OLDEST:
        raise Error(
            f"{found.path} is UCX {found.version}, and ucxlab needs {OLDEST[0]}.{OLDEST[1]} or later. "
            "Choose another with UCXLAB_UCX."
        )
    return found, handle
