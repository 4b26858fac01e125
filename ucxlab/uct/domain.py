"""The memory domain under an interface."""

import mmap
from typing import Any, NamedTuple

from ucxlab.errors import Error
from ucxlab.native import Unsupported, buffers, inventory, library, symbol, ucx
from ucxlab.native.resource import Lease, lease
from ucxlab.native.ucx import ffi, lib

_PACK_V2 = "ucs_status_t (*)(uct_md_h, void *, void *, size_t, void *, void *)"


class Registration(NamedTuple):
    address: int
    memh: int  # 0 where the domain needs none
    held: Lease


def roomy(ctype: str) -> Any:
    """A struct for UCX to fill, with room for the members that a release newer than our headers adds."""
    return ffi.new(f"{ctype}[2]")


class Domain:
    """It stays open for as long as its interface or any of its memory has the lease `held`."""

    def __init__(self, device: inventory.Device) -> None:
        self.device = device
        self.md = md = inventory.open_domain(device.component, device.domain)
        self.held = lease(lambda: inventory.close_domain(md, device.domain))
        attr = roomy("uct_md_attr_t")
        ucx.call(lib.uct_md_query, md, attr, doing=f"Querying {device.domain}")
        component = ffi.new("uct_component_attr_t *", {"field_mask": lib.UCT_COMPONENT_ATTR_FIELD_FLAGS})
        ucx.call(lib.uct_component_query, device.component, component, doing=f"Querying {device.domain}")

        cap, names = attr[0].cap, buffers.memory_type_names
        self._key_nbytes = attr[0].rkey_packed_size
        self.needs_memh = bool(cap.flags & lib.UCT_MD_FLAG_NEED_MEMH)
        self.needs_key = bool(cap.flags & lib.UCT_MD_FLAG_NEED_RKEY)
        self.maps_remote = bool(
            cap.flags & lib.UCT_MD_FLAG_RKEY_PTR or component.flags & lib.UCT_COMPONENT_FLAG_RKEY_PTR
        )
        self._registers = bool(cap.flags & lib.UCT_MD_FLAG_REG)
        self._own = names(cap.alloc_mem_types if cap.flags & lib.UCT_MD_FLAG_ALLOC else 0)
        # A domain that needs no key, such as cma's, reaches any memory as it is.
        unkeyed = 0 if self.needs_key else cap.access_mem_types
        self.registers = names(cap.reg_mem_types if self._registers else unkeyed)
        self.allocates = tuple(dict.fromkeys([*(["host"] if "host" in self.registers else []), *self._own]))
        self.memory_types = tuple(dict.fromkeys([*names(cap.access_mem_types), *self.registers, *self._own]))

    def register(self, span: buffers.Span) -> Registration:
        if not span.nbytes:
            raise Error("An empty buffer cannot be registered. Give at least one byte.")
        if not self.registers:
            raise Unsupported(
                f"{self.device.transport} cannot register a buffer. Use allocate(nbytes) instead."
            )
        buffers.require_memory_type(span.memory_type, self.registers, self.device.transport)
        if not self._registers:
            return Registration(span.address, 0, lease(lambda: None, span.keep))
        read_only = lib.UCT_MD_MEM_ACCESS_LOCAL_READ | lib.UCT_MD_MEM_ACCESS_REMOTE_GET
        md, access = self.md, lib.UCT_MD_MEM_ACCESS_ALL if span.writable else read_only
        memh = ucx.create(
            lib.uct_md_mem_reg,
            "void *",
            *(md, ucx.pointer(span.address), span.nbytes, access),
            doing=f"Registering {span.nbytes} bytes",
            remedy="Register less, or raise `ulimit -l`.",
        )
        held = lease(lambda: lib.uct_md_mem_dereg(md, memh), self.held, span.keep)
        return Registration(span.address, ucx.address(memh), held)

    def pack_key(self, registration: Registration, nbytes: int) -> bytes:
        if not self.needs_key:
            return b""
        key, memh = ffi.new("char[]", self._key_nbytes), ucx.pointer(registration.memh)
        if library().release[:2] < (1, 16):
            ucx.call(lib.uct_md_mkey_pack, self.md, memh, key, doing="Packing a key")
        else:
            # cuda_ipc makes its key from the address, which only this call takes. UCX installs no header for it.
            pack = ffi.cast(_PACK_V2, symbol("uct_md_mkey_pack_v2"))
            start, no_fields = ucx.pointer(registration.address), ffi.new("uint64_t[4]")
            ucx.call(pack, self.md, memh, start, nbytes, no_fields, key, doing="Packing a key")
        return ffi.buffer(key)[:]

    def allocate(self, nbytes: int, memory_type: str) -> Registration:
        buffers.require_memory_type(memory_type, self.allocates, f"Allocation on {self.device.transport}")
        if memory_type not in self._own:
            try:
                pages = mmap.mmap(-1, nbytes, flags=mmap.MAP_PRIVATE)
            except OSError as error:
                raise Error(f"Allocating {nbytes} bytes failed: {error.strerror}. Ask for less.") from None
            return self.register(buffers.span(pages))
        memory, code = roomy("uct_allocated_memory_t"), buffers.MEMORY_TYPES.index(memory_type)
        doing = f"Allocating {nbytes} bytes"
        ucx.call(lib.ucxlab_uct_allocate, self.md, nbytes, code, memory, doing=doing, remedy="Ask for less.")
        held = lease(lambda: lib.uct_mem_free(memory), self.held)
        return Registration(ucx.address(memory[0].address), ucx.address(memory[0].memh), held)
