"""Nothing that a user or a site named survives `anonymize`, and the numbers do."""

import getpass
import platform
import re
import shutil

import pandas as pd
import pyarrow.parquet
import pytest
from support import run, run_cli
from support.datasets import made_up_trace
from support.sweeps import quick
from support.ucx_builds import build

import ucxlab
from ucxlab.formats.dataset.vocabulary import foreign_words
from ucxlab.trace.schema import FRAMES


def everything_in(path):
    """All the text of an export. Parquet is compressed, so it is decoded as well, unused labels included."""
    texts = []
    for file in [path] if path.is_file() else filter(lambda each: each.is_file(), path.rglob("*")):
        texts += [file.name, *re.findall("[ -~]{6,}", file.read_text(errors="replace"))]
        if file.suffix == ".parquet":
            texts.append(str(pyarrow.parquet.read_schema(file).metadata))
            for _, column in pd.read_parquet(file).items():
                texts += map(str, column.astype("category").cat.categories)
    return "\n".join(texts)


@pytest.mark.parametrize("to", ["parquet", "csv", "perfetto"])
def test_names_go_wherever_they_were(tmp_path, to):
    gone = {
        "UCX_LOG_FILE": "secret.log",
        "UCX_MODULES": "/opt/secret/lib",
        "UCX_PROTOS": "run-by-Alice",
        "UCX_LOG_DATA_SIZE": "secretproject",
        "UCX_ACC_DEVICES": "secretnic:1",
        "UCX_NET_DEVICES": "eth0,gpu17",
        "UCX_SRC": "10.11.12.13",
        "UCX_ADDR": "fe80::77",
        "SLURM_NODELIST": "gpu[17-18]",
    }
    kept = {
        "UCX_TLS": "rc,sm",
        "UCX_TCP_MAX_BW": "2200MB/s",
        "UCX_IB_DEVICE": "mlx5_0:1",
        "SLURM_PROCID": "0",
    }
    trace = made_up_trace(
        processes={
            "process": [0, 1, 2],
            "host": ["gpu18.lab.example", "gpu17.lab.example", "gpu18.lab.example"],
            "command": ["/home/alice/solver --secret"] * 3,
            "ucx_path": ["/opt/secret/libucp.so"] * 3,
            "unobserved": ["rndv/rkey_ptr in /opt/secret/libucp.so on gpu17", "secretnic is down", None],
        },
        settings={
            "source": ["environment"] * 14,
            "name": [*gone, *kept, "UCX_SECRET_PLAN"],
            "value": [*(gone | kept).values(), "7"],
        },
        ops={"op": ["put"]},
        counts={"device": ["secretnic:1", "mlx5_0:1", "enxfe80secret", "memory"]},
        transfers={"device": ["secretnic:1", "ens1f0np0"]},
        registrations={"domain": ["secretnic", "posix"]},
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
        shown = dict.fromkeys(gone, "(removed)") | kept | {"UCX_SETTING0": "7"}
        assert dict(back.settings[["name", "value"]].values) == shown
        assert list(back.counts.device) == ["device1:1", "mlx5_0:1", "device0", "memory"]
        assert list(back.transfers.device) == ["device1:1", "ens1f0np0"]
        assert list(back.registrations.domain) == ["device1", "posix"]


@pytest.mark.parametrize("version", ["1.13", "1.22"])
def test_ucxs_own_settings_are_not_taken_for_names(version):
    ucx = build(version)
    lines = re.findall(r"(?m)^UCX_\w+=[^/%\n]*$", run(ucx.tool("ucx_info"), "-c", env=ucx.env).stdout)
    assert len(lines) > 100 and not [word for line in lines for word in foreign_words(line)]


def local_names(*more):
    names = [platform.node(), getpass.getuser(), *more]
    return re.compile(rf"(?<![\w-])({'|'.join(map(re.escape, names))})\b|/(usr|tmp|home|root|dev)/")


def test_a_real_trace_keeps_its_numbers(ring, tmp_path):
    run_cli("export", ring.path, "-o", tmp_path / "out", "--anonymize")
    assert not local_names("mpi_ring").findall(everything_in(tmp_path / "out").replace("or root,", ""))
    back = ucxlab.load(tmp_path / "out")
    for name in FRAMES.keys() - {"processes", "settings", "sites"}:
        pd.testing.assert_frame_equal(back.frame(name), ring.frame(name))
    assert back.sites.site.tolist() == ring.sites.site.tolist() != []
    assert back.sites.drop(columns=["site", "caller"]).isna().all(axis=None)


@pytest.fixture(scope="module")
def named_sweep(tmp_path_factory):
    def secret_kernel(link):
        raise ucxlab.Unsupported("No room for the zebra.")

    def other(link):
        raise ValueError("The zebra left.")

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("UCX_SECRET_PLAN", "zebra")
        results = quick(
            workloads=["tag_latency", secret_kernel, {"name": "zebra", "function": other}],
            transports="tcp",
            ucx={"secret-build": "default"},
            config={"PROTOS": ["all", "^zebra"]},
            out=tmp_path_factory.mktemp("secret") / "zebra",
        )
    results.meta["machine"]["hosts"][0]["kernel"] = results.meta["machine"]["kernel"] = "6.1.0-zebra"
    return results


@pytest.mark.parametrize("to", ["parquet", "csv"])
def test_nothing_that_a_user_named_in_a_sweep_is_left(named_sweep, tmp_path, to):
    private = re.compile("(?i)secret|zebra|test_anonymize")
    assert named_sweep.frame.message.str.contains("zebra").any()
    plain = ucxlab.export(named_sweep, tmp_path / "plain", to, description="About the zebra.")
    out = ucxlab.export(plain, tmp_path / "out", to, anonymize=True)
    assert not private.findall(everything_in(out))
    back = ucxlab.load_results(out)
    assert back.meta["axes"]["workload"] == ["tag_latency", "workload1", "workload2"]
    assert back.meta["axes"]["PROTOS"] == ["all", "protos1"]
    again = ucxlab.load_results(ucxlab.export(back, tmp_path / "again", to, anonymize=True))
    pd.testing.assert_frame_equal(again.frame, back.frame)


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
