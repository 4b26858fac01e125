"""A trace's frames, read-only: all that analyses, plots and exports know of a `Trace`."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar, overload

from ucxlab.errors import Error, suggest
from ucxlab.trace.schema import FRAMES

if TYPE_CHECKING:
    import pandas as pd

_Result = TypeVar("_Result")
ALWAYS = (0, 1 << 62)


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


class TraceFrames:
    """Asks `source` for each frame once."""

    processes = _Frame()
    losses = _Frame()
    settings = _Frame()
    counts = _Frame()
    totals = _Frame()
    histograms = _Frame()
    ops = _Frame()
    control = _Frame()
    calls = _Frame()
    requests = _Frame()
    communicators = _Frame()
    sites = _Frame()
    regions = _Frame()
    transfers = _Frame()
    segments = _Frame()
    registrations = _Frame()
    messages = _Frame()
    unexpected = _Frame()
    workers = _Frame()
    polling = _Frame()
    gaps = _Frame()
    clocks = _Frame()

    #: In an excerpt of a large trace, the time that it answers for. Its other rows only explain those.
    own = ALWAYS

    def __init__(self, source: Mapping[str, "pd.DataFrame"], path: Path | None = None) -> None:
        self.path = path
        self._source = source
        self._frames: dict[str, pd.DataFrame] = {}
        self._results: dict[object, Any] = {}

    @property
    def source(self) -> Mapping[str, "pd.DataFrame"]:
        """What makes the frames."""
        return self._source

    @property
    def large(self) -> bool:
        """Whether the trace is too large for memory, so that analyses take it one span of time after another."""
        return getattr(self.source, "large", False)

    def frame(self, name: str) -> "pd.DataFrame":
        """The frame with that name. One that the source predates is empty."""
        if name not in FRAMES:
            raise Error(
                f"A trace has no frame {name!r}.{suggest(str(name), FRAMES)} It has {', '.join(FRAMES)}."
            )
        if name not in self._frames:
            source = self.source
            self._frames[name] = source[name] if name in list(source) else empty_frame(name)
        # A column that the caller adds or drops must not change later analyses.
        return self._frames[name].copy(deep=False)

    def batches(self, name: str, columns: Sequence[str] | None = None) -> Iterator["pd.DataFrame"]:
        """A frame's rows: of a large trace one span of time after another, and of any other all at once."""
        if self.large:
            yield from self.source.batches(name, columns)  # type: ignore[attr-defined]
        else:
            yield self.frame(name) if columns is None else self.frame(name)[list(columns)]

    def count(self, name: str) -> int:
        """The rows of a frame, which need not fit in memory."""
        return self.source.count(name) if self.large else len(self.frame(name))  # type: ignore[attr-defined]

    def remembered(self, analysis: Callable[..., _Result], *arguments: Hashable) -> _Result:
        """`analysis(self, *arguments)`, computed once."""
        if (key := (analysis, *arguments)) not in self._results:
            self._results[key] = self._way_to(analysis)(self, *arguments)
        return self._results[key]

    def forget(self) -> None:
        """Frees the frames and results at once. Results refer back to the trace, so dropping it would not."""
        self._frames.clear()
        self._results.clear()

    def _way_to(self, analysis: Callable[..., _Result]) -> Callable[..., _Result]:
        return analysis

    def changed(self, change: Callable[[str, "pd.DataFrame"], "pd.DataFrame"]) -> Self:
        """The trace with each frame, or each batch of it, passed through `change`."""
        return type(self)(_Changed(self, change), self.path)

    def derive(self, build: Callable[[str], "pd.DataFrame"], path: Path | None = None) -> Self:
        """Another trace, each of whose frames `build` gives when it is first asked for."""
        return type(self)(LazyFrames(build), path)


def empty_frame(name: str) -> "pd.DataFrame":
    import pandas as pd

    return pd.DataFrame({key: pd.Series(dtype=column.dtype) for key, column in FRAMES[name].columns.items()})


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


class _Changed(LazyFrames):
    def __init__(self, trace: TraceFrames, change: Callable[[str, "pd.DataFrame"], "pd.DataFrame"]) -> None:
        super().__init__(lambda name: change(name, trace.frame(name)))
        self._trace, self._change = trace, change
        self.large, self.count = trace.large, trace.count

    def batches(self, name: str, columns: Sequence[str] | None) -> Iterator["pd.DataFrame"]:
        return (self._change(name, batch) for batch in self._trace.batches(name, columns))
