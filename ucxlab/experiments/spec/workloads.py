"""The built-in workloads, whose timed loops are in C."""

import re
from typing import NamedTuple

from ucxlab.errors import Error, suggest

GROUPS = ("incast", "alltoall", "ring", "pairs")  # patterns among any number of processes


class Builtin(NamedTuple):
    layer: str  # ucp or uct
    op: str  # a lab_op of the C loops
    pattern: str  # latency, bandwidth, bibandwidth, overlap, or one of GROUPS

    @property
    def two_sided(self) -> bool:
        return self.op in ("tag", "am", "stream")

    @property
    def atomic(self) -> bool:
        return self.op in ("fadd", "add", "swap", "cswap")

    @property
    def ping_pong(self) -> bool:
        return self.pattern == "latency" and (self.two_sided or self.op == "put")

    @property
    def group(self) -> bool:
        return self.pattern in GROUPS

    @property
    def streaming(self) -> bool:
        """Whether several operations are in flight at once."""
        return self.pattern not in ("latency", "overlap")

    @property
    def axes(self) -> set[str]:
        """The optional axes that mean something to this workload."""
        if self.group:
            return {"processes", "window"}
        axes = {"buffers", "iov", "memory"}
        if self.streaming:
            axes.add("window")
        if self.layer == "uct":
            axes.add("method")
        return axes


_UCP_OPS = {op: op for op in ("tag", "am", "stream", "put", "get")}
_ATOMICS = {"atomic": "fadd", "atomic_add": "add", "atomic_swap": "swap", "atomic_cswap": "cswap"}
_SHORT_FORMS = {"lat": "latency", "bw": "bandwidth", "bibw": "bibandwidth"}

BUILTIN = {
    f"{name}_{pattern}": Builtin("ucp", op, pattern)
    for name, op in (_UCP_OPS | _ATOMICS).items()
    for pattern in ("latency", "bandwidth", "bibandwidth")
} | {
    f"uct_{op}_{pattern}": Builtin("uct", op, pattern)
    for op in ("am", "put", "get")
    for pattern in ("latency", "bandwidth")
}
BUILTIN |= {f"{pattern}_bandwidth": Builtin("ucp", "tag", pattern) for pattern in GROUPS}
BUILTIN["tag_overlap"] = Builtin("ucp", "tag", "overlap")
NAMES = tuple(BUILTIN)
_OTHER_NAMES = {pattern: f"{pattern}_bandwidth" for pattern in GROUPS} | {"overlap": "tag_overlap"}


def workload_name(name: str) -> str:
    """`Tag-Lat` as `tag_latency`."""
    *parts, last = re.split(r"[\s_-]+", name.strip().lower())
    full = "_".join([*parts, _SHORT_FORMS.get(last, last)]).removeprefix("ucp_")
    full = full.replace("all_to_all", "alltoall").replace("many_pairs", "pairs")
    full = _OTHER_NAMES.get(full, full)
    if full not in BUILTIN:
        raise Error(
            f"There is no workload {name!r}.{suggest(full, (*NAMES, *_OTHER_NAMES))} A name joins an operation "
            f"({', '.join(_UCP_OPS | _ATOMICS)}, uct_am, uct_put, uct_get) to _latency, _bandwidth "
            f"or, except for uct_*, _bibandwidth. There are also {', '.join(_OTHER_NAMES.values())}."
        )
    return full
