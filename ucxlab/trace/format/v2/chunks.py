"""The pieces of a file: finding them, checking them, and turning their bytes into records."""

import functools
import os
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ucxlab.trace.format.table import is_sorted
from ucxlab.trace.format.v2 import layout
from ucxlab.trace.format.v2._unpack import ffi, lib
from ucxlab.trace.format.v2.records import Records, leaves

CHUNK = np.dtype([*layout.CHUNK_HEADER.descr, ("offset", "<u8")])
_SLOT = layout.SLOT_HEADER
_STRETCH_BITS = 12


class Page(NamedTuple):
    """What its chunk's header says."""

    stream: int
    offset: int
    length: int
    slot_bytes: int
    sum: int


def _to(array: np.ndarray, kind: str = "char") -> Any:
    return ffi.from_buffer(f"{kind}[]", array)


def find(fd: int, end: int) -> np.ndarray:
    room = end // layout.PAGE_BYTES + 1
    headers, offsets = np.empty(room, layout.CHUNK_HEADER), np.empty(room, np.uint64)
    count = lib.find_chunks(fd, end, _to(headers), _to(offsets, "uint64_t"))
    words = headers[:count].view(np.uint64).reshape(count, headers.itemsize // 8)
    return np.hstack([words, offsets[:count, None]]).view(CHUNK)[:, 0]


def pages_among(chunks: np.ndarray) -> Iterator[Page]:
    columns = (chunks[name].tolist() for name in ("type", *Page._fields))
    for kind, *page in zip(*columns, strict=True):
        if kind in (layout.CHUNK_CELLS, layout.CHUNK_EVENTS):
            yield Page(*page)


def sum_of(place: int, raw: bytes) -> int:
    return int(lib.sum_bytes(place, raw, len(raw)))


def read_page(fd: int, page: Page, file_bytes: int) -> np.ndarray | None:
    """Its slots, each as long as today's layout has it, or None if it is damaged."""
    stream, offset, width = page.stream, page.offset, page.slot_bytes
    length, known = page.length - layout.CHUNK_HEADER.itemsize, slot_of(stream).itemsize
    if width % 8 or not known // 4 <= width <= length or offset + page.length > file_bytes:
        return None
    raw = os.pread(fd, length, offset + layout.CHUNK_HEADER.itemsize)
    if len(raw) < length or (page.sum and page.sum != sum_of(offset, raw)):
        return None
    count = length // width
    if raw[: count * width : width].count(stream + 1) < count:
        return None
    if width == known:
        return np.frombuffer(bytearray(raw), slot_of(stream), count)
    stored = np.frombuffer(raw, np.uint8, count * width).reshape(-1, width)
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
def no_records(stream: int) -> Records:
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
        return no_records(stream), True
    slots = slots.take(slots["record"]["kind"].nonzero()[0])
    if not packed and (len(slots) < 2 or (slots["ref"][1:] > slots["ref"][:-1]).all()):
        return _unpacked(stream, slots), True
    refs = np.zeros(packed + len(slots), np.uint64)
    refs[packed:] = slots["ref"]
    unpack([(0, refs)], ffi.NULL)
    refs, rows = _ranked(refs)
    # A record in both places was being packed, and is final in the block.
    is_packed = np.zeros(len(refs), bool)
    is_packed[rows[:packed]] = True
    loose = ~is_packed[rows[packed:]]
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
    if 4 * len(refs) < serials.max() < len(refs) << _STRETCH_BITS:
        # A window's records come with the run's last ones. The stretches between them are closed up.
        stretch = serials >> _STRETCH_BITS
        empty = np.ones(stretch.max() + 1, bool)
        empty[stretch] = False
        serials -= (np.cumsum(empty) << _STRETCH_BITS).take(stretch)
    if serials.max() > 4 * len(refs):
        return np.unique(refs, return_inverse=True)
    present = np.zeros(serials.max() + 1, bool)
    present[serials] = True
    rows = serials if present.all() else (np.cumsum(present) - 1)[serials]
    distinct = np.empty(np.count_nonzero(present), np.uint64)
    distinct[rows] = refs
    return distinct, rows
