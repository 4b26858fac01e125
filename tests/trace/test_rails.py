import sys

from support import need, run
from support.programs import totals
from support.ucx_builds import build

import ucxlab

_TWO_DEVICES = """
    mount -t sysfs sysfs /sys && ip link set lo up && ip link add rail0 type veth peer rail1
    ip address add 192.0.2.1/25 dev rail0 && ip address add 192.0.2.129/25 dev rail1
    ip link set rail0 up && ip link set rail1 up
    for try in $(seq 100); do [ "$(ip -o link show up | grep -c 'rail.*state UP')" = 2 ] && break; sleep 0.1; done
    exec "$@"
"""


def test_two_tcp_devices_are_kept_apart(tmp_path):
    unshare = ["unshare", "--net", "--mount"]
    need(run(*unshare, "true", check=False).returncode == 0, "root, to make a network namespace")
    ucx, nbytes = build(), 4 << 20
    env = ucx.env | {"UCX_TLS": "tcp", "UCX_NET_DEVICES": "rail0,rail1", "UCX_RNDV_SCHEME": "put_zcopy"}
    record = [sys.executable, "-m", "ucxlab", "record", "-o", tmp_path, "--"]
    run(
        *unshare,
        "sh",
        "-ec",
        _TWO_DEVICES,
        "sh",
        *record,
        ucx.compile("traffic.c"),
        2,
        "tag",
        5,
        nbytes,
        env=env,
    )
    trace = ucxlab.load(tmp_path)
    puts = totals(trace.counts[trace.counts.op == "put"], "device")
    assert puts == {("rail0",): (5, 5 * nbytes // 2), ("rail1",): (5, 5 * nbytes // 2)}
    data = trace.transfers[trace.transfers.kind == "data"]
    assert data.groupby("op_id").device.nunique().tolist() == [2] * 5
    assert trace.messages.fragments.tolist() == [2] * 5
