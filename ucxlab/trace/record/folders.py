"""Trace folders that ucxlab makes for itself: temporary ones, and those that join several recordings."""

import contextlib
import os
import shutil
import tempfile
import weakref
from collections.abc import Sequence
from pathlib import Path

from ucxlab.errors import Error
from ucxlab.trace.record import manifest

_HEADER_BYTES = 1024


class Temporary:
    """A folder that goes when this object does, unless that happens in a forked child."""

    def __init__(self) -> None:
        self.path = Path(tempfile.mkdtemp(prefix="ucxlab-")).absolute()
        weakref.finalize(self, _remove_own, self.path, os.getpid())


def _remove_own(path: Path, owner: int) -> None:
    if os.getpid() == owner:
        shutil.rmtree(path, ignore_errors=True)


def joined(folders: Sequence[Path]) -> Temporary:
    """A trace folder of links to the files of all these, which are left as they are."""
    whole = Temporary()
    run = manifest.claim(whole.path, manifest.new_run())
    by_start: dict[bytes, Path] = {}
    for number, folder in enumerate(folders):
        prefix = manifest.read_run(folder) + "-"
        if not manifest.files(folder, prefix):
            raise Error(f"{folder} holds no trace: {manifest.NO_UCX}")
        for file in manifest.files(folder, prefix, (manifest.SUFFIX, manifest.NAMES_SUFFIX)):
            name = file.name.removeprefix(prefix)
            if name.endswith(manifest.SUFFIX) and file.is_file():
                _refuse_copy(file, by_start)
            (whole.path / f"{run}{number}-{name}").symlink_to(file)
    return whole


def _refuse_copy(file: Path, by_start: dict[bytes, Path]) -> None:
    """A file's header has its process and the nanosecond at which it began."""
    # Loading names a file that is empty or cannot be read.
    with contextlib.suppress(OSError), open(file, "rb") as stream:
        start = stream.read(_HEADER_BYTES)
        if any(start) and (other := by_start.setdefault(start, file)) is not file:
            raise Error(
                f"{other.parent} and {file.parent} hold the same recording, whose messages would count "
                "twice. Give it once."
            )
