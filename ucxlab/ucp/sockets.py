"""Socket addresses, between Python's (host, port) and C's sockaddr."""

import socket
import struct
from typing import Any

from ucxlab.errors import Error
from ucxlab.native.failures import integer
from ucxlab.native.ucx import ffi


def fill(target: Any, host: str, port: int) -> object:
    """Point a `ucs_sock_addr_t` at the address. It is valid while the result is held."""
    port = integer(port, "A port", 65535)
    if not isinstance(host, str):
        raise Error(f"A host is a name or an IP address, as text, not {host!r}.")
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    except (OSError, ValueError) as error:
        raise Error(f"The host {host!r} cannot be resolved ({error}). Give its IP address.") from None
    family, _, _, _, where = min(found, key=lambda each: each[0] != socket.AF_INET)
    ip = socket.inet_pton(family, str(where[0]).partition("%")[0])
    rest = ip + bytes(8) if family == socket.AF_INET else bytes(4) + ip + struct.pack("=I", where[-1])
    packed = ffi.from_buffer(struct.pack("=H", family) + struct.pack("!H", port) + rest)
    target.addr, target.addrlen = ffi.cast("struct sockaddr *", packed), len(packed)
    return packed


def read(storage: Any) -> tuple[str, int]:
    raw = ffi.buffer(ffi.addressof(storage))[:]
    (family,), (port,) = struct.unpack_from("=H", raw), struct.unpack_from("!H", raw, 2)
    return socket.inet_ntop(family, raw[4:8] if family == socket.AF_INET else raw[8:24]), port
