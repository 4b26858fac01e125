"""Endpoint: sends to one peer."""

import functools
from collections.abc import Callable
from typing import Any, Generic

from ucxlab.errors import Error
from ucxlab.native import Timeout, UcxError, Unsupported, buffers, library, packing, progress, releases, ucx
from ucxlab.native.failures import choice, function, integer
from ucxlab.native.regions import Bounds, Sender
from ucxlab.native.request import Request, pending_on
from ucxlab.native.resource import lease
from ucxlab.native.ucx import ffi, lib, lock, operations
from ucxlab.ucp.bases import BaseWorker, WorkerT
from ucxlab.ucp.memory import RemoteMemory

_TAG_SEND, _TAG_SEND_SYNC = lib.UCXLAB_TAG_SEND, lib.UCXLAB_TAG_SEND_SYNC
_AM_PROTOCOLS = {"auto": 0, "eager": lib.UCP_AM_SEND_FLAG_EAGER, "rndv": lib.UCP_AM_SEND_FLAG_RNDV}
_ATOMICS = {
    name: getattr(lib, f"UCP_ATOMIC_OP_{name.upper()}")
    for name in ("add", "and", "or", "xor", "swap", "cswap")
}
_CONNECT_GRACES = 30
_post = operations.post


class Endpoint(Sender, Generic[WorkerT]):
    """From `Worker.connect` or `Listener.accept`. `error` is set once UCX finds the peer gone.

    Wherever a buffer is taken, a list of buffers is sent or filled as one message.
    """

    def __init__(
        self,
        worker: WorkerT,
        params: Any,
        on_error: Callable[[UcxError], object] | None,
        peer: packing.Unpacked = packing.UNKNOWN,
        *,
        maybe_local: bool,
    ) -> None:
        self.worker = self._poller = worker
        self._context, self._features = worker._context, worker._features
        self._on_error = on_error if on_error is None else function(on_error, "on_error")
        self._peer_home = peer.home
        self._local_peer: BaseWorker | None = None if peer.local is worker else peer.local
        self._maybe_local = self._local_peer is not None or maybe_local
        self._connecting = not params.address  # by socket address
        self._abortable = bool(params.err_mode) or self._connecting
        self._disconnection: Request | None = None
        with lock:
            home = ucx.pointer(worker.handle)
            self._target = progress.expect(self._failed)
            params.field_mask |= lib.UCP_EP_PARAM_FIELD_ERR_HANDLER
            params.err_handler = [ffi.addressof(lib, "ucxlab_on_ep_error"), ucx.pointer(self._target)]
            remedy = "The peer must be running, and both sides need a transport that has active messages."
            try:
                handle = ucx.create(
                    lib.ucp_ep_create, "ucp_ep_h", home, params, doing="Connecting", remedy=remedy
                )
            except UcxError:
                progress.forget(self._target)
                raise
            self._adopt(
                ucx.address(handle), lease(self._disconnect, worker._hold()), worker, self._local_peer
            )

    @functools.cached_property
    def max_am_header(self) -> int:
        """The most bytes that an active message's header may have."""
        return self.worker._query(lib.UCP_WORKER_ATTR_FIELD_MAX_AM_HEADER).max_am_header

    def tag_send(self, buffer: Any, tag: int = 0, *, sync: bool = False) -> Request:
        """Send a tagged message. With `sync`, the request finishes only once a receive has matched it."""
        with lock:
            if self._lease is None or self.error or "tag" not in self._features:
                self._require("tag")
            return _post(
                _TAG_SEND_SYNC if sync else _TAG_SEND, self, self._lease, self._handle, buffer, None, tag
            )

    def am_send(
        self, id: int, buffer: Any = b"", *, header: Any = b"", protocol: str | None = None
    ) -> Request:
        """Send to the peer's handler for `id`. `protocol` may force `eager` or `rndv`."""
        id = integer(id, "An active-message id", 65535)
        flags = _AM_PROTOCOLS[choice(protocol or "auto", "protocol", _AM_PROTOCOLS)]
        head = buffers.span(header)
        with lock:
            self._require("am")
            if head.nbytes > self.max_am_header or head.memory_type != "host":
                raise Error(
                    f"A header is at most {self.max_am_header} bytes of host memory here, and "
                    f"this one is {head.nbytes} of {head.memory_type} memory. Move it into the payload."
                )
            args = id, head.address, head.nbytes, flags
            return _post(lib.UCXLAB_AM_SEND, self, self._lease, self._handle, buffer, head, *args)

    def stream_send(self, buffer: Any) -> Request:
        """Append to the stream that the peer reads from its own endpoint to this worker."""
        with lock:
            self._require("stream")
            return _post(lib.UCXLAB_STREAM_SEND, self, self._lease, self._handle, buffer, None)

    def stream_recv(self, buffer: Any, *, wait_all: bool = True) -> Request:
        """Fill the buffer from the stream; or, without `wait_all`, take whatever comes first."""
        pieces = buffers.spans(buffer, writable=True)
        if not any(piece.nbytes for piece in pieces):
            raise Error("An empty buffer can receive nothing from a stream. Give at least one byte.")
        flags = lib.UCP_STREAM_RECV_FLAG_WAITALL if wait_all else 0
        with lock:
            self._require("stream")
            # It holds no lease, because closing the endpoint is what cancels it.
            return _post(lib.UCXLAB_STREAM_RECV, self, None, self._handle, pieces, None, flags)

    def unpack(self, key: bytes) -> RemoteMemory:
        """Open the peer's memory, given the bytes of its `Memory.pack()`."""
        self._settle_route()
        with lock:
            self._require(None)
            unpacked = packing.unpack("memory key", key)
            if self._peer_home:
                foreign = unpacked.home != self._peer_home
            else:
                foreign = unpacked.local is not None and not self._maybe_local
            if foreign:
                raise Error(
                    "This key is from another context than the peer's. Unpack it on an endpoint to its owner."
                )
            return RemoteMemory(self, *Bounds.unpack(unpacked.body), unpacked.local)

    def unpack_raw(self, key: bytes, address: int, nbytes: int, memory_type: str = "host") -> RemoteMemory:
        """Like `unpack`, for the bytes of `ucp_rkey_pack`. Neither they nor the bounds can be checked."""
        kind = choice(memory_type, "memory type", buffers.MEMORY_TYPES)
        bounds = Bounds(integer(address, "address"), integer(nbytes, "nbytes"), kind, True)
        self._settle_route()
        with lock:
            self._require(None)
            return RemoteMemory(self, bounds, packing.unchecked(key).body, None)

    def put(self, buffer: Any, remote: RemoteMemory, offset: int = 0) -> Request:
        """Write to remote memory. The request frees the buffer; `flush` says when the bytes have arrived."""
        return self._transfer(lib.UCXLAB_PUT, buffer, remote, offset)

    def get(self, buffer: Any, remote: RemoteMemory, offset: int = 0) -> Request:
        """Fill the buffer from remote memory."""
        return self._transfer(lib.UCXLAB_GET, buffer, remote, offset)

    def atomic(
        self,
        op: str,
        remote: RemoteMemory,
        value: int,
        offset: int = 0,
        *,
        compare: int | None = None,
        nbytes: int = 8,
        fetch: bool = True,
    ) -> Request:
        """Apply `add`, `and`, `or`, `xor`, `swap` or `cswap` to a remote word of 4 or 8 bytes.

        `cswap` stores `value` only if the word equals `compare`. The request's `value` is the old word.
        """
        op = choice(op, "atomic operation", _ATOMICS)
        if nbytes not in (4, 8):
            raise Error(f"An atomic works on 4 or 8 bytes, not {nbytes!r}.")
        if (compare is None) == (op == "cswap"):
            raise Error("Give `compare` with cswap, and with no other operation.")
        operands = [_word(each, nbytes) for each in ((value, 0) if compare is None else (compare, value))]
        fetches = bool(fetch) or op.endswith("swap")
        if fetches and op in ("and", "or", "xor") and releases.breaks_bitwise_fetches(library().release):
            raise Unsupported(
                f"Debian's UCX 1.13 stores a wrong result for a fetching {op} on shared memory, so it is "
                "refused on that release. Pass fetch=False, or use a newer UCX."
            )
        with lock:
            self._require("atomic")
            held, where = self._reach(remote, offset, nbytes, write=True)
            if where % nbytes:
                raise Error(f"An atomic needs an address that is a multiple of {nbytes}. Change the offset.")
            args = where, remote._handle, _ATOMICS[op], nbytes, fetches, *operands
            return _post(lib.UCXLAB_ATOMIC, self, held, self._handle, None, None, *args)

    def flush(self) -> Request:
        """Finishes when the puts and atomics posted so far have reached the peer's memory."""
        with lock:
            self._require(None)
            return self._flush(None)

    def _settle_route(self) -> None:
        """A key is tied to the endpoint's transports, which change while a socket connection is set up."""
        if self._connecting:
            try:
                self.flush().wait(_CONNECT_GRACES * progress.GRACE_S)
            except Timeout:
                raise Timeout("The peer has not accepted this connection yet. Unpack after it has.") from None
            self._connecting = False

    def _flush(self, also_held: object) -> Request:
        return _post(lib.UCXLAB_EP_FLUSH, self, (self._lease, also_held), self._handle, None, None)

    def _transfer(self, kind: int, buffer: Any, remote: RemoteMemory, offset: int) -> Request:
        pieces = buffers.spans(buffer, writable=kind == lib.UCXLAB_GET)
        with lock:
            self._require("rma")
            if len(pieces) > 1 and (
                not releases.takes_lists_for_rma(library().release)
                or self._context._config["PROTO_ENABLE"] != "y"
            ):
                raise Unsupported(
                    "UCX takes a list for put and get only from 1.16 on, and with PROTO_ENABLE left on. "
                    "Make one call for each buffer."
                )
            nbytes = sum(piece.nbytes for piece in pieces)
            held, where = self._reach(remote, offset, nbytes, write=kind == lib.UCXLAB_PUT)
            return _post(kind, self, held, self._handle, pieces, None, where, remote._handle)

    def _reach(self, remote: RemoteMemory, offset: int, nbytes: int, *, write: bool) -> tuple[object, int]:
        """What an access must hold, and its remote address."""
        if not isinstance(remote, RemoteMemory) or remote._endpoint is not self:
            raise Error("The remote memory must come from this same endpoint's unpack(memory.pack()).")
        held, where = (self._lease, remote._hold()), remote._locate(offset, nbytes, write=write)
        remote._written |= write
        return held, where

    def _require(self, feature: str | None) -> None:
        self._hold()
        if self.error:
            raise UcxError(str(self.error), self.error.status)
        if feature:
            self.worker._require(feature)

    def _failed(self, event: Any) -> None:
        error = self.error = ucx.failure(event.status, "The connection", "The peer has gone: connect again.")
        if on_error := self._on_error:
            progress.schedule(lambda: on_error(error))

    def _shut(self) -> None:
        self._on_error = None
        if not self.error and (self._busy() or not self._abortable):
            progress.settle(self._flush(None))
        progress.forget(self._target)
        if self._busy() or self.error:
            self._disconnect(lib.UCP_EP_CLOSE_FLAG_FORCE)

    def _busy(self) -> bool:
        return any(request._owner is self for request in pending_on(self.worker))

    def _disconnect(self, flags: int = 0) -> None:
        """Other endpoints last as long as their worker: a peer's packets may hold a bare pointer to them."""
        if self._abortable and self._disconnection is None and not self.worker.closed:
            request = _post(lib.UCXLAB_EP_CLOSE, self.worker, None, self._handle, None, None, flags)
            # Without error handling UCX refuses force. The operations' leases then put off the close.
            if request._status != lib.UCS_ERR_INVALID_PARAM:
                self._disconnection = request

    def _closed(self) -> None:
        if self._disconnection is not None:
            progress.settle(self._disconnection)
        if (peer := self._local_peer) and self._busy():
            # Either worker may yet answer the other, and some releases abort if the other has gone by then.
            peer._outlasted.append(self.worker._lease)
            self.worker._outlasted.append(peer._lease)


def _word(value: int, nbytes: int) -> int:
    limit = 1 << 8 * nbytes
    return integer(value, "An atomic's operand", limit - 1, lowest=-limit // 2) % limit
