"""Receiving active messages."""

from collections.abc import Callable
from typing import Any, NamedTuple

from ucxlab.errors import Error
from ucxlab.native import buffers, progress, ucx
from ucxlab.native.ucx import ffi, lib, lock, operations
from ucxlab.ucp.bases import BaseWorker


class ActiveMessage(NamedTuple):
    """What a handler is given. It may keep all of it."""

    id: int
    header: bytes
    data: Any  # a bytearray, or what the handler's `allocate` returned
    rendezvous: bool


class Receiver:
    """Turns the arrivals for one id into calls of its handler, fetching a rendezvous payload first."""

    handler: Callable[[ActiveMessage], object]
    allocate: Callable[[int], Any]

    def __init__(self, worker: BaseWorker, id: int) -> None:
        self._worker, self._id = worker, id
        self._unfetched: set[int] = set()
        self._target = progress.expect(self._arrived)
        handle = ucx.pointer(worker.handle)
        ucx.call(lib.ucxlab_ucp_am_handler, handle, id, self._target, doing="Setting a handler")

    def close(self) -> None:
        progress.forget(self._target)
        for descriptor in list(self._unfetched):
            self._decline(descriptor)

    def _arrived(self, event: Any) -> None:
        header = ffi.buffer(event.bytes, event.header_nbytes)[:]
        if event.kind == lib.UCXLAB_EVENT_EAGER:
            data = bytearray(ffi.buffer(event.bytes + event.header_nbytes, event.nbytes))
            progress.schedule(lambda: self._deliver(ActiveMessage(self._id, header, data, False)))
        else:
            self._unfetched.add(event.handle)
            progress.schedule_urgently(lambda: self._fetch(event.handle, event.nbytes, header))

    def _decline(self, descriptor: int) -> None:
        with lock:
            if descriptor in self._unfetched:
                self._unfetched.remove(descriptor)
                lib.ucp_am_data_release(ucx.pointer(self._worker._handle), ucx.pointer(descriptor))

    def _fetch(self, descriptor: int, nbytes: int, header: bytes) -> None:
        worker = self._worker
        try:
            data = self.allocate(nbytes)
            span = buffers.span(data, writable=True)
            if span.nbytes < nbytes:
                raise Error(
                    f"allocate({nbytes}) returned only {span.nbytes} bytes, so the message was dropped."
                )
            with lock:
                if descriptor not in self._unfetched:
                    return
                buffers.require_memory_type(span.memory_type, worker._context.memory_types, "This context")
                self._unfetched.remove(descriptor)
                into = span._replace(nbytes=nbytes)
                request = operations.post(
                    lib.UCXLAB_AM_RECV, worker, None, worker.handle, into, None, descriptor
                )
                message = ActiveMessage(self._id, header, data, True)
                progress.schedule(lambda: self._deliver(message, request), after=request)
        finally:
            self._decline(descriptor)

    def _deliver(self, message: ActiveMessage, fetched: Any = None) -> None:
        if self._worker.closed:
            return
        if fetched is not None:
            fetched.wait()
        self.handler(message)
