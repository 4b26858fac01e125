"""Turns what a user calls a buffer into an address and a length, without copying."""

import ctypes
import math
import re
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from ucxlab.errors import Error
from ucxlab.native import cuda, dlpack, releases
from ucxlab.native.failures import Unsupported
from ucxlab.native.ucx import address, ffi, operations, pointer

# In the order of ucs_memory_type_t.
MEMORY_TYPES = releases.COMMON_MEMORY_TYPES


class Span(NamedTuple):
    """Contiguous memory, which is valid for as long as `keep` is held."""

    address: int
    nbytes: int
    memory_type: str
    writable: bool
    keep: object
    copied: bool = False  # a snapshot, where the object would not give out its own memory


def memory_type_names(bits: int) -> tuple[str, ...]:
    return tuple(name for index, name in enumerate(MEMORY_TYPES) if bits >> index & 1)


def require_memory_type(memory_type: str, present: Collection[str], user: str) -> None:
    if memory_type not in present:
        raise Unsupported(
            f"{user} cannot use {memory_type} memory, only {', '.join(present) or 'none'}. "
            "GPU memory needs the device, a UCX built for it, and cuda_copy or rocm_copy left in TLS."
        )


def require_in_place(found: Span) -> None:
    if found.copied:
        raise Error(
            "This array gave DLPack a copy of its data, so it would not see what arrives. It can be sent. "
            "Receive into, or register, an array that gives out its own memory."
        )


def span(buffer: Any, writable: bool = False) -> Span:
    found = _find(buffer)
    if writable:
        require_in_place(found)
    if writable and not found.writable:
        raise Error("This buffer is read-only. Receive into a bytearray or a writable array.")
    return found


def spans(buffers: Any, writable: bool = False) -> list[Span]:
    """The pieces of a list of buffers, or the one piece of a buffer."""
    if isinstance(buffers, Span) or not isinstance(buffers, list | tuple):
        return [span(buffers, writable)]
    return [span(each, writable) for each in buffers]


def for_ucp(buffers: Any, writable: bool, owner: Any) -> tuple[int, int, int, int, object]:
    """What c/operation.c asks for: address, bytes, iov count (0 if contiguous), memory type, what to keep."""
    pieces = [piece for piece in spans(buffers, writable) if piece.nbytes]
    if not pieces:
        return 0, 0, 0, 0, None
    memory_type = pieces[0].memory_type
    if any(piece.memory_type != memory_type for piece in pieces):
        raise Error("The buffers of one list must all be in the same type of memory. Send them separately.")
    require_memory_type(memory_type, owner._context.memory_types, "This context")
    code, nbytes = MEMORY_TYPES.index(memory_type), sum(piece.nbytes for piece in pieces)
    if len(pieces) == 1:
        return pieces[0].address, nbytes, 0, code, pieces
    iov = ffi.new(
        "ucp_dt_iov_t[]", [{"buffer": pointer(each.address), "length": each.nbytes} for each in pieces]
    )
    return address(iov), nbytes, len(pieces), code, (iov, pieces)


def host_view(region: Span) -> memoryview:
    """The bytes of a span. The view, and any array made from it, keeps them valid."""
    if region.memory_type != "host":
        raise Error(
            f"The CPU cannot view {region.memory_type} memory. Use the object as a GPU array instead."
        )
    exporter: Any = (ctypes.c_ubyte * region.nbytes).from_address(region.address)
    exporter.keep = region.keep
    view = memoryview(exporter).cast("B")
    return view if region.writable else view.toreadonly()


def _find(buffer: Any) -> Span:
    if isinstance(buffer, Span):
        return buffer
    if hasattr(buffer, "_span"):
        return buffer._span()
    try:
        return _from_view(memoryview(buffer))
    except TypeError:
        pass
    except (ValueError, BufferError) as error:
        # JAX refuses the buffer protocol on a GPU. Its arrays must never change, which its DLPack cannot say.
        try:
            return _from_exporter(buffer, presume_writable=False)
        except dlpack.NotExported:
            raise Error(
                f"This buffer cannot be used: {error}. Pass its bytes, as array.view('u1') does."
            ) from None
    return _from_exporter(buffer, presume_writable=True)


def _from_exporter(buffer: Any, *, presume_writable: bool) -> Span:
    if hasattr(buffer, "__dlpack__"):
        return _from_tensor(dlpack.tensor(buffer), buffer, presume_writable)
    if hasattr(buffer, "__cuda_array_interface__"):
        return _from_cuda_array(buffer)
    raise dlpack.NotExported(
        f"A {type(buffer).__name__} is not a buffer. Pass bytes, a bytearray, a numpy or GPU array, or a "
        "list of them; encode text first."
    )


def _from_view(view: memoryview) -> Span:
    if "O" in re.sub(":[^:]*:", "", view.format):
        raise Error("This array holds Python objects, whose bytes are only pointers. Use a numeric dtype.")
    if not view.contiguous:
        raise _strided()
    return Span(operations.address_of(view), view.nbytes, "host", not view.readonly, view)


def _from_tensor(tensor: dlpack.Tensor, owner: object, presume_writable: bool) -> Span:
    if tensor.strides is not None and not _contiguous(tensor.shape, tensor.strides, 1):
        raise _strided()
    nbytes = (math.prod(tensor.shape) * tensor.item_bits + 7) // 8
    kind = _cuda_type(tensor.address, nbytes) if tensor.memory_type == "cuda" else tensor.memory_type
    writable = presume_writable if tensor.writable is None else tensor.writable
    return Span(tensor.address, nbytes, kind, writable, (tensor.capsule, owner), tensor.copied)


def _cuda_type(start: int, nbytes: int) -> str:
    found = cuda.memory_type(start, nbytes) if nbytes else None
    return "cuda" if found is None else MEMORY_TYPES[found]


def _from_cuda_array(array: Any) -> Span:
    described = array.__cuda_array_interface__
    itemsize, shape = int(described["typestr"][2:].partition("[")[0]), described["shape"]
    if described.get("mask") is not None:
        raise Error("A masked GPU array cannot be sent. Send its data and its mask separately.")
    if described.get("strides") is not None and not _contiguous(shape, described["strides"], itemsize):
        raise _strided()
    start, read_only = described["data"]
    nbytes = math.prod(shape) * itemsize
    return Span(start, nbytes, _cuda_type(start, nbytes), not read_only, array)


def _contiguous(shape: Sequence[int], strides: Sequence[int], itemsize: int) -> bool:
    """In C's order or in Fortran's."""
    axes = [(length, stride) for length, stride in zip(shape, strides, strict=True) if length != 1]
    return 0 in shape or any(
        all(stride == itemsize * math.prod(n for n, _ in order[:i]) for i, (_, stride) in enumerate(order))
        for order in (axes, axes[::-1])
    )


def _strided() -> Error:
    return Error("This buffer is strided. Use a contiguous copy, or pass a list of its contiguous pieces.")
