"""Writes a trace for ui.perfetto.dev: a slice per event, and an arrow from each send to its receive."""

import heapq
import itertools
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from ucxlab.analysis.coverage import Coverage, coverage
from ucxlab.analysis.sites import name_sites
from ucxlab.errors import Error
from ucxlab.formats import protobuf as pb
from ucxlab.formats.nesting import nested_threads
from ucxlab.trace.frames import TraceFrames

# Field numbers and constants of Perfetto's published schema, a line for each of its messages.
_PACKET = 1
_TIMESTAMP, _SEQUENCE, _EVENT, _INTERNED, _FLAGS, _TRACK = 8, 10, 11, 12, 13, 60
_ANNOTATION, _TYPE, _ON_TRACK, _CATEGORY, _NAME, _COUNT, _FLOW, _FLOW_END = 4, 9, 11, 22, 23, 30, 47, 48
_UUID, _TRACK_NAME, _PROCESS, _PARENT, _COUNTER = 1, 2, 3, 5, 8
_PID, _COMMAND, _PROCESS_NAME = 1, 2, 6
_KEY_ID, _SIGNED, _STRING, _HEXADECIMAL = 1, 4, 6, 7
_KEYS, _ID, _KEY = 3, 1, 2
_BEGIN, _END, _INSTANT, _SAMPLE = 1, 2, 3, 4
_STATE_CLEARED, _NEEDS_STATE = 1, 2

_CHUNK_ROWS = 1 << 16
_NEVER = np.iinfo(np.int64).max


class _Layer(NamedTuple):
    """How one frame is drawn. In `track` and `name`, a word that is a column stands for its value."""

    track: tuple[str, ...]
    name: tuple[str, ...]
    details: tuple[str, ...]


# Of slices that begin together on one track, the one that is written first is the outer.
_LAYERS = {
    "regions": _Layer(("regions",), ("name",), ("thread",)),
    "calls": _Layer(
        ("calls",), ("name",), ("call_id", "where", "nbytes", "peer_rank", "tag", "count", "thread")
    ),
    "ops": _Layer(
        ("operations",),
        ("op",),
        (
            "op_id",
            "nbytes",
            "tag",
            "peer",
            "protocol",
            "transport",
            "memory_type",
            "thread",
            "status",
            "call_id",
            "where",
        ),
    ),
    "control": _Layer(("control",), ("call",), ("nbytes", "peer", "memory_type", "thread", "status")),
    "transfers": _Layer(
        ("transport", "device"), ("op", "method"), ("op_id", "nbytes", "kind", "peer", "status")
    ),
    "segments": _Layer(("rkey_ptr",), ("segment",), ("op_id", "nbytes", "offset")),
    "registrations": _Layer(("registrations",), ("register", "domain"), ("op_id", "nbytes", "status")),
    "gaps": _Layer(("progress gaps",), ("gap",), ("worker", "armed")),
}
_DETAILS = list(dict.fromkeys(name for layer in _LAYERS.values() for name in layer.details))


def write(trace: TraceFrames, file: BinaryIO) -> None:
    """A large trace is written span by span. A message whose ends began in two spans has no arrow."""
    starts = [
        rows["start_ns"].min() for name in _LAYERS for rows in trace.batches(name, ["start_ns"]) if len(rows)
    ]
    if not starts:
        raise Error(
            "The trace has no events to put on a timeline. Record it at level `events` and with room for "
            "them, or export its counts to parquet or csv."
        )
    earliest, flows = int(min(starts)), 0
    writer = _Writer(file, trace.processes, shift_ns=max(0, -earliest))
    writer.account(coverage(trace), earliest)
    for messages, *batch in zip(
        trace.batches("messages", ["send_op", "recv_op"]), *map(trace.batches, _LAYERS), strict=True
    ):
        frames = dict(zip(_LAYERS, batch, strict=True))
        frames["ops"] = _with_flows(frames["ops"], messages, flows)
        flows += len(messages)
        _write_layers(trace, writer, frames)
    for unexpected in trace.batches("unexpected"):
        writer.queues(unexpected)


def _write_layers(trace: TraceFrames, writer: "_Writer", frames: dict[str, pd.DataFrame]) -> None:
    for name in ("calls", "ops"):
        frames[name]["where"] = name_sites(frames[name]["site"], trace.sites).astype("category")
    threads = nested_threads(frames)
    for name, frame in frames.items():
        if name in threads and (nests := threads[name].notna()).any():
            writer.nested(name, frame[nests], threads[name][nests])
            frame = frame[~nests]
        writer.slices(name, frame)


