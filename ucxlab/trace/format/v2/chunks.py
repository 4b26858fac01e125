"""The pieces of a file: finding them, checking them, and turning their bytes into records."""

import functools
import os
from typing import Any

import numpy as np

from ucxlab.trace.format.table import is_sorted
from ucxlab.trace.format.v2 import layout
from ucxlab.trace.format.v2._unpack import ffi, lib
from ucxlab.trace.format.v2.records import Records, leaves

CHUNK = np.dtype([*layout.CHUNK_HEADER.descr, ("offset", "<u8")])
_SLOT = layout.SLOT_HEADER


def _to(array: np.ndarray, kind: str = "char") -> Any:
    return ffi.from_buffer(f"{kind}[]", array)


def find(fd: int, end: int) -> np.ndarray:
    room = end // layout.PAGE_BYTES + 1
    headers, offsets = np.empty(room, layout.CHUNK_HEADER), np.empty(room, np.uint64)
    count = lib.find_chunks(fd, end, _to(headers), _to(offsets, "uint64_t"))
    chunks = np.empty(count, CHUNK)
    chunks[list(layout.CHUNK_HEADER.fields or ())] = headers[:count]
    chunks["offset"] = offsets[:count]
    return chunks


def sum_of(place: int, raw: bytes) -> int:
    return int(lib.sum_bytes(place, raw, len(raw)))


def read_page(fd: int, page: np.void) -> np.ndarray | None:
    """Its slots, each as long as today's layout has it, or None if it is damaged."""
    offset, width, stream = int(page["offset"]), int(page["slot_bytes"]), int(page["stream"])
    length = int(page["length"]) - layout.CHUNK_HEADER.itemsize
    known = _SLOT.itemsize + layout.RECORDS[stream].itemsize
    if width % 8 or not known // 4 <= width <= length or offset + int(page["length"]) > os.fstat(fd).st_size:
        return None
    raw = os.pread(fd, length, offset + layout.CHUNK_HEADER.itemsize)
    if len(raw) < length or (page["sum"] and page["sum"] != sum_of(offset, raw)):
        return None
    stored = np.frombuffer(raw, np.uint8, length // width * width).reshape(-1, width)
    if (stored[:, 0] != stream + 1).any():
        return None
    if width == known:
        return stored.copy().view(slot_of(stream))[:, 0]
    slots = np.zeros((len(stored), known), np.uint8)
    slots[:, : min(width, known)] = stored[:, :known]
    return slots.view(slot_of(stream))[:, 0]


@functools.cache
def slot_of(stream: int) -> np.dtype:
    return np.dtype([*_SLOT.descr, ("record", layout.RECORDS[stream])])


@functools.cache
def _columns(stream: int) -> list[tuple[str, np.dtype, int]]:
    return [(name.removeprefix("record."), kind, at) for name, kind, at in list(leaves(slot_of(stream)))[1:]]


@functools.cache
def _no_records(stream: int) -> Records:
    return _unpacked(stream, np.zeros(0, slot_of(stream)))


def _unpacked(stream: int, slots: np.ndarray) -> Records:
    columns = {name: slots.getfield(kind, offset).copy() for name, kind, offset in _columns(stream)}
    thread, is_open = columns.pop("thread").view(np.int32), columns.pop("open") != 0
    return Records(columns, slots["ref"].copy(), thread, is_open)


def read_blocks(fd: int, blocks: np.ndarray, into: np.ndarray | None = None) -> np.ndarray:
    raw = np.empty((len(blocks), layout.BLOCK_BYTES), np.uint8) if into is None else into
    lib.read_blocks(fd, _to(blocks["offset"].copy(), "uint64_t"), len(blocks), _to(raw))
    return raw


def check_blocks(raw: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    """Which are whole. The others are emptied."""
    whole = np.zeros(len(raw), bool)
    lib.check_blocks(_to(raw), len(raw), _to(numbers.astype(np.uint64), "uint64_t"), _to(whole, "bool"))
    return whole


def records_in(stream: int, slots: np.ndarray, blocks: np.ndarray) -> tuple[Records, bool]:
    """The written ones of `slots` and those of checked `blocks`, by serial, each once; and if all were well formed."""

    def unpack(columns: list[tuple[int, np.ndarray]], rows: Any) -> bool:
        fields = [(offset, column.itemsize, _to(column)) for offset, column in columns]
        return bool(lib.unpack(_to(blocks), len(blocks), stream, rows, fields, len(fields)))

    packed = lib.count_records(_to(blocks), len(blocks), stream) if len(blocks) else 0
    # In a job of many ranks most streams are empty or short, and what each costs at the least decides.
    if not packed and not len(slots):
        return _no_records(stream), True
    slots = slots.take(slots["record"]["kind"].nonzero()[0])
    if not packed and (slots["ref"][1:] > slots["ref"][:-1]).all():
        return _unpacked(stream, slots), True
    refs = np.zeros(packed + len(slots), np.uint64)
    refs[packed:] = slots["ref"]
    unpack([(0, refs)], ffi.NULL)
    refs, rows = _ranked(refs)
    # A record in both places was being packed, and is final in the block.
    loose = ~np.isin(rows[packed:], rows[:packed], kind="table")
    slots, places = slots[loose], rows[packed:][loose]
    columns, wanted = {}, []
    for name, kind, offset in _columns(stream):
        column = columns[name] = np.zeros(len(refs), kind)
        column[places] = slots.getfield(kind, offset)
        wanted.append((offset, column))
    sound = not packed or unpack(wanted, _to(rows, "int64_t"))
    thread, is_open = columns.pop("thread").view(np.int32), columns.pop("open") != 0
    return Records(columns, refs, thread, is_open), sound


def _ranked(refs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct refs in order, and the place of each among them. Serials are dense, so no sort is needed."""
    if is_sorted(refs) and (refs[1:] != refs[:-1]).all():
        return refs, np.arange(len(refs))
    serials = (refs >> np.uint64(8)).view(np.int64)
    serials -= serials.min()
    if serials.max() > 4 * len(refs):
        return np.unique(refs, return_inverse=True)
    present = np.zeros(serials.max() + 1, bool)
    present[serials] = True
    rows = serials if present.all() else (np.cumsum(present) - 1)[serials]
    distinct = np.empty(np.count_nonzero(present), np.uint64)
    distinct[rows] = refs
    return distinct, rows
