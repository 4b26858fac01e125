"""`sweep()`'s arguments, checked as far as that is possible without UCX."""

import os
import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal, get_args

from pydantic import AfterValidator, BeforeValidator, Field, PlainValidator, StrictBool

from ucxlab.errors import Error, naming
from ucxlab.experiments.spec.custom import custom_workload
from ucxlab.experiments.spec.model import DEFAULT_UCX, OPTIONAL_AXES, OPTIONS, Custom, Spec
from ucxlab.experiments.spec.params import check_used, labels, param_name, param_values
from ucxlab.experiments.spec.placeholders import fill_placeholders
from ucxlab.experiments.spec.settings import meaning, setting_name, setting_value
from ucxlab.experiments.spec.sizes import parse_sizes
from ucxlab.experiments.spec.transports import LOCAL, transport_name
from ucxlab.experiments.spec.values import (
    Axis,
    Command,
    Hyphenated,
    Seconds,
    Several,
    Split,
    Table,
    Text,
    Whole,
    distinct,
    listed,
)
from ucxlab.experiments.spec.workloads import BUILTIN, workload_name

_Buffers = Literal["malloc", "ucx", "malloc-fresh", "ucx-fresh"]
_Method = Literal["short", "bcopy", "zcopy"]
_Memory = Literal["host", "cuda", "cuda-managed", "rocm"]
_USUAL_PROCESSES, _MOST_PROCESSES = 4, 128
_TIME = "seconds, up to a day, or text such as '50ms'"


def _workload(given: object) -> str | Custom:
    return workload_name(given) if isinstance(given, str) else custom_workload(given)


def _unambiguous(given: object) -> object:
    if isinstance(given, str) and re.search(r"\w[\s,]+\w", given):
        parts = transport_name(given).split(",")
        raise Error(
            f"Write {parts} to compare these transports, or {[','.join(parts)]} to use them together."
        )
    return given


def _named_settings(given: object) -> object:
    if not isinstance(given, Mapping):
        return given
    named = {}
    for key, values in given.items():
        name = setting_name(key)
        if name.lower() in KEYS:
            raise Error(f"{key!r} is a key of the spec, not a setting. Move it above [config].")
        if name == "TLS":
            raise Error("TLS is set by `transports`, where one value may join several, as in 'posix,tcp'.")
        if name in named:
            raise Error(f"{name} is given twice. List its values together.")
        with naming(name):
            named[name] = listed(values, lambda each: list(map(setting_value, each)))
    return named


def _prefix(given: object) -> str | None:
    is_default = given is None or str(given).strip().lower() == DEFAULT_UCX
    return None if is_default else os.path.abspath(os.path.expanduser(str(given)))


def _labelled(given: object) -> object:
    """A prefix that has no label is its own."""
    if isinstance(given, Mapping):
        return given
    return {str(each) if _prefix(each) else DEFAULT_UCX: each for each in listed(given, list)}


def _named_params(given: object) -> object:
    if not isinstance(given, Mapping):
        return given
    named = {}
    for key, values in given.items():
        name = param_name(key)
        if name in KEYS:
            raise Error(f"{name!r} is a key of the spec. Move it above [params], or rename the parameter.")
        with naming(name):
            named[name] = listed(values, param_values)
    return named


_Workloads = Split[Annotated[str | Custom, PlainValidator(_workload)]]
_Transport = Annotated[str, PlainValidator(transport_name)]
_Transports = Annotated[Several[_Transport], BeforeValidator(_unambiguous), AfterValidator(distinct)]
_Grid = Annotated[dict[str, Several[str | int]], BeforeValidator(_named_settings)]
_Prefix = Annotated[str | None, PlainValidator(_prefix)]
_Builds = Annotated[dict[Text, _Prefix], Field(min_length=1), BeforeValidator(_labelled)]


