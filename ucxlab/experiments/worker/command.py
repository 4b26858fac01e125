"""Measures one point of a user's command line."""

import os
import re
import subprocess
import sys
import tempfile
import time
from typing import Any

from ucxlab.errors import Error
from ucxlab.experiments.spec.placeholders import fill_placeholders
from ucxlab.experiments.worker.channel import Failure, describe_exit
from ucxlab.experiments.worker.communicator import Communicator
from ucxlab.native.installed import locate
from ucxlab.trace.record import manifest
from ucxlab.units import UNITS_NS

_OWN_REPORT = r"(?m)^\s*ns_per_op\s*[=:]\s*(\S+)"
_TAIL_BYTES = 1 << 20


def measure(comm: Communicator, point: dict[str, Any]) -> dict[str, Any]:
    workload = comm.job["workload"]
    command = fill_placeholders(workload["command"], point)
    if comm.job["traced"]:
        _run([sys.executable, "-P", "-m", "ucxlab", "record", "-o", point["trace"], "--", *command], point)
        if not os.path.exists(os.path.join(point["trace"], manifest.NAME)):
            raise Error("No process of the command used UCX. Set trace = false if that is expected.")
        return {"operations": workload.get("operations")}

    start = time.perf_counter_ns()
    output = _run(command, point)
    elapsed = time.perf_counter_ns() - start
    if found := re.findall(workload.get("pattern", _OWN_REPORT), output):
        try:
            ns = float(found[-1]) * UNITS_NS[workload.get("unit", "ns")]
        except ValueError:
            ns = 0
        if not 0 < ns < float("inf"):
            raise Error(f"The command reported {found[-1]!r}, which is not a time above zero.")
        return {"ns_per_op": ns}
    if "pattern" in workload:
        raise Error(f"The pattern matches nothing in the command's output, which ends: {output[-300:]}")
    if "operations" in workload:
        return {"ns_per_op": elapsed / workload["operations"]}
    return {"ns_per_op": elapsed, "whole_run": True}


def _run(command: list[str], point: dict[str, Any]) -> str:
    environment = {name: value for name, value in os.environ.items() if name != "UCXLAB_PROBE"}
    if point.get("ucx") is not None:
        folders = [str(locate(environment.get("UCXLAB_UCX"))), environment.get("LD_LIBRARY_PATH")]
        environment["LD_LIBRARY_PATH"] = ":".join(filter(None, folders))
    # A file and not a pipe, which a child that outlives the command would hold open.
    with tempfile.TemporaryFile() as log:
        code = subprocess.run(command, env=environment, stdout=log, stderr=log).returncode
        log.seek(max(0, log.seek(0, os.SEEK_END) - _TAIL_BYTES))
        output = log.read().decode(errors="replace")
    if code:
        raise Failure(
            "crashed" if code < 0 else "error", f"The command {describe_exit(code)}. {output[-500:].strip()}"
        )
    return output
