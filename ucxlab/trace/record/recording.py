"""Recording this process."""

import ctypes
import errno
import os
import shutil
import tempfile
import weakref
from typing import Self

from ucxlab.errors import Error
from ucxlab.native import probe
from ucxlab.paths import user_path
from ucxlab.trace.record import manifest, options

_BUSY = (
    "This process is being recorded already, by another `ucxlab.record()` or by `ucxlab record`. "
    "Let that end first."
)


class Recording:
    """Writes this process's events to a trace folder, without importing pandas.

    With `join`, the folder may hold a run already, and this process is added to it.
    """

    def __init__(
        self,
        path: str | os.PathLike[str] | None = None,
        level: str = "events",
        *,
        max_bytes: int = options.DEFAULT_MAX_BYTES,
        keep: str = "first",
        stacks: int = 0,
        overwrite: bool = False,
        join: bool = False,
    ) -> None:
        options.check(level, max_bytes, keep, stacks)
        self._probe = probe.library()
        if path is None:
            path = tempfile.mkdtemp(prefix="ucxlab-")
            weakref.finalize(self, _remove_own, path, os.getpid())
        self.path = user_path(path).absolute()
        self.running = False
        self._keep, self._stacks, self._serves_nvtx = keep, stacks, False
        self._level, self._max_bytes, self._overwrite, self._join = level, max_bytes, overwrite, join

    def start(self) -> None:
        if self._probe.ucxlab_probe_busy():
            raise Error(_BUSY)
        prefix = manifest.claim(self.path, manifest.new_run(), overwrite=self._overwrite, join=self._join)
        self._probe.ucxlab_probe_take_stacks(self._stacks)
        error = self._probe.ucxlab_probe_start(
            os.fsencode(self.path / prefix),
            1 + options.LEVELS.index(self._level),
            ctypes.c_uint64(self._max_bytes),
            self._keep == "last",
        )
        if error:
            raise Error(
                _BUSY if error == errno.EBUSY else f"Cannot record to {self.path}: {os.strerror(error)}."
            )
        self.running = True
        self._serves_nvtx = options.NVTX_TOOL not in os.environ
        os.environ.setdefault(options.NVTX_TOOL, probe.PATH)

    def stop(self) -> None:
        if self.running:
            self.running = False
            self._probe.ucxlab_probe_stop()
            if self._serves_nvtx:
                os.environ.pop(options.NVTX_TOOL, None)

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_exception: object) -> None:
        self.stop()


def _remove_own(path: str, owner: int) -> None:
    if os.getpid() == owner:
        shutil.rmtree(path, ignore_errors=True)
