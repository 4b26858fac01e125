"""What an interface can do, as one flat row, and the check of a call against it."""

from collections.abc import Mapping, Sequence
from typing import Any

from ucxlab.errors import Error
from ucxlab.native import Unsupported, buffers
from ucxlab.native.ucx import lib
from ucxlab.uct.domain import Domain

METHODS = ("short", "bcopy", "zcopy")
# Every (op, method) that the bindings can call.
CALLS = (*((op, method) for op in ("am", "put", "get") for method in METHODS), ("tag", "zcopy"))
# UCX says "no limit" with the largest size_t, which a frame's integers cannot hold.
_NO_LIMIT = 2**63 - 1


def describe(domain: Domain, attr: Any) -> dict[str, Any]:
    """A limit is None where the transport lacks the call."""
    device, cap = domain.device, attr.cap
    row: dict[str, Any] = {
        "transport": device.transport,
        "device": device.device,
        "device_type": device.device_type,
        "domain": device.domain,
    }
    for op, method in CALLS:
        offered = cap.flags & getattr(
            lib, f"UCT_IFACE_FLAG_{'TAG_EAGER' if op == 'tag' else op.upper()}_{method.upper()}"
        )
        limits = cap.tag.eager if op == "tag" else getattr(cap, op)
        fields = {"max_bytes": f"max_{method}"}
        if method == "zcopy":
            fields["max_iov"] = "max_iov"
        if method == "zcopy" and op != "tag":
            fields |= {"min_bytes": "min_zcopy", "align_bytes": "opt_zcopy_align"}
        if (op, method) == ("am", "zcopy"):
            fields["max_header_bytes"] = "max_hdr"
        for name, field in fields.items():
            row[f"{op}_{method}_{name}"] = min(getattr(limits, field), _NO_LIMIT) if offered else None
    return row | {
        "atomics": bool(cap.atomic64.op_flags or cap.atomic64.fop_flags),
        "rkey_ptr": domain.maps_remote,
        "connect_to_iface": bool(cap.flags & lib.UCT_IFACE_FLAG_CONNECT_TO_IFACE),
        "connect_to_ep": bool(cap.flags & lib.UCT_IFACE_FLAG_CONNECT_TO_EP),
        "memory_types": ",".join(domain.memory_types),
        "registers": ",".join(domain.registers),
        "allocates": ",".join(domain.allocates),
        "latency_ns": round(attr.latency.c * 1e9),
        "overhead_ns": round(attr.overhead * 1e9),
        "bytes_per_s": attr.bandwidth.dedicated + attr.bandwidth.shared,
    }


def offered(row: Mapping[str, Any]) -> list[tuple[str, str]]:
    return [(op, method) for op, method in CALLS if row[f"{op}_{method}_max_bytes"] is not None]


def check(
    row: Mapping[str, Any], op: str, method: str, header: buffers.Span, pieces: Sequence[buffers.Span]
) -> None:
    """Release builds of UCX check none of this, and corrupt memory instead."""
    call, transport = f"{op}_{method}", row["transport"]
    if (largest := row[f"{call}_max_bytes"]) is None:
        present = ", ".join("_".join(each) for each in offered(row))
        raise Unsupported(f"{transport} has no {call}. It has {present}.")
    if not largest:
        raise Unsupported(
            f"{transport} has {call} switched off here, as cuda_ipc has its get without NVLink."
        )
    payload = sum(piece.nbytes for piece in pieces)
    if header.nbytes + payload > largest:
        raise Error(
            f"{call} on {transport} takes at most {largest} bytes, not {header.nbytes + payload}. "
            "Split the data, or use another method."
        )
    # Transports disagree on what an empty transfer does, and some never complete it.
    smallest = max(row.get(f"{call}_min_bytes", 0), int(op in ("put", "get")))
    if payload < smallest:
        raise Error(f"{call} on {transport} takes at least {smallest} bytes, not {payload}. Send more.")
    if header.nbytes > (longest := row.get(f"{call}_max_header_bytes", largest)):
        raise Error(f"{call} on {transport} takes a header of at most {longest} bytes. Shorten it.")
    if len(pieces) > (most := _most_pieces(row, op, method, header)):
        raise Error(f"{call} on {transport} takes at most {most} buffers, not {len(pieces)}. Join some.")

    # The CPU reads headers and packs bcopy and am_short; the rest is the transport's work.
    buffers.require_memory_type(header.memory_type, ["host"], "A header")
    usable = row["memory_types"].split(",")
    if method == "bcopy" or call == "am_short":
        usable = ["host"]
    elif not transport.endswith("_ipc"):  # those copy from one device's memory to another's
        usable = list(dict.fromkeys(["host", *usable]))
    for piece in pieces:
        buffers.require_memory_type(piece.memory_type, usable, f"{call} on {transport}")


def _most_pieces(row: Mapping[str, Any], op: str, method: str, header: buffers.Span) -> int:
    if method == "zcopy":
        return row[f"{op}_zcopy_max_iov"]
    if method == "bcopy":
        return _NO_LIMIT
    # A short active message's header is one more piece, under the limit of zcopy if the transport has that.
    return max((row["am_zcopy_max_iov"] or _NO_LIMIT) - bool(header.nbytes), 1) if op == "am" else 1
