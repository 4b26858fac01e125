"""Every short, bcopy and zcopy call that a transport offers."""

import contextlib
import random
from collections.abc import Iterator, Mapping
from typing import Any

from ucxlab import uct
from ucxlab.api.record import record
from ucxlab.errors import Error
from ucxlab.selftest import gpu
from ucxlab.selftest.outcome import CORRUPT, WAIT_S, Outcome, Untestable, verdict
from ucxlab.uct import capabilities

REPEATS = 10
_SIZES = {"short": 16, "bcopy": 1024, "zcopy": 64 * 1024}
_HEADER = b"selftest"
# These reach only the interface that they start from.
OWN_PEER = ("loopback", "accelerator")


def check_uct(transport: str, device: str) -> Iterator[Outcome]:
    """Test every call that the interface offers."""
    with contextlib.ExitStack() as stack:
        try:
            near = stack.enter_context(uct.Interface(transport, device))
            far: uct.Interface | gpu.Peer = near
            if transport in gpu.BETWEEN_PROCESSES:
                far = stack.enter_context(gpu.Peer(gpu.MEMORY[transport]))
            elif near.capabilities["device_type"] not in OWN_PEER:
                far = stack.enter_context(uct.Interface(transport, device))
            endpoint = near.connect(far.ask("open", transport, device) if isinstance(far, gpu.Peer) else far)
            endpoint.flush().wait(WAIT_S)
        except Error as error:
            yield Outcome(transport, device, "connect", verdict(error), str(error))
            return
        for op, method in capabilities.offered(near.capabilities):
            try:
                detail = _check_call(endpoint, far, op, method)
                yield Outcome(transport, device, f"{op}_{method}", "pass", detail)
            except Error as error:
                yield Outcome(transport, device, f"{op}_{method}", verdict(error), str(error))


def _check_call(endpoint: uct.Endpoint, far: uct.Interface | gpu.Peer, op: str, method: str) -> str:
    row, header = endpoint.interface.capabilities, _HEADER if op == "am" else b""
    if not row[f"{op}_{method}_max_bytes"]:
        raise Untestable("UCX has switched this call off here.")
    nbytes = _size(row, op, method) - len(header)
    payloads = [random.Random(index).randbytes(nbytes) for index in range(REPEATS)]
    if isinstance(far, gpu.Peer):
        arrived, counts = _access_peer(endpoint, far, op, method, payloads)
    else:
        arrived, counts = (_access if op in ("put", "get") else _send)(endpoint, far, op, method, payloads)
    if sorted(arrived) != sorted(header + payload for payload in payloads):
        raise Error(CORRUPT)
    ours = counts[
        (counts["transport"] == row["transport"]) & (counts["op"] == op) & (counts["method"] == method)
    ]
    counted = int(ours["count"].sum()), int(ours["nbytes"].sum())
    if counted != (expected := (REPEATS, REPEATS * (nbytes + len(header)))):
        raise Error(f"The data is right, but the probe counted (calls, bytes) {counted} for {expected}.")
    return f"{REPEATS} x {nbytes + len(header)} bytes"


def _size(row: Mapping[str, Any], op: str, method: str) -> int:
    return max(min(_SIZES[method], row[f"{op}_{method}_max_bytes"]), row.get(f"{op}_{method}_min_bytes", 0))


def _send(
    endpoint: uct.Endpoint, far: uct.Interface, op: str, method: str, payloads: list[bytes]
) -> tuple[list[bytes], Any]:
    arrived: list[bytes] = []
    if op == "am":
        far.am_handler(0, lambda data: arrived.append(bytes(data)))
    else:
        far.tag_handler(lambda _tag, data: arrived.append(bytes(data)))
    with record(level="counts") as trace:
        for payload in payloads:
            sent = (
                endpoint.am(method, 0, payload, header=_HEADER)
                if op == "am"
                else endpoint.tag_eager_zcopy(payload)
            )
            sent.wait(WAIT_S)
        uct.wait_until(lambda: len(arrived) == len(payloads), WAIT_S)
    return arrived, trace.counts


def _access(
    endpoint: uct.Endpoint, far: uct.Interface, op: str, method: str, payloads: list[bytes]
) -> tuple[list[bytes], Any]:
    """Host memory is filled and read by the CPU. A GPU's is reached by the opposite zcopy call."""
    nbytes, row = len(payloads[0]), far.capabilities
    kinds = row["allocates"].split(",")
    kind = next((each for each in kinds if each in ("cuda", "rocm")), "host")
    if kind not in kinds:
        raise Untestable(f"{row['transport']} cannot allocate memory to test with.")
    with (
        far.allocate(nbytes * len(payloads), kind) as memory,
        endpoint.interface.unpack(memory.pack()) as remote,
    ):
        whole, inbox = b"".join(payloads), bytearray(memory.nbytes)
        if op == "get" and kind == "host":
            memory.view[:] = whole
        elif op == "get":
            endpoint.put("zcopy", whole, remote).wait(WAIT_S)
        with record(level="counts") as trace:
            for index, payload in enumerate(payloads):
                at = index * nbytes
                buffer = payload if op == "put" else memoryview(inbox)[at : at + nbytes]
                getattr(endpoint, op)(method, buffer, remote, at).wait(WAIT_S)
            endpoint.flush().wait(WAIT_S)
        if op == "put" and kind == "host":
            inbox[:] = memory.view
        elif op == "put":
            endpoint.get("zcopy", inbox, remote).wait(WAIT_S)
    return [bytes(inbox[at : at + nbytes]) for at in range(0, len(inbox), nbytes)], trace.counts


def _access_peer(
    endpoint: uct.Endpoint, peer: gpu.Peer, op: str, method: str, payloads: list[bytes]
) -> tuple[list[bytes], Any]:
    """From one process's GPU memory to another's. Each fills and reads its own with the copy transport."""
    nbytes, whole = len(payloads[0]), b"".join(payloads)
    ours, theirs = (whole, bytes(len(whole))) if op == "put" else (bytes(len(whole)), whole)
    with (
        gpu.Block(peer.memory_type, ours) as block,
        endpoint.interface.unpack(peer.ask("expose", theirs)) as remote,
    ):
        with record(level="counts") as trace:
            for at in range(0, len(whole), nbytes):
                getattr(endpoint, op)(method, block.piece(at, nbytes), remote, at).wait(WAIT_S)
            endpoint.flush().wait(WAIT_S)
        inbox = peer.ask("read") if op == "put" else block.read()
    return [inbox[at : at + nbytes] for at in range(0, len(inbox), nbytes)], trace.counts
