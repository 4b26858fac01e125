"""Runs one `ucx_perftest` client and server on loopback, for the sweep benchmarks to compare against."""

import os
import re
import socket
import subprocess
import time
from pathlib import Path

from ucxlab import native
from ucxlab.experiments.spec.transports import ucx_tls

TESTS = {
    "tag_latency": "tag_lat",
    "am_latency": "ucp_am_lat",
    "put_latency": "ucp_put_lat",
    "tag_bandwidth": "tag_bw",
    "am_bandwidth": "ucp_am_bw",
    "put_bandwidth": "ucp_put_bw",
}
CPUS = sorted(os.sched_getaffinity(0))[-2:]


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def _await_listener(port: int) -> None:
    deadline = time.monotonic() + 30
    while not re.search(rf":{port:04X} 0+:0000 0A", Path("/proc/net/tcp").read_text()):
        if time.monotonic() > deadline:
            raise SystemExit("ucx_perftest's server did not start.")
        time.sleep(0.001)


def perftest_ns(workload: str, transport: str, nbytes: int, iterations: int, **settings: str) -> float:
    """Its median for a latency workload and its overall mean for a bandwidth one, as `ns_per_op` is."""
    libraries = Path(native.locate())
    environment = os.environ | {
        "LD_LIBRARY_PATH": str(libraries),
        "UCX_TLS": ucx_tls(transport, "host"),
        "UCX_NET_DEVICES": "lo",
        # The sweeps' workers skip this pause at start-up, so ucx_perftest may too.
        "UCX_MEM_BISTRO_GRACE_DURATION": "0",
        **{f"UCX_{name}": value for name, value in settings.items()},
    }
    port = _free_port()
    program = [str(libraries.parent / "bin" / "ucx_perftest"), "-p", str(port)]
    test = ["-t", TESTS[workload], "-s", str(nbytes), "-n", str(iterations), "-w", str(iterations // 4 + 2)]
    with subprocess.Popen(
        [*program, "-c", str(CPUS[0])], env=environment, stdout=subprocess.DEVNULL
    ) as server:
        try:
            _await_listener(port)
            client = [*program, "127.0.0.1", "-c", str(CPUS[1]), *test]
            output = subprocess.run(
                client, env=environment, capture_output=True, text=True, timeout=60
            ).stdout
            server.wait(10)
        finally:
            server.kill()
    median, _, _, _, _, _, rate = map(float, re.findall(r"Final:.*", output)[-1].split()[2:9])
    # The message rate has more digits than the mean time.
    return median * 1000 if workload.endswith("latency") else 1e9 / rate
