"""Makes up the trace of a job too large to run here, as the probe would have written it. It says so itself.

Ranks on a periodic grid swap four halos by rendezvous at each step, and now and then sum a residual by recursive
doubling. Each host's wall clock is a little off. The ranks of `slow_ranks` compute for longer than the others.
"""

from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from ucxlab.trace.format.v2 import chunks, layout
from ucxlab.trace.format.vocabulary import Mark, Method, Op, OpFlag, Origin, Packet, Request, UctOp
from ucxlab.trace.record import manifest

STEPS, SUM_EVERY, HALO_BYTES, RANKS_ON_A_HOST = 8, 4, 128 << 10, 64
WORK_NS, SLOWER = 2_000_000, (2.0, 1.7, 1.5)
MARK = "any real program. This trace was generated"
# A tick is a nanosecond.
_BOOTED, _WALL_NS, _INIT_NS, _CALL_NS, _FLIGHT_NS, _COPY_NS = (
    10**12,
    16 * 10**17,
    3_000_000,
    500,
    1500,
    12_000,
)
_UNKNOWN = 2**64 - 1
_CALLS = [
    ("setup", "MPI_Init", "main", 12),
    ("ireceive", "MPI_Irecv", "swap_halos", 41),
    ("isend", "MPI_Isend", "swap_halos", 42),
    ("wait", "MPI_Waitall", "swap_halos", 44),
    ("collective", "MPI_Allreduce", "residual", 58),
    ("setup", "MPI_Finalize", "main", 30),
]
_INIT, _IRECV, _ISEND, _WAITALL, _ALLREDUCE, _FINALIZE = range(1, 7)


