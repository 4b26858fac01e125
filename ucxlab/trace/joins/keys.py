"""Vectorised joins on integer keys."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from ucxlab.trace.format.table import NONE, is_sorted, nones, pick, search

# Among so few keys a search beats a hash table.
_FEW = 64
_ODD = np.uint64(0x9E3779B97F4A7C15)


def combine(*columns: np.ndarray) -> np.ndarray:
    """One 64-bit hash per row."""
    key = np.zeros(len(columns[0]), np.uint64)
    for place, column in enumerate(columns):
        if place:
            key ^= key >> np.uint64(29)
        np.add(key, column, out=key, casting="unsafe", dtype=np.uint64)
        key *= _ODD
    return key


def _numbered(known: np.ndarray, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray, int]:
    """A number for each known key, the same for `keys` or else NONE, and how many there are."""
    if len(known) > _FEW or known.dtype != keys.dtype or not len(known):
        known_codes, distinct = pd.factorize(known)
        return known_codes, pd.Index(distinct).get_indexer(pd.Index(keys, copy=False)), len(distinct)
    known, keys = (each.view(np.int64) if each.dtype == np.uint64 else each for each in (known, keys))
    ordered, known_codes = np.unique(known, return_inverse=True)
    codes = search(ordered[:-1], keys)
    codes[ordered.take(codes) != keys] = NONE
    return known_codes, codes, len(ordered)


def latest(
    keys: np.ndarray, times: np.ndarray, known_keys: np.ndarray, known_times: np.ndarray
) -> np.ndarray:
    """For each key and time, the last known row with that key that is not later. Addresses are reused."""
    if not len(keys) or not len(known_keys):
        return nones(len(keys))
    known_codes, codes, count = _numbered(known_keys, keys)
    if count == len(known_keys):
        row_of = np.empty(count, np.int32)
        row_of[known_codes] = np.arange(count)
        rows = pick(row_of, codes)
        rows[known_times.take(rows) > times] = NONE
        return rows
    by_time = np.argsort(known_times, kind="stable")
    rank = _grouping(known_codes[by_time], count)
    order, stride = by_time[rank], len(known_keys) + 1
    before = search(known_times[by_time], times, "right")
    places = search(known_codes[order] * stride + rank, codes * stride + before) - 1
    rows = order[places]
    return np.where((places >= 0) & (known_codes[rows] == codes), rows, NONE).astype(np.int32)


def nearest(
    keys: np.ndarray, times: np.ndarray, known: np.ndarray, known_times: np.ndarray, closest: bool = False
) -> np.ndarray:
    """The latest earlier row, or failing that (or if `closest`, and it is nearer) the earliest later one."""
    before, after = latest(keys, times, known, known_times), latest(keys, -times, known, -known_times)
    nearer = closest & (after >= 0) & (pick(known_times, after) - times < times - pick(known_times, before))
    return np.where((before < 0) | nearer, after, before)


def _grouping(codes: np.ndarray, count: int) -> np.ndarray:
    """The stable order by code. numpy sorts 16-bit numbers by radix, which is many times faster."""
    if is_sorted(codes):
        return np.arange(len(codes))
    order = np.argsort(codes.astype(np.uint16), kind="stable")
    for shift in range(16, (count - 1).bit_length(), 16):
        order = order[np.argsort((codes[order] >> shift).astype(np.uint16), kind="stable")]
    return order


class Queues(NamedTuple):
    """Two lists, grouped by key and lined up: the k-th left row of a key beside its k-th right row."""

    left: np.ndarray
    right: np.ndarray  # NONE where the right list has run out
    group: np.ndarray
    first: np.ndarray  # whether the row opens its group
    surplus: np.ndarray  # by group: right rows less left rows
    right_group: np.ndarray  # by right row, in its own order

    def anywhere(self, flags: np.ndarray) -> np.ndarray:
        """Spreads a flag over its whole group."""
        if not flags.any():
            return np.zeros(len(flags), bool)
        flagged = np.zeros(len(self.surplus), bool)
        flagged[self.group[flags]] = True
        return flagged[self.group]

    def onwards(self, flags: np.ndarray) -> np.ndarray:
        """Spreads a flag to the end of its group."""
        return (
            np.maximum.accumulate(np.where(flags, self.group, NONE)) == self.group if flags.any() else flags
        )

    def running_max(self, values: np.ndarray) -> np.ndarray:
        return pd.Series(values).groupby(self.group).cummax().to_numpy()


def line_up(left_keys: np.ndarray, right_keys: np.ndarray) -> Queues:
    codes, distinct = pd.factorize(np.concatenate([left_keys, right_keys]))
    left_codes, right_codes = codes[: len(left_keys)], codes[len(left_keys) :]
    left, right = _grouping(left_codes, len(distinct)), _grouping(right_codes, len(distinct))
    left_counts, right_counts = (
        np.bincount(side, minlength=len(distinct)) for side in (left_codes, right_codes)
    )
    group = left_codes.take(left)
    rank = np.arange(len(left)) - np.repeat(np.cumsum(left_counts) - left_counts, left_counts)
    places = np.repeat(np.cumsum(right_counts) - right_counts, left_counts) + rank
    if (left_counts > right_counts).any():
        places[rank >= np.repeat(right_counts, left_counts)] = NONE
    return Queues(left, pick(right, places), group, rank == 0, right_counts - left_counts, right_codes)


def mixed_blocks(opens: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Flags each run of rows, from one `opens` to the next, in which `values` are not all equal."""
    block = np.cumsum(opens)
    mixed = np.zeros(len(opens) + 1, bool)
    mixed[block[1:][~opens[1:] & (values[1:] != values[:-1])]] = True
    return mixed[block]


def agreed(groups: np.ndarray, values: np.ndarray, count: int) -> np.ndarray:
    """For each of `count` groups, the value that all its rows have, NONE aside; NONE if they differ."""
    known = (groups >= 0) & (values >= 0)
    groups, values = groups[known], values[known]
    result = nones(count, values.dtype.type)
    result[groups] = values
    result[groups[result[groups] != values]] = NONE
    return result


def look_up(keys: np.ndarray, known_keys: np.ndarray, values: np.ndarray) -> np.ndarray:
    """For each key, the value that all known rows with that key agree on."""
    known_codes, codes, count = _numbered(known_keys, keys)
    return pick(agreed(known_codes, values, count), codes)
