"""What a sweep is to measure, in one spelling."""

import os
from dataclasses import dataclass, field
from typing import Any

from ucxlab.experiments.spec.workloads import BUILTIN

DEFAULT_UCX = "default"
OPTIONAL_AXES = ("window", "buffers", "iov", "method", "memory")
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

    @property
    def is_command(self) -> bool:
        return "command" in self.description


@dataclass(frozen=True)
class Spec:
    axes: dict[str, list[Any]]  # in column order; a setting's axis has an upper-case name
    custom: dict[str, Custom]
    builds: dict[str, str | None]  # the prefix of each value of the ucx axis
    grids: list[dict[str, list[Any]]]  # tables of settings; every combination within each is measured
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

    def applies(self, axis: str, workload: str) -> bool:
        return axis not in OPTIONAL_AXES or (workload in BUILTIN and axis in BUILTIN[workload].axes)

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
            "ucx": self.builds if "ucx" in self.axes else None,
            **{option: getattr(self, option) for option in _STORED_OPTIONS},
        }
