"""Workloads that users bring: a Python function for the two sides, or a command line."""

import hashlib
import inspect
import os
import re
import runpy
import shlex
import sys
import types
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

import cloudpickle
from pydantic import BeforeValidator, Field

from ucxlab.errors import Error
from ucxlab.experiments.spec.model import Custom
from ucxlab.experiments.spec.placeholders import placeholders
from ucxlab.experiments.spec.values import Command, Table, Text, Whole


def _plain_unit(unit: object) -> str:
    return str(unit).strip().lower().replace("µ", "u")


class _Workload(Table):
    name: Text | None = Field(None, description="a name")
    function: object = None
    command: Command | None = Field(None, description="a command line, or a list of its words")
    operations: Annotated[int, Field(ge=1, le=10**15), Whole] | None = Field(
        None, description="the number of operations that the command makes"
    )
    pattern: re.Pattern[str] | None = Field(None, description="one with a (group) around the time")
    unit: Annotated[Literal["ns", "us", "ms", "s"], BeforeValidator(_plain_unit)] | None = Field(
        None, description="the unit in which the command prints its time"
    )


def custom_workload(given: object) -> Custom:
    if callable(given):
        given = {"function": given}
    if not isinstance(given, Mapping):
        raise Error(f"{given!r} is not a workload. Give a name, a function, or a table with 'command'.")
    table = _Workload.model_validate(given)
    if table.command and table.function is None:
        return _command(table, table.command)
    if table.model_fields_set - {"name"} == {"function"}:
        return _function(table)
    raise Error("A workload's table needs either 'command', or 'function' with nothing else but a 'name'.")


def _command(table: _Workload, command: list[str]) -> Custom:
    description = table.model_dump(mode="json", exclude={"name"}, exclude_none=True)
    if table.pattern and (table.pattern.groups != 1 or not table.unit):
        raise Error("A 'pattern' needs one (group) around the time, and a 'unit': ns, us, ms or s.")
    if table.unit and not table.pattern:
        raise Error(f"The command {shlex.join(command)!r} has a 'unit' but no 'pattern' to find the time by.")
    return Custom(table.name or os.path.basename(command[0]), description, takes=placeholders(command))


def _function(table: _Workload) -> Custom:
    function = table.function if callable(table.function) else _load(str(table.function))
    plain = getattr(function, "func", function)  # looks inside a functools.partial
    name = table.name or str(getattr(plain, "__name__", "function"))
    digest = hashlib.sha256("\n".join(_ingredients(function, set())).encode()).hexdigest()[:16]
    pickled = _pickle(function, name, sys.modules.get(plain.__module__))
    return Custom(name, {"function": digest}, pickled, *_keywords(function))


def _keywords(function: Callable[..., Any]) -> tuple[frozenset[str], frozenset[str], bool]:
    """Those that it takes after the side, those that it needs, and whether it takes any other."""
    try:
        rest = list(inspect.signature(function).parameters.values())[1:]
        # A decorator may supply some of what the function within it needs.
        outer = list(inspect.signature(function, follow_wrapped=False).parameters.values())[1:]
    except (TypeError, ValueError):
        return frozenset(), frozenset(), False
    named = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)
    takes = frozenset(each.name for each in rest if each.kind in named)
    needs = frozenset(each.name for each in outer if each.kind in named and each.default is each.empty)
    return takes, needs, any(each.kind is each.VAR_KEYWORD for each in rest)


def _load(reference: str) -> Callable[..., Any]:
    path, _, name = reference.rpartition(":")
    if not Path(path).is_file():
        raise Error(f"{reference!r} does not name a function in a file. Write it as 'bench.py:my_workload'.")
    try:
        function = runpy.run_path(path).get(name)
    except Exception as error:
        raise Error(f"{path} failed to load: {error!r}. Put that right and run again.") from error
    if not callable(function):
        raise Error(f"{path} defines no function {name!r}. Check the name after the colon.")
    return function


def _pickle(function: object, name: str, module: types.ModuleType | None) -> bytes:
    """By value, so that a worker needs no import to find it, and an edit during the sweep changes nothing."""
    if module and module.__name__ in cloudpickle.list_registry_pickle_by_value():
        module = None
    if module:
        cloudpickle.register_pickle_by_value(module)
    try:
        return cloudpickle.dumps(function)
    except Exception as error:
        raise Error(
            f"The function {name!r} cannot be sent to the workers: {error}. "
            "Make files, locks and UCX objects inside it instead of using outer ones."
        ) from None
    finally:
        if module:
            cloudpickle.unregister_pickle_by_value(module)


def _ingredients(value: object, seen: set[int]) -> Iterator[str]:
    """What decides a function's behaviour. Its pickle will not do: that changes with each kernel."""
    if isinstance(value, str | bytes | int | float | None):
        yield repr(value)
        return
    if id(value) in seen:
        return
    seen.add(id(value))
    parts: list[object] = []
    if isinstance(value, types.CodeType):
        parts = [value.co_code, *value.co_names, *value.co_consts]
    elif isinstance(value, types.FunctionType):
        outer = [value.__globals__.get(name) for name in value.__code__.co_names]
        outer += [cell.cell_contents for cell in value.__closure__ or ()]
        own = [each for each in outer if not callable(each) or each.__module__ == value.__module__]
        parts = [value.__code__, value.__defaults__, value.__kwdefaults__, *own]
    elif isinstance(value, list | tuple):
        parts = list(value)
    elif isinstance(value, dict):
        parts = [*value, *value.values()]
    elif callable(value):
        parts = [getattr(value, name, None) for name in ("func", "args", "keywords")]
    for part in parts:
        yield from _ingredients(part, seen)
