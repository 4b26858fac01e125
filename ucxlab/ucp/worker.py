"""Worker: receives messages, and makes endpoints."""

from collections.abc import Callable
from typing import Any, NamedTuple

from ucxlab.errors import Error
from ucxlab.native import UcxError, library, packing, progress, releases, settings, ucx
from ucxlab.native.failures import function, integer
from ucxlab.native.request import Request, pending_on
from ucxlab.native.ucx import ffi, lib, lock, operations
from ucxlab.ucp import sockets
from ucxlab.ucp.bases import BaseContext, BaseWorker
from ucxlab.ucp.endpoint import Endpoint
from ucxlab.ucp.listener import Listener
from ucxlab.ucp.messages import ActiveMessage, Receiver

_ALL_BITS = 2**64 - 1
_TAG_RECV = lib.UCXLAB_TAG_RECV
_post = operations.post


class Arrival(NamedTuple):
    """A tagged message that waits for its receive."""

    tag: int
    nbytes: int


class Worker(BaseWorker):
    """From `Context.worker`.

    Peers pass `address` to `connect`. `raw_address` is UCX's own, for a peer that calls `ucp_ep_create`.
    """

    def __init__(self, context: BaseContext) -> None:
        self._context, self._features = context, context.features
        self._receivers: dict[int, Receiver] = {}
        self._modes: dict[bytes, list[bool]] = {}  # by local peer: whether each endpoint handles errors
        params = ffi.new("ucp_worker_params_t *")
        params.field_mask = lib.UCP_WORKER_PARAM_FIELD_THREAD_MODE | lib.UCP_WORKER_PARAM_FIELD_FLAGS
        params.thread_mode = lib.UCS_THREAD_MODE_SERIALIZED
        params.flags = lib.UCP_WORKER_FLAG_IGNORE_REQUEST_LEAK
        with settings.applied(context._settings):
            home = ucx.pointer(context.handle)
            handle = ucx.create(lib.ucp_worker_create, "ucp_worker_h", home, params, doing="Making a worker")
            self._start(handle, handle, self._destroy, context._hold(), context)
            if "am" in self._features and releases.leaves_am_handlers_unset(library().release):
                lib.ucxlab_ucp_am_clear(handle)
            attr = self._query(lib.UCP_WORKER_ATTR_FIELD_ADDRESS)
            self.raw_address: bytes = ffi.buffer(attr.address, attr.address_length)[:]
            lib.ucp_worker_release_address(handle, attr.address)
        self.address = packing.pack("worker address", context._identity, self, self.raw_address)

    def connect(
        self,
        address: bytes | tuple[str, int],
        *,
        error_handling: bool = False,
        on_error: Callable[[UcxError], object] | None = None,
        raw: bool = False,
    ) -> "Endpoint[Worker]":
        """An endpoint to a worker's `address`, or to the (host, port) of a listener.

        With `error_handling`, which `on_error` implies, UCX uses only transports that notice a peer's death.
        With `raw`, the address is UCX's own bytes, which cannot be checked.
        """
        params = ffi.new("ucp_ep_params_t *")
        if error_handling or on_error is not None:
            params.field_mask = lib.UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE
            params.err_mode = lib.UCP_ERR_HANDLING_MODE_PEER
        if isinstance(address, tuple | list) and len(address) == 2:
            params.field_mask |= lib.UCP_EP_PARAM_FIELD_SOCK_ADDR | lib.UCP_EP_PARAM_FIELD_FLAGS
            params.flags = lib.UCP_EP_PARAMS_FLAGS_CLIENT_SERVER
            _kept = sockets.fill(params.sockaddr, *address)
            return Endpoint(self, params, on_error, maybe_local=Listener._expect(address[1]))
        with lock:
            peer = packing.unchecked(address) if raw else packing.unpack("worker address", address)
            if peer.local not in (None, self):
                self._pair_with(peer.local, bool(params.err_mode))
            params.field_mask |= lib.UCP_EP_PARAM_FIELD_REMOTE_ADDRESS
            params.address = ffi.cast("ucp_address_t *", _kept := ffi.from_buffer(peer.body))
            return Endpoint(self, params, on_error, peer, maybe_local=raw)

    def listen(self, host: str = "127.0.0.1", port: int = 0) -> "Listener[Worker]":
        """Listen for connections. Port 0 takes a free one."""
        return Listener(self, host, port)

    def tag_recv(self, buffer: Any, tag: int = 0, mask: int = _ALL_BITS) -> Request:
        """Receive the first message whose tag equals `tag` in the bits of `mask`. `mask=0` takes any."""
        with lock:
            if self._lease is None or "tag" not in self._features:
                self._require("tag")
            return _post(_TAG_RECV, self, None, self._handle, buffer, None, tag, mask)

    def tag_probe(self, tag: int = 0, mask: int = _ALL_BITS) -> Arrival | None:
        """Poll once, and describe the message that `tag_recv` would take now, if there is one."""
        tag, mask = integer(tag, "A tag"), integer(mask, "A mask")
        progress.poll()
        info = ffi.new("ucp_tag_recv_info_t *")
        with lock:
            self._require("tag")
            found = lib.ucp_tag_probe_nb(ucx.pointer(self._handle), tag, mask, False, info)
        return Arrival(info.sender_tag, info.length) if found else None

    def am_handler(
        self,
        id: int,
        handler: Callable[[ActiveMessage], object],
        *,
        allocate: Callable[[int], Any] = bytearray,
    ) -> None:
        """Call `handler(message)` for each active message sent to `id`, from a wait or `progress`.

        A rendezvous payload is first fetched into `allocate(nbytes)`.
        """
        id = integer(id, "An active-message id", 65535)
        handler, allocate = function(handler, "handler"), function(allocate, "allocate")
        with lock:
            self._require("am")
            if id not in self._receivers:
                self._receivers[id] = Receiver(self, id)
            self._receivers[id].handler, self._receivers[id].allocate = handler, allocate

    def flush(self) -> Request:
        """Finishes when the puts and atomics posted so far, on all endpoints, have reached their targets."""
        with lock:
            return _post(lib.UCXLAB_WORKER_FLUSH, self, None, self.handle, None, None)

    def fence(self) -> None:
        """Order the puts and atomics posted so far before any that follow."""
        with lock:
            # Where a fence must flush, UCX spins on this worker alone, and so would never hear from another
            # worker of this process.
            flushed = self.flush() if self._has_local_peer() else None
        if flushed:
            flushed.wait()
        with lock:
            ucx.call(lib.ucp_worker_fence, ucx.pointer(self.handle), doing="fence")

    def _pair_with(self, peer: "Worker", error_handling: bool) -> None:
        """UCX pairs two workers' endpoints to each other in order, and crashes on a pair that disagrees."""
        ours, theirs = self._modes.setdefault(peer.address, []), peer._modes.get(self.address, [])
        if len(ours) < len(theirs) and theirs[len(ours)] != error_handling:
            raise Error(f"The peer connected with error_handling={not error_handling}. Use the same here.")
        ours.append(error_handling)

    def _has_local_peer(self) -> bool:
        return any(isinstance(child, Endpoint) and child._maybe_local for child in self._children)

    def _shut(self) -> None:
        for request in pending_on(self):
            if request._kind == lib.UCXLAB_EP_CLOSE:
                progress.settle(request)
            request.cancel()
        super()._shut()
        while self._receivers:
            self._receivers.popitem()[1].close()

    def _destroy(self) -> None:
        for request in (pending := pending_on(self)):
            lib.ucxlab_disown(ucx.pointer(id(request)))
        # An aborted send ends only when its memory is unmapped, and UCX then calls back into this worker.
        if any(request._owner is not self and request._owner._abortable for request in pending):
            self._context._last_workers.append(self._handle)
        else:
            lib.ucp_worker_destroy(ucx.pointer(self._handle))
