"""Folders that earlier releases wrote open, and resume."""

import json
import os
import shutil
from pathlib import Path

import pandas as pd
import pytest
from support import run_python
from support.sweeps import quick
from support.ucx_builds import build

import ucxlab
from ucxlab.experiments.worker import host

STORED = Path(__file__).parent / "stored-v1"
# Release 0.1.0 ran ARGUMENTS on Debian's UCX, was stopped three passes early, and saved its own two frames.
STOPPED = Path(__file__).parent / "stored-v1-stopped"
ARGUMENTS = {
    "workloads": [
        "tag_latency",
        "atomic_bandwidth",
        {"name": "echo", "command": "echo took {nbytes}", "pattern": r"took (\d+)", "unit": "us"},
    ],
    "transports": "cma",
    "sizes": [8, "64k"],
    "window": {4},
    "config": [{"RNDV_THRESH": "4k"}],
    "ucx": {"debian": "/usr"},
    "repeats": 3,
    "duration": "10ms",
    "trace": True,
}


def test_version_1_gives_the_frames_that_its_writer_gave():
    results = ucxlab.load_results(STOPPED)
    assert len(results.frame) == 15 and not results.complete
    for name, frame in {"frame": results.frame, "summary": results.summary()}.items():
        then = pd.read_parquet(STOPPED / f"{name}.parquet")
        pd.testing.assert_frame_equal(frame[then.columns], then, check_exact=True)
    assert results.settings(0)["RNDV_THRESH"] == "4k"


def test_version_1_resumes_and_extends(tmp_path, monkeypatch):
    build("1.13")
    for name in [name for name in os.environ if name.startswith("UCX_") and name != "UCX_NET_DEVICES"]:
        monkeypatch.delenv(name)
    folder = shutil.copytree(STOPPED, tmp_path / "copy")
    meta = json.loads((folder / "sweep.json").read_text())
    # A sweep resumes only on its own model of CPU.
    meta["machine"]["cpu"] = host.describe()["cpu"]
    (folder / "sweep.json").write_text(json.dumps(meta))

    results = quick(**ARGUMENTS, out=folder)
    then, now = ((each / "passes.jsonl").read_text().splitlines() for each in (STOPPED, folder))
    assert results.complete and now[:-3] == then
    assert results.summary()["status"].tolist() == ["ok"] * 3 + ["unsupported"] + ["ok"] * 2
    assert results.frame["ns_per_op"].tolist()[-6:] == [8e3] * 3 + [65536e3] * 3

    more = quick(**ARGUMENTS | {"sizes": [4, 8, "64k"], "repeats": 4}, out=folder)
    assert (folder / "passes.jsonl").read_text().splitlines()[: len(now)] == now
    old = more.frame.query("nbytes > 4 and repeat < 3").reset_index(drop=True)
    pd.testing.assert_frame_equal(old.drop(columns="point"), results.frame.drop(columns="point"))
    assert more.complete and more.summary()["ns_per_op"].tolist()[-3:] == [4e3, 8e3, 65536e3]


def test_version_2_gives_each_point_its_own_passes():
    """The command reported its size as its time. The size 16 came last."""
    frame = ucxlab.load_results(STORED.with_name("stored-v2")).frame
    assert frame["nbytes"].tolist() == frame["ns_per_op"].tolist() == [8, 8, 16, 16, 32, 32]
    assert frame["point"].tolist() == [0, 0, 1, 1, 2, 2]


def test_a_stored_sweep_opens_without_loading_ucx_or_the_spec_checks():
    code = """
        import sys, ucxlab
        summary = ucxlab.load_results(sys.argv[1]).summary()
        loaded = "libucp" in open("/proc/self/maps").read() or "pydantic" in sys.modules
        print(summary[["protocol", "get_zcopy", "repeats"]].to_numpy().tolist(), loaded)
    """
    assert run_python(code, STORED).stdout == "[['egr/short', 0.0, 2], ['rndv/get/zcopy', 1.0, 2]] False\n"


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ('"version": 1,', '"version": 3,', "Upgrade ucxlab"),
        ('"version": 1,', '"version": 2,', "damaged"),
        ('"version": 1,', '"version": 2, "numbers": [0, 0],', "damaged"),
        ('"version": 1,', '"version": 0,', "damaged"),
        ("{", "", "damaged"),
        ('"nbytes": 8', '"n": 8', "damaged"),
    ],
)
def test_a_newer_or_damaged_folder_is_refused(tmp_path, old, new, words):
    meta = shutil.copytree(STORED, tmp_path / "copy") / "sweep.json"
    meta.write_text(meta.read_text().replace(old, new, 1))
    with pytest.raises(ucxlab.Error, match=words):
        ucxlab.load_results(meta.parent)
    with pytest.raises(ucxlab.Error, match="holds no sweep"):
        ucxlab.load_results(tmp_path)
