"""Encodes protocol buffers a column at a time. The protobuf library would need a Python call per event.

Each function gives a binary array with an element per message. A null value leaves its field out.
"""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_VARINT, _FIXED64, _DELIMITED = 0, 1, 2
_BYTES = pa.large_binary()


def integer(number: int, values: Any) -> pa.Array:
    array = _array(values)
    return _field(number, _VARINT, _varints(_bits(array)), array)


def fixed64(number: int, values: Any) -> pa.Array:
    array = _array(values)
    octets = _bits(array).astype("<u8").view(np.uint8)
    return _field(number, _FIXED64, _binary(octets, np.full(len(array), 8)), array)


def text(number: int, values: Any) -> pa.Array:
    return _delimited(number, _array(values).cast(pa.large_string()).cast(_BYTES))


def message(number: int, *fields: pa.Array, where: Any = None) -> pa.Array:
    """A field that holds other fields. It is left out wherever `where` is false."""
    body = _delimited(number, join(*fields))
    return body if where is None else pc.if_else(_array(where), body, None)


def join(*fields: pa.Array) -> pa.Array:
    """One after the other. An array of a single element goes into every message."""
    parts = [field[0] if len(field) == 1 else field for field in fields]
    joined = pc.binary_join_element_wise(*parts, pa.scalar(b"", _BYTES), null_handling="replace")
    return pa.repeat(joined, 1) if isinstance(joined, pa.Scalar) else joined


def contents(array: pa.Array) -> pa.Buffer:
    """All the elements, end to end."""
    _, offsets, data = array.buffers()
    first, last = np.frombuffer(offsets, np.int64)[[array.offset, array.offset + len(array)]]
    return data[first:last]


def _array(values: Any) -> pa.Array:
    array = pa.array([values] if np.isscalar(values) else values)
    return array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array


def _bits(array: pa.Array) -> np.ndarray:
    wide = array.cast(pa.uint64() if pa.types.is_unsigned_integer(array.type) else pa.int64())
    return wide.fill_null(0).to_numpy().view(np.uint64)


def _delimited(number: int, bodies: pa.Array) -> pa.Array:
    return _field(number, _DELIMITED, join(_varints(_bits(pc.binary_length(bodies))), bodies), bodies)


def _field(number: int, wire_type: int, bodies: pa.Array, values: pa.Array) -> pa.Array:
    field = join(_varints(np.array([number << 3 | wire_type], np.uint64)), bodies)
    return pc.if_else(values.is_valid(), field, None) if values.null_count else field


def _varints(values: np.ndarray) -> pa.Array:
    width = max(1, -(-int(values.max(initial=0)).bit_length() // 7))
    shifted = values[:, None] >> np.arange(0, 7 * width, 7, dtype=np.uint64)
    used = shifted > 0
    used[:, 0] = True
    octets = shifted.astype(np.uint8) & 0x7F
    octets[:, :-1] |= used[:, 1:].view(np.uint8) << 7
    return _binary(octets[used], used.sum(axis=1))


def _binary(octets: np.ndarray, lengths: np.ndarray) -> pa.Array:
    offsets = np.concatenate([[0], np.cumsum(lengths)]).astype(np.int64)
    return pa.Array.from_buffers(_BYTES, len(lengths), [None, pa.py_buffer(offsets), pa.py_buffer(octets)])
