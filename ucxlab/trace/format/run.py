"""The files of one run, and the part of them that was asked for."""

import contextlib
import copy
import functools
import itertools
import numbers
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, Self

from ucxlab.errors import Error, TraceWarning
from ucxlab.trace.format import timeline
from ucxlab.trace.format.events import Events, Names, Part, stack
from ucxlab.trace.format.places import names as stored
from ucxlab.trace.format.places.numbering import Numbering
from ucxlab.trace.format.process import Extents, OpenOp, Reader
from ucxlab.trace.format.source import version_of
from ucxlab.trace.format.v1 import reader as v1
from ucxlab.trace.format.v2 import reader as v2
from ucxlab.trace.record import manifest

_READERS: dict[int, Callable[[Path], Reader]] = {1: v1.Reader, 2: v2.Reader}


class Unreadable(NamedTuple):
    path: Path
    reason: str  # a sentence that names the file


class Run:
    """`processes` describes every process that could be read, by its number; `unreadable` has the rest.

    Reading the events may find more `damage` than opening did.
    """

    def __init__(
        self,
        folder: Path,
        processes: int | Iterable[int] | None = None,
        start_ns: float | None = None,
        end_ns: float | None = None,
    ) -> None:
        self.folder = folder
        self.window = check_window(start_ns, end_ns)
        self.unreadable: list[Unreadable] = []
        readers = []
        for path in manifest.files(folder, manifest.read_run(folder) + "-"):
            try:
                readers.append(_open(path))
            except Error as error:
                self.unreadable.append(Unreadable(path, str(error)))
        if not readers:
            raise Error(
                self.unreadable[0].reason
                if self.unreadable
                else f"{folder} holds no trace: {manifest.NO_UCX}"
            )
        self._readers = sorted(
            readers, key=lambda each: (each.rank is None, each.rank, each.readings.wall_ns)
        )
        self.selected = check_processes(processes, range(len(readers)))
        self.clocks = timeline.clocks_of([reader.readings for reader in self._readers])
        self.processes = [
            each.describe(clock) for each, clock in zip(self._readers, self.clocks, strict=True)
        ]
        self._warn_of_losses()

    @functools.cached_property
    def places(self) -> Numbering:
        """The sites and regions' names of all processes, selected or not."""
        return Numbering([each.path for each in self.processes], [each.places() for each in self._readers])

    def shifted(self, offsets_ns: Sequence[int]) -> Self:
        """The same run with each process's times made later by its offset. The window applies to the new times."""
        _ = self.places  # so that both share them
        run = copy.copy(self)
        if any(offsets_ns):
            # Processes that shared a clock still do, if they move together.
            moved = functools.cache(timeline.Clock.shifted)
            run.clocks = [moved(clock, by) for clock, by in zip(self.clocks, offsets_ns, strict=True)]
            run.processes = [each.shifted(by) for each, by in zip(self.processes, offsets_ns, strict=True)]
        return run

    def whole(self) -> Self:
        """The same run with all its processes and no window."""
        run = copy.copy(self)
        run.selected, run.window = set(range(len(self.processes))), None
        return run

    def events(self, processes: Collection[int] | None = None) -> Events:
        """Those in the window, of the selected processes or of the given ones."""
        return self._read(self.selected if processes is None else processes, [self.window] * len(self.clocks))

    def between(self, start_ns: int, end_ns: int) -> Events:
        """Those of a span of time."""
        return self._read(self.selected, [(start_ns, end_ns)] * len(self.clocks))

    def extents(self, process: int) -> Extents:
        return self._readers[process].extents(self.clocks[process])

    def most_records(self) -> int:
        """A bound on those of the selected processes."""
        return sum(self._readers[number].most_records() for number in self.selected)

    def first_events(self, nbytes: int) -> Events:
        """Those in about the first `nbytes` of every file, whatever part of the run was asked for."""
        ends = (
            each.time_after(clock, nbytes) for each, clock in zip(self._readers, self.clocks, strict=True)
        )
        return self._read(range(len(self.clocks)), [None if end is None else (0, end) for end in ends])

    def _read(self, selected: Collection[int], windows: Sequence[tuple[int, int] | None]) -> Events:
        parts, names, first_op_id = [], Names(), 0
        names.region.update({name: code for code, name in enumerate(self.places.regions)})
        rows: Counter[str] = Counter()
        for number, (reader, clock) in enumerate(zip(self._readers, self.clocks, strict=True)):
            places = self.places.sites_of(number), self.places.regions_of(number)
            chosen = number in selected
            parts.append(Part(number, clock, chosen, windows[number], first_op_id, rows, names, *places))
            first_op_id += reader.op_ids
        read = []
        for kind, alike in itertools.groupby(range(len(parts)), lambda number: type(self._readers[number])):
            readers, asked = zip(*((self._readers[number], parts[number]) for number in alike), strict=True)
            for events in kind.events(readers, asked):
                rows.update({name: len(table) for name, table in events.tables().items()})
                read.append(events)
        self._note_new_damage()
        return stack(read)

    def _note_new_damage(self) -> None:
        found = [
            number
            for number, each in enumerate(self._readers)
            if each.damage != self.processes[number].damage
        ]
        for number in found:
            self.processes[number] = replace(self.processes[number], damage=self._readers[number].damage)
        self._warn_of_damage(self.selected.intersection(found))

    def _warn_of_damage(self, numbers: Iterable[int]) -> None:
        chosen = (self.processes[number] for number in sorted(numbers))
        _warn([f"{each.path} {each.damage}." for each in chosen if each.damage])

    def open_ops(self, process: int, settled: set[int], most: int) -> list[OpenOp]:
        """At least the `most` oldest. Keep `settled` between looks at one file: it spares reading it all again."""
        return self._readers[process].open_ops(self.clocks[process], settled, most)

    def _warn_of_losses(self) -> None:
        chosen = {number: self.processes[number] for number in sorted(self.selected)}
        _warn([f"{file.reason} That process is left out." for file in self.unreadable])
        self._warn_of_damage(chosen)
        _warn(
            [
                f"Process {number} dropped {each.dropped:,} events because {each.drop_cause}"
                + ("; `counts` is still exact." if each.counts_exact else ".")
                for number, each in chosen.items()
                if each.dropped
            ]
        )
        whose = defaultdict(list)
        for number, each in chosen.items():
            for what in each.unobserved:
                whose[what].append(number)
        _warn(
            [
                f"Process {first}{f' and {len(others):,} more' if others else ''}: {what}."
                for what, (first, *others) in whose.items()
            ]
        )


