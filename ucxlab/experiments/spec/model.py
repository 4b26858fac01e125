"""What a sweep is to measure, checked and put in one spelling."""

import codecs
import os
import re
import shutil
import tomllib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ucxlab.errors import Error
from ucxlab.experiments.spec import transports
from ucxlab.experiments.spec.custom import Custom, custom_workload
from ucxlab.experiments.spec.settings import meaning, setting_name, setting_value
from ucxlab.experiments.spec.sizes import parse_sizes
from ucxlab.experiments.spec.values import (
    choice,
    count,
    fields,
    filled,
    naming,
    seconds,
    several,
    switch,
    words,
)
from ucxlab.experiments.spec.workloads import BUILTIN, workload_name

BUFFERS = ("malloc", "ucx", "malloc-fresh", "ucx-fresh")
METHODS = ("short", "bcopy", "zcopy")
MEMORY = ("host", "cuda", "cuda-managed", "rocm")
DEFAULT_UCX = "default"

_OPTIONAL_AXES: dict[str, Callable[[Any], Any]] = {
    "window": lambda value: count(value, 1, 65536),
    "buffers": lambda value: choice(value, BUFFERS),
    "iov": lambda value: count(value, 1, 1024),
    "method": lambda value: choice(value, METHODS),
    "memory": lambda value: choice(value, MEMORY),
}


def _launcher(given: object) -> list[str]:
    command = words(given)
    if not shutil.which(command[0]):
        raise Error(f"{command[0]!r} was not found. Give its path, or add its folder to PATH.")
    return command


def _cpus(given: object) -> list[int]:
    cpus = several(given, lambda cpu: count(cpu, 0, 65535))
    if len(cpus) != 2:
        raise Error("Give two CPU numbers, one for each side.")
    return cpus


_OPTIONS: dict[str, Callable[[Any], Any]] = {
    "repeats": lambda value: count(value, 1, 1000),
    "duration": seconds,
    "iterations": lambda value: count(value, 1, 10**9),
    "timeout": seconds,
    "seed": lambda value: count(value, 0, 2**63 - 1),
    "trace": switch,
    "cpus": _cpus,
    "launcher": _launcher,
    "address": lambda value: str(value).strip(),
}
KEYS = ("workloads", "transports", "sizes", "config", *_OPTIONAL_AXES, "ucx", *_OPTIONS)


@dataclass(frozen=True)
class Spec:
    axes: dict[str, list[Any]]  # in column order; a setting's axis has an upper-case name
    custom: dict[str, Custom]
    builds: dict[str, str | None]  # the prefix of each value of the ucx axis
    grids: list[dict[str, list[Any]]]  # tables of settings; every combination within each is measured
    repeats: int = 5
    duration: float = 0.03
    iterations: int | None = None
    timeout: float | None = None
    seed: int | None = None
    trace: bool = True
    cpus: list[int] | None = None
    launcher: list[str] | None = None
    address: str | None = None

    @property
    def config(self) -> dict[str, list[Any]]:
        return {name: values for name, values in self.axes.items() if name.isupper()}

    def applies(self, axis: str, workload: str) -> bool:
        return axis not in _OPTIONAL_AXES or (workload in BUILTIN and axis in BUILTIN[workload].axes)

    def describe(self) -> dict[str, Any]:
        """The spec as it is stored with the results, under `sweep()`'s argument names."""
        workloads = [
            {"name": name, **self.custom[name].description} if name in self.custom else name
            for name in self.axes["workload"]
        ]
        return {
            "workloads": workloads,
            "transports": self.axes["transport"],
            "sizes": self.axes["nbytes"],
            "config": self.grids[0] if len(self.grids) == 1 else self.grids,
            **{axis: self.axes.get(axis) for axis in _OPTIONAL_AXES},
            "ucx": self.builds if "ucx" in self.axes else None,
            **{option: getattr(self, option) for option in _OPTIONS if option != "address"},
        }


