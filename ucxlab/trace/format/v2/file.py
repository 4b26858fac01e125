"""One process's trace file. Nothing in it is trusted: every length is checked against the file's own."""

import os
import time
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from ucxlab.errors import Error
from ucxlab.trace.format.source import Source
from ucxlab.trace.format.v2 import chunks, layout
from ucxlab.trace.format.v2.records import Records, text_of

FOREVER = 2**64 - 1
NO_BLOCKS = np.zeros((0, layout.BLOCK_BYTES), np.uint8)
# A process on another host counts as running if its file changed this recently.
_RECENT_NS = 60 * 10**9
# A running flight recorder with no more blocks than this may overwrite them all before its events are asked for.
_FEW_BLOCKS = 512
_MOST_SERIALS = 1 << 48


class File:
    """`blocks` lists those that were kept, in order of writing. Times are ticks."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.damage: str | None = None
        self.has_holes = False  # whether events are missing from among the others
        self.horizon = FOREVER  # events that began later were still being written when it was opened
        self._rings: dict[int, np.ndarray] = {}
        self._unflushed = NO_BLOCKS
        self._copies: np.ndarray | None = None
        self._source = Source(path)
        with self._source.open() as fd:
            self.header = self._read_header(fd)
            self.running = not self.header["flags"] & layout.FILE_CLOSED and self._is_running()
            self._index(fd)
            if self.running and len(self._open_block):
                self._freeze(fd)
            self._list_blocks()
            if self.running and self.header["first_block"] and len(self.blocks) <= _FEW_BLOCKS:
                self._copies = chunks.read_blocks(fd, self.blocks)
            self.texts = self._read_texts(fd)
        clocks = self.blocks["clock"]
        spaced = clocks[_firsts(clocks["ns"] // 10**8)]
        self.clock_pairs = [self.header["end"].item(), *spaced.tolist()]

    def note(self, damage: str) -> None:
        self.damage = self.damage or damage

    def _read_header(self, fd: int) -> np.void:
        raw = os.pread(fd, layout.FILE_HEADER.itemsize, 0)
        if len(raw) < layout.FILE_HEADER.itemsize:
            raise Error(f"{self.path} is cut off inside its header. Copy it again.")
        header = np.frombuffer(raw, layout.FILE_HEADER)[0]
        times = (header["wall_ns"], *header["start"].item(), *header["end"].item())
        known = layout.LEVEL_COUNTS <= header["level"] <= layout.LEVEL_EVENTS
        if not known or int(max(times)) >> 63 or header["serials"].max() > _MOST_SERIALS:
            raise Error(f"{self.path} has a damaged header.")
        without_sum = header.copy()
        without_sum["sum"] = 0
        if header["sum"] and header["sum"] != chunks.sum_of(0, without_sum.tobytes()):
            self.note("has a damaged header, so its times and names may be wrong")
        if header["flags"] & layout.FILE_FAULTED:
            self.note("lost a page while its process ran")
            self.has_holes = True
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
            self.note(f"is cut off after {size:,} of {written:,} bytes")
        # Past `written` lies a chunk that was still being made.
        self._chunks = found = chunks.find(fd, min(size, written))
        ends = np.append(np.uint64(layout.PAGE_BYTES), found["offset"] + found["length"])
        if len(gaps := np.flatnonzero(ends != np.append(found["offset"], self.header["length"]))):
            self._lose(int(ends[gaps[0]]))
        self._size = size
        self._pages: dict[int, list[chunks.Page]] = defaultdict(list)
        for page in chunks.pages_among(found):
            self._pages[page.stream].append(page)
        self._open_block = found[found["type"] == layout.CHUNK_OPEN_BLOCK][:1]
        if not self.running:
            self._read_open_block(fd)

    def _lose(self, offset: int) -> None:
        self.has_holes = True
        # A running process writes while we read, and NFS shows its pages in any order.
        if not self.running:
            self.note(f"is damaged at byte {offset:,}; later events are left out")

    def _read_open_block(self, fd: int) -> None:
        if not len(self._open_block):
            self._unflushed = NO_BLOCKS
            return
        self._unflushed = chunks.read_blocks(fd, self._open_block)
        numbers = self._unflushed[:, : layout.CHUNK_HEADER.itemsize].view(layout.CHUNK_HEADER)["number"][:, 0]
        whole = chunks.check_blocks(self._unflushed, numbers)
        # With the last block's number, it has been written out and was about to be emptied.
        written = int(self.header["blocks"])
        for number in [] if self.running else numbers.tolist():
            if number != written - 1 and (number != written or not whole[0]):
                self._lose(int(self._open_block["offset"][0]))

    def _freeze(self, fd: int) -> None:
        """Events move from the rings to the open block and on to the others. Read in that order, none is missed."""
        streams = layout.RECORDS.keys() - layout.CELL_STREAMS
        starts = (
            slots["start"][slots["kind"] != 0]
            for slots in (self._slots(fd, each)["record"] for each in streams)
        )
        self.horizon = int(max(self.header["end"]["ticks"], *(each.max(initial=0) for each in starts)))
        self.header = self._read_header(fd)
        self._index(fd)
        for stream in streams:
            before, slots, after = (self._slots(fd, stream) for _ in range(3))
            if len(before) == len(slots) == len(after):
                # A slot that was used again meanwhile may be torn, and its record is in a block by now.
                slots["record"]["kind"][(before["ref"] != after["ref"]) | (before["record"]["kind"] == 0)] = 0
                self._rings[stream] = slots
        self._read_open_block(fd)
        self.header = self._read_header(fd)
        self.has_holes = False
        self._index(fd)

    def _list_blocks(self) -> None:
        first, end = int(self.header["first_block"]), int(self.header["blocks"])
        found = self._chunks[self._chunks["type"] == layout.CHUNK_BLOCK]
        found = found[(found["number"] >= first) & (found["number"] < end)]
        self.blocks = found[_firsts(found["number"])]
        self.kept_from = int(self.header["kept_from"])  # no event that ended later was overwritten
        if len(self.blocks) != end - first:
            numbers = set(self.blocks["number"].tolist())
            self._lose_block(next((n for n in range(end - 1, first, -1) if n not in numbers), first))

    def _lose_block(self, number: int) -> None:
        """A flight recorder's window then begins after it."""
        wraps = self.header["first_block"] or (self.running and self.header["flags"] & layout.FILE_KEEPS_LAST)
        if not self.running:
            self.note(
                f"is damaged in block {number:,}; {'earlier' if wraps else 'later'} events are left out"
            )
        if not wraps:
            self.has_holes = True
            return
        later = self.blocks["clock"]["ticks"][self.blocks["number"] >= number]
        self.kept_from = max(self.kept_from, int(later[0]) if len(later) else FOREVER)

    def load(self, first: float = 0, last: float = FOREVER) -> np.ndarray:
        """The bytes of the blocks that may hold events which began from `first` to `last`."""
        if not len(self.blocks):
            return self._unflushed
        chosen = (self.blocks["first"] <= last) & (self.blocks["last"] >= first)
        raw = self._load(chosen)
        # Only all the blocks can tell which events precede a hole.
        return self._load(np.ones_like(chosen)) if self.has_holes and not chosen.all() else raw

    def _load(self, chosen: np.ndarray) -> np.ndarray:
        blocks = self.blocks[chosen]
        raw = np.empty((len(blocks) + len(self._unflushed), layout.BLOCK_BYTES), np.uint8)
        if self._copies is None:
            with self._source.open() as fd:
                chunks.read_blocks(fd, blocks, raw)
        else:
            raw[: len(blocks)] = self._copies[chosen]
        whole = chunks.check_blocks(raw[: len(blocks)], blocks["number"])
        raw[len(blocks) :] = self._unflushed
        if not whole.all():
            self._lose_block(int(blocks["number"][~whole][-1]))
        return raw

    def _slots(self, fd: int, stream: int) -> np.ndarray:
        pieces = []
        for page in self._pages.get(stream, ()):
            if (slots := chunks.read_page(fd, page, self._size)) is None:
                self._lose(page.offset)
            else:
                pieces.append(slots)
        if len(pieces) < 2:
            return pieces[0] if pieces else np.zeros(0, chunks.slot_of(stream))
        # As bytes, since numpy is slow to find that structs are alike.
        return np.concatenate([piece.view(np.uint8) for piece in pieces]).view(chunks.slot_of(stream))

    def rings(self) -> dict[int, np.ndarray]:
        """The slots of every stream of events."""
        with self._source.open() as fd:
            return {
                stream: self._rings[stream] if stream in self._rings else self._slots(fd, stream)
                for stream in layout.RECORDS.keys() - layout.CELL_STREAMS
            }

    def read(self, stream: int) -> Records:
        """The records in a stream's pages: all its cells, or its open events and the newest finished ones."""
        return self.read_all([stream])[stream]

    def read_all(self, streams: Iterable[int]) -> dict[int, Records]:
        with self._source.open() as fd:
            return {stream: self._records(fd, stream) for stream in streams}

    def _records(self, fd: int, stream: int) -> Records:
        slots = self._rings[stream] if stream in self._rings else self._slots(fd, stream)
        return chunks.records_in(stream, slots, NO_BLOCKS)[0]

    def most_events(self) -> int:
        """At least as many as its blocks and pages hold."""
        pages = (page for stream in self._pages.keys() - layout.CELL_STREAMS for page in self._pages[stream])
        slots = sum(page.length // max(page.slot_bytes, 1) for page in pages)
        return slots + sum(self.blocks["records"].tolist())

    def _read_texts(self, fd: int) -> dict[int, list[str]]:
        texts: dict[int, list[str]] = defaultdict(list)
        pieces: list[bytes] = []
        columns = self._records(fd, layout.STREAM_TEXT).fields.values()
        for kind, length, continues, text in zip(*(each.tolist() for each in columns), strict=True):
            pieces.append(text.ljust(length, b"\0")[:length])
            if not continues:
                texts[kind].append(b"".join(pieces).decode(errors="replace"))
                pieces = []
        return texts


def _firsts(values: np.ndarray) -> np.ndarray | slice:
    """Where each distinct one first stands, in order of value."""
    return np.unique(values, return_index=True)[1] if len(values) > 1 else slice(None)