def slow_ranks(ranks: int) -> list[int]:
    """The slowest first."""
    return [ranks * 5 // 7, ranks // 7, ranks * 3 // 7]


class _Job:
    """The records of all ranks at once: a field is one value for all, or an array by rank."""

    def __init__(self, ranks: int) -> None:
        self.ranks, self.rank = ranks, np.arange(ranks)
        self.rows: dict[int, list[dict[str, Any]]] = defaultdict(list)
        self.now = np.full(ranks, _BOOTED + _INIT_NS)
        self._keys: dict[bytes, int] = {}
        self.add(layout.STREAM_WORKER, kind=1, id=1, request_bytes=272, tag_sender_mask=(1 << 40) - 1)
        where = {
            "device_address": 1,
            "address": self.rank + 1,
            "transport": b"dc_mlx5",
            "device": b"mlx5_0:1",
        }
        self.add(layout.STREAM_IFACE, kind=1, id=1, worker=1, start=_BOOTED, **where)
        self.call(_INIT, _BOOTED + 1, self.now)

    def add(self, stream: int, **fields: Any) -> int:
        self.rows[stream].append(fields)
        return len(self.rows[stream]) << 8 | stream + 1

    def call(self, function: int, start: Any, end: Any, **fields: Any) -> None:
        fields = {"nbytes": _UNKNOWN, "peer": -1, "tag": -1} | fields
        self.add(
            layout.STREAM_CALL,
            kind=1,
            function=function,
            site=function,
            start=start,
            end=end - start,
            **fields,
        )

    def endpoint(self, peer: np.ndarray) -> int:
        if (key := self._keys.get(peer.tobytes())) is None:
            key = self._keys[peer.tobytes()] = len(self._keys) + 1
            to = {"peer_device_address": 1, "peer_address": peer + 1}
            self.add(layout.STREAM_ENDPOINT, kind=1, iface=1, key=key, owner=key, start=_BOOTED + 2, **to)
            self.add(layout.STREAM_CONNECTION, kind=Mark.CONNECT, worker=1, value=key, start=_BOOTED + 1)
        return key

    def op(self, kind: int, start: Any, end: Any, **fields: Any) -> int:
        return self.add(layout.STREAM_OP, kind=kind, start=start, posted=300, end=end - start, **fields)

    def transfer(self, peer: np.ndarray, start: Any, cause: int, **fields: Any) -> None:
        fields = {"kind": UctOp.AM + 1, "nbytes": 32, "end": 100, "origin_kind": Origin.CAUSE} | fields
        self.add(
            layout.STREAM_TRANSFER,
            start=start,
            posted=100,
            iface=1,
            endpoint=self.endpoint(peer),
            origin=cause,
            **fields,
        )

    def arrival(self, start: Any, packet: int, **fields: Any) -> int:
        return self.add(
            layout.STREAM_ARRIVAL, kind=layout.ARRIVAL_PLAIN, iface=1, start=start, packet=packet, **fields
        )

    def swap_halos(self) -> None:
        width = 1 << (self.ranks.bit_length() - 1) // 2
        row, column = np.divmod(self.rank, width)
        sides = [row * width + (column + by) % width for by in (-1, 1)]
        sides += [(self.rank + by) % self.ranks for by in (-width, width)]
        waits = self.now + 8 * _CALL_NS
        # Each rank reads one halo after another, as soon as it is in MPI_Waitall and has the request to send.
        came = [
            np.maximum(waits + 50, waits[peer] + _FLIGHT_NS) + 10 * side for side, peer in enumerate(sides)
        ]
        read = [each + _COPY_NS for each in came]
        ends = []
        for side, peer in enumerate(sides):
            posted, sent = self.now + 2 * side * _CALL_NS, self.now + (2 * side + 1) * _CALL_NS
            back = side ^ 1
            acked = read[back][peer] + _FLIGHT_NS
            ours, theirs = side << 40 | self.rank << 20, back << 40 | peer << 20
            self.call(_IRECV, posted, posted + 400, communicator=1, peer=peer, tag=back)
            self.call(_ISEND, sent, sent + 400, communicator=1, peer=peer, tag=side, nbytes=HALO_BYTES)
            known = OpFlag.ON_WORKER | OpFlag.TAG_KNOWN
            self.op(
                Op.TAG_RECV,
                posted + 20,
                read[side] + 200,
                tag=theirs,
                nbytes=HALO_BYTES,
                object=1,
                flags=known,
            )
            send = self.op(
                Op.TAG_SEND, sent + 20, acked + 20, tag=ours, nbytes=HALO_BYTES, object=self.endpoint(peer)
            )
            self.transfer(peer, sent + 100, send, packet=Packet.RTS, label=ours, size=HALO_BYTES, id=side + 1)
            rts = self.arrival(came[side], Packet.RTS, label=theirs, size=HALO_BYTES, id=back + 1)
            get = {"kind": UctOp.GET + 1, "method": Method.ZCOPY, "nbytes": HALO_BYTES, "end": _COPY_NS - 200}
            self.transfer(peer, came[side] + 100, rts, **get)
            self.transfer(peer, read[side], rts, packet=Packet.ATS, id=back + 1)
            self.arrival(acked, Packet.ATS, id=side + 1)
            for start, made, done, handle, status in (
                (posted, Request.RECEIVE, Request.RECEIVED, 2 * side + 1, {"peer": peer, "tag": back}),
                (sent, Request.OTHER, Request.DONE, 2 * side + 2, {"peer": -1, "tag": -1}),
            ):
                request = {"handle": handle, "place": handle}
                self.add(
                    layout.STREAM_REQUEST, kind=made, start=start, nbytes=_UNKNOWN, peer=-1, tag=-1, **request
                )
                nbytes = HALO_BYTES if done == Request.RECEIVED else _UNKNOWN
                self.add(layout.STREAM_REQUEST, kind=done, start=waits, nbytes=nbytes, **request, **status)
            ends += [read[side], acked]
        self.now = np.max(ends, axis=0) + _CALL_NS
        self.call(_WAITALL, waits, self.now)

    def sum(self) -> None:
        start = now = self.now + _CALL_NS
        for bit in range(self.ranks.bit_length() - 1):
            peer = self.rank ^ 1 << bit
            ours, theirs = (
                np.uint64(0xFFFFF4 << 40) | (each << 20).astype(np.uint64) for each in (self.rank, peer)
            )
            came = np.maximum(now + 900, now[peer] + 500 + _FLIGHT_NS)
            packet = self.arrival(came, Packet.EAGER_ONLY, label=theirs, size=8)
            flags = OpFlag.ON_WORKER | OpFlag.TAG_KNOWN | OpFlag.DELIVERED
            self.op(
                Op.TAG_RECV, now + 20, came + 50, tag=theirs, nbytes=8, object=1, flags=flags, link=packet
            )
            key = self.endpoint(peer)
            self.op(
                Op.TAG_SEND,
                now + 500,
                now + 800,
                tag=ours,
                nbytes=8,
                object=key,
                link=key,
                flags=OpFlag.FOLDED,
            )
            now = came + 100
        self.now = now
        self.call(_ALLREDUCE, start, now, communicator=1, nbytes=8)

    def slots(self, stream: int) -> np.ndarray:
        """By rank and serial."""
        slots = np.zeros((self.ranks, len(self.rows[stream])), chunks.slot_of(stream))
        slots["ref"] = (np.arange(slots.shape[1]) + 1) << 8 | stream + 1
        slots["thread"] = 1000 + self.rank[:, None]
        for serial, fields in enumerate(self.rows[stream]):
            record = slots["record"][:, serial]
            for name, value in fields.items():
                (record if name in record.dtype.names else record["wire"])[name] = value
        return slots


def _texts(rank: int, ranks: int) -> np.ndarray:
    notes = [
        (layout.TEXT_COMMAND, "python\0stencil.py\0"),
        (layout.TEXT_UNOBSERVED, MARK),
        (layout.TEXT_LIBRARY, "1.22.0\t/usr/lib/libucp.so.0"),
        (layout.TEXT_ENVIRONMENT, f"OMPI_COMM_WORLD_RANK={rank}"),
        (layout.TEXT_ENVIRONMENT, f"OMPI_COMM_WORLD_SIZE={ranks}"),
        (layout.TEXT_ENVIRONMENT, f"OMPI_COMM_WORLD_LOCAL_RANK={rank % RANKS_ON_A_HOST}"),
        (layout.TEXT_CONFIG, "UCX_TLS=dc_x\nUCX_NET_DEVICES=mlx5_0:1\nUCX_RNDV_THRESH=auto\n"),
        (layout.TEXT_COMMUNICATOR, f"1\t1\t1\topen_mpi\t{rank}\tMPI_COMM_WORLD\t0:1:{ranks} \t"),
    ]
    for number, (kind, name, function, line) in enumerate(_CALLS, 1):
        notes.append((layout.TEXT_FUNCTION, f"{number}\t{kind}\t{name}"))
        notes.append((layout.TEXT_SITE, f"{number}\tpython\t{line}\t{function}\tstencil.py"))
    pieces = [
        (kind, len(text[at : at + 61]), at + 61 < len(text), text[at : at + 61])
        for kind, text in notes
        for at in range(0, len(text), 61)
    ]
    return np.array(
        [(serial << 8 | 1, 0, 0, piece) for serial, piece in enumerate(pieces, 1)],
        chunks.slot_of(layout.STREAM_TEXT),
    )


def _page(stream: int, slots: np.ndarray, offset: int) -> bytes:
    header = np.zeros((), layout.CHUNK_HEADER)
    length = -(-(header.nbytes + slots.nbytes) // layout.PAGE_BYTES) * layout.PAGE_BYTES
    header["length"], header["stream"], header["slot_bytes"] = length, stream, slots.itemsize
    header["type"] = layout.CHUNK_CELLS if stream in layout.CELL_STREAMS else layout.CHUNK_EVENTS
    header["check"] = chunks.sum_of(offset, header.tobytes()[:16])
    unwritten = bytes([stream + 1]).ljust(slots.itemsize, b"\0") * (layout.PAGE_BYTES // slots.itemsize + 1)
    return (header.tobytes() + slots.tobytes() + unwritten)[:length]


def generate(folder: Path, ranks: int, seed: int = 0) -> None:
    """`ranks` is a power of two, from 16 up."""
    random, job = np.random.default_rng(seed), _Job(ranks)
    work = np.full(ranks, float(WORK_NS))
    work[slow_ranks(ranks)] *= SLOWER
    for step in range(1, STEPS + 1):
        job.now = job.now + (work * random.normal(1, 0.01, ranks)).astype(int)
        job.swap_halos()
        if step % SUM_EVERY == 0:
            job.sum()
    end = int(job.now.max()) + 100_000
    job.call(_FINALIZE, job.now + _CALL_NS, end)
    halos, sums = 4 * STEPS, STEPS // SUM_EVERY * (ranks.bit_length() - 1)
    cells = np.zeros((6, 3), layout.CELL)
    cells[UctOp.AM, Method.SHORT] = 2 * halos + sums, 64 * halos + 16 * sums, 0
    cells[UctOp.GET, Method.ZCOPY] = halos, halos * HALO_BYTES, 0
    job.add(layout.STREAM_TALLY, kind=1, transport=b"dc_mlx5", device=b"mlx5_0:1", cells=cells)

    streams = {stream: job.slots(stream) for stream in job.rows}
    off_ns = random.integers(0, 200_000, ranks)
    prefix = manifest.claim(folder, manifest.new_run())
    for rank in range(ranks):
        header, body, host = np.zeros((), layout.FILE_HEADER), b"", rank // RANKS_ON_A_HOST
        own = {layout.STREAM_TEXT: _texts(rank, ranks)} | {
            stream: each[rank] for stream, each in streams.items()
        }
        for stream, slots in own.items():
            body += _page(stream, slots, layout.PAGE_BYTES + len(body))
            header["serials"][stream] = len(slots)
        for name, value in {
            "magic": b"UCXTRACE",
            "version": layout.FORMAT_VERSION,
            "level": layout.LEVEL_EVENTS,
            "flags": layout.FILE_CLOSED,
            "pid": 1000 + rank,
            "length": layout.PAGE_BYTES + len(body),
            "wall_ns": _WALL_NS + off_ns[host],
            "start": (_BOOTED, _BOOTED),
            "end": (end + 1, end + 1),
            "host": f"generated{host:03}",
            "boot": str(host),
        }.items():
            header[name] = value
        path = folder / f"{prefix}r{rank}.0{manifest.SUFFIX}"
        path.write_bytes(header.tobytes().ljust(layout.PAGE_BYTES, b"\0") + body)
