"""Addresses and keys as they travel: UCX trusts these bytes blindly, so ours say what they are.

Version 1, little-endian: the magic `UCXL`; the CRC-32 of all that follows it; version and kind, a byte each;
three 8-byte identities (process, context or interface, object); then what the kind defines.
"""

import functools
import os
import struct
import weakref
import zlib
from typing import Any, NamedTuple

from ucxlab.errors import Error
from ucxlab.native.resource import Resource

VERSION = 1
KINDS = ("worker address", "memory key", "interface address", "UCT endpoint address", "UCT memory key")
_SOURCES = ("Worker.address", "Memory.pack()", "Interface.address", "Endpoint.address", "uct.Memory.pack()")
_MAGIC = b"UCXL"
_HEAD = struct.Struct("<BB8s8s8s")
_local: weakref.WeakValueDictionary[bytes, Resource] = weakref.WeakValueDictionary()


class Unpacked(NamedTuple):
    home: bytes  # the context or interface that it belongs to
    local: Any  # the object itself, if it is in this process
    body: bytes


UNKNOWN = Unpacked(b"", None, b"")


def unchecked(raw: Any) -> Unpacked:
    """UCX's own bytes, from a peer that does not use ucxlab."""
    if not isinstance(raw, bytes | bytearray | memoryview) or not raw or bytes(raw).startswith(_MAGIC):
        raise Error("A raw address or key is UCX's own bytes, as raw_address and pack_raw() give them.")
    return UNKNOWN._replace(body=bytes(raw))


def identity() -> bytes:
    return os.urandom(8)


@functools.cache
def _process(_pid: int) -> bytes:
    return identity()


def pack(kind: str, home: bytes, resource: Resource, body: bytes) -> bytes:
    _local[name := identity()] = resource
    content = _HEAD.pack(VERSION, KINDS.index(kind), _process(os.getpid()), home, name) + body
    return _MAGIC + zlib.crc32(content).to_bytes(4, "little") + content


def unpack(kind: str, packed: Any) -> Unpacked:
    remedy = f"Pass the bytes of the peer's {_SOURCES[KINDS.index(kind)]}, unchanged."
    if not isinstance(packed, bytes | bytearray | memoryview):
        raise Error(f"A {type(packed).__name__} is no {kind}. {remedy}")
    data = bytes(packed)
    if not data.startswith(_MAGIC) or len(data) < 8 + _HEAD.size:
        raise Error(f"These {len(data)} bytes are no {kind}. {remedy}")
    if zlib.crc32(data[8:]) != int.from_bytes(data[4:8], "little"):
        raise Error(f"This {kind} is damaged or cut short. {remedy}")
    version, found, process, home, name = _HEAD.unpack_from(data, 8)
    if version > VERSION or found >= len(KINDS):
        raise Error(f"This {kind} comes from a newer ucxlab. Use the same release on both sides.")
    if KINDS[found] != kind:
        raise Error(f"Expected: {kind}. Given: {KINDS[found]}. {remedy}")
    local = None
    if process == _process(os.getpid()) and ((local := _local.get(name)) is None or local.closed):
        raise Error(f"What this {kind} refers to has been closed. Keep it open while it is in use.")
    return Unpacked(home, local, data[8 + _HEAD.size :])
