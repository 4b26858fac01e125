"""The kinds of value in a spec, as pydantic types, and the wording of a refusal."""

import os
import re
import shlex
import shutil
from collections.abc import Callable, Collection, Iterable, Mapping
from itertools import islice
from typing import Annotated, Any, TypeVar

import pydantic
from pydantic import AfterValidator, BeforeValidator, Field, WrapValidator

from ucxlab.errors import Error, naming, suggest
from ucxlab.experiments.spec.plan import MOST_POINTS

_T = TypeVar("_T")
_SECONDS = {"us": 1e-6, "ms": 1e-3, "s": 1, "": 1, "min": 60, "h": 3600}


def known_keys(table: Mapping[Any, _T], known: Collection[str]) -> dict[str, _T]:
    """`table` with its keys in lower case, refusing unknown and repeated ones."""
    result: dict[str, _T] = {}
    for key, value in table.items():
        name = str(key).strip().lower()
        if name not in known:
            raise Error(f"Unknown key {key!r}.{suggest(name, known)} The keys are {', '.join(known)}.")
        if name in result:
            raise Error(f"The key {name!r} is given twice. Keep one.")
        result[name] = value
    return result


class Table(pydantic.BaseModel):
    """Keys may be in any letter case, and None means not given. A field's description is its remedy."""

    model_config = pydantic.ConfigDict(frozen=True, validate_default=True, defer_build=True)

    @pydantic.model_validator(mode="before")
    @classmethod
    def _given(cls, table: Mapping[Any, object]) -> dict[str, object]:
        return {key: value for key, value in known_keys(table, cls.model_fields).items() if value is not None}

    @pydantic.field_validator("*", mode="wrap")
    @classmethod
    def _explained(cls, value: object, check: Callable[[object], _T], info: pydantic.ValidationInfo) -> _T:
        name = str(info.field_name)
        with naming(name):
            try:
                return check(value)
            except pydantic.ValidationError as error:
                problem = error.errors()[0]
                choices = re.findall("'(.+?)'", problem.get("ctx", {}).get("expected", ""))
                raise Error(
                    f"{problem['input']!r:.80} is refused. {problem['msg'].replace(' after validation', '')}."
                    f"{suggest(str(problem['input']), choices)} Give {cls.model_fields[name].description}."
                ) from None


def listed(given: object, check: Callable[[list[Any]], list[_T]]) -> list[_T]:
    many = isinstance(given, Iterable) and not isinstance(given, str | bytes | Mapping)
    checked = check(list(islice(given, MOST_POINTS + 1)) if many else [given])  # type: ignore[call-overload]
    # A set's order changes from one process to the next, and a resumed sweep needs the same plan.
    return sorted(checked, key=str) if isinstance(given, set | frozenset) else checked


def _split_commas(given: object) -> object:
    return [part for part in given.split(",") if part.strip()] if isinstance(given, str) else given


def _as_written(value: object) -> object:
    """As text, so that True does not count as 1, and numpy's integers do not go through a float."""
    text = str(value).strip()
    return int(text) if text.isdecimal() and len(text) < 20 else text


def _in_seconds(value: object) -> object:
    match = re.fullmatch(r"(\d+\.?\d*(?:e-?\d+)?)\s*([a-z]*)", str(value).strip().lower())
    return float(match[1]) * _SECONDS[match[2]] if match and match[2] in _SECONDS else str(value)


def _split_command(given: object) -> object:
    try:
        return shlex.split(given) if isinstance(given, str) else given
    except ValueError as error:
        raise Error(f"The command {given!r} cannot be split into words: {error}. Check its quotes.") from None


def _runnable(command: list[str]) -> list[str]:
    if not shutil.which(command[0]):
        raise Error(f"{command[0]!r} was not found. Give its path, or add its folder to PATH.")
    return command


def distinct(values: list[_T]) -> list[_T]:
    return list(dict.fromkeys(values))


# One value or many.
Several = Annotated[list[_T], Field(min_length=1, max_length=MOST_POINTS), WrapValidator(listed)]
# Also as text with commas between them.
Split = Annotated[Several[_T], BeforeValidator(_split_commas)]
Axis = Annotated[Split[_T], AfterValidator(distinct)]
Whole = BeforeValidator(_as_written)
Hyphenated = BeforeValidator(lambda value: re.sub(r"[\s_-]+", "-", str(value).strip().lower()))
Text = Annotated[str, BeforeValidator(str)]
Seconds = Annotated[float, Field(gt=0, le=86400), BeforeValidator(_in_seconds)]
_Word = Annotated[
    str, BeforeValidator(lambda word: str(word) if isinstance(word, int | os.PathLike) else word)
]
# Split as a shell would split it. No shell runs it.
Command = Annotated[Several[_Word], BeforeValidator(_split_command), AfterValidator(_runnable)]
