"""Which process each arrival and each receive came from."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from ucxlab.trace.format.events import Events
from ucxlab.trace.format.table import filled, nones, pick, updated
from ucxlab.trace.format.vocabulary import (
    Op,
    OpFlag,
)
from ucxlab.trace.joins.matching import Matches
from ucxlab.trace.joins.routes import OpRoutes
from ucxlab.trace.joins.wire import Pairs

# Open MPI's tags hold a rank above 20 bits of communicator, and it tells UCX so by this mask.
_OPEN_MPI_SENDER_MASK = 0x800000FFFFFFFFFF
_OPEN_MPI_FIELD_BITS = 20


@dataclass(frozen=True)
class Sources:
    of_arrival: np.ndarray
    of_op: np.ndarray  # for a send, where it went


def name_sources(events: Events, op_routes: OpRoutes, matches: Matches, pairs: Pairs) -> Sources:
    of_arrival = nones(len(events.arrivals))
    of_arrival[pairs.came] = events.transfers.process[pairs.sent]
    of_op = filled(op_routes.peer, pick(of_arrival, matches.arrival))
    return Sources(of_arrival, _with_mpi_ranks(events, matches, of_op))


def _with_mpi_ranks(events: Events, matches: Matches, peer: np.ndarray) -> np.ndarray:
    """Gives a receive that no message names a peer for, the rank of MPI_COMM_WORLD that its tag names."""
    ops, processes = events.ops, events.processes
    is_open_mpi = events.workers.tag_sender_mask == _OPEN_MPI_SENDER_MASK
    if not is_open_mpi.any():
        return peer
    rows = np.flatnonzero((ops.kind == Op.TAG_RECV) & (peer < 0) & pick(is_open_mpi, ops.worker, False))
    field = np.uint64((1 << _OPEN_MPI_FIELD_BITS) - 1)
    shift = np.uint64(_OPEN_MPI_FIELD_BITS)
    named = ((matches.flags[rows] & OpFlag.TAG_KNOWN) != 0) | (((ops.mask[rows] >> shift) & field) == field)
    rows = rows[
        named & ((matches.tag[rows] & field) == 0) & ((matches.flags[rows] & OpFlag.FROM_HANDLE) == 0)
    ]
    with_mpi = np.unique(events.workers.process[is_open_mpi])
    ranks, first, count = np.unique(processes.rank[with_mpi], return_index=True, return_counts=True)
    # Several jobs in one trace repeat the ranks, and then a rank names nobody.
    ranks, first = ranks[count == 1], first[count == 1]
    wanted = ((matches.tag[rows] >> shift) & field).astype(np.int64)
    return updated(peer, rows, pick(with_mpi[first], pd.Index(ranks).get_indexer(pd.Index(wanted))))
