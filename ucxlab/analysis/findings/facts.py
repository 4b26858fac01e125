"""What several rules ask of a trace."""

from collections.abc import Iterable
from typing import Any

import pandas as pd

from ucxlab.trace.frames import TraceFrames

# Not the rank: Slurm and torchrun give one to any program.
_MPI_LAUNCHERS = ["OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK"]


def of_ops(trace: TraceFrames, op_ids: pd.Series, column: str) -> pd.Series:
    return trace.ops.set_index("op_id")[column].reindex(op_ids)


def setting(trace: TraceFrames, processes: Iterable[Any], name: str) -> list[str]:
    """Its values in those processes. A context's, which took effect, hides the environment's."""
    rows = trace.settings
    rows = rows[(rows["name"] == name) & rows["process"].isin(list(processes))]
    effective = rows["source"] == "context"
    return list(rows["value"][effective | ~rows["process"].isin(rows["process"][effective])].unique())


def mpi_processes(trace: TraceFrames) -> set[int]:
    settings = trace.settings
    return set(settings["process"][settings["name"].isin(_MPI_LAUNCHERS)])


def unseen_calls(trace: TraceFrames) -> pd.Series:
    """By process and transport, the accepted calls that `transfers` lacks: lost, or outside a window."""
    keys = ["process", "transport"]
    accepted = trace.counts.groupby(keys, observed=True)["count"].sum()
    seen = trace.transfers.groupby(keys, observed=True).size()
    return accepted - seen.reindex(accepted.index, fill_value=0)


def losing_events(trace: TraceFrames) -> set[int]:
    """The processes that dropped events, or whose file is damaged."""
    processes, losses = trace.processes, trace.losses
    return {
        *processes["process"][processes["dropped"] > 0],
        *losses["process"][losses["kind"] == "damaged"].dropna(),
    }


def progress_call(trace: TraceFrames, process: Any) -> str:
    return "MPI_Test" if process in mpi_processes(trace) else "ucp_worker_progress"


def left_at(messages: pd.DataFrame) -> pd.Series:
    """When each one's first packet left."""
    return messages["start_ns"] + messages["setup_ns"] + messages["queued_ns"]


def both_ends(messages: pd.DataFrame) -> pd.Series:
    return pd.concat([messages["send_op"], messages["recv_op"]])


def members(messages: pd.DataFrame) -> set[int]:
    return {*messages["sender"].unique(), *messages["receiver"].unique()}


def with_flushes(trace: TraceFrames, chosen: pd.DataFrame) -> pd.Series:
    """Those operations, and the next flush of each one's worker, which is where a put is waited for."""
    ops = trace.ops
    flushes = ops[(ops["op"] == "flush") & ops["worker"].notna()].sort_values("start_ns")
    chosen_in_order = chosen[["worker", "start_ns"]].dropna().sort_values("start_ns")
    following = pd.merge_asof(
        chosen_in_order,
        flushes[["worker", "start_ns", "op_id"]],
        "start_ns",
        by="worker",
        direction="forward",
    )
    return pd.concat([chosen["op_id"], following["op_id"].dropna().drop_duplicates().astype("int64")])
