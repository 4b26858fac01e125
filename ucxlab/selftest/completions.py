"""Operations that end after their call has returned, on mlx5 and ROCm: does polling find each, and the probe too?"""

import contextlib
import functools
import random
from collections.abc import Callable, Iterator
from typing import Any

from ucxlab import uct
from ucxlab.api.record import record
from ucxlab.errors import Error
from ucxlab.experiments.spec.transports import ucx_tls
from ucxlab.native.request import Request
from ucxlab.selftest.outcome import CORRUPT, WAIT_S, Outcome, Untestable, verdict
from ucxlab.ucp import Context

_AT_ONCE = 4
# Over UCX's thresholds, below which rocm_copy copies with the CPU.
_GPU_BYTES = 2 << 20
_NIC_BYTES = 64 << 10
# More than a send queue holds, and no multiple of the 64 sends after which one is signalled.
_INLINE_SENDS = 1000
_Check = Callable[[contextlib.ExitStack, str, str], str]


def check_completions(transport: str, device: str) -> Iterator[Outcome]:
    for name, check in CHECKS.get(transport, {}).items():
        try:
            with contextlib.ExitStack() as stack:
                detail = check(stack, transport, device)
            yield Outcome(transport, device, name, "pass", detail)
        except Error as error:
            yield Outcome(transport, device, name, verdict(error), str(error))


def _connected(
    stack: contextlib.ExitStack, transport: str, device: str, *, senders: int = 1, tags: bool = False
) -> tuple[list[uct.Endpoint], uct.Interface]:
    def opened() -> uct.Interface:
        return stack.enter_context(uct.Interface(transport, device, {"RC_TM_ENABLE": "y"} if tags else None))

    far = opened()
    if tags and far.capabilities["tag_zcopy_max_bytes"] is None:
        raise Untestable("The device does not match tags, even with RC_TM_ENABLE=y.")
    endpoints = [(far if transport == "rocm_copy" else opened()).connect(far) for _ in range(senders)]
    for endpoint in endpoints:
        endpoint.flush().wait(WAIT_S)
    return endpoints, far


def _payloads(nbytes: int, count: int = _AT_ONCE) -> list[bytes]:
    return [random.Random(index).randbytes(nbytes) for index in range(count)]


def _flush(endpoint: uct.Endpoint, requests: list[Request]) -> int:
    """How many were still open. The flush must find them all."""
    late = sum(not request.done for request in requests)
    endpoint.flush().wait(WAIT_S)
    if left := sum(not request.done for request in requests):
        raise Error(f"A flush ended with {left} of {len(requests)} operations before it still open.")
    for request in requests:
        request.wait(WAIT_S)
    return late


def _require_seen(transfers: Any, op: str, method: str, sizes: list[int], late: int) -> str:
    """`late` of them ended after their call, and the rest inside it."""
    ours = transfers[(transfers["op"] == op) & (transfers["method"] == method)]
    ended = ours[ours["status"] == "ok"]
    seen = len(ended), int(ended["nbytes"].sum()), int((ended["end_ns"] > ended["posted_ns"]).sum())
    if seen != (expected := (len(sizes), sum(sizes), late)):
        raise Error(f"The data is right, but the probe saw (ends, bytes, late ends) {seen} for {expected}.")
    return f"{len(sizes)} x {sizes[0]} bytes, {late} ended after their call"


def _access(stack: contextlib.ExitStack, transport: str, device: str, *, op: str, method: str) -> str:
    (endpoint,), far = _connected(stack, transport, device)
    on_gpu = transport == "rocm_copy"
    nbytes = min(_GPU_BYTES if on_gpu else _NIC_BYTES, far.capabilities[f"{op}_{method}_max_bytes"])
    whole = b"".join(_payloads(nbytes))
    memory = far.allocate(len(whole), "rocm" if on_gpu else "host")
    remote, inbox = endpoint.interface.unpack(memory.pack()), bytearray(len(whole))
    # The other direction fills or reads the memory. A short call has no completion, so on ROCm it is sure to wait.
    other = "short" if on_gpu else "zcopy"
    if op == "get":
        _flush(endpoint, [endpoint.put(other, whole, remote)])
    local = memoryview(whole if op == "put" else inbox)
    with record() as trace:
        places = range(0, len(whole), nbytes)
        late = _flush(
            endpoint, [getattr(endpoint, op)(method, local[at : at + nbytes], remote, at) for at in places]
        )
    if op == "put":
        _flush(endpoint, [endpoint.get(other, inbox, remote)])
    if inbox != whole:
        raise Error(CORRUPT)
    if method == "short" and late:
        raise Error(f"{late} short calls returned before their copy was over.")
    detail = _require_seen(trace.transfers, op, method, [nbytes] * _AT_ONCE, late)
    if method == "zcopy" and not late:
        raise Untestable("Every copy ended inside its call, so the settings keep them from being polled for.")
    return detail


