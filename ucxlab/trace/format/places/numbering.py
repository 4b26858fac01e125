"""Gives a line of the program one number in all processes, however many addresses it has."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np

from ucxlab.trace.format.places.names import Names
from ucxlab.trace.format.places.noted import Address, Line, Places
from ucxlab.trace.format.table import nones


class Site(NamedTuple):
    function: str | None
    file: str | None
    line: int | None
    module: str | None
    offset: int | None


class Numbering:
    """`sites` and `callers` are by the trace's numbers, and `regions` holds the names in order."""

    def __init__(self, files: Sequence[Path], places: Sequence[Places]) -> None:
        runs: dict[tuple[Path, str], list[int]] = defaultdict(list)
        for process, file in enumerate(files):
            runs[file.parent, file.name.partition("-")[0]].append(process)
        self._stacks: list[dict[int, tuple[Site, ...]]] = [{} for _ in places]
        for members in runs.values():
            if any(places[process].sites for process in members):
                self._name(Names(files[members[0]]), members, places)
        stacks = {stack for own in self._stacks for stack in own.values()}
        ordered = sorted({stack[first:] for stack in stacks for first in range(len(stack))}, key=_order)
        self._numbers = {stack: number for number, stack in enumerate(ordered)}
        self.sites = [stack[0] for stack in ordered]
        self.callers = [self._numbers.get(stack[1:]) for stack in ordered]
        self._regions = [each.regions for each in places]
        self.regions = sorted({name for own in self._regions for name in own.values()})
        self._region_numbers = {name: number for number, name in enumerate(self.regions)}

    def _name(self, names: Names, members: list[int], places: Sequence[Places]) -> None:
        names.complete(places[process] for process in members)
        known: dict[Address | Line, list[Site]] = {}
        for before, process in zip([None, *members], members, strict=False):
            if before is not None and places[process] is places[before]:
                self._stacks[process] = self._stacks[before]
                continue
            for number, frames in places[process].sites.items():
                for frame in frames:
                    if frame not in known:
                        known[frame] = [_site(frame, line) for line in names.lines(frame)]
                stack = tuple(site for frame in frames for site in known[frame])
                self._stacks[process][number] = stack[: 1 + places[process].callers]

    def sites_of(self, process: int) -> np.ndarray:
        """By the process's own numbers. The last is NONE, and stands for all higher ones."""
        return _table((own, self._numbers[stack]) for own, stack in self._stacks[process].items())

    def regions_of(self, process: int) -> np.ndarray:
        return _table((own, self._region_numbers[name]) for own, name in self._regions[process].items())


def _table(pairs: Iterable[tuple[int, int]]) -> np.ndarray:
    numbers = dict(pairs)
    table = nones(max(numbers, default=0) + 2)
    table[list(numbers)] = list(numbers.values())
    return table


def _site(frame: Address | Line, line: Line) -> Site:
    if isinstance(frame, Line):
        return Site(*line, "python", None)
    return Site(*line, PurePosixPath(frame.module.path).name, None if line.line else frame.offset)


def _order(stack: tuple[Site, ...]) -> list[tuple[str, str, int, int, str]]:
    return [
        (each.module or "", each.file or "", each.line or 0, each.offset or 0, each.function or "")
        for each in stack
    ]
