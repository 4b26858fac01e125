"""Checks on the plain values of a spec."""

import contextlib
import numbers
import os
import re
import shlex
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, TypeVar

from ucxlab.errors import Error, suggest

T = TypeVar("T")
_PLACEHOLDER = re.compile(r"\{(\{\w+\})\}|(?<!\$)\{([A-Za-z_]\w*)\}")
MOST_POINTS = 20_000
UNITS_NS = {"ns": 1, "us": 1e3, "ms": 1e6, "s": 1e9}
_SECONDS = {"us": 1e-6, "ms": 1e-3, "s": 1, "": 1, "min": 60, "h": 3600}


@contextlib.contextmanager
def naming(key: str) -> Iterator[None]:
    """Put `key` in front of any complaint."""
    try:
        yield
    except Error as error:
        raise Error(f"{key}: {error}") from None


def fields(table: Mapping[Any, Any], known: Sequence[str]) -> dict[str, Any]:
    """`table` with its keys in lower case, refusing unknown and repeated ones."""
    result: dict[str, Any] = {}
    for key, value in table.items():
        name = str(key).strip().lower()
        if name not in known:
            raise Error(f"Unknown key {key!r}.{suggest(name, known)} The keys are {', '.join(known)}.")
        if name in result:
            raise Error(f"The key {name!r} is given twice. Keep one.")
        result[name] = value
    return result


def several(given: object, each: Callable[[Any], T]) -> list[T]:
    """One value or many, as a list of checked values."""
    many = isinstance(given, Iterable) and not isinstance(given, str | bytes | Mapping)
    items = list(islice(given, MOST_POINTS + 1)) if many else [given]  # type: ignore[call-overload]
    if not 0 < len(items) <= MOST_POINTS:
        raise Error(f"Give between 1 and {MOST_POINTS:,} values.")
    checked = [each(item) for item in items]
    # A set's order changes from one process to the next, and a resumed sweep needs the same plan.
    return sorted(checked, key=str) if isinstance(given, set | frozenset) else checked


def count(value: object, least: int, most: int) -> int:
    if isinstance(value, str) and re.fullmatch(r"\d{1,18}", value.strip()):
        value = int(value)
    if isinstance(value, numbers.Real) and not isinstance(value, bool):
        number: Any = value
        if least <= number <= most and number == int(number):
            return int(number)
    raise Error(f"{value!r} is not a whole number from {least:,} to {most:,}.")


def seconds(value: object) -> float:
    """A number of seconds, or text such as `50ms`."""
    match = re.fullmatch(r"(\d+\.?\d*(?:e-?\d+)?)\s*([a-z]*)", str(value).strip().lower())
    if match and match[2] in _SECONDS and 0 < (result := float(match[1]) * _SECONDS[match[2]]) <= 86400:
        return result
    raise Error(f"{value!r} is not a time above zero and up to a day. Give seconds, or text such as '50ms'.")


def choice(value: object, known: Sequence[str]) -> str:
    name = re.sub(r"[\s_-]+", "-", str(value).strip().lower())
    if name not in known:
        raise Error(f"{value!r} is not one of {', '.join(known)}.{suggest(name, known)}")
    return name


def switch(value: object) -> bool:
    if not isinstance(value, bool):
        raise Error(f"{value!r} is neither true nor false.")
    return value


def filled(command: list[str], point: Mapping[str, object]) -> list[str]:
    """`{name}` becomes the point's value and `{{name}}` becomes `{name}`. A shell's `${name}` stays."""

    def value(field: re.Match[str]) -> str:
        escaped, name = field.groups()
        if name and name not in point:
            nearest = " Did you mean 'nbytes'?" if name.lower() in ("size", "sizes") else suggest(name, point)
            raise Error(
                f"The command has {field[0]}, which is no axis of this sweep.{nearest} Choose from "
                f"{', '.join(point)}, or write {{{field[0]}}} to pass it on as it is."
            )
        return escaped or str(point[name])

    return [_PLACEHOLDER.sub(value, word) for word in command]


def words(command: object) -> list[str]:
    """A command line, split as a shell would split it. No shell runs it."""
    try:
        result = shlex.split(command) if isinstance(command, str) else several(command, _word)
    except ValueError as error:
        raise Error(f"The command {command!r} cannot be split into words: {error}.") from None
    if not result:
        raise Error("The command is empty. Name a program.")
    return result


def _word(word: object) -> str:
    if not isinstance(word, str | int | os.PathLike):
        raise Error(f"{word!r} cannot be part of a command. Give text, or a list of words.")
    return str(word)
