"""What a point's traced pass shows: the protocol, the transport, and UCT calls per operation."""

from pathlib import Path
from typing import Any

import pandas as pd

from ucxlab.experiments.results.columns import CALLS
from ucxlab.experiments.spec.workloads import BUILTIN
from ucxlab.trace.format.run import Run
from ucxlab.trace.joins.frames import Frames

_INITIATING = ("tag_send", "am_send", "stream_send", "put", "get", "atomic")


def observe(folder: Path, point: dict[str, Any], operations: int | None) -> dict[str, Any]:
    frames = Frames(Run(folder))
    counts, processes = frames["counts"], frames["processes"]
    counts = counts[counts["count"] > 0]
    seen: dict[str, Any] = {}
    if operations:
        calls = counts["op"].astype(str) + "_" + counts["method"].astype(str)
        totals = counts["count"].groupby(calls).sum()
        seen = {call: int(totals.get(call, 0)) / operations for call in CALLS}
        blind = processes["dropped"].any() or processes["unobserved"].str.contains("rkey_ptr").any()
        seen["rkey_ptr_segments"] = None if blind else len(frames["segments"]) / operations

    workload = BUILTIN.get(point["workload"])
    if workload and workload.layer == "uct":
        return seen | {
            "protocol": _join(counts["op"].astype(str) + "/" + counts["method"].astype(str)),
            "carried_by": _join(counts["transport"]),
        }
    ops = frames["ops"]
    ops = ops[ops["op"].isin(_INITIATING)]
    # A user's workload may also send small messages of its own, to keep its two sides in step.
    if (sized := ops["nbytes"].eq(point["nbytes"]).fillna(False)).any():
        ops = ops[sized]
    return seen | {"protocol": _join(ops["protocol"]), "carried_by": _join(ops["transport"])}


def _join(labels: pd.Series) -> str | None:
    return " + ".join(sorted(set(labels.dropna()))) or None
