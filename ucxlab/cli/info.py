"""`ucxlab info`."""

import json
import os
from pathlib import Path
from typing import Any

import click

from ucxlab.native import probe
from ucxlab.native.releases import ABILITIES
from ucxlab.units import format_size, format_time

_RDMA_DEVICES = Path("/sys/class/infiniband")
_SAMPLE_BYTES = 2 << 20
_OBSERVABLE = {
    "transport_counts": "calls of each transport",
    "ucp_operations": "UCP operations",
    "packet_kinds": "kinds of packet",
    "ucx_protocol_names": "UCX's own protocol names",
    "rkey_ptr_segments": "rkey_ptr segments",
}
_OPS = ("am", "put", "get")


@click.command("info")
@click.option("--json", "as_json", is_flag=True, help="Print JSON, with every limit of every transport.")
def command(as_json: bool) -> None:
    """Show which UCX is used, its transports, and what can be observed on it."""
    facts = gather()
    if as_json:
        click.echo(json.dumps(facts, indent=2))
        return
    click.echo("UCX {version} ({origin})\n{path}\nChosen because {reason}.\n".format(**facts["ucx"]))
    click.echo(_table(facts["transports"]))
    click.echo("\nThe sizes are the largest short, bcopy and zcopy; latency is UCX's own estimate.\n")
    if facts["abilities"]:
        click.echo("What the probe can read of this UCX:")
    for what, able in facts["abilities"].items():
        click.echo(f"  {ABILITIES[what]:<28}{'yes' if able else 'no'}")
    if facts["observable"]:
        click.echo("Seen in a trial recording on self:")
    for what, seen in facts["observable"].items():
        click.echo(f"  {_OBSERVABLE[what]:<28}{'yes' if seen else 'no'}")
    for warning in facts["warnings"]:
        click.echo(f"Warning: {warning}", err=True)


def gather() -> dict[str, Any]:
    import ucxlab
    from ucxlab import uct
    from ucxlab.native import inventory, library

    found, rows = library(), uct.devices()
    usable = {each.device.partition(":")[0] for each in inventory.devices()}
    warnings = _rdma_warnings(usable, found.origin)
    try:
        observable, abilities = _observable(), _abilities()
    except ucxlab.Error as error:
        observable, abilities = {}, {}
        warnings.append(f"a trial recording failed. {error}")
    return {
        "format": "ucxlab-info",
        "version": 1,
        "ucxlab": ucxlab.__version__,
        "ucx": {
            "version": found.version,
            "path": str(found.path),
            "origin": found.origin,
            "reason": found.reason,
        },
        "transports": rows,
        "abilities": abilities,
        "observable": observable,
        "warnings": warnings,
    }


def _abilities() -> dict[str, bool]:
    bits = probe.library().ucxlab_probe_abilities()
    return {name: bool(bits >> bit & 1) for bit, name in enumerate(ABILITIES)}


def _observable() -> dict[str, bool]:
    """Records one large message to this process's own worker, and says what the trace holds."""
    import ucxlab

    with ucxlab.record() as trace, ucxlab.Context({"TLS": "self"}, features="tag") as context:
        worker = context.worker()
        recv = worker.tag_recv(bytearray(_SAMPLE_BYTES))
        worker.connect(worker.address).tag_send(bytes(_SAMPLE_BYTES)).wait(10)
        recv.wait(10)
    return {
        "transport_counts": bool(len(trace.counts)),
        "ucp_operations": bool((trace.ops["status"] == "ok").any()),
        "packet_kinds": bool(trace.transfers["kind"].isin(["rts", "eager"]).any()),
        "ucx_protocol_names": bool((~trace.ops["protocol_derived"]).any()),
        "rkey_ptr_segments": bool(len(trace.segments)),
    }


def _rdma_warnings(usable: set[str], origin: str) -> list[str]:
    present = os.listdir(_RDMA_DEVICES) if os.path.isdir(_RDMA_DEVICES) else []
    if not (unused := sorted(set(present) - usable)):
        return []
    remedy = (
        "The wheel has no verbs: set UCXLAB_UCX to the prefix of your site's UCX."
        if origin in ("wheel", "bundled")
        else "Check that this UCX was built with verbs, and that `ibv_devinfo` shows an active port."
    )
    return [f"this machine has RDMA devices that this UCX cannot use: {', '.join(unused)}. {remedy}"]


def _table(rows: list[dict[str, Any]]) -> str:
    lines = [["transport", "device", *_OPS, "memory", "latency"]]
    for row in rows:
        limits = [
            " / ".join(_limit(row[f"{op}_{method}_max_bytes"]) for method in ("short", "bcopy", "zcopy"))
            for op in _OPS
        ]
        lines.append(
            [row["transport"], row["device"], *limits, row["memory_types"], format_time(row["latency_ns"])]
        )
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("   ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def _limit(nbytes: int | None) -> str:
    if nbytes is None:
        return "-"
    return "any" if nbytes >= 2**62 else format_size(nbytes)
