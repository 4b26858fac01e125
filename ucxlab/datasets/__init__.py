"""The small real datasets that come with ucxlab."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Literal, overload

from ucxlab.errors import Error, suggest

if TYPE_CHECKING:
    from ucxlab.api.results import Results
    from ucxlab.api.trace import Trace

__all__ = ["load", "load_any", "names"]

_DATA = Path(__file__).with_name("data")


def names() -> list[str]:
    """The datasets that come with ucxlab."""
    return sorted(card.parent.name for card in _DATA.glob("*/dataset.json"))


@overload
def load(name: Literal["mpi", "rc_verbs", "rkey_ptr"]) -> "Trace": ...
@overload
def load(name: Literal["transports"]) -> "Results": ...
@overload
def load(name: str) -> "Trace | Results": ...
def load(name: str) -> "Trace | Results":
    """Open one of `names()`, as a `Trace` or `Results`. Its card is `README.md` under its `.path`."""
    if name not in names():
        raise Error(
            f"No dataset called {name!r} comes with ucxlab.{suggest(str(name), names())} "
            f"There are {', '.join(names())}; a folder of your own opens with ucxlab.load."
        )
    return load_any(_DATA / name)


def load_any(path: str | os.PathLike[str]) -> "Trace | Results":
    """Open a trace or a sweep, as recorded or as exported."""
    from ucxlab.api import opening

    return opening.load_any(path)
