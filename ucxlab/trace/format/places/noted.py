"""What one process's file says of its sites and regions."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple


class Module(NamedTuple):
    """An executable or a library."""

    identity: str  # its build id, or else "size:time"; empty if it cannot be known again
    lowest: int  # address, as it was linked
    path: str


class Address(NamedTuple):
    module: Module
    offset: int  # as it was linked


class Line(NamedTuple):
    function: str | None
    file: str | None
    line: int | None


@dataclass(frozen=True)
class Places:
    """By the process's own numbers. A site is a stack, innermost frame first; Python's frames are lines already."""

    sites: Mapping[int, tuple[Address | Line, ...]] = field(default_factory=dict)
    regions: Mapping[int, str] = field(default_factory=dict)
    callers: int = 0  # how many were asked for
