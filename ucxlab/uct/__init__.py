"""The transport layer: short, bcopy and zcopy calls on one transport, with no protocol choosing for you."""

from ucxlab.native import Timeout, UcxError, Unsupported
from ucxlab.native.progress import wait_until
from ucxlab.native.request import Request
from ucxlab.uct.endpoint import Endpoint
from ucxlab.uct.interface import Interface
from ucxlab.uct.listing import devices, transports
from ucxlab.uct.memory import Memory, RemoteMemory

__all__ = [
    "Endpoint",
    "Interface",
    "Memory",
    "RemoteMemory",
    "Request",
    "Timeout",
    "UcxError",
    "Unsupported",
    "devices",
    "transports",
    "wait_until",
]
