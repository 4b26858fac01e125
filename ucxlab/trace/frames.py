"""A trace's frames, read-only: all that analyses, plots and exports know of a `Trace`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Self, overload

from ucxlab.trace.schema import FRAMES

if TYPE_CHECKING:
    import pandas as pd


class _Frame:
    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name
        self.__doc__ = f"One row per {FRAMES[name].row}."

    @overload
    def __get__(self, trace: None, owner: type) -> Self: ...
    @overload
    def __get__(self, trace: "TraceFrames", owner: type) -> "pd.DataFrame": ...
    def __get__(self, trace: "TraceFrames | None", owner: type) -> "Self | pd.DataFrame":
        return self if trace is None else trace.frame(self._name)


class TraceFrames(ABC):
    processes = _Frame()
    settings = _Frame()
    counts = _Frame()
    ops = _Frame()
    control = _Frame()
    transfers = _Frame()
    segments = _Frame()
    registrations = _Frame()
    messages = _Frame()
    unexpected = _Frame()
    workers = _Frame()
    gaps = _Frame()
    clocks = _Frame()

    path: Path | None

    @abstractmethod
    def frame(self, name: str) -> "pd.DataFrame":
        """The frame with that name."""

    @abstractmethod
    def derive(self, build: Callable[[str], "pd.DataFrame"], path: Path | None = None) -> Self:
        """Another trace, each of whose frames `build` gives when it is first asked for."""


class LazyFrames(Mapping[str, "pd.DataFrame"]):
    """Every frame of the schema, by name, built on request."""

    def __init__(self, build: Callable[[str], "pd.DataFrame"]) -> None:
        self._build = build

    def __getitem__(self, name: str) -> "pd.DataFrame":
        return self._build(name)

    def __iter__(self) -> Iterator[str]:
        return iter(FRAMES)

    def __len__(self) -> int:
        return len(FRAMES)
