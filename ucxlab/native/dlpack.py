"""Reads the tensor that an object exports through DLPack."""

import ctypes
from typing import Any, NamedTuple

from ucxlab.errors import Error
from ucxlab.native.failures import Unsupported

# By DLDeviceType. Pinned host memory (3 and 11) is host memory to UCX.
_MEMORY_TYPES = {1: "host", 2: "cuda", 3: "host", 10: "rocm", 11: "host", 13: "cuda-managed"}
_READ_ONLY, _IS_COPIED = 1, 2
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class NotExported(Error):
    """The object does not say where its data is."""


class Tensor(NamedTuple):
    address: int
    shape: list[int]
    strides: list[int] | None  # in items
    item_bits: int
    memory_type: str
    writable: bool | None  # None from an exporter that is too old to say
    copied: bool
    capsule: object  # never marked as consumed, so dropping it returns the tensor to its owner


class _DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_uint64),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _Versioned(ctypes.Structure):
    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _DLTensor),
    )


def tensor(exporter: Any) -> Tensor:
    try:
        try:
            capsule = exporter.__dlpack__(max_version=(1, 0), copy=False)
        except TypeError:
            capsule = exporter.__dlpack__()
    except (BufferError, RuntimeError, ValueError) as error:
        raise NotExported(
            f"This {type(exporter).__name__} cannot be exported through DLPack: {error}"
        ) from None
    try:
        versioned = _Versioned.from_address(_capsule_pointer(capsule, b"dltensor_versioned"))
        found, flags = versioned.tensor, versioned.flags
    except ValueError:
        found, flags = _DLTensor.from_address(_capsule_pointer(capsule, b"dltensor")), None
    if found.device_type not in _MEMORY_TYPES:
        raise Unsupported(
            f"DLPack device type {found.device_type} is unknown here. Copy the data to the host."
        )
    return Tensor(
        found.data + found.byte_offset,
        found.shape[: found.ndim],
        found.strides[: found.ndim] if found.strides else None,
        found.bits * found.lanes,
        _MEMORY_TYPES[found.device_type],
        None if flags is None else not flags & _READ_ONLY,
        bool((flags or 0) & _IS_COPIED),
        capsule,
    )
