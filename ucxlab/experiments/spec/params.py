"""Parameters of a user's workload as a sweep's axes."""

import math
import numbers
import re
from collections.abc import Collection, Mapping
from typing import Any

from ucxlab.errors import Error, suggest
from ucxlab.experiments.spec.model import Custom
from ucxlab.experiments.spec.settings import meaning


def param_name(name: object) -> str:
    if not isinstance(name, str) or not re.fullmatch(r"(?!ucx_)[a-z][a-z0-9_]{0,63}", name):
        raise Error(
            f"{name!r:.80} cannot name a parameter. Use small letters, digits and _, as in 'block_size'. "
            "UCX's settings go in `config`."
        )
    return name


def param_values(given: list[Any]) -> list[Any]:
    """As JSON holds them, and each once."""
    values: dict[str, Any] = {}
    for value in map(_value, given):
        other = values.setdefault(meaning(_text(value)).lower(), value)
        if other != value:
            raise Error(
                f"{other!r} and {value!r} differ only in spelling, so no plot could choose. Keep one."
            )
    return list(values.values())


def _value(given: Any) -> Any:
    value = given.item() if getattr(given, "shape", None) == () else given  # one of numpy's scalars
    if isinstance(value, bool) or (isinstance(value, str) and value.strip() and value.isprintable()):
        return value
    if isinstance(value, numbers.Integral):
        if abs(int(value)) <= 2**53:
            return int(value)
    elif isinstance(value, float) and math.isfinite(value):
        return value
    raise Error(
        f"{given!r:.80} cannot be the value of a parameter. Give a line of text, true or false, or a finite "
        "number, up to 2**53 if whole."
    )


def _text(value: Any) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def labels(values: list[Any]) -> list[Any]:
    """What a parameter's column holds: numbers if all its values are, and otherwise text."""
    return values if all(type(value) in (int, float) for value in values) else list(map(_text, values))


def check_used(names: Collection[str], workloads: Mapping[str, Custom]) -> None:
    for name in names:
        if not any(workload.uses(name) for workload in workloads.values()):
            taken = [each for workload in workloads.values() for each in workload.takes]
            raise Error(
                f"params: No workload takes {name!r}.{suggest(name, taken)} Give your function an argument "
                f"of that name, or your command the field {{{name}}}."
            )
    for workload in workloads.values():
        if missing := sorted(workload.needs - {*names, "processes"}):
            raise Error(
                f"params: The function {workload.name!r} needs {missing[0]!r}. Give its values, as in "
                f"params={{{missing[0]!r}: [1, 2]}}. The size and the rank are attributes of its first argument."
            )
