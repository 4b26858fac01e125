"""Memory that is registered with UCP, and a peer's key to it."""

from typing import Any

from ucxlab.errors import Error
from ucxlab.native import buffers, packing, progress, ucx
from ucxlab.native.failures import UcxError, Unsupported
from ucxlab.native.regions import Bounds, LocalRegion, RemoteRegion, Sender
from ucxlab.native.resource import lease
from ucxlab.native.ucx import ffi, lib, lock
from ucxlab.ucp.bases import BaseContext


class Memory(LocalRegion):
    """Registered memory, from `Context.map` or `Context.allocate`. It can be passed wherever a buffer can."""

    def __init__(self, context: BaseContext, span: buffers.Span) -> None:
        if not span.nbytes:
            raise Error("An empty buffer cannot be registered. Give at least one byte.")
        buffers.require_in_place(span)
        buffers.require_memory_type(span.memory_type, context.memory_types, "This context")
        self._context, self._packed = context, b""
        with lock:
            home = ucx.pointer(context.handle)
            doing = f"{'Registering' if span.address else 'Allocating'} {span.nbytes} bytes"
            remedy = "Ask for less, or raise `ulimit -l`."
            handle = ucx.create(lib.ucp_mem_map, "ucp_mem_h", home, _params(span), doing=doing, remedy=remedy)
            held = lease(lambda: lib.ucp_mem_unmap(home, handle), context._hold(), span.keep)
            attr = ffi.new("ucp_mem_attr_t *", {"field_mask": lib.UCP_MEM_ATTR_FIELD_ADDRESS})
            ucx.call(lib.ucp_mem_query, handle, attr, doing=doing)
            start = span.address or ucx.address(attr.address)
            self._bounds = Bounds(start, span.nbytes, span.memory_type, span.writable)
            self._adopt(ucx.address(handle), held, context)

    def pack(self) -> bytes:
        """The key that a peer passes to `Endpoint.unpack`. It carries the region's bounds and a checksum."""
        with lock:
            self._hold()
            if not self._packed:
                body = self._bounds.pack(self.pack_raw())
                self._packed = packing.pack("memory key", self._context._identity, self, body)
            return self._packed

    def pack_raw(self) -> bytes:
        """UCX's own key, for a peer that calls `ucp_ep_rkey_unpack`. It also needs `address`."""
        key, size = ffi.new("void **"), ffi.new("size_t *")
        with lock:
            handles = ucx.pointer(self._context._handle), ucx.pointer(self.handle)
            ucx.call(lib.ucp_rkey_pack, *handles, key, size, doing="Packing a key")
            packed = ffi.buffer(key[0], size[0])[:]
            lib.ucp_rkey_buffer_release(key[0])
            self._key_given = True
        return packed


def _params(span: buffers.Span) -> Any:
    params = ffi.new("ucp_mem_map_params_t *")
    params.field_mask = (
        lib.UCP_MEM_MAP_PARAM_FIELD_ADDRESS
        | lib.UCP_MEM_MAP_PARAM_FIELD_LENGTH
        | lib.UCP_MEM_MAP_PARAM_FIELD_FLAGS
        | lib.UCP_MEM_MAP_PARAM_FIELD_MEMORY_TYPE
    )
    params.address, params.length = ucx.pointer(span.address), span.nbytes
    params.flags = 0 if span.address else lib.UCP_MEM_MAP_ALLOCATE
    params.memory_type = buffers.MEMORY_TYPES.index(span.memory_type)
    if not span.writable:
        params.field_mask |= lib.UCP_MEM_MAP_PARAM_FIELD_PROT
        params.prot = lib.UCP_MEM_MAP_PROT_LOCAL_READ | lib.UCP_MEM_MAP_PROT_REMOTE_READ
    return params


class RemoteMemory(RemoteRegion):
    """A peer's registered memory, from `Endpoint.unpack`. Its `handle` is the `ucp_rkey_h`."""

    def __init__(self, endpoint: Sender, bounds: Bounds, key: bytes, local: Memory | None) -> None:
        self._endpoint, self._bounds, self._local = endpoint, bounds, local
        self._written = False
        if local:
            local._key_used_here = True
        with lock:
            handle = ucx.create(
                lib.ucp_ep_rkey_unpack,
                "ucp_rkey_h",
                ucx.pointer(endpoint.handle),
                ffi.from_buffer(key),
                doing="Unpacking a key",
                remedy="The peer must keep the memory open.",
            )
            needs = endpoint._poller._hold(), local and local._hold()
            self._adopt(
                ucx.address(handle), lease(lambda: lib.ucp_rkey_destroy(handle), *needs), endpoint, local
            )

    def _mapped_address(self) -> int:
        try:
            with lock:
                key = ucx.pointer(self.handle)
                return ucx.address(
                    ucx.create(lib.ucp_rkey_ptr, "void *", key, self.address, doing="rkey_ptr")
                )
        except UcxError as error:
            raise Unsupported(
                "This memory cannot be mapped here. The peer must be on this host, and must have made it "
                "with Context.allocate under a shared-memory transport. Use put and get instead.",
                error.status,
            ) from None

    def _shut(self) -> None:
        # A put that has finished here may still be on its way, to memory that is about to be freed.
        if self._local and self._written and not self._endpoint.error:
            progress.settle(self._endpoint._flush(self._hold()))
