"""Known-answer traffic on each transport: do the bytes arrive, and does the probe count them rightly?

Each transport runs in a process of its own, so that one that crashes or hangs is only a failed row.
"""

import contextlib
import itertools
import json
import random
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import ucxlab
from ucxlab import uct
from ucxlab.errors import Error
from ucxlab.experiments.spec.transports import ucx_tls
from ucxlab.native import inventory, settings
from ucxlab.uct import capabilities

REPEATS = 10
_SIZES = {"short": 16, "bcopy": 1024, "zcopy": 64 * 1024}
_HEADER = b"selftest"
_WAIT_S = 20
_CORRUPT = "The bytes that arrived are not those that were sent."
# These reach only the interface that they start from.
_OWN_PEER = ("loopback", "accelerator")


class Outcome(NamedTuple):
    transport: str
    device: str
    check: str
    result: str  # "pass", "fail" or "skip"
    detail: str = ""


def run(transports: tuple[str, ...] = (), timeout: float = 120) -> Iterator[Outcome]:
    """Test the named transports, or all, on each device that `UCX_NET_DEVICES` allows."""
    devices = [each for each in inventory.devices() if inventory.allowed(each)]
    present = sorted({each.transport for each in devices})
    wanted = [name.lower() for name in transports] or present
    for name in wanted:
        if name not in present:
            raise settings.absent("transport", name, present)
    for each in devices:
        if each.transport in wanted:
            yield from _in_own_process(each.transport, each.device, each.device_type, timeout)


def _in_own_process(transport: str, device: str, device_type: str, timeout: float) -> Iterator[Outcome]:
    with tempfile.NamedTemporaryFile("w+", prefix="ucxlab-selftest-") as report:
        command = [sys.executable, "-P", "-m", __name__, report.name, transport, device, device_type]
        try:
            done = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=timeout)
            last_words = (done.stderr.strip() or done.stdout.strip()).rpartition("\n")[2]
            trouble = f"exit status {done.returncode}: {last_words}" if done.returncode else ""
        except subprocess.TimeoutExpired:
            trouble = f"no end within {timeout:g} s"
        yield from (Outcome(*json.loads(line)) for line in report)
    if trouble:
        yield Outcome(transport, device, "process", "fail", trouble)


def check_uct(transport: str, device: str) -> Iterator[Outcome]:
    """Test, in this process, every call that the interface offers."""
    with contextlib.ExitStack() as stack:
        try:
            near = far = stack.enter_context(uct.Interface(transport, device))
            if near.capabilities["device_type"] not in _OWN_PEER:
                far = stack.enter_context(uct.Interface(transport, device))
            endpoint = near.connect(far)
            endpoint.flush().wait(_WAIT_S)
        except Error as error:
            yield Outcome(transport, device, "connect", _verdict(error), str(error))
            return
        for op, method in capabilities.offered(near.capabilities):
            try:
                detail = _check_call(endpoint, far, op, method)
                yield Outcome(transport, device, f"{op}_{method}", "pass", detail)
            except Error as error:
                yield Outcome(transport, device, f"{op}_{method}", _verdict(error), str(error))