def store_names(files: Sequence[Path]) -> None:
    """Look up the sites of these files of one run now, before the program can be rebuilt."""
    places = []
    for path in files:
        with contextlib.suppress(Error):  # whoever loads the trace is told
            places.append(_open(path).places())
    if any(each.sites for each in places):
        stored.Names(files[0], stored=False).complete(places)


def _open(path: Path) -> Reader:
    version = version_of(path)
    if version not in _READERS:
        raise Error(
            f"{path} has trace format {version}, and this ucxlab reads format {max(_READERS)}. Upgrade ucxlab."
        )
    return _READERS[version](path)


def _warn(lines: list[str]) -> None:
    if lines:
        more = f" ({len(lines) - 3} more like these.)" if len(lines) > 3 else ""
        warnings.warn(" ".join(lines[:3]) + more, TraceWarning, stacklevel=2)


def check_processes(wanted: int | Iterable[int] | None, present: Iterable[int]) -> set[int]:
    known = set(present)
    if wanted is None:
        return known
    chosen = list(wanted) if isinstance(wanted, Iterable) else [wanted]
    for each in chosen:
        if not isinstance(each, numbers.Integral) or each not in known:
            raise Error(
                f"The trace has no process {each!r}. Its processes are numbered {min(known)} to {max(known)}."
            )
    return {int(each) for each in chosen}


def check_window(start_ns: float | None, end_ns: float | None) -> tuple[int, int] | None:
    if start_ns is None and end_ns is None:
        return None
    start, end = 0 if start_ns is None else start_ns, float("inf") if end_ns is None else end_ns
    if not (isinstance(start, numbers.Real) and isinstance(end, numbers.Real) and start <= end):
        raise Error(
            f"start_ns and end_ns are nanoseconds since the trace began, in order; got {start_ns!r}, {end_ns!r}."
        )
    first, last = (int(min(max(bound, 0), 1 << 62)) for bound in (start, end))
    return first, last
