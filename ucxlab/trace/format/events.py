"""What the processes did, as tables. Every stored format is read into these; `vocabulary` has their codes.

Times are nanoseconds since the trace began. A column named after a table (`op`, `arrival`, `worker`, `iface`)
holds its row numbers. A key stands for an address in the process's memory, which may be used again later.
A ref is what a process's records call one of its ops or arrivals, in whichever window that lies.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from ucxlab.trace.format.table import Table
from ucxlab.trace.format.timeline import Clock


@dataclass(frozen=True)
class Processes(Table):
    process: np.ndarray
    clock: np.ndarray  # equal for processes that read one counter
    start: np.ndarray
    end: np.ndarray  # NEVER, unless it stopped recording. Only what was open is known outside the two
    rank: np.ndarray
    whole: np.ndarray  # whether the events hold all that the process did up to its end
    cut: np.ndarray  # whether they begin later than its recording did
    knows_open: np.ndarray  # if so, whether they hold every op that was open when they begin


@dataclass(frozen=True)
class Workers(Table):
    process: np.ndarray
    flags: np.ndarray
    request_bytes: np.ndarray
    segment_bytes: np.ndarray
    tag_sender_mask: np.ndarray
    polls: np.ndarray
    empty_polls: np.ndarray


@dataclass(frozen=True)
class Ifaces(Table):
    """UCT interfaces. Addresses are hashes, or 0 where none was seen."""

    process: np.ndarray
    worker: np.ndarray
    transport: np.ndarray
    device: np.ndarray
    device_address: np.ndarray
    address: np.ndarray
    start: np.ndarray


@dataclass(frozen=True)
class Endpoints(Table):
    """UCT endpoints."""

    process: np.ndarray
    iface: np.ndarray
    start: np.ndarray
    flags: np.ndarray
    key: np.ndarray
    owner: np.ndarray  # key of the UCP endpoint whose creation made it, or 0
    address: np.ndarray
    peer_device_address: np.ndarray
    peer_address: np.ndarray
    sent: np.ndarray  # the last `sequence` of its transfers


@dataclass(frozen=True)
class Ops(Table):
    """UCP calls."""

    process: np.ndarray
    op_id: np.ndarray  # the same whichever part of the trace is read
    thread: np.ndarray
    kind: np.ndarray
    flags: np.ndarray
    worker: np.ndarray  # if it was called on one
    object: np.ndarray  # otherwise, the key of its UCP endpoint
    link: np.ndarray
    ref: np.ndarray
    arrival: np.ndarray  # that was seen to complete it
    arrival_ref: np.ndarray  # with the flag DELIVERED
    nbytes: np.ndarray
    memory: np.ndarray
    tag: np.ndarray
    mask: np.ndarray
    site: np.ndarray  # NONE within a call of MPI, as is the region
    region: np.ndarray
    start: np.ndarray
    posted: np.ndarray
    end: np.ndarray
    status: np.ndarray


@dataclass(frozen=True)
class Control(Table):
    """UCP calls that move no data."""

    process: np.ndarray
    thread: np.ndarray
    kind: np.ndarray
    unfollowed: np.ndarray
    worker: np.ndarray
    object: np.ndarray  # the key of its UCP endpoint, or 0
    nbytes: np.ndarray
    memory: np.ndarray
    start: np.ndarray
    posted: np.ndarray
    end: np.ndarray
    status: np.ndarray


@dataclass(frozen=True)
class Work(Table):
    """What UCX does on behalf of an op or of an arrival."""

    process: np.ndarray
    start: np.ndarray
    end: np.ndarray
    op: np.ndarray
    arrival: np.ndarray
    origin: np.ndarray
    origin_kind: np.ndarray
    cause_ref: np.ndarray  # where the origin is a cause


@dataclass(frozen=True)
class Transfers(Work):
    """UCT calls."""

    uct_op: np.ndarray
    method: np.ndarray
    nbytes: np.ndarray
    key: np.ndarray  # of its UCT endpoint
    iface: np.ndarray  # NONE where only the endpoint tells
    protocol: np.ndarray
    posted: np.ndarray
    status: np.ndarray
    unfollowed: np.ndarray
    # The type of memory at each end of a put or get by a device's copy transport.
    local_memory: np.ndarray
    remote_memory: np.ndarray
    # What its protocol header says.
    packet: np.ndarray
    label: np.ndarray  # the tag, the active-message header or the receiver's request id
    id: np.ndarray  # the sender's request or message id
    size: np.ndarray  # the whole message's payload
    sequence: np.ndarray  # counts its endpoint's packets from 1, in 32 bits; 0 if it is not counted


@dataclass(frozen=True)
class Arrivals(Table):
    """Packets that reached UCP, with the header that `Transfers` describes."""

    process: np.ndarray
    ref: np.ndarray
    start: np.ndarray
    iface: np.ndarray
    worker: np.ndarray
    socket: np.ndarray  # 1 + the descriptor that the thread read last
    waits: np.ndarray  # seen to find no receive; looked for only where earlier receives may be unseen
    alone: np.ndarray  # seen to find no message with its tag waiting. Then `waits` is known too
    sequence: np.ndarray  # counts the packets that reached its interface
    packet: np.ndarray
    label: np.ndarray
    id: np.ndarray
    size: np.ndarray


@dataclass(frozen=True)
class Registrations(Work):
    nbytes: np.ndarray
    status: np.ndarray
    domain: np.ndarray


@dataclass(frozen=True)
class Marks(Work):
    """Small facts, whose columns mean what `Mark` says."""

    kind: np.ndarray
    value: np.ndarray
    detail: np.ndarray
    worker: np.ndarray
    protocol: np.ndarray

    def of(self, kind: int) -> Self:
        return self.take(np.flatnonzero(self.kind == kind))


@dataclass(frozen=True)
class Polling(Table):
    """Stretches in ucp_worker_progress and ucp_worker_wait, outside MPI."""

    process: np.ndarray
    thread: np.ndarray
    start: np.ndarray
    end: np.ndarray


@dataclass(frozen=True)
class Regions(Table):
    """Spans that the program named."""

    process: np.ndarray
    thread: np.ndarray
    name: np.ndarray
    depth: np.ndarray
    start: np.ndarray
    end: np.ndarray


@dataclass(frozen=True)
class Calls(Table):
    """Calls of MPI and OpenSHMEM. A run of fruitless polls is one row."""

    process: np.ndarray
    call_id: np.ndarray  # the same whichever part of the trace is read
    thread: np.ndarray
    function: np.ndarray
    kind: np.ndarray  # in CALL_KINDS
    flags: np.ndarray
    site: np.ndarray
    region: np.ndarray
    communicator: np.ndarray
    peer: np.ndarray  # a rank, or a code of `Peer`
    tag: np.ndarray
    nbytes: np.ndarray
    count: np.ndarray
    start: np.ndarray
    end: np.ndarray
    time: np.ndarray  # spent inside


@dataclass(frozen=True)
class RequestSteps(Table):
    """What the call that began at `start` did to one of MPI's requests."""

    process: np.ndarray
    thread: np.ndarray
    start: np.ndarray
    kind: np.ndarray
    handle: np.ndarray
    place: np.ndarray  # where the program keeps the handle
    peer: np.ndarray
    tag: np.ndarray
    nbytes: np.ndarray


