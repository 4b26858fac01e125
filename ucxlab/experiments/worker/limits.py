"""Points that UCX must not be given: its release builds check none of this."""

from typing import Any

from ucxlab.experiments.spec.workloads import Builtin
from ucxlab.native import Unsupported

_AM_SHORT_HEADER = 8


def check_point(workload: Builtin, nbytes: int, iov: int, memory: str, alone: bool) -> None:
    if alone and (workload.group or workload.pattern == "overlap"):
        raise Unsupported("This workload needs several processes, and this transport reaches only its own.")
    if workload.atomic and nbytes not in (4, 8):
        raise Unsupported("Atomics work on 4 or 8 bytes.")
    if nbytes == 0 and (workload.layer == "uct" or workload.op not in ("tag", "am")):
        raise Unsupported("Only UCP's tag and am workloads can send empty messages.")
    if iov > max(nbytes, 1):
        raise Unsupported(f"{nbytes} bytes cannot be split into {iov} pieces.")
    if iov > 1 and workload.layer == "ucp" and not workload.two_sided:
        raise Unsupported("UCP's put, get and atomics take one contiguous buffer.")
    if memory != "host":
        if workload.atomic:
            raise Unsupported("The atomic workloads use host memory only.")
        if workload.layer == "uct" and (workload.two_sided or not alone):
            raise Unsupported("On UCT, device memory needs uct_put_* or uct_get_* on cuda_copy or rocm_copy.")
        if workload.op == "put" and workload.ping_pong:
            raise Unsupported(
                "put_latency watches the target's memory from the CPU, so it needs host memory."
            )


def check_interface(capabilities: dict[str, Any], op: str, method: str, nbytes: int, iov: int) -> None:
    call = f"{op}_{method}"
    name = f"{capabilities['transport']}'s {call}"
    largest = capabilities[f"{call}_max_bytes"]
    if largest is None:
        raise Unsupported(f"{capabilities['transport']} has no {call}.")
    least = _AM_SHORT_HEADER if call == "am_short" else capabilities.get(f"{call}_min_bytes") or 1
    if not least <= nbytes <= largest:
        raise Unsupported(f"{name} takes from {least} to {largest} bytes.")
    most_pieces = capabilities[f"{call}_max_iov"] if method == "zcopy" else 1
    if iov > most_pieces:
        raise Unsupported(f"{name} takes at most {most_pieces} piece(s).")