def check_ucp(transport: str, device: str, device_type: str) -> Iterator[Outcome]:
    """Send a small and a large tagged message, with UCP kept to the transport."""
    if device_type == "accelerator":
        return
    config = {"TLS": ucx_tls(transport, "host")} | (
        {"NET_DEVICES": device} if device_type == "network" else {}
    )
    sizes = [8, 1 << 20]
    try:
        with ucxlab.Context(config, features="tag") as context, ucxlab.record() as trace:
            sender = context.worker()
            receiver = sender if device_type in _OWN_PEER else context.worker()
            try:
                endpoint = sender.connect(receiver.address)
            except Error as error:
                raise _Untestable(f"UCP cannot use {config['TLS']} alone. {error}") from None
            for nbytes in sizes:
                data, inbox = random.Random(nbytes).randbytes(nbytes), bytearray(nbytes)
                recv = receiver.tag_recv(inbox)
                endpoint.tag_send(data).wait(_WAIT_S)
                if recv.wait(_WAIT_S).nbytes != nbytes or inbox != data:
                    raise Error(_CORRUPT)
        if (seen := trace.messages["nbytes"].tolist()) != sizes:
            raise Error(f"The data is right, but the probe saw messages of {seen} bytes for {sizes}.")
        routes = zip(trace.messages["protocol"], trace.messages["transport"], strict=True)
        yield Outcome(transport, device, "ucp_tag", "pass", ", ".join(f"{p} on {t}" for p, t in routes))
    except Error as error:
        yield Outcome(transport, device, "ucp_tag", _verdict(error), str(error))


def _verdict(error: Error) -> str:
    return "skip" if isinstance(error, _Untestable) else "fail"


class _Untestable(Error):
    """This test has no way to set the call up, which says nothing about the transport."""


def _check_call(endpoint: uct.Endpoint, far: uct.Interface, op: str, method: str) -> str:
    header = _HEADER if op == "am" else b""
    nbytes = _size(far.capabilities, op, method) - len(header)
    payloads = [random.Random(index).randbytes(nbytes) for index in range(REPEATS)]
    move = _access if op in ("put", "get") else _send
    arrived, counts = move(endpoint, far, op, method, payloads)
    if sorted(arrived) != sorted(header + payload for payload in payloads):
        raise Error(_CORRUPT)
    ours = counts[
        (counts["transport"] == far.capabilities["transport"])
        & (counts["op"] == op)
        & (counts["method"] == method)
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
    with ucxlab.record(level="counts") as trace:
        for payload in payloads:
            sent = (
                endpoint.am(method, 0, payload, header=_HEADER)
                if op == "am"
                else endpoint.tag_eager_zcopy(payload)
            )
            sent.wait(_WAIT_S)
        uct.wait_until(lambda: len(arrived) == len(payloads), _WAIT_S)
    return arrived, trace.counts


def _access(
    endpoint: uct.Endpoint, far: uct.Interface, op: str, method: str, payloads: list[bytes]
) -> tuple[list[bytes], Any]:
    """Host memory is filled and read by the CPU. A GPU's is reached by the opposite zcopy call."""
    nbytes, row = len(payloads[0]), far.capabilities
    kinds = row["allocates"].split(",")
    kind = next((each for each in kinds if each in ("cuda", "rocm")), "host")
    if kind not in kinds:
        raise _Untestable(f"{row['transport']} cannot allocate memory to test with.")
    with (
        far.allocate(nbytes * len(payloads), kind) as memory,
        endpoint.interface.unpack(memory.pack()) as remote,
    ):
        whole, inbox = b"".join(payloads), bytearray(memory.nbytes)
        if op == "get" and kind == "host":
            memory.view[:] = whole
        elif op == "get":
            endpoint.put("zcopy", whole, remote).wait(_WAIT_S)
        with ucxlab.record(level="counts") as trace:
            for index, payload in enumerate(payloads):
                at = index * nbytes
                buffer = payload if op == "put" else memoryview(inbox)[at : at + nbytes]
                getattr(endpoint, op)(method, buffer, remote, at).wait(_WAIT_S)
            endpoint.flush().wait(_WAIT_S)
        if op == "put" and kind == "host":
            inbox[:] = memory.view
        elif op == "put":
            endpoint.get("zcopy", inbox, remote).wait(_WAIT_S)
    return [bytes(inbox[at : at + nbytes]) for at in range(0, len(inbox), nbytes)], trace.counts


if __name__ == "__main__":
    with open(sys.argv[1], "w") as out:
        for outcome in itertools.chain(check_uct(*sys.argv[2:4]), check_ucp(*sys.argv[2:])):
            print(json.dumps(outcome), file=out, flush=True)
