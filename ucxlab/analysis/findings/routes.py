"""Traffic that took a slow road."""

from collections.abc import Iterator

from ucxlab.analysis.findings.words import Finding, several
from ucxlab.trace.frames import TraceFrames
from ucxlab.units import format_size

_SHARED_MEMORY = {"sm", "shm", "mm", "posix", "sysv", "xpmem"}
_CALLS = ("tag_send", "am_send", "stream_send", "put", "get", "atomic")


def tcp_on_one_host(trace: TraceFrames) -> Iterator[Finding]:
    ops = trace.ops
    ops = ops[(ops["transport"] == "tcp") & ops["op"].isin(_CALLS) & ops["peer"].notna()]
    hosts = trace.processes.set_index("process")["host"]
    ops = ops[hosts.reindex(ops["process"]).to_numpy() == hosts.reindex(ops["peer"].astype(int)).to_numpy()]
    if ops.empty:
        return
    settings = trace.settings
    settings = settings[settings["process"].isin({*ops["process"].unique(), *ops["peer"].unique()})]
    limits = [
        value
        for value in settings["value"][settings["name"] == "UCX_TLS"]
        if not _allows_shared_memory(value)
    ]
    tolerant = settings["name"].str.fullmatch("UCX_(MM|POSIX|SYSV)_ERROR_HANDLING") & settings[
        "value"
    ].str.fullmatch("y|yes|on|1", case=False)
    if limits:
        cause = f"UCX_TLS={limits[0]} leaves shared memory out."
        advice = "Unless tcp is what you mean to measure, allow shared memory: UCX_TLS=sm,self,tcp."
    elif (settings["name"] == "err_mode").any() and not settings["process"].isin(
        settings["process"][tolerant]
    ).all():
        cause = "The endpoints ask for peer error handling, which shared memory does not offer by default."
        advice = "Set UCX_MM_ERROR_HANDLING=y in every process."
    else:
        cause = "The trace does not show why."
        advice = (
            "Check that the processes share /dev/shm and an IPC namespace, which containers often do not."
        )
    yield Finding(
        f"{several(len(ops), 'operation')} ({format_size(ops['nbytes'].sum())}) went over tcp between "
        f"processes on one host. {cause}",
        advice,
        ops["op_id"],
    )


def _allows_shared_memory(transports: str) -> bool:
    names = set(transports.lower().removeprefix("^").replace("\\", "").split(","))
    if transports.startswith("^"):
        return not (names & {"sm", "shm", "mm"} or {"posix", "sysv"} <= names)
    return bool(names & (_SHARED_MEMORY | {"all"}))


def emulated_rma(trace: TraceFrames) -> Iterator[Finding]:
    ops = trace.ops
    ops = ops[ops["protocol"].isin(["put/am/bcopy", "get/am/bcopy"])]
    for (transport,), group in ops.groupby(["transport"], observed=True, dropna=False):
        if transport in _SHARED_MEMORY:
            advice = (
                "posix and sysv reach only memory that UCX allocated (UCP_MEM_MAP_ALLOCATE; `Context.allocate` in "
                "ucxlab), and in UCX 1.22 only by put. cma reaches any memory: UCX_TLS=sm allows it."
            )
        else:
            advice = "Use a transport that can reach this memory directly, or send messages instead."
        what = " and ".join(
            several(count, str(op)) for op, count in group["op"].value_counts().items() if count
        )
        yield Finding(
            f"{what} ({format_size(group['nbytes'].sum())}) went as active messages"
            f"{f' over {transport}' if isinstance(transport, str) else ''}: each is copied, and waits for its "
            "target to call progress.",
            advice,
            group["op_id"],
        )
