"""One process's trace file. Nothing in it is trusted: every length is checked against the file's own."""

import contextlib
import functools
import os
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ucxlab.errors import Error
from ucxlab.trace.format import layout
from ucxlab.trace.format.layout import C
from ucxlab.trace.record import options

_STRUCTS = {
    getattr(C, f"STREAM_{name.upper()}"): f"{name}_record"
    for name in (
        "text",
        "tally",
        "worker",
        "iface",
        "endpoint",
        "op",
        "transfer",
        "arrival",
        "registration",
        "mark",
    )
}
_CHUNK = layout.dtype("chunk_header")
# A process on another host counts as running if its file changed this recently.
_RECENT_NS = 60 * 10**9


class Unwritten(Exception):
    """The process was stopped before it wrote its header, so it had recorded nothing."""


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


class ProcessFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.damage: str | None = None
        self.chunks: dict[int, list[Chunk]] = defaultdict(list)
        self._inode: int | None = None
        with self._open() as fd:
            self.header = self._read_header(fd)
            self.running = not self.header["flags"] & C.FILE_CLOSED and self._is_running()
            self.clock_pairs = [self.header["start"].item(), self.header["end"].item()]
            self._index(fd)
        self.texts = self._read_texts()

    @contextlib.contextmanager
    def _open(self) -> Iterator[int]:
        try:
            fd = os.open(self.path, os.O_RDONLY | os.O_NONBLOCK)
            try:
                inode = os.fstat(fd).st_ino
                if self._inode not in (None, inode):
                    raise Error(f"{self.path} was replaced after the trace was opened. Load it again.")
                self._inode = inode
                yield fd
            finally:
                os.close(fd)
        except OSError as error:
            raise Error(f"Cannot read {self.path}: {error.strerror}.") from None

    def _read_header(self, fd: int) -> np.void:
        kind = layout.dtype("file_header")
        raw = os.pread(fd, kind.itemsize, 0)
        if not any(raw[:8]) and os.fstat(fd).st_size <= C.BLOCK_BYTES:
            raise Unwritten
        if raw[:8] != b"UCXTRACE":
            raise Error(f"{self.path} is not a ucxlab trace file.")
        if len(raw) < kind.itemsize:
            raise Error(f"{self.path} is cut off inside its header. Copy it again.")
        header = np.frombuffer(raw, kind)[0]
        if header["version"] != C.FORMAT_VERSION:
            raise Error(
                f"{self.path} has trace format {header['version']}, and this ucxlab reads format "
                f"{C.FORMAT_VERSION}. Upgrade ucxlab."
            )
        times = (header["wall_ns"], *header["start"].item(), *header["end"].item())
        if header["level"] not in (C.LEVEL_COUNTS, C.LEVEL_EVENTS) or int(max(times)) >> 63:
            raise Error(f"{self.path} has a damaged header.")
        return header

    def _index(self, fd: int) -> None:
        size, written = os.fstat(fd).st_size, int(self.header["length"])
        if size < written:
            self.damage = f"is cut off after {size:,} of {written:,} bytes"
        offset = C.BLOCK_BYTES
        while len(raw := os.pread(fd, _CHUNK.itemsize, offset)) == _CHUNK.itemsize:
            check, stream, length, thread, clock = np.frombuffer(raw, _CHUNK)[0].item()
            whole = length >= C.BLOCK_BYTES and length % C.BLOCK_BYTES == 0
            if (
                check != C.CHUNK_MAGIC ^ (offset >> 3) ^ stream ^ length
                or stream not in _STRUCTS
                or not whole
            ):
                # Past `written` lies a chunk that was still being made.
                if offset < written:
                    self.damage = self.damage or f"is damaged at byte {offset:,}; what follows is left out"
                return
            first = offset + _CHUNK.itemsize
            capacity = max(0, min(offset + length, size) - first) // layout.dtype(_STRUCTS[stream]).itemsize
            self.chunks[stream].append(Chunk(first, capacity, thread, clock[0], self.capacity(stream)))
            self.clock_pairs.append(clock)
            offset += length

    def capacity(self, stream: int) -> int:
        chunks = self.chunks[stream]
        return chunks[-1].place + chunks[-1].capacity if chunks else 0

    def read(self, stream: int, chunks: Sequence[Chunk] | None = None) -> Records:
        """The records of a stream, or of some of its chunks, in the file's order."""
        kind = layout.dtype(_STRUCTS[stream])
        chunks = self.chunks[stream] if chunks is None else chunks
        raw = np.zeros(sum(chunk.capacity for chunk in chunks) * kind.itemsize, np.uint8)
        fields = raw.view(kind)
        ref, thread, place = (np.empty(len(fields), type) for type in (np.uint32, np.int32, np.int64))
        count = 0
        with self._open() as fd:
            for chunk in chunks:
                room = raw[count * kind.itemsize : (count + chunk.capacity) * kind.itemsize]
                got = os.preadv(fd, [room.data], chunk.offset) // kind.itemsize
                written = np.flatnonzero(fields["kind"][count : count + got])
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
        for kind, length, continues, text in self.read(C.STREAM_TEXT).fields.tolist():
            pieces.append(text.ljust(length, b"\0")[:length])
            if not continues:
                texts[kind].append(b"".join(pieces).decode(errors="replace"))
                pieces = []
        return texts

    @functools.cached_property
    def environment(self) -> dict[str, str]:
        return dict(line.partition("=")[::2] for line in self.texts[C.TEXT_ENVIRONMENT])

    @property
    def rank(self) -> int | None:
        return options.rank_in(self.environment)

    def _is_running(self) -> bool:
        here = Path("/proc/sys/kernel/random/boot_id").read_text().strip(), os.readlink("/proc/self/ns/pid")
        if here != (text_of(self.header["boot"]), text_of(self.header["pid_namespace"])):
            return abs(time.time_ns() - self._last_wall_ns()) < _RECENT_NS
        try:
            status = Path(f"/proc/{self.header['pid']}/stat").read_bytes().rpartition(b")")[2].split()
        except OSError:
            return False
        return status[0] not in b"ZX" and int(status[19]) == self.header["born"]

    def _last_wall_ns(self) -> int:
        """Unlike the file's own time, this survives copying."""
        return int(self.header["wall_ns"]) + int(self.header["end"]["ns"]) - int(self.header["start"]["ns"])


def overlapping(chunks: list[Chunk], first: float, last: float) -> list[Chunk]:
    """A thread fills a chunk from when it was made until its next one was."""
    kept = []
    filled_at: dict[int, int] = {}
    for chunk in reversed(chunks):
        if chunk.ticks <= last and filled_at.get(chunk.thread, first) >= first:
            kept.append(chunk)
        filled_at[chunk.thread] = chunk.ticks
    return kept[::-1]
