"""The frames of MPI's and OpenSHMEM's calls, and the columns that other frames take from them."""

from typing import Any

import numpy as np
import pandas as pd

from ucxlab.trace.format.table import NONE, filled, pick
from ucxlab.trace.format.vocabulary import CALL_KINDS, CallFlag
from ucxlab.trace.joins.columns import frame, labels
from ucxlab.trace.joins.join import Joined
from ucxlab.trace.joins.keys import agreed
from ucxlab.trace.joins.requests import KINDS, of_kind


def calls(joined: Joined) -> pd.DataFrame:
    table, links = joined.events.calls, joined.calls
    requests, count = links.requests, len(table)
    # These learn their peers from their requests, where all of those agree.
    posts, waits = of_kind(table.kind, "ireceive", "start"), of_kind(table.kind, "wait", "test")
    rows = np.flatnonzero(posts[requests.call])
    closed = np.flatnonzero(pick(waits, requests.wait, False))
    owners, sources = (
        np.concatenate([requests.call[rows], requests.wait[closed]]),
        np.concatenate([rows, closed]),
    )
    learnt = {}
    for name in ("communicator", "peer", "tag"):
        # Shifted, so that a request that has none disagrees with one that has.
        common = agreed(owners, np.maximum(getattr(requests, name)[sources], NONE) + 1, count) - 1
        learnt[name] = filled(np.maximum(getattr(table, name), NONE), np.maximum(common, NONE))
    nbytes = np.where(of_kind(table.kind, "persistent", "persistent_collective"), NONE, table.nbytes)
    sized = rows[requests.nbytes[rows] >= 0]
    nbytes[requests.call[sized]] = 0
    np.add.at(nbytes, requests.call[sized], requests.nbytes[sized])
    return frame(
        "calls",
        {
            **vars(table),
            **_envelope(joined, **learnt),
            "name": labels(table.function, joined.events.names.function, keep_order=False),
            "kind": labels(table.kind, CALL_KINDS),
            "region": labels(table.region, joined.events.names.region),
            "nbytes": nbytes,
            "fruitless": (table.flags & CallFlag.FRUITLESS) != 0,
            "failed": (table.flags & CallFlag.FAILED) != 0,
            "start_ns": table.start,
            "end_ns": table.end,
            "time_ns": table.time,
        },
    )


def requests(joined: Joined) -> pd.DataFrame:
    table, links = joined.events.calls, joined.calls
    found = links.requests
    return frame(
        "requests",
        {
            "process": table.process[found.call],
            "call_id": table.call_id[found.call],
            "wait_call_id": pick(table.call_id, found.wait),
            "kind": labels(found.kind, KINDS),
            **_envelope(joined, found.communicator, found.peer, found.tag),
            "nbytes": found.nbytes,
            "op_id": pick(joined.events.ops.op_id, links.request_op),
            "start_ns": table.start[found.call],
            "end_ns": pick(table.end, found.closer),
        },
    )


def communicators(joined: Joined) -> pd.DataFrame:
    members = joined.calls.communicators.members
    return frame(
        "communicators", {**vars(members), "name": labels(members.name, joined.events.names.function)}
    )


def _envelope(joined: Joined, communicator: np.ndarray, peer: np.ndarray, tag: np.ndarray) -> dict[str, Any]:
    numbering = joined.calls.communicators
    return {
        "communicator": pick(numbering.number, communicator),
        "peer_rank": peer,
        "peer": numbering.process_of(communicator, peer),
        "tag": tag,
    }


def of_ops(joined: Joined, rows: np.ndarray | slice) -> dict[str, Any]:
    links, ids = joined.calls, joined.events.calls.call_id
    return {
        "call_id": pick(ids, links.call[rows]),
        "wait_call_id": pick(ids, links.wait[rows]),
        **_purpose(joined, rows),
    }


def of_messages(joined: Joined, send: np.ndarray, recv: np.ndarray) -> dict[str, Any]:
    links, ids = joined.calls, joined.events.calls.call_id
    return {
        "send_call": pick(ids, links.call[send]),
        "recv_call": pick(ids, links.call[recv]),
        **_purpose(joined, send),
    }


def _purpose(joined: Joined, rows: np.ndarray | slice) -> dict[str, Any]:
    internal = joined.calls.internal[rows]
    return {
        "mpi_tag": np.require(joined.calls.mpi_tag[rows], requirements="W"),
        "internal": pd.arrays.BooleanArray(internal > 0, internal < 0),
    }
