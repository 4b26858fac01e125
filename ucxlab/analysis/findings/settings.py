"""Settings that do harm, and the words in which advice names them."""

from collections.abc import Iterable, Iterator
from typing import Any

import pandas as pd

from ucxlab.analysis.findings.cost import MOVING, price
from ucxlab.analysis.findings.facts import both_ends, members, setting
from ucxlab.analysis.findings.finding import Finding
from ucxlab.trace.frames import TraceFrames
from ucxlab.units import format_size, plural

# The names by which UCX_TLS allows or forbids each transport.
_NAMES = {
    "posix": {"posix", "mm", "sm", "shm", "all"},
    "sysv": {"sysv", "mm", "sm", "shm", "all"},
    "xpmem": {"xpmem", "mm", "sm", "shm", "all"},
    "cma": {"cma", "sm", "shm", "all"},
}
# Below these sizes a handshake takes longer than the copy that it saves.
_SMALL_IN_MEMORY, _SMALL_ON_A_NETWORK = 2048, 8000
_IN_MEMORY = (*_NAMES, "knem", "self")
_FEWEST_MESSAGES = 10


def allows(tls: str, transport: str) -> bool:
    names = set(tls.lower().removeprefix("^").replace("\\", "").split(","))
    return bool(names & _NAMES[transport]) != tls.startswith("^")


def with_shared_memory(tls: str) -> str:
    """The user's list with one change, since it may also hold a network's or a GPU's transports."""
    if not tls.startswith("^"):
        return f"sm,{tls}"
    shared = set().union(*_NAMES.values())
    others = [name for name in tls[1:].split(",") if name.lower().lstrip("\\") not in shared]
    return f"^{','.join(others)}" if others else "all"


def allowing_cma(trace: TraceFrames, processes: Iterable[Any]) -> list[str]:
    """The setting that would let cma in, if UCX_TLS keeps it out."""
    lists = [tls for tls in setting(trace, processes, "UCX_TLS") if not allows(tls, "cma")]
    return [f"UCX_TLS={with_shared_memory(tls)}" for tls in lists[:1]]


def unsetting(trace: TraceFrames, processes: Iterable[Any], names: str) -> list[str]:
    """Advice to remove those variables of the environment whose names, after `UCX_`, match the pattern."""
    rows = trace.settings
    rows = rows[(rows["source"] == "environment") & rows["process"].isin(list(processes))]
    rows = rows[rows["name"].str.fullmatch(f"UCX_(?:{names})") & (rows["value"].str.lower() != "auto")]
    found = (rows["name"] + "=" + rows["value"]).unique()
    return [f"Remove {' and '.join(found)} from the environment."] if len(found) else []


def harmful_setting(trace: TraceFrames) -> Iterator[Finding]:
    processes = trace.processes["process"]
    if not any(_is_forced(value) for value in setting(trace, processes, "UCX_RNDV_THRESH")):
        return
    messages, ops = trace.messages, trace.ops
    limit = pd.Series(_SMALL_ON_A_NETWORK, messages.index)
    limit = limit.mask(messages["transport"].isin(_IN_MEMORY), _SMALL_IN_MEMORY)
    small = messages[(messages["nbytes"] < limit).fillna(False)]
    small = small[small["protocol"].astype("string").str.contains("rndv").fillna(False)]
    # A GPU's memory is slow to copy at any size.
    small = small[small["send_op"].isin(ops["op_id"][ops["memory_type"] == "host"])]
    forced = [value for value in setting(trace, members(small), "UCX_RNDV_THRESH") if _is_forced(value)]
    if len(small) < _FEWEST_MESSAGES or not forced:
        return
    in_code = [f"Take UCX_RNDV_THRESH={forced[0]} out of the program's configuration, or of ucx.conf."]
    yield Finding(
        f"UCX_RNDV_THRESH sent {plural(len(small), 'message')} of up to {format_size(small['nbytes'].max())} by "
        "rendezvous. Each took a handshake and held its sender until it was received; an eager one does neither.",
        f"{(unsetting(trace, members(small), 'RNDV_THRESH') or in_code)[0]} UCX then chooses by size.",
        both_ends(small),
        *price(trace, both_ends(small), states=(*MOVING, "late_receiver", "no_progress")),
    )


def _is_forced(threshold: str) -> bool:
    """Newer releases print it as `intra:auto,inter:8K`."""
    return any(part.rpartition(":")[2].lower() not in ("auto", "inf") for part in threshold.split(","))
