"""What registered memory, and a peer's view of it, have in common at the UCP and the UCT level."""

import re
import struct
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from ucxlab.errors import Error
from ucxlab.native import buffers, cuda
from ucxlab.native.failures import UcxError, choice, integer
from ucxlab.native.poller import Poller
from ucxlab.native.request import Request
from ucxlab.native.resource import Resource
from ucxlab.units import format_size

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import DTypeLike, NDArray

_BOUNDS = struct.Struct("<QQB?")


class Bounds(NamedTuple):
    """What a packed key says about its region, ahead of UCX's own bytes."""

    address: int
    nbytes: int
    memory_type: str
    writable: bool

    def pack(self, key: bytes) -> bytes:
        code = buffers.MEMORY_TYPES.index(self.memory_type)
        return _BOUNDS.pack(self.address, self.nbytes, code, self.writable) + key

    @classmethod
    def unpack(cls, body: bytes) -> tuple[Self, bytes]:
        address, nbytes, code, writable = _BOUNDS.unpack_from(body)
        return cls(address, nbytes, buffers.MEMORY_TYPES[code], writable), body[_BOUNDS.size :]


def allocation(nbytes: int, memory_type: str) -> tuple[int, str]:
    """The checked arguments of `allocate`."""
    nbytes = integer(nbytes, "nbytes", 2**62, lowest=1)
    kind = choice(memory_type, "memory type", buffers.MEMORY_TYPES)
    # Some releases find out that shared memory is too small by filling it, which starves the whole machine.
    available = re.search(r"MemAvailable:\s*(\d+) kB", Path("/proc/meminfo").read_text())
    if kind == "host" and available and nbytes > (free := int(available[1]) * 1024):
        raise Error(f"This machine has {format_size(free)} free, not {format_size(nbytes)}. Ask for less.")
    if kind.startswith("cuda"):
        cuda.ensure_context()
    return nbytes, kind


class Region(Resource):
    _bounds: Bounds

    @property
    def address(self) -> int:
        """Where the region starts, in the process that owns it."""
        return self._bounds.address

    @property
    def nbytes(self) -> int:
        return self._bounds.nbytes

    @property
    def memory_type(self) -> str:
        return self._bounds.memory_type

    def _describe(self) -> str:
        return f"{self.nbytes} bytes of {self.memory_type} memory"


class LocalRegion(Region):
    """Registered memory. It can be passed wherever a buffer can."""

    _key_given = False
    _key_used_here = False

    def free(self) -> None:
        """Close, and let the memory go even though a peer has its key. That peer must have finished."""
        self._key_given = False
        self.close()

    def _shut(self) -> None:
        # Some transports have this process carry out a peer's put, with no check that the memory is there.
        if self._key_given and not self._key_used_here:
            self._parents[0]._outlasted.append(self._lease)

    def _span(self) -> buffers.Span:
        return buffers.Span(*self._bounds, self._hold())

    @property
    def view(self) -> memoryview:
        """The bytes, without a copy. They stay valid for as long as the view lives, also after `close`."""
        return buffers.host_view(self._span())

    @property
    def array(self) -> "NDArray[np.uint8]":
        """`view` as a numpy array of uint8."""
        return as_array(self.view, "u1")

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        if not self.memory_type.startswith("cuda"):
            raise AttributeError(f"{self.memory_type} memory has no __cuda_array_interface__")
        self._lent = self._hold()  # an array made from this object holds it, and so keeps the memory
        data = (self.address, not self._bounds.writable)
        return {"version": 3, "shape": (self.nbytes,), "typestr": "|u1", "data": data}


class Sender(Resource):
    """An endpoint of either level, as the regions that it writes to know it."""

    error: UcxError | None = None
    _poller: Poller

    def _flush(self, also_held: object) -> Request:
        """Finishes when what was written has arrived, and holds `also_held` until then."""
        raise NotImplementedError


class RemoteRegion(Region):
    """A peer's registered memory."""

    def _locate(self, offset: int, nbytes: int, *, write: bool) -> int:
        """The remote address of an access, which must lie inside the region."""
        offset = integer(offset, "offset")
        if offset + nbytes > self.nbytes:
            raise Error(
                f"{nbytes} bytes at offset {offset} run past the remote region, which has {self.nbytes}. "
                "Use a smaller buffer or offset, or register more."
            )
        if write and not self._bounds.writable:
            raise Error("The remote region is read-only. Have the peer register a writable buffer.")
        return self.address + offset

    def _mapped_address(self) -> int:
        raise NotImplementedError

    def view(self, dtype: "DTypeLike" = "u1") -> "NDArray[Any]":
        """The peer's memory itself as a numpy array, through `rkey_ptr`. It stays valid while it lives."""
        held = self._hold()
        mapped = self._bounds._replace(address=self._mapped_address())
        return as_array(buffers.host_view(buffers.Span(*mapped, held)), dtype)


def as_array(view: memoryview, dtype: "DTypeLike") -> "NDArray[Any]":
    import numpy as np

    try:
        return np.frombuffer(view, dtype)
    except (TypeError, ValueError) as error:
        raise Error(f"{view.nbytes} bytes cannot be viewed as {dtype!r}: {error}.") from None
