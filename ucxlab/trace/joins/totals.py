"""The frames of level profile, `totals` and `histograms`. They need no events."""

from dataclasses import fields

import numpy as np
import pandas as pd

from ucxlab.trace.format.run import Run
from ucxlab.trace.format.totals import Totals, bucket_edges
from ucxlab.trace.format.vocabulary import OPS, Op, Packet
from ucxlab.trace.frames import empty_frame
from ucxlab.trace.joins.columns import frame, labels, statuses
from ucxlab.trace.joins.packets import implied_protocol

_KEYS = ["process", "call", "kind", "op", "site", "region", "overflow", "size_class"]
_KEYS += ["protocol", "protocol_derived", "transport", "status"]
# So that a total keeps its number whichever processes are loaded.
_IDS_PER_PROCESS = 1 << 20


def totals_and_histograms(run: Run) -> dict[str, pd.DataFrame]:
    """Threads' rows, and those of places that turn out to be one line, are added up."""
    kept = {number: each for number in sorted(run.selected) if (each := run.processes[number].totals)}
    if not kept:
        return {name: empty_frame(name) for name in ("totals", "histograms")}
    process = np.repeat(list(kept), [len(each) for each in kept.values()])
    cells = Totals(
        **{
            column.name: np.concatenate([getattr(each, column.name) for each in kept.values()])
            for column in fields(Totals)
        }
    )
    protocol, derived = _protocols(cells)
    places = run.places
    rows = frame(
        "totals",
        {
            **vars(cells),
            "total_id": np.zeros(len(cells)),
            "process": process,
            "call": cells.call.tolist(),
            "kind": cells.kind.tolist(),
            "site": np.concatenate(
                [places.sites_of(number).take(each.site, mode="clip") for number, each in kept.items()]
            ),
            "region": labels(
                np.concatenate(
                    [
                        places.regions_of(number).take(each.region, mode="clip")
                        for number, each in kept.items()
                    ]
                ),
                places.regions,
            ),
            "op": labels(cells.op - 1, OPS),
            "protocol": protocol,
            "protocol_derived": derived,
            "transport": cells.transport.tolist(),
            "status": statuses(cells.status, cells.unfollowed),
            "estimated": cells.timed < cells.count,
        },
    )
    groups = rows.groupby(_KEYS, observed=True, dropna=False)
    sums = groups[["count", "nbytes", "timed", "total_ns", "own_ns"]].sum(min_count=1)
    totals = sums.join(groups[["max_ns", "estimated"]].max()).reset_index()
    totals["total_id"] = (
        totals["process"].astype("int64") * _IDS_PER_PROCESS + totals.groupby("process").cumcount()
    )
    totals["estimated"] &= totals["total_ns"].notna()
    totals["own_ns"] = totals["own_ns"].where(totals["call"].isna() | totals["op"].isna())
    total_id = totals["total_id"].to_numpy()[groups.ngroup()]
    return {
        "totals": totals[rows.columns].astype(rows.dtypes),
        "histograms": _histograms(cells, process, total_id),
    }


def _protocols(cells: Totals) -> tuple[list[str | None], list[bool | None]]:
    names = cells.protocol.copy()
    derived = np.where(pd.isna(names), np.array(None), False)
    for row in np.flatnonzero(pd.isna(names) & (cells.uct_op >= 0)):
        op, packet = int(cells.op[row]), int(cells.packet[row])
        packet = Packet.AM_RTS if (op, packet) == (Op.AM_SEND, Packet.RTS) else packet
        names[row] = implied_protocol(op, cells.sync[row], cells.uct_op[row], cells.method[row], packet)
        derived[row] = True if names[row] else None
    return names.tolist(), derived.tolist()


def _histograms(cells: Totals, process: np.ndarray, total_id: np.ndarray) -> pd.DataFrame:
    row, bucket = np.nonzero(cells.buckets)
    edges = bucket_edges(cells.buckets.shape[1])
    low, high = (np.round(edges[bucket + step] * cells.ns_per_tick[row]) for step in (0, 1))
    rows = frame(
        "histograms",
        {
            "total_id": total_id[row],
            "process": process[row],
            "low_ns": low,
            "high_ns": high,
            "count": cells.buckets[row, bucket],
        },
    )
    return rows.groupby(["total_id", "process", "low_ns", "high_ns"], as_index=False).sum()
