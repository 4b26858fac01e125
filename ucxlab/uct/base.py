"""The part of an interface that its endpoints and memory use: addresses, keys and registrations."""

import struct
from typing import Any, TypeVar

from ucxlab.errors import Error
from ucxlab.native import Unsupported, buffers, packing, ucx
from ucxlab.native.poller import Poller
from ucxlab.native.regions import LocalRegion
from ucxlab.native.resource import Lease, Resource
from ucxlab.native.ucx import ffi, lib
from ucxlab.uct.domain import Domain

# In an address, ahead of the device's and the interface's own: their lengths.
_LENGTHS = struct.Struct("<HH")


class BaseInterface(Poller):
    capabilities: dict[str, Any]
    _domain: Domain
    _identity: bytes
    _location: bytes
    _ep_address_nbytes: int

    def _locate(self, handle: Any, attr: Any) -> bytes:
        parts = []
        for read, nbytes in (
            (lib.uct_iface_get_device_address, attr.device_addr_len),
            (lib.uct_iface_get_address, attr.iface_addr_len),
        ):
            part = ffi.new("char[]", nbytes)
            if nbytes:
                ucx.call(read, handle, ffi.cast("void *", part), doing="Reading the interface's address")
            parts.append(ffi.buffer(part)[:])
        return _LENGTHS.pack(*map(len, parts)) + b"".join(parts)

    def _reach(self, peer: packing.Unpacked) -> tuple[object, Any, Any, Any]:
        """A buffer to hold, and in it the addresses of the peer's device, interface and endpoint."""
        device_nbytes, iface_nbytes = _LENGTHS.unpack_from(peer.body)
        kept = ffi.new("char[]", peer.body[_LENGTHS.size :])
        device, iface, endpoint = (
            ffi.cast("void *", kept + at) for at in (0, device_nbytes, device_nbytes + iface_nbytes)
        )
        if not lib.uct_iface_is_reachable(ucx.pointer(self._handle), device, iface):
            remedy = (
                "self and the GPU copy transports reach only their own interface, shared memory one host, "
                "and cuda_ipc only that host's other processes."
            )
            raise ucx.failure(lib.UCS_ERR_UNREACHABLE, f"Connecting over {self._describe()}", remedy)
        return kept, device, iface, endpoint

    def _pack(self, kind: str, resource: Resource, body: bytes) -> bytes:
        return packing.pack(
            kind, self._identity, resource, self._domain.device.transport.encode() + b"\0" + body
        )

    def _unpack(self, kind: str, packed: bytes) -> packing.Unpacked:
        self._hold()
        unpacked = packing.unpack(kind, packed)
        name, _, body = unpacked.body.partition(b"\0")
        if (theirs := name.decode(errors="replace")) != (ours := self._domain.device.transport):
            raise Error(f"This {kind} is for {theirs}, not {ours}. Use one transport on both sides.")
        return unpacked._replace(body=body)

    def _require(self, way: str) -> None:
        self._hold()
        if not self.capabilities[way]:
            other = (
                "endpoint() and Endpoint.connect()" if way == "connect_to_iface" else "Interface.connect()"
            )
            raise Unsupported(f"{self._describe()} does not connect that way. Use {other}.")

    def _memh(self, span: buffers.Span) -> tuple[int, Lease | None]:
        """The registration that a zcopy call needs for a buffer."""
        if not self._domain.needs_memh:
            return 0, None
        for memory in self._children:
            if (
                isinstance(memory, LocalRegion)
                and memory.address <= span.address <= memory.address + memory.nbytes - span.nbytes
                and memory._bounds.writable >= span.writable
            ):
                return memory._handle, memory._hold()
        return self._domain.register(span)[1:]

    def _describe(self) -> str:
        return f"{self._domain.device.transport}/{self._domain.device.device}"


InterfaceT = TypeVar("InterfaceT", bound=BaseInterface)
