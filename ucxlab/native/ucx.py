"""The cffi module, bound to the loaded UCX, with UCX's log and statuses turned into Python's."""

import functools
import importlib
import itertools
import logging
import os
import threading
import types
from collections import deque
from typing import Any

from ucxlab.native.failures import UcxError, Unsupported
from ucxlab.native.loader import library, symbol
from ucxlab.native.releases import progress_entry_extra_bytes

_module = importlib.import_module("ucxlab.native._ucx")
ffi: Any = _module.ffi
lib: Any = _module.lib
# The functions and type of c/operation.c.
operations: Any = types.ModuleType("ucxlab.native.operations")
lib.ucxlab_install(id(operations))

# Held for every call into UCX. One lock serves all workers, since a wait polls them all.
lock = threading.RLock()
os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock._at_fork_reinit)  # type: ignore[attr-defined]

logger = logging.getLogger("ucxlab.ucx")
_LEVELS = {
    lib.UCS_LOG_LEVEL_ERROR: logging.ERROR,
    lib.UCS_LOG_LEVEL_WARN: logging.WARNING,
    lib.UCS_LOG_LEVEL_DIAG: logging.INFO,
    lib.UCS_LOG_LEVEL_INFO: logging.INFO,
    lib.UCS_LOG_LEVEL_PRINT: logging.INFO,
}
_level = ffi.new("int *")
# UCX's warnings and errors since the bindings last began something new.
complaints: deque[str] = deque(maxlen=5)


def start() -> None:
    """Load UCX, fill the table of its functions, and take over its log."""
    with lock:
        _bind()


@functools.cache
def _bind() -> None:
    for index in itertools.count():
        if not (name := lib.ucxlab_function_name(index)):
            break
        lib.ucxlab_function_bind(index, symbol(text(name)))
    lib.ucxlab_progress_entry_extra_bytes = progress_entry_extra_bytes(library().release)
    # Another user of this UCX, or a log file, must go on getting every line.
    lib.ucxlab_log_capture(library().origin == "already loaded" or bool(os.environ.get("UCX_LOG_FILE")))


def text(pointer: Any) -> str:
    return ffi.string(pointer).decode(errors="replace")


def getenv(name: str) -> str | None:
    """A variable as UCX would read it now, which inside `settings.applied` differs from `os.environ`."""
    value = lib.getenv(name.encode())
    return os.fsdecode(ffi.string(value)) if value else None


def take_text(pointer: Any) -> str:
    """The text that a C function allocated, which is then freed."""
    if not pointer:
        raise MemoryError
    return text(ffi.gc(pointer, lib.free))


def address(pointer: Any) -> int:
    return int(ffi.cast("uintptr_t", pointer))


def pointer(handle: int) -> Any:
    return ffi.cast("void *", handle)


def forward_log() -> None:
    with lock:
        while line := lib.ucxlab_log_take(_level):
            level, message = _LEVELS.get(_level[0], logging.DEBUG), take_text(line)
            if level >= logging.WARNING:
                complaints.append(message)
            logger.log(level, "%s", message)


def forget_complaints() -> None:
    forward_log()
    complaints.clear()


def status_text(status: int) -> str:
    return text(lib.ucs_status_string(status))


def failure(status: int, doing: str, remedy: str = "") -> UcxError:
    """The error for a status, with what UCX logged about it."""
    with lock:
        forward_log()
        said = "".join(f"\nUCX: {line}" for line in dict.fromkeys(complaints))
        complaints.clear()
    kind = Unsupported if status == lib.UCS_ERR_UNSUPPORTED else UcxError
    return kind(f"{doing} failed: {status_text(status)}. {remedy}".strip() + said, status_text(status))


def call(function: Any, *args: Any, doing: str, remedy: str = "") -> None:
    """Call a UCX function that returns a status, and raise unless all is well."""
    with lock:
        forget_complaints()
        if status := function(*args):
            raise failure(status, doing, remedy)
        forward_log()


def create(function: Any, ctype: str, *args: Any, doing: str, remedy: str = "") -> Any:
    """Like `call`, for a function that gives a `ctype` through its last parameter."""
    made = ffi.new(f"{ctype} *")
    call(function, *args, made, doing=doing, remedy=remedy)
    return made[0]
