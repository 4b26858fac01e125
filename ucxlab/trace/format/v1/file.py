"""One process's trace file. Nothing in it is trusted: every length is checked against the file's own."""

import os
import time
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ucxlab.errors import Error
from ucxlab.trace.format.source import Source
from ucxlab.trace.format.v1 import layout

_CHUNK = layout.CHUNK_HEADER
# A process on another host counts as running if its file changed this recently.
_RECENT_NS = 60 * 10**9
# The first tally is never written, nor the record of a call that was killed. Storage loses 512 bytes or more.
_LONGEST_GAP_BYTES = 256


class Chunk(NamedTuple):
    offset: int  # of its first record
    capacity: int
    thread: int
    ticks: int
    place: int  # of its first record among all that the stream has room for


class Records(NamedTuple):
    fields: np.ndarray
    ref: np.ndarray
    thread: np.ndarray
    place: np.ndarray


def text_of(raw: bytes) -> str:
    return raw.partition(b"\0")[0].decode(errors="replace").strip()


class File:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.damage: str | None = None
        self.chunks: dict[int, list[Chunk]] = defaultdict(list)
        self._filled: set[int] = set()  # offsets of chunks that their writer went on from
        self._source = Source(path)
        with self._source.open() as fd:
            self.header = self._read_header(fd)
            self.running = not self.header["flags"] & layout.FILE_CLOSED and self._is_running()
            self.clock_pairs = [self.header["end"].item()]
            self._index(fd)
        self.texts = self._read_texts()

    def _read_header(self, fd: int) -> np.void:
        raw = os.pread(fd, layout.FILE_HEADER.itemsize, 0)
        if len(raw) < layout.FILE_HEADER.itemsize:
            raise Error(f"{self.path} is cut off inside its header. Copy it again.")
        header = np.frombuffer(raw, layout.FILE_HEADER)[0]
        times = (header["wall_ns"], *header["start"].item(), *header["end"].item())
        if header["level"] not in (layout.LEVEL_COUNTS, layout.LEVEL_EVENTS) or int(max(times)) >> 63:
            raise Error(f"{self.path} has a damaged header.")
        return header

    def _is_running(self) -> bool:
        header = self.header
        here = Path("/proc/sys/kernel/random/boot_id").read_text().strip(), os.readlink("/proc/self/ns/pid")
        if here != (text_of(header["boot"]), text_of(header["pid_namespace"])):
            # Unlike the file's own time, this survives copying.
            last_seen = int(header["wall_ns"]) + int(header["end"]["ns"]) - int(header["start"]["ns"])
            return abs(time.time_ns() - last_seen) < _RECENT_NS
        try:
            status = Path(f"/proc/{header['pid']}/stat").read_bytes().rpartition(b")")[2].split()
        except OSError:
            return False
        return status[0] not in b"ZX" and int(status[19]) == header["born"]

    def _index(self, fd: int) -> None:
        size, written = os.fstat(fd).st_size, int(self.header["length"])
        if size < written:
            self.damage = f"is cut off after {size:,} of {written:,} bytes"
        offset = layout.BLOCK_BYTES
        # A running process writes while we read, and NFS shows its pages in any order.
        marked = self.header["flags"] & layout.FILE_END_MARKED and not self.running
        last: dict[tuple[int, int], int] = {}
        while len(raw := os.pread(fd, _CHUNK.itemsize, offset)) == _CHUNK.itemsize:
            check, stream, length, thread, clock = np.frombuffer(raw, _CHUNK)[0].item()
            whole = length >= layout.BLOCK_BYTES and length % layout.BLOCK_BYTES == 0
            if (
                check != layout.CHUNK_MAGIC ^ (offset >> 3) ^ stream ^ length
                or stream not in layout.RECORDS
                or not whole
            ):
                # Past `written` lies a chunk that was still being made.
                if offset < written:
                    self.damage = self.damage or f"is damaged at byte {offset:,}; what follows is left out"
                elif marked and offset == written and not any(raw):
                    self.damage = "ends in zeros, which may stand where records were"
                return
            first = offset + _CHUNK.itemsize
            capacity = max(0, min(offset + length, size) - first) // layout.RECORDS[stream].itemsize
            self.chunks[stream].append(Chunk(first, capacity, thread, clock[0], self.capacity(stream)))
            # Only a writer's first chunk is one block long, and a thread's id may have been another's.
            if length > layout.BLOCK_BYTES and (stream, thread) in last:
                self._filled.add(last[stream, thread])
            last[stream, thread] = first
            self.clock_pairs.append(clock)
            offset += length

    def _before_hole(self, chunk: Chunk, written: np.ndarray, itemsize: int) -> int | None:
        """How many of the chunk's written records precede the first stretch that was zeroed, if one was."""
        room = chunk.capacity if chunk.offset in self._filled else written[-1] + 1 if len(written) else 0
        if self.running or room == len(written):
            return None
        gaps = np.diff(written, prepend=-1, append=room) - 1
        holes = np.flatnonzero(gaps > max(_LONGEST_GAP_BYTES // itemsize, 1))
        return int(holes[0]) if len(holes) else None

    def capacity(self, stream: int) -> int:
        chunks = self.chunks[stream]
        return chunks[-1].place + chunks[-1].capacity if chunks else 0

    def read(self, stream: int, chunks: Sequence[Chunk] | None = None) -> Records:
        """The records of a stream, or of some of its chunks, in the file's order.

        A thread's records end at a zeroed hole, since those after it would be paired out of turn.
        """
        kind = layout.RECORDS[stream]
        chunks = self.chunks[stream] if chunks is None else chunks
        raw = np.zeros(sum(chunk.capacity for chunk in chunks) * kind.itemsize, np.uint8)
        fields = raw.view(kind)
        ref, thread, place = (np.empty(len(fields), type) for type in (np.uint32, np.int32, np.int64))
        count, broken = 0, set()
        with self._source.open() as fd:
            for chunk in chunks:
                if chunk.thread in broken:
                    continue
                room = raw[count * kind.itemsize : (count + chunk.capacity) * kind.itemsize]
                got = os.preadv(fd, [room.data], chunk.offset) // kind.itemsize
                written = np.flatnonzero(fields["kind"][count : count + got])
                if (kept := self._before_hole(chunk, written, kind.itemsize)) is not None:
                    written = written[:kept]
                    broken.add(chunk.thread)
                    at = chunk.offset + (int(written[-1]) + 1 if kept else 0) * kind.itemsize
                    self.damage = (
                        self.damage or f"has zeros for records at byte {at:,}; later ones are left out"
                    )
                rows = slice(count, count + len(written))
                if len(written) and written[-1] >= len(written):
                    fields[rows] = fields[count + written]
                ref[rows] = (chunk.offset >> 3) + written * (kind.itemsize >> 3)
                thread[rows] = chunk.thread & 0x7FFFFFFF
                place[rows] = chunk.place + written
                count += len(written)
        return Records(fields[:count], ref[:count], thread[:count], place[:count])

    def _read_texts(self) -> dict[int, list[str]]:
        texts: dict[int, list[str]] = defaultdict(list)
        pieces: list[bytes] = []
        for kind, length, continues, text in self.read(layout.STREAM_TEXT).fields.tolist():
            pieces.append(text.ljust(length, b"\0")[:length])
            if not continues:
                texts[kind].append(b"".join(pieces).decode(errors="replace"))
                pieces = []
        return texts


def overlapping(chunks: list[Chunk], first: float, last: float) -> list[Chunk]:
    """A thread fills a chunk from when it was made until its next one was. Its first record began just before."""
    made_before: dict[int, int] = {}
    begun = []
    for chunk in chunks:
        if made_before.get(chunk.thread, 0) <= last:
            begun.append(chunk)
        made_before[chunk.thread] = chunk.ticks
    kept = []
    filled_at: dict[int, int] = {}
    for chunk in reversed(begun):
        if filled_at.get(chunk.thread, first) >= first:
            kept.append(chunk)
        filled_at[chunk.thread] = chunk.ticks
    return kept[::-1]
