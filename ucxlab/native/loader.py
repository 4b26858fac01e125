"""Chooses one build of UCX and loads all of its libraries, never some from another."""

import functools
import importlib.util
import os
import re
import threading
import warnings
from pathlib import Path
from typing import Any, NamedTuple

from ucxlab.errors import Error
from ucxlab.native import probe
from ucxlab.native.releases import OLDEST

# Each needs those before it, and finds them by soname once they are loaded, whatever the search path says.
_PARTS = ("libucm", "libucs", "libuct", "libucp")
# Wheels that bundle UCX put a hash in its file names.
_MAPPED = re.compile(r" (/.*/(libuc[mstp])(-[0-9a-f]+)?\.so[.\d]*)$", re.MULTILINE)
_lock = threading.Lock()


class Library(NamedTuple):
    """The UCX that this process uses."""

    version: str
    path: Path
    origin: str  # "already loaded", "UCXLAB_UCX" or "wheel"

    @property
    def release(self) -> tuple[int, ...]:
        return tuple(int(part) for part in self.version.split("."))


def library() -> Library:
    """Load UCX: the one already in the process, else the one under `UCXLAB_UCX`, else the wheel's."""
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


def locate(prefix: str | os.PathLike[str] | None = None) -> Path:
    """The folder that holds the libraries of the UCX under `prefix`, or of the wheel. Nothing is loaded."""
    root = _wheel() if prefix is None else Path(os.path.expanduser(prefix)).absolute()
    tried = []
    for folder in (root / "lib", root / "lib64", root / "lib" / f"{os.uname().machine}-linux-gnu", root):
        missing = [f"{part}.so.0" for part in _PARTS if not os.path.isfile(_file(folder, part))]
        if not missing:
            return folder
        tried.append(
            f"  {folder}: {'no ' + ', '.join(missing) if os.path.isdir(folder) else 'no such folder'}"
        )
    raise Error(
        "\n".join([f"There is no UCX under {root}. Tried:", *tried])
        + "\nSet UCXLAB_UCX to the prefix that UCX was installed to, or unset it to use the wheel."
    )


def _wheel() -> Path:
    spec = importlib.util.find_spec("libucx")
    if spec is None or spec.origin is None:
        raise Error(
            "No UCX was found. Run `pip install libucx-cu12`, or set UCXLAB_UCX to your UCX's prefix."
        )
    return Path(spec.origin).parent


def _file(folder: Path, part: str) -> Path:
    # In the wheel each name is a separate copy. Its own loader opens this one, and must not get a second UCX.
    bare = folder / f"{part}.so"
    return bare if os.path.isfile(bare) and not bare.is_symlink() else folder / f"{part}.so.0"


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
        return [_file(folder, part) for part in _PARTS], "UCXLAB_UCX" if prefix else "wheel"
    files = renamed[:1]
    if plain:
        folder = next(iter(plain.values())).parent
        files = [plain.get(part) or _file(folder, part) for part in _PARTS]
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
