"""Traffic that took a slow road."""

from collections.abc import Iterator

import pandas as pd

from ucxlab.analysis.findings.cost import MOVING, price
from ucxlab.analysis.findings.facts import setting, with_flushes
from ucxlab.analysis.findings.finding import Finding
from ucxlab.analysis.findings.settings import allowing_cma, allows, with_shared_memory
from ucxlab.analysis.waits.arrays import among
from ucxlab.trace.frames import TraceFrames
from ucxlab.units import format_size, plural

_CALLS = ("tag_send", "am_send", "stream_send", "put", "get", "atomic")


def _ends(ops: pd.DataFrame) -> set[int]:
    return {*ops["process"].unique(), *ops["peer"].dropna().unique()}


def tcp_on_one_host(trace: TraceFrames) -> Iterator[Finding]:
    ops = trace.ops
    if not (over_tcp := among(ops["transport"], "tcp")).any():
        return
    ops = ops[over_tcp & ops["op"].isin(_CALLS) & ops["peer"].notna()]
    hosts = trace.processes.set_index("process")["host"]
    ops = ops[hosts.reindex(ops["process"]).to_numpy() == hosts.reindex(ops["peer"].astype(int)).to_numpy()]
    if ops.empty:
        return
    ends = _ends(ops)
    # Each obstacle alone keeps shared memory out, so all are named at once.
    obstacles = [
        (
            f"UCX_TLS={tls} leaves shared memory out.",
            f"Unless tcp is what you mean to measure, allow shared memory: UCX_TLS={with_shared_memory(tls)}.",
        )
        for tls in setting(trace, ends, "UCX_TLS")
        if not (allows(tls, "posix") or allows(tls, "sysv"))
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
    if (
        not obstacles
        and trace.counts["transport"][trace.counts["process"].isin(ends)].isin(["posix", "sysv"]).any()
    ):
        obstacles = [
            ("Shared memory is in use, but UCX prefers tcp to it for large data.", f"Allow cma: {change}.")
            for change in allowing_cma(trace, ends)
        ]
    receives = trace.messages["recv_op"][trace.messages["send_op"].isin(ops["op_id"])]
    causes, advice = zip(*obstacles or [unknown], strict=True)
    yield Finding(
        f"{plural(len(ops), 'operation')} ({format_size(ops['nbytes'].sum())}) went over tcp between "
        f"processes on one host. {' '.join(causes)}",
        " ".join(advice),
        ops["op_id"],
        *price(trace, pd.concat([with_flushes(trace, ops), receives]), states=MOVING),
    )
