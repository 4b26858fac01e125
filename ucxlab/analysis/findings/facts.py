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
