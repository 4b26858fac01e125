"""The errors of the bindings, and the checks of arguments that several calls share."""

import operator
from collections.abc import Collection
from typing import Any

from ucxlab.errors import Error, suggest


class UcxError(Error):
    """UCX refused a call or an operation failed. `status` is UCX's wording: `Message truncated`, say."""

    def __init__(self, message: str, status: str = "") -> None:
        super().__init__(message)
        self.status = status


class Unsupported(UcxError):
    """This machine, build of UCX or transport lacks what was asked for."""


class Timeout(Error, TimeoutError):
    """A wait ran out of time. What it waited for is still under way."""


def integer(value: Any, name: str, highest: int = 2**64 - 1, lowest: int = 0) -> int:
    try:
        if lowest <= (number := operator.index(value)) <= highest:
            return number
    except TypeError:
        pass
    raise Error(f"{name} must be an integer from {lowest} to {highest}, not {value!r}.")


def choice(value: Any, name: str, known: Collection[str]) -> str:
    if isinstance(value, str) and value.lower() in known:
        return value.lower()
    raise Error(f"Unknown {name} {value!r}.{suggest(str(value), known)} The choices are {', '.join(known)}.")


def function(value: Any, name: str) -> Any:
    if not callable(value):
        raise Error(f"{name} must be a function, not {value!r}.")
    return value