def _messages(stack: contextlib.ExitStack, transport: str, device: str, *, op: str, senders: int = 1) -> str:
    """Several senders share a tag, so the pieces of their messages can be told apart only by UCT's context."""
    endpoints, far = _connected(stack, transport, device, senders=senders, tags=op == "tag")
    payloads = _payloads(min(_NIC_BYTES, far.capabilities[f"{op}_zcopy_max_bytes"]), _AT_ONCE * senders)
    tag, arrived = 2**63 + 5, []
    if op == "tag":
        far.tag_handler(lambda label, data: arrived.append((label, bytes(data))))
    else:
        far.am_handler(0, lambda data: arrived.append((tag, bytes(data))))
    with record() as trace:
        requests = [
            [
                endpoint.tag_eager_zcopy(data, tag) if op == "tag" else endpoint.am("zcopy", 0, data)
                for data in payloads[number::senders]
            ]
            for number, endpoint in enumerate(endpoints)
        ]
        for endpoint, own in zip(endpoints, requests, strict=True):
            _flush(endpoint, own)
        uct.wait_until(lambda: len(arrived) >= len(payloads), WAIT_S)
    if sorted(arrived) != sorted((tag, data) for data in payloads):
        raise Error(CORRUPT)
    return _require_seen(trace.transfers, op, "zcopy", [len(data) for data in payloads], len(payloads))


def _unsignalled(stack: contextlib.ExitStack, transport: str, device: str) -> str:
    """Inline sends fill the queue. The last ones ask for no report, so the flush has to."""
    (endpoint,), far = _connected(stack, transport, device)
    payloads, arrived = _payloads(16, _INLINE_SENDS), list[bytearray]()
    far.am_handler(0, arrived.append)
    before = endpoint.refused
    with record() as trace:
        for request in [endpoint.am("short", 0, data[8:], header=data[:8]) for data in payloads]:
            request.wait(WAIT_S)
        refused = endpoint.refused - before
        endpoint.flush().wait(WAIT_S)
        uct.wait_until(lambda: len(arrived) >= len(payloads), WAIT_S)
    if [bytes(data) for data in arrived] != payloads:
        raise Error(CORRUPT)
    _require_seen(trace.transfers, "am", "short", [16] * _INLINE_SENDS, 0)
    if (counted := trace.counts["no_resource"].sum()) != refused:
        raise Error(f"The data is right, but the probe counted {counted} refused calls for {refused}.")
    return f"{_INLINE_SENDS} x 16 bytes in order, {refused} calls refused"


def _shared(stack: contextlib.ExitStack, transport: str, device: str) -> str:
    """UCP gives all fragments of an eager zcopy message one completion, and counts it down."""
    config = {
        "TLS": ucx_tls(transport, "host"),
        "NET_DEVICES": device,
        "RNDV_THRESH": "inf",
        "ZCOPY_THRESH": "1",
    }
    context = stack.enter_context(Context(config, features=["tag"]))
    sender, receiver = context.worker(), context.worker()
    endpoint = sender.connect(receiver.address)
    endpoint.flush().wait(WAIT_S)
    (data,), inbox = _payloads(4 * _NIC_BYTES, 1), bytearray(4 * _NIC_BYTES)
    with record() as trace:
        for request in (receiver.tag_recv(inbox), endpoint.tag_send(data)):
            request.wait(WAIT_S)
    if inbox != data:
        raise Error(CORRUPT)
    send, transfers = trace.ops[trace.ops["op"] == "tag_send"], trace.transfers
    fragments = transfers[(transfers["method"] == "zcopy") & (transfers["transport"] == transport)]
    if len(fragments) < 2:
        raise Untestable("UCP did not send the message in zcopy fragments.")
    right = (fragments["status"] == "ok") & fragments["op_id"].isin(send["op_id"])
    right &= (fragments["posted_ns"] < fragments["end_ns"]) & (fragments["end_ns"] <= send["end_ns"].max())
    if (count := right.sum()) != len(fragments):
        raise Error(
            f"The data is right, but only {count} of {len(fragments)} fragments end within their send."
        )
    return f"{len(fragments)} fragments on one completion"


_MLX5: dict[str, _Check] = {
    "am_polled": functools.partial(_messages, op="am"),
    "put_polled": functools.partial(_access, op="put", method="zcopy"),
    "get_polled": functools.partial(_access, op="get", method="zcopy"),
    "tag_polled": functools.partial(_messages, op="tag"),
    "tag_pieces": functools.partial(_messages, op="tag", senders=2),
    "unsignalled": _unsignalled,
    "shared": _shared,
}
_ROCM: dict[str, _Check] = {
    "put_signal": functools.partial(_access, op="put", method="zcopy"),
    "get_signal": functools.partial(_access, op="get", method="zcopy"),
    "put_waits": functools.partial(_access, op="put", method="short"),
    "get_waits": functools.partial(_access, op="get", method="short"),
}
# The transports that have run only as test doubles.
CHECKS = {"rc_mlx5": _MLX5, "dc_mlx5": _MLX5, "rocm_copy": _ROCM}
