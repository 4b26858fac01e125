"""Recording this process."""

import ctypes
import errno
import os
from typing import Self

from ucxlab.errors import Error
from ucxlab.native import probe
from ucxlab.paths import user_path
from ucxlab.trace.record import folders, launch, manifest, options

_BUSY = (
    "This process is being recorded already, by another `ucxlab.record()` or by `ucxlab record`. "
    "Let that end first."
)


class Recording:
    """Writes this process's events to a trace folder, without importing pandas.

    With `join`, the folder may hold a run already, and this process is added to it. With `children`, each
    process that is started meanwhile records there too, for as long as it lives.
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
        children: bool = False,
    ) -> None:
        options.check(level, max_bytes, keep, stacks)
        self._probe = probe.library()
        if path is None:
            self._temporary = folders.Temporary()
            path = self._temporary.path
        self.path = user_path(path).absolute()
        self.running = False
        self._keep, self._stacks, self._children = keep, stacks, children
        self._replaced: dict[str, str | None] = {}
        self._level, self._max_bytes, self._overwrite, self._join = level, max_bytes, overwrite, join

    def start(self) -> None:
        if self._probe.ucxlab_probe_busy():
            raise Error(_BUSY)
        prefix = manifest.claim(self.path, manifest.new_run(), overwrite=self._overwrite, join=self._join)
        variables = {options.NVTX_TOOL: os.environ.get(options.NVTX_TOOL, probe.PATH)}
        if self._children:
            variables = launch.environment_for(
                self.path / prefix, self._level, self._max_bytes, probe.PATH, self._keep, self._stacks
            )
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
        self._probe.ucxlab_probe_follow_forks(self._children)
        self._replaced = {name: os.environ.get(name) for name in variables}
        os.environ.update(variables)

    def stop(self) -> None:
        if self.running:
            self.running = False
            self._probe.ucxlab_probe_stop()
            for name, value in self._replaced.items():
                if value is None:
                    os.environ.pop(name, None)
                else:
                    os.environ[name] = value

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_exception: object) -> None:
        self.stop()
