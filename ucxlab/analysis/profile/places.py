"""Sums for each place: a process, the name of a call or operation, a site and a region."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from ucxlab.analysis.waits import waits
from ucxlab.analysis.waits.account import account
from ucxlab.analysis.waits.split import STATE_COLUMNS
from ucxlab.trace.frames import ALWAYS, TraceFrames

PLACE = {"process": "int32", "name": "string", "site": "Int32", "region": "string"}
# Polls that completed no operation, and calls that move no data.
OTHER = "other UCP calls"
_COSTS = {
    **PLACE,
    "calls": "int64",
    "nbytes": "Int64",
    "time_ns": "int64",
    "setup_ns": "int64",
    "estimated": "bool",
    **dict.fromkeys(STATE_COLUMNS, "Int64"),
}
_ROUTES = {**PLACE, "protocol": "string", "transport": "string", "count": "int64", "nbytes": "Int64"}


class Places(NamedTuple):
    costs: pd.DataFrame
    routes: pd.DataFrame  # of the operations that were posted, or waited for, there


def places(trace: TraceFrames) -> Places:
    parts = [_of_totals(trace)] if len(trace.totals) and trace.own[0] == 0 else []
    if (trace.processes["level"] == "events").any():
        parts.append(Places(_costs_of_events(trace), _routes_of_events(trace)))
    return Places(
        _joined([each.costs for each in parts], _COSTS), _joined([each.routes for each in parts], _ROUTES)
    )


def _joined(parts: list[pd.DataFrame], types: dict[str, str]) -> pd.DataFrame:
    typed = [part.reindex(columns=list(types)).astype(types) for part in parts or [pd.DataFrame()]]
    return pd.concat(typed, ignore_index=True)


def _summed(rows: pd.DataFrame, keys: list[str]) -> tuple[pd.DataFrame, np.ndarray]:
    """`count` and `nbytes` by those keys, and the sum that each row went to."""
    groups = rows.groupby(keys, observed=True, dropna=False)
    return groups[["count", "nbytes"]].sum(min_count=1).reset_index(), groups.ngroup().to_numpy()


def _outside_mpi(trace: TraceFrames) -> pd.DataFrame:
    ops = trace.ops
    return _counted(trace, ops[ops["call_id"].isna()].rename(columns={"op": "name"}).assign(count=1))


def _counted(trace: TraceFrames, rows: pd.DataFrame) -> pd.DataFrame:
    """In an excerpt of a large trace, a row counts only in the span in which it began."""
    if trace.own == ALWAYS:
        return rows
    own = rows["start_ns"].between(*trace.own, inclusive="left")
    return rows.assign(count=rows["count"] * own, nbytes=rows["nbytes"].where(own))


def _costs_of_events(trace: TraceFrames) -> pd.DataFrame:
    calls, ops, stretches = _counted(trace, trace.calls), _outside_mpi(trace), waits(trace)
    # A process that hangs in MPI_Finalize is not setting up.
    calls["setup"] = (calls["kind"] == "setup") & calls["end_ns"].notna()
    of_calls, call_place = _summed(calls, [*PLACE, "setup"])
    of_ops, op_place = _summed(ops, list(PLACE))
    processes = trace.processes["process"]
    others = pd.DataFrame({"process": processes, "name": OTHER, "count": 0})
    types = {**PLACE, "count": "int64", "nbytes": "Int64"}
    costs = _joined([of_calls, of_ops, others], types).rename(columns={"count": "calls"})

    place = len(of_calls) + len(of_ops) + pd.Index(processes).get_indexer(stretches["process"])
    for key, rows, numbers in (("op_id", ops, op_place + len(of_calls)), ("call_id", calls, call_place)):
        found = pd.Index(rows[key]).get_indexer(stretches[key].fillna(-1).astype("int64"))
        place[found >= 0] = numbers[found[found >= 0]]
    by_state = np.zeros((len(costs), len(STATE_COLUMNS)), np.int64)
    np.add.at(by_state, (place, stretches["state"].cat.codes), stretches["wait_ns"].to_numpy())
    setup = costs.index.isin(np.flatnonzero(of_calls["setup"]))
    costs["setup_ns"] = by_state.sum(axis=1) * setup
    by_state[setup] = 0
    costs[STATE_COLUMNS] = pd.DataFrame(by_state, dtype="Int64")

    # Format 1 does not tell when a process was in UCX, only when its operations were open.
    watched, time = account(trace).facts.watched, by_state.sum(axis=1)
    unwatched = ~watched[ops["process"]]
    np.add.at(
        time,
        op_place[unwatched] + len(of_calls),
        _shares(ops[unwatched], trace.processes) * ops["count"].to_numpy()[unwatched],
    )
    costs = costs.assign(time_ns=time, estimated=~watched[costs["process"]])
    costs.loc[costs["estimated"], STATE_COLUMNS] = pd.NA
    return costs[(costs["calls"] > 0) | (time > 0) | (costs["setup_ns"] > 0)]


def _shares(ops: pd.DataFrame, processes: pd.DataFrame) -> np.ndarray:
    """Each moment of a process goes in equal parts to the operations that are open in it."""
    # Of one whose completion could not be watched, only the call is known.
    end = ops["end_ns"].where(ops["status"].notna(), ops["posted_ns"])
    end = end.fillna(ops["process"].map(processes.set_index("process")["end_ns"]))
    starts = ops["start_ns"].to_numpy(np.int64)
    shares, ends = np.zeros(len(ops), np.int64), np.maximum(starts, end.to_numpy(np.int64, na_value=0))
    for rows in ops.groupby("process").indices.values():
        times = np.concatenate([starts[rows], ends[rows]])
        order = np.argsort(times, kind="stable")
        open_ops = np.cumsum(np.where(order < len(rows), 1, -1))[:-1]
        parts = np.where(open_ops > 0, np.diff(times[order]) / np.maximum(open_ops, 1), 0)
        turn = np.empty(len(times))
        turn[order] = np.insert(np.cumsum(parts), 0, 0)
        shares[rows] = np.round(turn[len(rows) :] - turn[: len(rows)])
    return shares


def _routes_of_events(trace: TraceFrames) -> pd.DataFrame:
    ops, calls = trace.ops, trace.calls[["call_id", *PLACE]]
    carried = _counted(trace, ops[["protocol", "transport", "nbytes", "start_ns"]].assign(count=1))
    waited = ops["wait_call_id"].where((ops["wait_call_id"] != ops["call_id"]).fillna(True))
    parts = [_outside_mpi(trace)]
    parts += [carried.assign(call_id=ids)[ids.notna()].merge(calls) for ids in (ops["call_id"], waited)]
    return _joined([_summed(part, [*PLACE, "protocol", "transport"])[0] for part in parts], _ROUTES)


def _of_totals(trace: TraceFrames) -> Places:
    totals = trace.totals
    totals["name"] = totals["call"].astype("string").fillna(totals["op"].astype("string"))
    outside, inner = totals["call"].isna(), totals["call"].notna() & totals["op"].notna()
    time = totals["own_ns"].fillna(0).astype("int64")
    # Threads and samples do not see each other's operations, and together may claim more than there was.
    processes = trace.processes.set_index("process")
    claimed, in_mpi = (time.where(rows, 0).groupby(totals["process"]).sum() for rows in (outside, ~outside))
    room = (processes["end_ns"] - processes["start_ns"] - in_mpi).clip(lower=0)
    scale = totals["process"].map(room / claimed.clip(lower=1)).clip(upper=1)
    time = time.where(~outside, (time * scale).astype("int64"))
    setup = (totals["kind"] == "setup") & (totals["status"] != "pending")
    costs = totals.assign(
        calls=totals["count"].where(~inner, 0),
        time_ns=time.where(~setup, 0),
        setup_ns=time.where(setup, 0),
        estimated=outside | totals["estimated"] & ~inner,
    )
    # These calls do not know their bytes, so their operations stand in.
    tells = totals["kind"].isin(["ireceive", "start"]) & totals["op"].isin(["tag_recv", "tag_send"])
    return Places(costs[~inner | tells], totals[totals["op"].notna()])
