"""Known-answer traffic on each transport: do the bytes arrive, and does the probe count them rightly?

Each transport runs in a process of its own, so that one that crashes or hangs is only a failed row.
"""

import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator

from ucxlab.native import inventory, settings
from ucxlab.selftest.calls import check_uct
from ucxlab.selftest.messages import check_ucp
from ucxlab.selftest.outcome import Outcome

__all__ = ["Outcome", "check_ucp", "check_uct", "run"]


def run(transports: tuple[str, ...] = (), timeout: float = 120) -> Iterator[Outcome]:
    """Test the named transports, or all, on each device that `UCX_NET_DEVICES` allows."""
    devices = [each for each in inventory.devices() if inventory.allowed(each)]
    present = sorted({each.transport for each in devices})
    wanted = [name.lower() for name in transports] or present
    for name in wanted:
        if name not in present:
            raise settings.absent("transport", name, present)
    for each in devices:
        if each.transport in wanted:
            yield from _in_own_process(each.transport, each.device, each.device_type, timeout)


def _in_own_process(transport: str, device: str, device_type: str, timeout: float) -> Iterator[Outcome]:
    with tempfile.NamedTemporaryFile("w+", prefix="ucxlab-selftest-") as report:
        command = [sys.executable, "-P", "-m", __name__, report.name, transport, device, device_type]
        try:
            done = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=timeout)
            last_words = (done.stderr.strip() or done.stdout.strip()).rpartition("\n")[2]
            trouble = f"exit status {done.returncode}: {last_words}" if done.returncode else ""
        except subprocess.TimeoutExpired:
            trouble = f"no end within {timeout:g} s"
        yield from (Outcome(*json.loads(line)) for line in report)
    if trouble:
        yield Outcome(transport, device, "process", "fail", trouble)
