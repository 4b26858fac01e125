"""Endpoint: one transport's calls to one peer."""

from typing import Any, Generic

from ucxlab.errors import Error
from ucxlab.native import UcxError, buffers, packing, progress, ucx
from ucxlab.native.failures import choice, integer
from ucxlab.native.regions import Sender
from ucxlab.native.request import Request
from ucxlab.native.resource import lease
from ucxlab.native.ucx import ffi, lib, lock, operations
from ucxlab.uct import capabilities
from ucxlab.uct.base import InterfaceT
from ucxlab.uct.memory import RemoteMemory

_NO_HEADER = buffers.Span(0, 0, "host", False, None)


class Endpoint(Sender, Generic[InterfaceT]):
    """From `Interface.connect` or `Interface.endpoint`. `method` is `short`, `bcopy` or `zcopy`.

    A call that the transport has no room for waits in UCT's pending queue, and its request stays pending.
    """

    def __init__(self, interface: InterfaceT, peer: packing.Unpacked | None) -> None:
        self.interface = self._poller = interface
        self._peer_home = peer and peer.home
        params = ffi.new("uct_ep_params_t *", {"field_mask": lib.UCT_EP_PARAM_FIELD_IFACE})
        params.iface = ucx.pointer(interface.handle)
        if peer:
            params.field_mask |= lib.UCT_EP_PARAM_FIELD_DEV_ADDR | lib.UCT_EP_PARAM_FIELD_IFACE_ADDR
            _kept, params.dev_addr, params.iface_addr, _ = interface._reach(peer)
        remedy = "The peer's interface must be open."
        handle = ucx.create(lib.uct_ep_create, "uct_ep_h", params, doing="Connecting", remedy=remedy)
        self._sender = ffi.new("ucxlab_sender *", {"ep": handle})
        other = peer.local if peer and peer.local is not interface else None
        self._adopt(
            ucx.address(handle),
            lease(lambda: lib.uct_ep_destroy(handle), interface._hold()),
            interface,
            other,
        )

    @property
    def address(self) -> bytes:
        """What the peer passes to its own endpoint's `connect`, to connect endpoint to endpoint."""
        interface = self.interface
        with lock:
            interface._require("connect_to_ep")
            own = ffi.new("char[]", interface._ep_address_nbytes)
            args = ucx.pointer(self.handle), ffi.cast("void *", own)
            ucx.call(lib.uct_ep_get_address, *args, doing="Reading the endpoint's address")
            return interface._pack("UCT endpoint address", self, interface._location + ffi.buffer(own)[:])

    def connect(self, address: bytes) -> None:
        """Connect to a peer's `Endpoint.address`. Both sides must have done so before either sends."""
        with lock:
            handle = ucx.pointer(self.handle)
            if self._peer_home:
                raise Error("This endpoint is already connected. Make another with Interface.endpoint().")
            peer = self.interface._unpack("UCT endpoint address", address)
            _kept, device, _, endpoint = self.interface._reach(peer)
            ucx.call(lib.uct_ep_connect_to_ep, handle, device, endpoint, doing="Connecting")
            self._peer_home = peer.home

    @property
    def refused(self) -> int:
        """How many calls, flushes among them, the transport has answered with `UCS_ERR_NO_RESOURCE`."""
        return self._sender.refused

    @property
    def queued(self) -> int:
        """How many operations wait in the pending queue now."""
        return self._sender.queued

    def am(self, method: str, id: int, buffer: Any = b"", *, header: Any = b"") -> Request:
        """Send an active message. The peer's handler gets the header and the payload joined."""
        id = integer(id, "An active-message id", lib.UCT_AM_ID_MAX - 1)
        return self._call("am", method, buffers.spans(buffer), id, header=buffers.span(header))

    def put(self, method: str, buffer: Any, remote: RemoteMemory, offset: int = 0) -> Request:
        """Write to remote memory. The request frees the buffer; `flush` says when the bytes have arrived."""
        return self._access("put", method, buffers.spans(buffer), remote, offset)

    def get(self, method: str, buffer: Any, remote: RemoteMemory, offset: int = 0) -> Request:
        """Fill the buffer from remote memory."""
        return self._access("get", method, buffers.spans(buffer, writable=True), remote, offset)

    def tag_eager_zcopy(self, buffer: Any, tag: int = 0) -> Request:
        """Send through the device's tag offload, to the peer's `tag_handler`."""
        return self._call("tag", "zcopy", buffers.spans(buffer), integer(tag, "A tag"))

    def flush(self) -> Request:
        """Finishes when the operations posted so far have."""
        with lock:
            self._require()
            return self._flush(None)

    def fence(self) -> None:
        """Order the operations that the transport has accepted before any that follow."""
        with lock:
            self._require()
            ucx.call(lib.uct_ep_fence, self._sender.ep, 0, doing="fence")

    def _flush(self, also_held: object) -> Request:
        return self._post(lib.UCXLAB_FLUSH, [(_NO_HEADER, 0)], also_held)

    def _access(
        self, op: str, method: str, pieces: list[buffers.Span], remote: RemoteMemory, offset: int
    ) -> Request:
        with lock:
            self._require()
            if not isinstance(remote, RemoteMemory) or remote._interface is not self.interface:
                raise Error(
                    "The remote memory must come from this endpoint's interface.unpack(memory.pack())."
                )
            if remote._home != self._peer_home:
                raise Error("This key is from another interface than the peer. Use an endpoint to its owner.")
            where = remote._locate(offset, sum(piece.nbytes for piece in pieces), write=op == "put")
            if op == "put":
                remote._writers.add(self)
            return self._call(op, method, pieces, where, remote=remote)

    def _call(
        self,
        op: str,
        method: str,
        pieces: list[buffers.Span],
        where: int,
        *,
        header: buffers.Span = _NO_HEADER,
        remote: RemoteMemory | None = None,
    ) -> Request:
        method = choice(method, "method", capabilities.METHODS)
        pieces = [piece for piece in pieces if piece.nbytes]
        with lock:
            self._require()
            capabilities.check(self.interface.capabilities, op, method, header, pieces)
            parts, held = [(header, 0)], [remote and remote._hold()]
            for piece in pieces:
                memh, registration = self.interface._memh(piece) if method == "zcopy" else (0, None)
                parts.append((piece, memh))
                held.append(registration)
            operation = getattr(lib, f"UCXLAB_{op}_{method}".upper())
            return self._post(operation, parts, held, where=where, rkey=remote._handle if remote else 0)

    def _post(
        self, operation: int, parts: list[tuple[buffers.Span, int]], held: object, **fields: int
    ) -> Request:
        # One spare entry stands for the payload of a message that has none.
        iov = ffi.new("uct_iov_t[]", len(parts) + 1)
        for entry, (span, memh) in zip(iov, parts, strict=False):
            entry.buffer, entry.length, entry.count = ucx.pointer(span.address), span.nbytes, 1
            entry.memh = ucx.pointer(memh)
        call = ffi.new("ucxlab_call *", fields)
        call.operation, call.sender, call.iov, call.pieces = operation, self._sender, iov, len(parts) - 1
        request = operations.post(lib.UCXLAB_UCT, self, (held, self._lease), 0, None, (call, iov, parts))
        lib.ucxlab_uct_post(id(request), call)
        operations.reap()
        return request

    def _require(self) -> None:
        self._hold()
        if self.error:
            raise UcxError(str(self.error), self.error.status)
        if not self._peer_home:
            raise Error("This endpoint is not connected. Call connect() with the peer endpoint's address.")

    def _failed(self, status: int) -> None:
        self.error = ucx.failure(status, "The connection", "The peer has gone: connect again.")

    def _shut(self) -> None:
        if self._peer_home and not self.error:
            progress.settle(self._flush(None))
        lib.ucxlab_uct_purge(self._sender.ep)
        operations.reap()
