"""What a sweep is to measure, in one spelling."""

import os
from dataclasses import dataclass, field
from typing import Any

from ucxlab.experiments.spec.workloads import BUILTIN

DEFAULT_UCX = "default"
OPTIONAL_AXES = ("processes", "window", "buffers", "iov", "method", "memory")
_STORED_OPTIONS = ("repeats", "duration", "iterations", "timeout", "seed", "trace", "cpus", "launcher")
OPTIONS = (*_STORED_OPTIONS, "address")


def inherited_settings() -> dict[str, str]:
    """The UCX variables that the workers take over from this process. `transports` replaces UCX_TLS."""
    return {name: os.environ[name] for name in sorted(os.environ) if name[:4] == "UCX_" and name != "UCX_TLS"}


@dataclass(frozen=True)
class Custom:
    """A user's workload."""

    name: str
    description: dict[str, Any]  # stored with the results; a resumed sweep must match it
    pickled: bytes = b""
    takes: frozenset[str] = frozenset()  # a function's keywords, or a command's fields
    needs: frozenset[str] = frozenset()  # a function's keywords that have no default
    takes_any: bool = False

    def uses(self, name: str) -> bool:
        """Only a workload that names `processes` was written for more than two."""
        return name in self.takes or (self.takes_any and name != "processes")

    @property
    def is_command(self) -> bool:
        return "command" in self.description


@dataclass(frozen=True)
class Spec:
    axes: dict[str, list[Any]]  # in column order; a setting's axis has an upper-case name
    custom: dict[str, Custom]
    builds: dict[str, str | None]  # the prefix of each value of the ucx axis
    grids: list[dict[str, list[Any]]]  # tables of settings; every combination within each is measured
    params: dict[str, list[Any]]  # as a user's function gets them; `axes` has their labels in this order
    repeats: int
    duration: float
    iterations: int | None
    timeout: float | None
    seed: int | None
    trace: bool
    cpus: list[int] | None
    launcher: list[str] | None
    address: str | None
    environment: dict[str, str] = field(default_factory=inherited_settings)  # the workers' UCX_* variables

    @property
    def config(self) -> dict[str, list[Any]]:
        return {name: values for name, values in self.axes.items() if name.isupper()}

    @property
    def most_processes(self) -> int:
        return max(self.axes.get("processes", [2]))

    def applies(self, axis: str, workload: str) -> bool:
        if axis not in OPTIONAL_AXES and axis not in self.params:
            return True
        if not (custom := self.custom.get(workload)):
            return axis in BUILTIN[workload].axes
        return (axis == "processes" or axis in self.params) and custom.uses(axis)

    def arguments(self, point: dict[str, Any]) -> dict[str, Any]:
        """The keywords with which a user's function is called at this point."""
        count = {"processes": point["processes"]} if point.get("processes") else {}
        return count | {
            name: dict(zip(self.axes[name], values, strict=True))[point[name]]
            for name, values in self.params.items()
            if point[name] is not None
        }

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
            **{axis: self.axes.get(axis) for axis in OPTIONAL_AXES},
            "params": self.params or None,
            "ucx": self.builds if "ucx" in self.axes else None,
            **{option: getattr(self, option) for option in _STORED_OPTIONS},
        }