def make_spec(**arguments: Any) -> Spec:
    """Check `sweep()`'s arguments as far as that is possible without UCX."""
    given = {key: value for key, value in fields(arguments, KEYS).items() if value is not None}
    with naming("workloads"):
        names, custom = _workloads(given.get("workloads", "tag_latency"))
    with naming("transports"):
        # A user's workload has two sides, and `self` cannot join two processes.
        default = [name for name in transports.LOCAL if name != "self" or not custom]
        axes: dict[str, list[Any]] = {
            "workload": names,
            "transport": _transports(given.get("transports", default)),
        }
    with naming("sizes"):
        atomic = all(name in BUILTIN and BUILTIN[name].atomic for name in names)
        axes["nbytes"] = parse_sizes(given.get("sizes", 8 if atomic else "8..4MiB"))

    meaningful = {axis for name in names if name in BUILTIN for axis in BUILTIN[name].axes}
    if "method" in meaningful:
        given.setdefault("method", METHODS)
    for axis, check in _OPTIONAL_AXES.items():
        if axis in given:
            with naming(axis):
                axes[axis] = list(dict.fromkeys(several(_split(given[axis]), check)))
                if axis not in meaningful:
                    raise Error(f"This axis means nothing to {', '.join(names)}. Leave it out.")
    with naming("ucx"):
        builds = _builds(given.get("ucx", DEFAULT_UCX))
    if "ucx" in given:
        axes["ucx"] = list(builds)
    with naming("config"):
        grids = several(given.get("config", {}), _grid)
    axes |= _setting_axes(grids)
    with naming("workloads"):
        for workload in custom.values():
            filled(workload.description.get("command", []), axes)

    options = {}
    for option, check in _OPTIONS.items():
        if option in given:
            with naming(option):
                options[option] = check(given[option])
    spec = Spec(axes, custom, builds, grids, **options)
    if spec.timeout and not spec.iterations and spec.timeout < 2 * spec.duration:
        raise Error("timeout: It leaves no room for a point's duration. Make it at least twice that.")
    return spec


def _split(given: object) -> object:
    return [part for part in given.split(",") if part.strip()] if isinstance(given, str) else given


def _workloads(given: object) -> tuple[list[str], dict[str, Custom]]:
    names: list[str] = []
    custom: dict[str, Custom] = {}
    for each in several(
        _split(given), lambda w: workload_name(w) if isinstance(w, str) else custom_workload(w)
    ):
        if isinstance(each, Custom):
            if each.name in BUILTIN or each.name in custom:
                raise Error(f"Two workloads are called {each.name!r}. Give yours a 'name' of its own.")
            custom[each.name] = each
        names.append(each if isinstance(each, str) else each.name)
    return list(dict.fromkeys(names)), custom


def _transports(given: object) -> list[str]:
    if isinstance(given, str) and re.search(r"\w[\s,]+\w", given):
        parts = transports.transport_name(given).split(",")
        raise Error(
            f"Write {parts} to compare these transports, or {[','.join(parts)]} to use them together."
        )
    return list(dict.fromkeys(several(given, transports.transport_name)))


def _builds(given: object) -> dict[str, str | None]:
    pairs = given.items() if isinstance(given, Mapping) else several(given, lambda prefix: (prefix, prefix))
    builds: dict[str, str | None] = {}
    for label, prefix in pairs:
        if prefix is None or str(prefix).strip().lower() == DEFAULT_UCX:
            builds[DEFAULT_UCX if label is prefix else str(label)] = None
        else:
            builds[str(label)] = os.path.abspath(os.path.expanduser(str(prefix)))
    if not builds:
        raise Error(f"Give at least one prefix of a UCX, or {DEFAULT_UCX!r}.")
    return builds


def _grid(given: object) -> dict[str, list[Any]]:
    if not isinstance(given, Mapping):
        raise Error("Give a table of settings, such as {'RNDV_THRESH': ['auto', 'inf']}.")
    config: dict[str, list[Any]] = {}
    for key, values in given.items():
        name = setting_name(key)
        if name.lower() in KEYS:
            raise Error(f"{key!r} is a key of the spec, not a setting. Move it above [config].")
        if name == "TLS":
            raise Error("TLS is set by `transports`, where one value may join several, as in 'posix,tcp'.")
        if name in config:
            raise Error(f"{name} is given twice. List its values together.")
        with naming(name):
            config[name] = several(values, setting_value)
    return config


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


def read_spec(path: str | os.PathLike[str]) -> dict[str, Any]:
    """A TOML file's keys, as arguments for `sweep()`."""
    try:
        data = Path(path).read_bytes()
        wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        text = data.decode("utf-16" if wide else "utf-8-sig")
        table = tomllib.loads(re.sub(r"\r+\n?", "\n", text).replace("\N{NO-BREAK SPACE}", " "))
    except OSError as error:
        raise Error(f"Cannot read the spec {path}: {error.strerror}. Check the path.") from None
    except UnicodeError:
        raise Error(f"{path} is not UTF-8 text. Save the spec as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise Error(
            f'{path} is not valid TOML: {error}. Text needs straight quotes, as in sizes = "8..4MiB".'
        ) from None
    if not table:
        raise Error(f'{path} holds no keys. A small spec is: workloads = ["tag_latency"]')
    with naming(str(path)):
        return fields(table, (*KEYS, "out", "retry", "progress"))