def _with_flows(ops: pd.DataFrame, messages: pd.DataFrame, before: int) -> pd.DataFrame:
    """Number the arrows at both ends."""
    ids = pd.Index(ops["op_id"])
    sends, receives = ids.get_indexer(messages["send_op"]), ids.get_indexer(messages["recv_op"])
    whole = (sends >= 0) & (receives >= 0) & ops["end_ns"].notna().to_numpy()[receives]
    flows = np.zeros((2, len(ops)), np.int64)
    flows[0, sends[whole]] = flows[1, receives[whole]] = np.flatnonzero(whole) + before + 1
    leaving, landing = (pd.arrays.IntegerArray(each, each == 0) for each in flows)
    return ops.assign(leaving=leaving, landing=landing)


class _Writer:
    def __init__(self, file: BinaryIO, processes: pd.DataFrame, shift_ns: int) -> None:
        self._file, self._shift_ns = file, shift_ns
        self._next_track = int(processes["process"].max()) + 2
        self._threads: dict[int, int] = {}
        self._queues: dict[int, int] = {}
        keys = pb.message(_KEYS, pb.integer(_ID, np.arange(len(_DETAILS)) + 1), pb.text(_KEY, _DETAILS))
        all_keys = pa.array([pb.contents(keys).to_pybytes()], keys.type)
        self._put(_packet(pb.message(_INTERNED, all_keys), flags=_STATE_CLEARED))
        # Perfetto takes two processes with one pid for the same, as may happen across hosts.
        distinct = processes["pid"].notna().all() and processes["pid"].is_unique
        titles = [
            f"process {process}" + ("" if pd.isna(rank) else f", rank {rank}") + f" on {host}"
            for process, rank, host in processes[["process", "rank", "host"]].to_numpy(object)
        ]
        process = pb.message(
            _PROCESS,
            pb.integer(_PID, processes["pid"] if distinct else processes["process"] + 1),
            pb.text(_COMMAND, processes["command"]),
            pb.text(_PROCESS_NAME, titles),
        )
        uuid = pb.integer(_UUID, processes["process"] + 1)
        self._put(_packet(pb.message(_TRACK, uuid, process)))

    def account(self, seen: Coverage, time_ns: int) -> None:
        """A track of its own, named by the headline, with a mark for each blind spot."""
        uuid, self._next_track = self._next_track, self._next_track + 1
        self._put(_packet(pb.message(_TRACK, pb.integer(_UUID, uuid), pb.text(_TRACK_NAME, seen.headline))))
        lines = [seen.headline, *seen.details]
        fields = [pb.integer(_ON_TRACK, uuid), pb.text(_CATEGORY, "coverage"), pb.text(_NAME, lines)]
        self._put(self._event(_INSTANT, np.full(len(lines), time_ns), fields))

    def nested(self, category: str, frame: pd.DataFrame, thread: pd.Series) -> None:
        """On their threads' tracks, which all categories share."""
        keys = frame["process"].to_numpy(np.int64) << 32 | thread.to_numpy(np.int64)
        distinct, which = np.unique(keys, return_inverse=True)
        if new := [key for key in distinct.tolist() if key not in self._threads]:
            names = [f"thread {key & 0xFFFFFFFF}" for key in new]
            self._threads.update(zip(new, self._tracks(pd.Series(np.array(new) >> 32), names), strict=True))
        order = np.argsort(frame["start_ns"].to_numpy(np.int64), kind="stable")
        uuids = np.array([self._threads[key] for key in distinct.tolist()])[which]
        self._pairs(category, frame, order, uuids[order])

    def slices(self, category: str, frame: pd.DataFrame) -> None:
        if frame.empty:
            return
        layer = _LAYERS[category]
        key = ["process", *(word for word in layer.track if word in frame)]
        group = frame.groupby(key, observed=True, dropna=False).ngroup().to_numpy()
        starts, ends = _bounds(frame)
        # Perfetto keeps the file's order among events of one instant, so a lane is written in its own.
        order = np.lexsort((starts, group))
        lanes = np.fromiter(_lanes(group[order], starts[order], ends[order]), np.int64, len(frame))
        _, first = np.unique(lanes, return_index=True)
        owners = frame.iloc[order[first]]
        self._pairs(
            category, frame, order, self._tracks(owners["process"], _label(owners, layer.track))[lanes]
        )

    def _pairs(self, category: str, frame: pd.DataFrame, order: np.ndarray, uuids: np.ndarray) -> None:
        """A beginning and an end for each row, in that order."""
        layer, (starts, ends) = _LAYERS[category], _bounds(frame)
        for at in range(0, len(frame), _CHUNK_ROWS):
            chunk = slice(at, at + _CHUNK_ROWS)
            rows, track = frame.iloc[order[chunk]], pb.integer(_ON_TRACK, uuids[chunk])
            begin = [track, pb.text(_CATEGORY, category), pb.text(_NAME, _label(rows, layer.name))]
            begin += [_annotation(name, rows[name]) for name in layer.details]
            landing = []
            if "leaving" in rows:
                begin.append(pb.fixed64(_FLOW, rows["leaving"]))
                landing.append(self._landing(rows, track))
            began = self._event(_BEGIN, starts[order[chunk]], begin)
            self._put(pb.join(began, *landing, self._event(_END, ends[order[chunk]], [track])))

    def _landing(self, ops: pd.DataFrame, track: pa.Array) -> pa.Array:
        """A mark at the end of a receive, for its arrow.

        Perfetto points an arrow at whichever slice began later, and a receive often begins before its send.
        """
        times = ops["end_ns"].where(ops["landing"].notna()).to_numpy(np.int64, na_value=_NEVER)
        fields = [
            pb.text(_CATEGORY, "messages"),
            pb.text(_NAME, "received"),
            _annotation("op_id", ops["op_id"]),
        ]
        return self._event(_INSTANT, times, [track, *fields, pb.fixed64(_FLOW_END, ops["landing"])])

    def queues(self, unexpected: pd.DataFrame) -> None:
        if unexpected.empty:
            return
        workers = unexpected.drop_duplicates("worker")
        if len(new := workers[~workers["worker"].isin(self._queues)]):
            names = [f"unexpected messages, worker {worker}" for worker in new["worker"]]
            tracks = self._tracks(new["process"], names, pb.text(_COUNTER, ""))
            self._queues.update(zip(new["worker"], tracks, strict=True))
        uuids = np.array([self._queues[worker] for worker in workers["worker"]])
        for at in range(0, len(unexpected), _CHUNK_ROWS):
            rows = unexpected.iloc[at : at + _CHUNK_ROWS]
            track = uuids[pd.Index(workers["worker"]).get_indexer(rows["worker"])]
            fields = [pb.integer(_ON_TRACK, track), pb.integer(_COUNT, rows["depth"])]
            self._put(self._event(_SAMPLE, rows["time_ns"].to_numpy(np.int64), fields))

    def _tracks(self, process: pd.Series, names: object, *more: pa.Array) -> np.ndarray:
        uuids = np.arange(len(process)) + self._next_track
        self._next_track += len(process)
        fields = [pb.integer(_UUID, uuids), pb.integer(_PARENT, process + 1), pb.text(_TRACK_NAME, names)]
        self._put(_packet(pb.message(_TRACK, *fields, *more)))
        return uuids

    def _event(self, kind: int, times: np.ndarray, fields: list[pa.Array]) -> pa.Array:
        happened = times != _NEVER
        timestamp = pb.integer(_TIMESTAMP, np.where(happened, times, 0) + self._shift_ns)
        return _packet(timestamp, pb.message(_EVENT, pb.integer(_TYPE, kind), *fields), where=happened)

    def _put(self, packets: pa.Array) -> None:
        self._file.write(pb.contents(packets))


