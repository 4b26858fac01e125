"""Traffic that took a slow road."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from ucxlab.analysis.findings.facts import mpi_processes, setting
from ucxlab.analysis.findings.finding import Finding
from ucxlab.trace.frames import TraceFrames
from ucxlab.units import format_size, plural

_CALLS = ("tag_send", "am_send", "stream_send", "put", "get", "atomic")
# The names by which UCX_TLS allows or forbids each transport.
_NAMES = {
    "posix": {"posix", "mm", "sm", "shm", "all"},
    "sysv": {"sysv", "mm", "sm", "shm", "all"},
    "xpmem": {"xpmem", "mm", "sm", "shm", "all"},
    "cma": {"cma", "sm", "shm", "all"},
}


def _allows(tls: str, transport: str) -> bool:
    names = set(tls.lower().removeprefix("^").replace("\\", "").split(","))
    return bool(names & _NAMES[transport]) != tls.startswith("^")


def _with_shared_memory(tls: str) -> str:
    """The user's list with one change, since it may also hold a network's or a GPU's transports."""
    if not tls.startswith("^"):
        return f"sm,{tls}"
    shared = set().union(*_NAMES.values())
    others = [name for name in tls[1:].split(",") if name.lower().lstrip("\\") not in shared]
    return f"^{','.join(others)}" if others else "all"


def _ends(ops: pd.DataFrame) -> set[int]:
    return {*ops["process"].unique(), *ops["peer"].dropna().unique()}


def tcp_on_one_host(trace: TraceFrames) -> Iterator[Finding]:
    ops = trace.ops
    ops = ops[(ops["transport"] == "tcp") & ops["op"].isin(_CALLS) & ops["peer"].notna()]
    hosts = trace.processes.set_index("process")["host"]
    ops = ops[hosts.reindex(ops["process"]).to_numpy() == hosts.reindex(ops["peer"].astype(int)).to_numpy()]
    if ops.empty:
        return
    ends = _ends(ops)
    # Each obstacle alone keeps shared memory out, so all are named at once.
    obstacles = [
        (
            f"UCX_TLS={tls} leaves shared memory out.",
            f"Unless tcp is what you mean to measure, allow shared memory: UCX_TLS={_with_shared_memory(tls)}.",
        )
        for tls in setting(trace, ends, "UCX_TLS")
        if not (_allows(tls, "posix") or _allows(tls, "sysv"))
    ][:1]
    settings = trace.settings
    tolerant = settings["name"].str.fullmatch("UCX_(MM|POSIX|SYSV)_ERROR_HANDLING")
    tolerant &= settings["value"].str.fullmatch("y|yes|on|1", case=False)
    if setting(trace, ends, "err_mode") and not ends <= set(settings["process"][tolerant]):
        obstacles.append(
            (
                "The endpoints ask for peer error handling, which shared memory does not offer by default.",
                "Set UCX_MM_ERROR_HANDLING=y in every process.",
            )
        )
    unknown = (
        "The trace does not show why.",
        "Have the processes share /dev/shm and an IPC namespace, which containers often do not.",
    )
    causes, advice = zip(*obstacles or [unknown], strict=True)
    yield Finding(
        f"{plural(len(ops), 'operation')} ({format_size(ops['nbytes'].sum())}) went over tcp between "
        f"processes on one host. {' '.join(causes)}",
        " ".join(advice),
        ops["op_id"],
    )


def emulated_rma(trace: TraceFrames) -> Iterator[Finding]:
    ops = trace.ops
    ops = ops[ops["protocol"].isin(["put/am/bcopy", "get/am/bcopy"])]
    if ops.empty:
        return
    ops = ops.assign(staged=ops["op_id"].isin(trace.transfers["op_id"][trace.transfers["kind"] == "staging"]))
    for (op, transport, staged), group in ops.groupby(
        ["op", "transport", "staged"], observed=True, dropna=False
    ):
        remedies = list(_direct_access(trace, _ends(group), op, transport))
        if staged:
            advice = (
                "They have GPU memory at one end or both. Within a host, cuda_ipc and rocm_ipc go directly, but "
                "only between device buffers that are not managed. Between hosts it takes GPUDirect RDMA."
            )
        elif remedies:
            advice = " Or: ".join(remedies)
        else:
            way = transport if isinstance(transport, str) else "this transport"
            advice = f"UCX found no direct {op} on {way} for this memory. Send the data as messages."
        yield Finding(
            f"{plural(len(group), str(op))} ({format_size(group['nbytes'].sum())}) went as active messages"
            f"{f' over {transport}' if isinstance(transport, str) else ''}: each is copied, and waits for its "
            "target to call progress.",
            advice,
            group["op_id"],
        )


def _direct_access(trace: TraceFrames, ends: set[int], op: Any, transport: Any) -> Iterator[str]:
    """What would give this operation a direct path, under the protocols that these processes used."""
    # The older protocols use no transport that has only zcopy, such as cma and tcp, for put and get.
    older = "n" in setting(trace, ends, "UCX_PROTO_ENABLE")
    if transport in ("posix", "sysv"):
        without_cma = [tls for tls in setting(trace, ends, "UCX_TLS") if not _allows(tls, "cma")]
        if without_cma and not older:
            yield f"Allow cma, which reaches any memory of this host: UCX_TLS={_with_shared_memory(without_cma[0])}."
        # The newer ones get from shared memory through cma only.
        if older or op == "put":
            in_mpi = ends <= mpi_processes(trace)
            how = "MPI_Win_allocate" if in_mpi else "UCP_MEM_MAP_ALLOCATE; `Context.allocate` in ucxlab"
            yield f"Let UCX allocate the target's memory ({how}), which is all that {transport} can reach."
    elif transport == "tcp" and op == "get" and not older:
        yield "tcp has a put of its own, but no get. Have the owner of the data put it."
