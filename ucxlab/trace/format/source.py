"""Opening a process's file, and the first bytes, which are alike in every version."""

import contextlib
import os
import struct
from collections.abc import Iterator
from pathlib import Path

from ucxlab.errors import Error

_START = struct.Struct("<8sI")
# The probe makes room for its header before it writes it.
_HEADER_ROOM = 8192


class Source:
    """A file that is opened anew for each read, since a run may have more files than we may keep open."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._inode: int | None = None

    @contextlib.contextmanager
    def open(self) -> Iterator[int]:
        try:
            fd = os.open(self.path, os.O_RDONLY | os.O_NONBLOCK)
            try:
                inode = os.fstat(fd).st_ino
                if self._inode not in (None, inode):
                    raise Error(f"{self.path} was replaced after the trace was opened. Load it again.")
                self._inode = inode
                yield fd
            finally:
                os.close(fd)
        except OSError as error:
            raise Error(f"Cannot read {self.path}: {error.strerror}.") from None


def version_of(path: Path) -> int:
    with Source(path).open() as fd:
        raw, size = os.pread(fd, _START.size, 0), os.fstat(fd).st_size
    if not any(raw[:8]) and size <= _HEADER_ROOM:
        raise Error(f"{path} is empty.")
    if raw[:8] != b"UCXTRACE":
        raise Error(f"{path} is not a ucxlab trace file.")
    if len(raw) < _START.size:
        raise Error(f"{path} is cut off inside its header. Copy it again.")
    return int(_START.unpack(raw)[1])