def _bounds(frame: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    starts = frame["start_ns"].to_numpy(np.int64)
    return starts, np.maximum(starts, frame["end_ns"].to_numpy(np.int64, na_value=_NEVER))


def _packet(*fields: pa.Array, flags: int = _NEEDS_STATE, where: np.ndarray | None = None) -> pa.Array:
    return pb.message(_PACKET, pb.integer(_SEQUENCE, 1), pb.integer(_FLAGS, flags), *fields, where=where)


def _annotation(name: str, values: pd.Series) -> pa.Array:
    key = pb.integer(_KEY_ID, _DETAILS.index(name) + 1)
    if isinstance(values.dtype, pd.CategoricalDtype):
        labels = pb.message(_ANNOTATION, key, pb.text(_STRING, ["", *values.cat.categories]))
        codes = values.cat.codes.to_numpy(np.int64)
        return labels.take(pa.array(codes + 1, mask=codes < 0))
    value = pb.integer(_HEXADECIMAL if values.dtype.kind == "u" else _SIGNED, values)
    return pb.message(_ANNOTATION, key, value, where=values.notna())


def _label(frame: pd.DataFrame, words: tuple[str, ...]) -> pa.Array:
    columns = [word for word in words if word in frame]
    if not columns:
        return pa.array([" ".join(words)])
    kind = frame.groupby(columns, observed=True, dropna=False, sort=False).ngroup().to_numpy()
    examples = frame[columns].iloc[np.unique(kind, return_index=True)[1]].to_dict("records")
    labels = [
        " ".join(str(part) for word in words if pd.notna(part := row.get(word, word))) for row in examples
    ]
    return pa.array(labels).take(kind)


def _lanes(groups: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> Iterator[int]:
    """Slices on one track must nest, so each takes its group's first lane that is free.

    Perfetto shows lanes with the same name as one track.
    """
    fresh = itertools.count()
    current = None
    busy: list[tuple[int, int]] = []
    free: list[int] = []
    for group, start, end in zip(groups.data, starts.data, ends.data, strict=True):
        if group != current:
            current, busy, free = group, [], []
        while busy and busy[0][0] <= start:
            heapq.heappush(free, heapq.heappop(busy)[1])
        lane = heapq.heappop(free) if free else next(fresh)
        heapq.heappush(busy, (end, lane))
        yield lane
