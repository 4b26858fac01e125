"""The waits of a run, summed by where in the program they happened."""

import numpy as np
import pandas as pd

from ucxlab.analysis.sites import name_sites
from ucxlab.analysis.waits.account import account
from ucxlab.analysis.waits.arrays import codes_of, sums_of_alike, whole
from ucxlab.analysis.waits.split import working_span
from ucxlab.trace.format.table import pick
from ucxlab.trace.frames import TraceFrames


def places(trace: TraceFrames) -> pd.DataFrame:
    """`wait_ns` between MPI_Init and MPI_Finalize by process, site, state, cause and route, the longest first.

    `call` is the MPI function or else the operation, and `where` the site in words.
    """
    return trace.remembered(place_sums).copy(deep=False)


def place_sums(trace: TraceFrames) -> pd.DataFrame:
    known = account(trace)
    facts, waits = known.facts, known.waits
    span, start = working_span(facts), waits["start_ns"].to_numpy()
    length = np.clip(start + waits["wait_ns"].to_numpy(), *span) - np.clip(start, *span)
    call, op = facts.call_rows(whole(waits["call_id"])), facts.op_rows(whole(waits["op_id"]))
    keys = {name: waits[name] for name in ("process", "site", "state", "cause_process", "cause_site")}
    labels = {"call": (facts.calls["name"], call)} | {
        name: (facts.ops[name], op) for name in ("op", "protocol", "transport")
    }
    codes = [
        *map(codes_of, keys.values()),
        *(pick(codes_of(column), rows) for column, rows in labels.values()),
    ]
    first, length = sums_of_alike(codes, length)
    found = {name: column.array.take(first) for name, column in keys.items()}
    found |= {
        name: column.array.take(rows[first], allow_fill=True) for name, (column, rows) in labels.items()
    }
    sums = pd.DataFrame(found | {"wait_ns": length}, copy=False)
    sums["call"] = sums["call"].astype("string").fillna(sums.pop("op").astype("string"))
    sums["where"] = name_sites(sums["site"], trace.sites)
    return sums[sums["wait_ns"] > 0].sort_values("wait_ns", ascending=False, kind="stable", ignore_index=True)