class _Arguments(Table):
    workloads: _Workloads = Field(["tag_latency"], description="names, functions, or tables with a 'command'")
    transports: _Transports | None = Field(None, description="a name such as 'posix', or a list of them")
    sizes: Annotated[list[int], PlainValidator(parse_sizes)] | None = None
    config: Several[_Grid] = Field([{}], description="a table such as {'RNDV_THRESH': ['auto', 'inf']}")
    params: Annotated[dict[str, Several[Any]], BeforeValidator(_named_params)] = Field(
        {}, description="a table such as {'depth': [1, 2, 4]}"
    )
    processes: Axis[Annotated[int, Field(ge=2, le=_MOST_PROCESSES), Whole]] | None = Field(
        None, description=f"numbers of processes, from 2 to {_MOST_PROCESSES}"
    )
    window: Axis[Annotated[int, Field(ge=1, le=65536), Whole]] | None = Field(
        None, description="numbers of operations in flight"
    )
    buffers: Axis[Annotated[_Buffers, Hyphenated]] | None = Field(None, description="one or more of those")
    iov: Axis[Annotated[int, Field(ge=1, le=1024), Whole]] | None = Field(
        None, description="numbers of pieces per message"
    )
    method: Axis[Annotated[_Method, Hyphenated]] | None = Field(None, description="one or more of those")
    memory: Axis[Annotated[_Memory, Hyphenated]] | None = Field(None, description="one or more of those")
    ucx: _Builds | None = Field(None, description=f"prefixes of UCX builds, or {DEFAULT_UCX!r}")
    repeats: Annotated[int, Field(ge=1, le=1000), Whole] = Field(
        5, description="a whole number from 1 to 1,000"
    )
    duration: Seconds = Field(0.03, description=_TIME)
    iterations: Annotated[int, Field(ge=1, le=10**9), Whole] | None = Field(
        None, description="a whole number, or leave it out to fill `duration`"
    )
    timeout: Seconds | None = Field(None, description=_TIME)
    seed: Annotated[int, Field(ge=0, lt=2**63), Whole] | None = Field(
        None, description="a whole number, or leave it out for a random one"
    )
    trace: StrictBool = Field(True, description="true or false, without quotes")
    cpus: Several[Annotated[int, Field(ge=0, le=65535), Whole]] | None = Field(
        None, description="a CPU number for each process"
    )
    launcher: Command | None = Field(
        None, description="a command such as 'srun -N 2', or a list of its words"
    )
    address: Annotated[Text, AfterValidator(str.strip)] | None = None


KEYS = tuple(_Arguments.model_fields)


def make_spec(arguments: Mapping[str, object]) -> Spec:
    given = _Arguments.model_validate(arguments)
    names, custom = _by_name(given.workloads)
    builtin = [BUILTIN[name] for name in names if name in BUILTIN]
    only_atomics = not custom and all(each.atomic for each in builtin)
    needs_peer = custom or any(each.group or each.pattern == "overlap" for each in builtin)
    axes: dict[str, list[Any]] = {
        "workload": names,
        # `self` cannot join two processes.
        "transport": given.transports or [name for name in LOCAL if name != "self" or not needs_peer],
        "nbytes": given.sizes or parse_sizes(8 if only_atomics else "8..4MiB"),
    }
    for axis in OPTIONAL_AXES:
        meaningful = any(axis in each.axes for each in builtin)
        if values := getattr(given, axis):
            own = axis == "processes" and any(each.uses(axis) for each in custom.values())
            if not meaningful and not own:
                other = (
                    ", or give your workload an argument or field of that name" if axis == "processes" else ""
                )
                raise Error(f"{axis}: This axis means nothing to {', '.join(names)}. Leave it out{other}.")
            axes[axis] = values
        elif meaningful and axis == "method":
            axes[axis] = list(get_args(_Method))
        elif axis == "processes" and (meaningful or any(axis in each.needs for each in custom.values())):
            axes[axis] = [_USUAL_PROCESSES]
    check_used(given.params, custom)
    axes |= {name: labels(values) for name, values in given.params.items()}
    if given.ucx:
        axes["ucx"] = list(given.ucx)
    axes |= _setting_axes(given.config)
    with naming("workloads"):
        for workload in custom.values():
            fill_placeholders(workload.description.get("command", []), axes)
    if given.timeout and not given.iterations and given.timeout < 2 * given.duration:
        raise Error("timeout: It leaves no room for a point's duration. Make it at least twice that.")
    options = {option: getattr(given, option) for option in OPTIONS}
    spec = Spec(axes, custom, given.ucx or {DEFAULT_UCX: None}, given.config, given.params, **options)
    if spec.cpus and len(spec.cpus) != spec.most_processes:
        raise Error(
            f"cpus: {spec.cpus!r:.80} is not {spec.most_processes} CPU numbers. Give one for each process."
        )
    return spec


def _by_name(workloads: list[str | Custom]) -> tuple[list[str], dict[str, Custom]]:
    custom: dict[str, Custom] = {}
    for each in workloads:
        if isinstance(each, Custom):
            if each.name in BUILTIN or each.name in custom:
                raise Error(f"workloads: Two are called {each.name!r}. Give yours a 'name' of its own.")
            custom[each.name] = each
    return distinct([each if isinstance(each, str) else each.name for each in workloads]), custom


def _setting_axes(grids: list[dict[str, list[Any]]]) -> dict[str, list[Any]]:
    """Each setting's values, in one spelling and type. `grids` is rewritten to match."""
    axes = {}
    for name in dict.fromkeys(name for grid in grids for name in grid):
        values = [value for grid in grids for value in grid.get(name, ())]
        kind = int if all(isinstance(value, int) for value in values) else str
        spelling: dict[str, Any] = {}
        for value in values:
            spelling.setdefault(meaning(value), kind(value))
        axes[name] = list(spelling.values())
        for grid in grids:
            if name in grid:
                grid[name] = list(dict.fromkeys(spelling[meaning(value)] for value in grid[name]))
    return axes
