"""A small and a large tagged message, with UCP kept to one transport."""

import random
from collections.abc import Iterator
from typing import Any

from ucxlab.api.record import record
from ucxlab.errors import Error
from ucxlab.experiments.spec.transports import ucx_tls
from ucxlab.selftest import gpu
from ucxlab.selftest.calls import OWN_PEER
from ucxlab.selftest.outcome import CORRUPT, WAIT_S, Outcome, Untestable, verdict
from ucxlab.ucp import Context

_SIZES = [8, 1 << 20]


def check_ucp(transport: str, device: str, device_type: str) -> Iterator[Outcome]:
    """A GPU's transport carries GPU memory, and any other host memory."""
    memory_type = gpu.MEMORY.get(transport, "host")
    if device_type == "accelerator" and memory_type == "host":
        return
    config = {"TLS": ucx_tls(transport, memory_type)}
    if device_type == "network":
        config["NET_DEVICES"] = device
    try:
        with Context(config, features=["tag"]) as context:
            if transport in gpu.BETWEEN_PROCESSES:
                detail = _echo(context, config, transport)
            else:
                detail = _send(context, config, memory_type, own_peer=device_type in OWN_PEER)
        yield Outcome(transport, device, "ucp_tag", "pass", detail)
    except Error as error:
        yield Outcome(transport, device, "ucp_tag", verdict(error), str(error))


def _send(context: Context, config: dict[str, str], memory_type: str, *, own_peer: bool) -> str:
    """With GPU memory each message is two: to the device, and back."""
    sizes = []
    with record() as trace:
        sender = context.worker()
        receiver = sender if own_peer else context.worker()
        try:
            endpoint = sender.connect(receiver.address)
        except Error as error:
            raise Untestable(f"UCP cannot use {config['TLS']} alone. {error}") from None
        for nbytes in _SIZES:
            data, inbox = random.Random(nbytes).randbytes(nbytes), bytearray(nbytes)
            stops = [] if memory_type == "host" else [context.allocate(nbytes, memory_type)]
            for source, target in zip([data, *stops], [*stops, inbox], strict=True):
                recv = receiver.tag_recv(target)
                endpoint.tag_send(source).wait(WAIT_S)
                sizes.append(nbytes)
                if recv.wait(WAIT_S).nbytes != nbytes:
                    raise Error(CORRUPT)
            if inbox != data:
                raise Error(CORRUPT)
    if (seen := trace.messages["nbytes"].tolist()) != sizes:
        raise Error(f"The data is right, but the probe saw messages of {seen} bytes for {sizes}.")
    if memory_type != "host":
        _require_carried(trace.counts, f"{memory_type}_copy", sum(sizes))
    return _routes(trace.messages)


def _echo(context: Context, config: dict[str, str], transport: str) -> str:
    """The large message goes to another process's GPU memory and back. Each process copies it once."""
    nbytes, memory_type = _SIZES[-1], gpu.MEMORY[transport]
    data = random.Random(nbytes).randbytes(nbytes)
    with (
        gpu.Peer(memory_type) as peer,
        gpu.Block(memory_type, data) as source,
        gpu.Block(memory_type, bytes(nbytes)) as target,
        context.worker() as worker,
    ):
        endpoint = worker.connect(peer.ask("connect", config, worker.address))
        with record() as trace:
            requests = [worker.tag_recv(target.memory), endpoint.tag_send(source.memory)]
            peer.ask("echo", nbytes)
            for request in requests:
                request.wait(WAIT_S)
        if target.read() != data:
            raise Error(CORRUPT)
    _require_carried(trace.counts, transport, nbytes)
    return _routes(trace.ops[trace.ops["transport"] == transport])


def _require_carried(counts: Any, transport: str, nbytes: int) -> None:
    if (counted := counts.loc[counts["transport"] == transport, "nbytes"].sum()) != nbytes:
        raise Error(f"The data is right, but the probe counted {counted} bytes on {transport} for {nbytes}.")


def _routes(frame: Any) -> str:
    routes = zip(frame["protocol"], frame["transport"], strict=True)
    return ", ".join(dict.fromkeys(f"{protocol} on {transport}" for protocol, transport in routes))
