"""python benchmarks/sweep_overlap.py: `tag_overlap` where the answer is known. Needs root and iproute2.

In a network namespace of its own, loopback is slowed to 100 Mbit/s. The kernel then moves an eager message
while the sender computes, and a rendezvous cannot begin until the computation ends.
"""

import os
import subprocess
import sys

import ucxlab

SLOW_LINK = "ip link set lo up mtu 1500 && tc qdisc add dev lo root tbf rate 100mbit burst 2k latency 1s"
COLUMNS = ["transport", "nbytes", "protocol", "ns_per_op", "overlap", "overlap_low", "overlap_high"]

if sys.argv[1:] == ["slowed"]:
    results = ucxlab.sweep("tag_overlap", "tcp", "16k", {"RNDV_THRESH": ["inf", 0]})
else:
    results = ucxlab.sweep("tag_overlap", ["cma", "tcp"], "1M")
print(results.summary()[COLUMNS].to_string(index=False), flush=True)
if not sys.argv[1:]:
    inside = ["sh", "-c", f'{SLOW_LINK} && exec "$@"', "sh", sys.executable, __file__, "slowed"]
    subprocess.run(["unshare", "--net", *inside], env=os.environ | {"UCX_NET_DEVICES": "lo"}, check=True)
