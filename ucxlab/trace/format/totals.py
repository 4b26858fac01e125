"""What level profile keeps of one process."""

from dataclasses import dataclass

import numpy as np

from ucxlab.trace.format.table import Table


@dataclass(frozen=True)
class Totals(Table):
    """A row per thread, place and outcome. NONE stands for what is not known."""

    call: np.ndarray  # the MPI function's name, or None
    kind: np.ndarray  # likewise
    site: np.ndarray  # the process's own number; 0 for none
    region: np.ndarray
    overflow: np.ndarray  # the site and the region had no room
    op: np.ndarray  # 0 in a row of calls
    sync: np.ndarray
    size_class: np.ndarray
    status: np.ndarray
    unfollowed: np.ndarray
    protocol: np.ndarray  # names, or None
    transport: np.ndarray
    # Of the transfer that carried the payload, or else announced it.
    uct_op: np.ndarray
    method: np.ndarray
    packet: np.ndarray
    count: np.ndarray
    nbytes: np.ndarray
    timed: np.ndarray
    total_ns: np.ndarray
    own_ns: np.ndarray
    max_ns: np.ndarray
    buckets: np.ndarray  # a row of weights each
    ns_per_tick: np.ndarray


def bucket_edges(count: int) -> np.ndarray:
    """In ticks, one more than the buckets: two to each power of two."""
    bucket = np.arange(count + 1)
    return np.where(bucket <= 2, 0, 2.0 ** (bucket // 2) * (1 + bucket % 2 / 2))
