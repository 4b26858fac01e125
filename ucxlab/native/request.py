"""Request: an operation that was posted."""

from collections.abc import Generator, Iterator
from typing import Any, Self

from ucxlab.errors import Error
from ucxlab.native import buffers, progress, ucx
from ucxlab.native.failures import Timeout, UcxError, integer
from ucxlab.native.ucx import lib, lock, operations

_PENDING = lib.UCS_INPROGRESS
_NAMES = {
    lib.UCXLAB_TAG_RECV: "tag_recv",
    lib.UCXLAB_STREAM_RECV: "stream_recv",
    lib.UCXLAB_AM_RECV: "am_recv",
    lib.UCXLAB_GET: "get",
    lib.UCXLAB_TAG_SEND: "tag_send",
    lib.UCXLAB_TAG_SEND_SYNC: "tag_send",
    lib.UCXLAB_STREAM_SEND: "stream_send",
    lib.UCXLAB_AM_SEND: "am_send",
    lib.UCXLAB_PUT: "put",
    lib.UCXLAB_ATOMIC: "atomic",
    lib.UCXLAB_EP_FLUSH: "flush",
    lib.UCXLAB_WORKER_FLUSH: "flush",
    lib.UCXLAB_EP_CLOSE: "close",
    lib.UCXLAB_UCT: "UCT operation",
}
Operation: Any = operations.Operation
# Operations whose worker has gone. A peer in this process may still come for their buffers.
_abandoned: list["Request"] = []


class Request(Operation):
    """An operation that was posted. It goes on, and keeps its buffer, even if this object is dropped."""

    __slots__ = ()

    def wait(self, timeout: float | None = None) -> Self:
        """Make progress until the operation is done, and raise if it failed.

        After `timeout` seconds this raises `Timeout`, and the operation stays pending.
        """
        if self._status:
            progress.block(self._pauses(timeout))
            self._raise(timeout)
        return self

    def __await__(self) -> Generator[Any, None, Self]:
        import asyncio

        for pause in self._pauses(None):
            yield from asyncio.sleep(pause).__await__()
        self._raise(None)
        return self

    def cancel(self) -> bool:
        """Cancel a tag receive that has not matched, and say whether it was. UCX can cancel nothing else."""
        with lock:
            if self._status == _PENDING and self._kind == lib.UCXLAB_TAG_RECV and not self._owner.closed:
                lib.ucxlab_cancel(ucx.pointer(self._owner._handle), ucx.pointer(id(self)))
                operations.reap()
            return self._status == lib.UCS_ERR_CANCELED

    @property
    def done(self) -> bool:
        """Whether the operation has finished, well or badly. Asking makes no progress."""
        return self._status != _PENDING

    @property
    def status(self) -> str:
        """`pending`, `ok`, or UCX's error."""
        return {_PENDING: "pending", lib.UCS_OK: "ok"}.get(self._status) or ucx.status_text(self._status)

    @property
    def nbytes(self) -> int | None:
        """The bytes that were moved, once the operation has succeeded."""
        return None if self._status else self._nbytes

    @property
    def tag(self) -> int | None:
        """The sender's tag, once a tag receive has succeeded."""
        return self._result if self._kind == lib.UCXLAB_TAG_RECV and not self._status else None

    @property
    def value(self) -> int | None:
        """The remote word before a fetching atomic, as an unsigned number, once that has succeeded."""
        return (
            self._result if self._kind == lib.UCXLAB_ATOMIC and self._fetches and not self._status else None
        )

    def __repr__(self) -> str:
        return f"<Request {_NAMES[self._kind]} {self.status}>"

    def _pauses(self, timeout: float | None) -> Iterator[float]:
        if self._status != _PENDING:
            return iter(())
        owner = self._owner
        return progress.pauses(lambda: self._status != _PENDING or owner.closed or owner.error, timeout, self)

    def _raise(self, timeout: float | None) -> None:
        status, name, owner = self._status, _NAMES[self._kind], self._owner
        if status == lib.UCS_ERR_MESSAGE_TRUNCATED:
            remedy = f"The message has {self._nbytes} bytes: give a larger buffer, or ask tag_probe first."
            raise ucx.failure(status, name, remedy)
        if status in (_PENDING, lib.UCS_ERR_CANCELED) and owner.closed:
            raise UcxError(
                f"The {type(owner).__name__} was closed before this {name} finished. Wait first, then close.",
                ucx.status_text(lib.UCS_ERR_CANCELED),
            )
        if status == _PENDING:
            if error := owner.error:
                raise UcxError(str(error), error.status)
            raise Timeout(
                f"{name} did not finish within {timeout} s. It is still pending and owns its buffer: "
                "check that the peer has posted its side and makes progress, and wait again."
            )
        if status:
            raise ucx.failure(status, name)


def pending_on(worker: object) -> list[Request]:
    """The pending operations of a worker or an interface, and of its endpoints."""
    return [request for request in operations.pending() if request._owner._poller is worker]


def abandon(worker: object) -> None:
    """End the operations of a worker or interface that UCX has just destroyed."""
    for request in pending_on(worker):
        operations.abandon(request)
        _abandoned.append(request)
    operations.reap()
    if not progress.any_polled():
        _abandoned.clear()


def _refuse_integer(value: object) -> None:
    integer(value, "A tag or mask")
    raise Error(f"{value!r} cannot be read as an integer.")


operations.configure(Request, buffers.for_ucp, _refuse_integer)
