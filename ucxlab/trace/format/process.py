"""What is known of a process without reading its events, whichever format its file has."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, NamedTuple, Protocol, Self

import numpy as np

from ucxlab.trace.format.events import Events, Part
from ucxlab.trace.format.places.noted import Places
from ucxlab.trace.format.timeline import Clock, Readings
from ucxlab.trace.format.totals import Totals


class Library(NamedTuple):
    version: str
    path: str


class Count(NamedTuple):
    transport: str
    device: str
    op: str
    method: str
    calls: int
    nbytes: int
    no_resource: int


class OpenOp(NamedTuple):
    op: str
    tag: int | None
    nbytes: int | None
    start_ns: int


class Extents(NamedTuple):
    """By block of events: about when its first and its last began, and how many records it has."""

    first: np.ndarray
    last: np.ndarray
    rows: np.ndarray


@dataclass(frozen=True)
class Process:
    path: Path
    host: str
    pid: int
    rank: int | None
    command: str
    environment: Mapping[str, str]
    config: tuple[tuple[str, str], ...]  # the effective settings of its contexts
    peer_errors: bool  # whether an endpoint asked for peer error handling
    libraries: tuple[Library, ...]
    level: str
    start_ns: int
    end_ns: int
    ended: Literal["clean", "unclean", "running"]
    dropped: int
    drop_cause: str | None  # follows "because"
    dropped_from_ns: int | None  # when events began to be dropped: what follows was not seen
    damage: str | None  # follows the file's name
    unobserved: tuple[str, ...]
    counts: tuple[Count, ...]
    counts_exact: bool
    event_cost_ns: int | None
    keeps_open: bool = False  # whether an unfinished operation is known even while events are dropped
    kept_from_ns: int | None = None  # a flight recorder overwrote what ended before
    totals: Totals | None = None  # at level profile

    def shifted(self, offset_ns: int) -> Self:
        """As its clock would describe it once shifted."""
        names = ("start_ns", "end_ns", "dropped_from_ns", "kept_from_ns")
        return replace(
            self, **{name: ns + offset_ns for name in names if (ns := getattr(self, name)) is not None}
        )


class Reader(Protocol):
    """One process's file. Each stored version has such a class, which is made from the file's path."""

    rank: int | None
    readings: Readings
    op_ids: int  # how many it may use

    @property
    def damage(self) -> str | None:
        """What is known so far: a hole among the records shows only when they are read."""

    def describe(self, clock: Clock) -> Process: ...

    def places(self) -> Places: ...

    @classmethod
    def events(cls, readers: Sequence[Self], parts: Sequence[Part]) -> Iterator[Events]:
        """Those of consecutive processes, in order, of one or more at a time."""

    def most_records(self) -> int:
        """No fewer than `extents` tells of. It reads nothing."""

    def extents(self, clock: Clock) -> Extents:
        """It reads no events."""

    def time_after(self, clock: Clock, nbytes: int) -> int | None:
        """When its events had grown to that size, unpacked, if they did."""

    def open_ops(self, clock: Clock, settled: set[int], most: int) -> list[OpenOp]:
        """At least the `most` oldest. Skips the pieces of the file in `settled`, and adds those that now are."""
