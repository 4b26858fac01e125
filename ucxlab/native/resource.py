"""Lifetimes: objects close in any order, and UCX's own are destroyed only when nothing can reach them."""

import atexit
import os
import weakref
from collections.abc import Callable
from typing import Any, Self

from ucxlab.errors import Error
from ucxlab.native import ucx


class Lease:
    """Keeps a native object. Its wrapper, its children, pending operations and array views each hold one."""

    __slots__ = ("__weakref__",)


def lease(release: Callable[[], object], *needs: object) -> Lease:
    """A lease that calls `release` when the last holder has gone, and holds `needs` until then."""
    made = Lease()
    weakref.finalize(made, _release, os.getpid(), release, needs).atexit = False
    return made


def _release(pid: int, release: Callable[[], object], _needs: object) -> None:
    # A forked child shares its parent's sockets and segments, and must leave them be.
    if pid == os.getpid():
        with ucx.lock:
            release()
            ucx.forward_log()


_open: dict["Resource", None] = {}


class Resource:
    """An object that stays open until it or a parent is closed, or the interpreter exits."""

    _lease: Lease | None = None
    _handle = 0
    _why_closed = "is closed"

    def _adopt(self, handle: int, held: Lease, *parents: "Resource | None") -> None:
        self._handle, self._lease = handle, held
        self._parents = [parent for parent in parents if parent is not None]
        self._children: dict[Resource, None] = {}
        self._outlasted: list[object] = []  # others' leases, kept for as long as this object is open
        self._closing = False
        for parent in self._parents:
            parent._children[self] = None
        _open[self] = None

    def _hold(self) -> Lease:
        if self._lease is None:
            name = type(self).__name__
            raise Error(f"This {name} {self._why_closed}. Make a new one, and close it after its last use.")
        return self._lease

    @property
    def handle(self) -> int:
        """UCX's own handle, for C code. It is valid until this object is closed."""
        self._hold()
        return self._handle

    @property
    def closed(self) -> bool:
        return self._lease is None

    def close(self) -> None:
        """Close this object, after everything that depends on it. Closing again does nothing."""
        with ucx.lock:
            if self._lease is None or self._closing:
                return
            self._closing = True
            try:
                while child := next((each for each in reversed(self._children) if not each._closing), None):
                    child._why_closed = f"was closed with the {type(self).__name__} that it depends on"
                    child.close()
                self._shut()
            finally:
                self._closing = False
            for parent in self._parents:
                del parent._children[self]
            del _open[self]
            self._lease = None
            self._closed()
            self._outlasted.clear()

    def _shut(self) -> None:
        """Finish what is under way. The native object is still there."""

    def _closed(self) -> None:
        """Finish what letting go of the native object began."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_exception: object) -> None:
        self.close()

    def __reduce__(self) -> Any:
        raise Error(
            f"A {type(self).__name__} cannot be copied or sent to another process. Send an address or a "
            "packed key, which are bytes."
        )

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {'closed' if self.closed else self._describe()}>"

    def _describe(self) -> str:
        return hex(self._handle)


@atexit.register
def _close_all() -> None:
    for resource in list(_open):
        resource.close()
    ucx.lib.ucxlab_log_stop()
    ucx.forward_log()


def _disown_all() -> None:
    for resource in _open:
        resource._lease, resource._why_closed = None, "belongs to the process that this one was forked from"
    _open.clear()


os.register_at_fork(after_in_child=_disown_all)
