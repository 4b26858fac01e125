"""The exception and warning that users see, and help for wording them."""

import contextlib
import difflib
import functools
from collections.abc import Callable, Iterable, Iterator
from typing import ParamSpec, TypeVar

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


class Error(Exception):
    """Something the user can put right. The message names the cause and the remedy."""


class TraceWarning(UserWarning):
    """A trace is usable but lacks something; the message says what."""


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence, with its leading space, that offers the known name nearest to a mistyped one."""
    by_lower = {each.lower(): each for each in known}
    nearest = difflib.get_close_matches(name.lower(), by_lower, n=1, cutoff=0.5)
    return f" Did you mean {by_lower[nearest[0]]!r}?" if nearest else ""


@contextlib.contextmanager
def naming(key: str) -> Iterator[None]:
    """Put `key` in front of any complaint."""
    try:
        yield
    except Error as error:
        raise Error(f"{key}: {error}") from None


def checks_keywords(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Answers a mistyped keyword with an `Error` that offers the right one, where Python gives a TypeError."""
    code = function.__code__
    known = [name for name in code.co_varnames[: code.co_argcount + code.co_kwonlyargcount] if name != "self"]

    @functools.wraps(function)
    def checked(*arguments: _Arguments.args, **keywords: _Arguments.kwargs) -> _Result:
        for name in keywords:
            if name.strip().lower() not in known:
                raise Error(
                    f"{function.__name__} has no {name!r}.{suggest(name, known)} It takes {', '.join(known)}."
                )
        # A spec file's keys may be in any letter case, and people pass them on with **.
        plain = {name.strip().lower(): value for name, value in keywords.items()}
        if len(plain) < len(keywords):
            raise Error(f"{function.__name__} was given one argument twice, in two spellings. Keep one.")
        return function(*arguments, **plain)  # type: ignore[arg-type]

    return checked
