"""Nothing that names a host, a user, a path or a command survives `anonymize`, and the numbers do."""

import getpass
import platform
import re
import shutil

import pandas as pd
import pytest
from support import run_cli
from support.datasets import made_up_trace
from support.sweeps import quick
from support.ucx_builds import build

import ucxlab
from ucxlab.trace.schema import FRAMES


def everything_in(path):
    """All the text of an export. Parquet is compressed, so it is decoded as well, unused labels included."""
    texts = []
    for file in [path] if path.is_file() else filter(lambda each: each.is_file(), path.rglob("*")):
        texts += re.findall("[ -~]{6,}", file.read_text(errors="replace"))
        if file.suffix == ".parquet":
            for _, column in pd.read_parquet(file).items():
                texts += map(str, column.astype("category").cat.categories)
    return "\n".join(texts)


@pytest.mark.parametrize("to", ["parquet", "csv", "perfetto"])
def test_names_go_wherever_they_were(tmp_path, to):
    gone = {
        "UCX_LOG_FILE": "secret.log",
        "UCX_MODULES": "/opt/secret/lib",
        "UCX_MINE": "run-by-Alice",
        "UCX_NET_DEVICES": "eth0,gpu17",
        "UCX_SOURCE": "10.11.12.13",
        "UCX_SOURCE6": "fe80::77",
        "SLURM_NODELIST": "gpu[17-18]",
    }
    kept = {"UCX_TLS": "rc,sm", "UCX_TCP_MAX_BW": "2200MB/s", "UCX_IB_DEV": "mlx5_0:1", "SLURM_PROCID": "0"}
    trace = made_up_trace(
        processes={
            "process": [0, 1, 2],
            "host": ["gpu18.lab.example", "gpu17.lab.example", "gpu18.lab.example"],
            "command": ["/home/alice/solver --secret"] * 3,
            "ucx_path": ["/opt/secret/libucp.so"] * 3,
            "unobserved": ["rndv/rkey_ptr in /opt/secret/libucp.so on gpu17", None, None],
        },
        settings={"source": ["environment"] * 11, "name": [*gone, *kept], "value": (gone | kept).values()},
        ops={"op": ["put"]},
    )
    private = re.compile(r"(?i)secret|alice|solver|gpu1|gpu\[|lab\.example|10\.11\.12|fe80::")
    assert private.search(everything_in(ucxlab.export(trace, tmp_path / "plain", to)))
    out = ucxlab.export(trace, tmp_path / "out", to, anonymize=True)
    assert not private.findall(everything_in(out))
    assert trace.processes.command.notna().all()
    if to != "perfetto":
        back = ucxlab.load(out)
        assert list(back.processes.host) == ["host0", "host1", "host0"]
        assert back.processes.unobserved[0] == "rndv/rkey_ptr in (removed) on (removed)"
        assert dict(back.settings[["name", "value"]].values) == dict.fromkeys(gone, "(removed)") | kept


def local_names(*more):
    names = [platform.node(), getpass.getuser(), *more]
    return re.compile(rf"(?<![\w-])({'|'.join(map(re.escape, names))})\b|/(usr|tmp|home|root|dev)/")


def test_a_real_trace_keeps_its_numbers(ring, tmp_path):
    run_cli("export", ring.path, "-o", tmp_path / "out", "--anonymize")
    assert not local_names("mpi_ring").findall(everything_in(tmp_path / "out"))
    back = ucxlab.load(tmp_path / "out")
    for name in FRAMES.keys() - {"processes", "settings"}:
        pd.testing.assert_frame_equal(back.frame(name), ring.frame(name))


def test_a_real_sweep_keeps_its_points_apart(tmp_path, monkeypatch):
    monkeypatch.setenv("UCX_SITE_NOTE", "/home/alice/notes")
    program = shutil.copy(shutil.which("false"), tmp_path / "solver")
    results = quick(
        workloads=["tag_latency", {"command": [str(program), "--secret"]}],
        ucx=[str(build().prefix), "default"],
        config={"POSIX_DIR": [str(tmp_path), "/dev/shm"]},
    )
    out = ucxlab.export(results, tmp_path / "out", anonymize=True)
    assert not local_names("solver", "secret", "alice", "site-packages").findall(everything_in(out))
    back = ucxlab.load_results(out)
    assert set(back.frame.workload) == {"tag_latency", "workload1"}
    assert set(back.frame.ucx) == {"ucx0", "default"}
    assert back.frame.ns_per_op.equals(results.frame.ns_per_op)
    assert len(back.summary().drop_duplicates(back.axes)) == 8
    assert (
        back.settings(workload="tag_latency", ucx="ucx0", POSIX_DIR="posix_dir1")["POSIX_DIR"] == "posix_dir1"
    )
    assert "solver" in set(results.frame.workload)
