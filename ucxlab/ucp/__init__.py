"""The UCP layer: tags, active messages, streams and remote memory, with UCX choosing the protocol."""

from ucxlab.native import Timeout, UcxError, Unsupported
from ucxlab.native.progress import wait_until
from ucxlab.native.request import Request
from ucxlab.native.settings import check_config
from ucxlab.ucp.context import Context
from ucxlab.ucp.endpoint import Endpoint
from ucxlab.ucp.listener import Listener
from ucxlab.ucp.memory import Memory, RemoteMemory
from ucxlab.ucp.messages import ActiveMessage
from ucxlab.ucp.worker import Arrival, Worker

__all__ = [
    "ActiveMessage",
    "Arrival",
    "Context",
    "Endpoint",
    "Listener",
    "Memory",
    "RemoteMemory",
    "Request",
    "Timeout",
    "UcxError",
    "Unsupported",
    "Worker",
    "check_config",
    "wait_until",
]