@dataclass(frozen=True)
class Communicators(Table):
    """Communicators and windows, as each member knows them."""

    process: np.ndarray
    key: np.ndarray  # the same in all its members
    job: np.ndarray  # the same in all processes of one world
    world_rank: np.ndarray  # the process's own
    open_mpi: np.ndarray
    name: np.ndarray  # among the functions' names
    local: np.ndarray  # its members' ranks in the world, as runs of "first:stride:count "
    remote: np.ndarray  # those of the other group, in an intercommunicator


class Codes(dict[str, int]):
    """Numbers labels in order of first use."""

    def code(self, name: str) -> int:
        return self.setdefault(name, len(self))


@dataclass(frozen=True)
class Names:
    """The labels of the columns of the same names."""

    transport: Codes = field(default_factory=Codes)
    device: Codes = field(default_factory=Codes)
    domain: Codes = field(default_factory=Codes)
    protocol: Codes = field(default_factory=Codes)
    function: Codes = field(default_factory=Codes)
    region: Codes = field(default_factory=Codes)


@dataclass(frozen=True)
class Events:
    """Rows are in order of process, then of time. Objects are there for all processes, selected or not."""

    processes: Processes
    workers: Workers
    ifaces: Ifaces
    endpoints: Endpoints
    ops: Ops
    control: Control
    transfers: Transfers
    arrivals: Arrivals
    registrations: Registrations
    marks: Marks
    names: Names
    polling: Polling = field(default_factory=Polling.empty)
    regions: Regions = field(default_factory=Regions.empty)
    calls: Calls = field(default_factory=Calls.empty)
    request_steps: RequestSteps = field(default_factory=RequestSteps.empty)
    communicators: Communicators = field(default_factory=Communicators.empty)
    more: bool = False  # whether later events are still to be joined with what these leave open

    def tables(self) -> dict[str, Table]:
        return {name: table for name, table in vars(self).items() if isinstance(table, Table)}


@dataclass(frozen=True)
class Part:
    """What a reader is asked for, and how its rows are to be numbered among those of the other processes."""

    process: int
    clock: Clock
    selected: bool  # if not, only its objects are wanted
    window: tuple[int, int] | None
    first_op_id: int
    rows_before: Counter[str]  # by table, of all the events that readers have given so far
    names: Names  # which the reader adds to
    # The trace's numbers, by the process's own. The last of each stands for all higher ones too.
    sites: np.ndarray
    regions: np.ndarray


def stack(parts: Sequence[Events]) -> Events:
    """Empties the parts as it goes, so that no column is held twice for long."""
    if len(parts) == 1:
        return parts[0]
    tables: dict[str, Any] = {}
    for name, table in parts[0].tables().items():
        pieces = [vars(getattr(part, name)) for part in parts]
        # The columns of a table that a format lacks must not change the others' types.
        pieces = [piece for piece in pieces if len(piece["process"])] or pieces[:1]
        tables[name] = type(table)(
            **{column: np.concatenate([piece.pop(column) for piece in pieces]) for column in list(pieces[0])}
        )
    return Events(**tables, names=parts[0].names)
