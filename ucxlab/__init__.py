"""Drive UCX from Python, trace what it does into pandas frames, and compare transports.

Public names are resolved on first use, so importing this package loads neither UCX nor pandas.
"""

import importlib
from typing import Any

from ucxlab.errors import Error, TraceWarning
from ucxlab.native import probe as _probe

__version__ = "0.1.0"

_HOMES = {
    "Context": "ucp",
    "Endpoint": "ucp",
    "Listener": "ucp",
    "Memory": "ucp",
    "Request": "ucp",
    "Worker": "ucp",
    "transports": "uct",
    "Trace": "api.trace",
    "load": "api.opening",
    "record": "api.record",
    "diff": "api.diff",
    "Results": "api.results",
    "load_results": "api.results",
    "sweep": "experiments.sweep",
    "tune": "experiments.tune",
    "export": "api.export",
    "read_benchmark": "formats.tools.benchmarks",
    "read_protocols": "formats.tools.protocols",
    "load_ipython_extension": "api.magic",
    "report": "notebook.report",
    "sweep_panel": "notebook.panel",
}
_PACKAGES = ("analysis", "datasets", "experiments", "notebook", "plot", "trace", "ucp", "uct")

__all__ = ["Error", "TraceWarning", *_HOMES]

# The probe sees only a UCX that is loaded after it, and it is inert until one is.
_probe.install()


def __getattr__(name: str) -> Any:
    if name in _PACKAGES:
        return importlib.import_module(f"ucxlab.{name}")
    if name in _HOMES:
        value = globals()[name] = getattr(importlib.import_module(f"ucxlab.{_HOMES[name]}"), name)
        return value
    raise AttributeError(f"module 'ucxlab' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*__all__, *_PACKAGES, "__version__"})
