"""The cells of level profile."""

import numpy as np

from ucxlab.trace.format.table import NONE
from ucxlab.trace.format.totals import Totals
from ucxlab.trace.format.v2 import layout
from ucxlab.trace.format.v2.calls import functions_in
from ucxlab.trace.format.v2.file import File
from ucxlab.trace.format.v2.records import text_of
from ucxlab.trace.format.vocabulary import IN_PROGRESS, METHODS

# Leaves room to add up what a damaged file holds.
_LARGEST = 2.0**61
_UNSIZED = ("ireceive", "persistent", "persistent_collective")


def read_totals(file: File, ns_per_tick: float) -> Totals:
    records = file.read(layout.STREAM_TOTAL)
    # One that ends while it is being read, or while its process is killed, may be taken off before it was put on.
    count = (records["count"] - records["ended_elsewhere"]).view(np.int64)
    records, count = records.take(np.flatnonzero(count > 0)), count[count > 0]
    nbytes = (records["nbytes"] - records["nbytes_elsewhere"]).view(np.int64).clip(0)

    def part(word: str, lowest: int, bits: int = 8) -> np.ndarray:
        return (records[word] >> np.uint64(lowest) & np.uint64((1 << bits) - 1)).astype(np.int64)

    def ns(ticks: np.ndarray, known: np.ndarray) -> np.ndarray:
        return np.where(known, np.minimum(ticks * ns_per_tick, _LARGEST).round().astype(np.int64), NONE)

    kind, size = part("outcome", 0), part("outcome", layout.OUTCOME_SIZE)
    site, region = (part("place", lowest, 16) for lowest in (layout.PLACE_SITE, layout.PLACE_REGION))
    status = part("outcome", layout.OUTCOME_STATUS).astype(np.int8)
    transfer = part("outcome", layout.OUTCOME_TRANSFER) - 1
    protocols = np.array([None, *file.texts[layout.TEXT_PROTOCOLS][:255], *[None] * 255], object)

    functions = functions_in(file.texts[layout.TEXT_FUNCTION])
    called = [functions.get(each, (None, None)) for each in part("place", layout.PLACE_FUNCTION, 16).tolist()]
    # These calls name room for bytes, which move later or never.
    size[(kind == layout.TOTAL_CALL) & np.array([each in _UNSIZED for each, _ in called], bool)] = 0

    # A sample is scaled to the operations that there were.
    weights = records["buckets"].sum(axis=1, dtype=float)
    scale, timed = count / np.maximum(weights, 1), weights > 0
    ticks, own, longest = records["ticks"] * scale, records["own_ticks"] * scale, records["longest"] * 1.0
    # A call that never returned has lasted until its process was last seen.
    hangs = (status == IN_PROGRESS) & (records["since"] != 0)
    lasted = np.maximum(float(file.header["end"]["ticks"]) - records["since"], 0)
    ticks[hangs] = own[hangs] = longest[hangs] = lasted[hangs]
    timed |= hangs
    return Totals(
        call=np.array([name for _, name in called], object),
        kind=np.array([each for each, _ in called], object),
        site=site,
        region=region,
        overflow=(site == layout.PLACE_LOST) | (region == layout.PLACE_LOST),
        op=kind & ~(layout.TOTAL_CALL | layout.TOTAL_SYNC),
        sync=(kind & layout.TOTAL_SYNC) != 0,
        size_class=np.where(size > 0, 1 << np.clip(size - 1, 0, 62), NONE),
        status=np.where(status > IN_PROGRESS, IN_PROGRESS, status),
        unfollowed=status == layout.TOTAL_UNFOLLOWED,
        protocol=protocols[part("outcome", layout.OUTCOME_PROTOCOL)],
        transport=np.array([text_of(name) or None for name in records["transport"]], object),
        uct_op=np.where(transfer < 0, NONE, transfer // len(METHODS)),
        method=np.where(transfer < 0, NONE, transfer % len(METHODS)),
        packet=part("outcome", layout.OUTCOME_PACKET),
        count=count,
        nbytes=np.where(size > 0, nbytes, NONE),
        timed=np.where(hangs, count, np.minimum(records["timed"].view(np.int64).clip(0), count)),
        total_ns=ns(ticks, timed),
        own_ns=ns(own, timed),
        max_ns=ns(longest, timed),
        buckets=records["buckets"] * scale[:, None],
        ns_per_tick=np.full(len(count), ns_per_tick),
    )
