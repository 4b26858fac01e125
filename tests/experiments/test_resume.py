"""A sweep's folder survives kills, resumes, and is never mixed with another."""

import gc
import json
import os
import random
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import pandas as pd
import pytest
from support.sweeps import call_cli, eventually, processes_naming, quick

import ucxlab
from ucxlab.experiments import SweepWarning

SPEC = """\
workloads = ["tag_latency", "put_bandwidth"]
transports = ["posix", "sysv", "tcp"]
sizes = [8, "1M"]
buffers = "ucx"
repeats = 3
duration = "10ms"
timeout = 120
"""


def lines(folder):
    path = folder / "passes.jsonl"
    return path.read_bytes().split(b"\n")[:-1] if path.exists() else []


def segments_made_by(pids):
    rows = [line.split() for line in Path("/proc/sysvipc/shm").read_text().splitlines()[1:]]
    return [row[1] for row in rows if int(row[4]) in pids]


def test_killed_three_times_and_interrupted_once_it_ends_with_each_pass_once(tmp_path, monkeypatch):
    (tmp_path / "spec.toml").write_text(SPEC)
    out = tmp_path / "out"
    command = [sys.executable, "-m", "ucxlab", "sweep", tmp_path / "spec.toml", "-o", out]
    (tmp_path / "shm").mkdir()
    monkeypatch.setenv("UCX_POSIX_DIR", str(tmp_path / "shm"))
    chance = random.Random(6)
    workers = set()
    for sent in (signal.SIGKILL, signal.SIGKILL, signal.SIGINT, signal.SIGKILL):
        kept = lines(out)
        goal = len(kept) + chance.randint(1, 6)
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as sweep:
            eventually(lambda goal=goal: len(lines(out)) >= goal, 120)
            time.sleep(chance.uniform(0, 0.05))
            workers.update(processes_naming(out))
            sweep.send_signal(sent)
            said = sweep.stderr.read()
        assert sweep.returncode == (130 if sent == signal.SIGINT else -sent) and "Traceback" not in said
        eventually(lambda: not processes_naming(out))
        assert lines(out)[: len(kept)] == kept and not ucxlab.load_results(out).complete

    assert call_cli(*command[3:]).exit_code == 0
    passes = sorted((record["point"], record["repeat"]) for record in map(json.loads, lines(out)))
    assert passes == [(point, repeat) for point in range(12) for repeat in range(-1, 3)]
    results = ucxlab.load_results(out)
    assert (
        results.complete
        and set(results.frame["status"]) == {"ok"}
        and results.frame["protocol"].notna().all()
    )
    assert sorted(os.listdir(out)) == ["passes.jsonl", "samples", "sweep.json", "traces"]
    assert not segments_made_by(workers)
    assert os.listdir(tmp_path / "shm") == []


def test_a_killed_sweep_takes_a_stuck_workload_and_its_children_along(tmp_path):
    child = [
        sys.executable,
        "-c",
        "import sys, time; open(sys.argv[1], 'w'); time.sleep(300)",
        tmp_path / "began",
    ]
    script = "import sys, ucxlab; ucxlab.sweep({'command': sys.argv[2:]}, 'posix', 8, out=sys.argv[1], trace=False)"
    with subprocess.Popen([sys.executable, "-c", script, tmp_path / "out", *child]) as sweep:
        eventually((tmp_path / "began").exists)
        sweep.kill()
    eventually(lambda: not processes_naming(tmp_path))


def test_another_thread_watches_stops_and_resumes(tmp_path):
    arguments = {"sizes": "8..64", "repeats": 2, "out": tmp_path}
    stop, updates, outcome = threading.Event(), [], []

    def watch(update):
        updates.append((update.done, update.total, update.row["status"], len(update.results().frame)))
        if update.done == 3:
            stop.set()

    thread = threading.Thread(target=lambda: outcome.append(quick(**arguments, on_point=watch, stop=stop)))
    thread.start()
    thread.join()
    assert updates == [(done, 8, "ok", done) for done in (1, 2, 3)]
    assert len(outcome[0].frame) == 3 and not outcome[0].complete and not processes_naming(tmp_path)
    whole = quick(**arguments)
    assert whole.complete and set(outcome[0].frame["ns_per_op"]) < set(whole.frame["ns_per_op"])
    pd.testing.assert_frame_equal(whole.frame, ucxlab.load_results(tmp_path).frame)


def test_failed_passes_stand_until_a_retry(tmp_path):
    check = {"command": ["test", "-e", tmp_path / "{nbytes}"]}
    arguments = {"workloads": check, "sizes": [1, 2], "out": tmp_path / "out"}
    (tmp_path / "1").touch()
    first = quick(**arguments).frame
    (tmp_path / "2").touch()
    assert quick(**arguments).frame["status"].tolist() == first["status"].tolist() == ["ok", "error"]
    quick(**arguments, retry=True)
    frame = ucxlab.load_results(tmp_path / "out").frame
    assert frame["status"].tolist() == ["ok", "ok"] and frame["ns_per_op"][0] == first["ns_per_op"][0]


def test_a_temporary_folder_lasts_as_long_as_what_reads_it():
    results = quick(trace=True)
    folder, trace = results.path, results.trace()
    del results
    gc.collect()
    assert len(trace.ops) == 40
    del trace
    gc.collect()
    assert not folder.exists()


def test_only_the_same_sweep_may_use_a_folder(tmp_path, monkeypatch):
    first = quick(config={"RNDV_THRESH": "4k"}, out=tmp_path)
    again = quick(config={"ucx_rndv_thresh": [4096]}, transports=["POSIX"], timeout=99, out=tmp_path)
    pd.testing.assert_frame_equal(first.frame, again.frame)
    for change in (
        {"sizes": 16},
        {"duration": 1, "repeats": 2},
        {"config": {}},
        {"seed": first.meta["seed"] + 1},
    ):
        with pytest.raises(ucxlab.Error, match=f"different sweep: its {next(iter(change))}"):
            quick(**{"config": {"RNDV_THRESH": "4k"}, **change}, out=tmp_path)
    monkeypatch.setenv("UCX_ZCOPY_THRESH", "1")
    with pytest.raises(ucxlab.Error, match="its environment"):
        quick(config={"RNDV_THRESH": "4k"}, out=tmp_path)
    assert len(lines(tmp_path)) == 1


def test_more_repeats_and_sizes_measure_only_what_is_missing(tmp_path):
    arguments = {"transports": "cma", "trace": True, "out": tmp_path / "out"}
    first = quick(**arguments, sizes=[64, "1M"], config={"RNDV_THRESH": "4k"})
    before, samples = lines(first.path), first.samples(nbytes="1M")["ns_per_op"].tolist()
    arguments |= {"sizes": [8, 64, "8k", "1M"], "repeats": 2, "config": {"RNDV_THRESH": 4096}}
    more = quick(**arguments)
    assert lines(more.path)[:4] == before and len(lines(more.path)) == 4 * 3 and more.complete
    pd.testing.assert_frame_equal(more.frame, ucxlab.load_results(more.path).frame)
    assert more.frame["RNDV_THRESH"].tolist() == ["4k"] * 8
    assert more.summary()["get_zcopy"].tolist() == [0, 0, 1, 1]
    assert more.fit()[["first_byte", "last_byte"]].to_numpy().tolist() == [[8, 64], [8192, 1 << 20]]
    assert [(each["repeats"], each["sizes"]) for each in more.meta["earlier"]] == [(1, [64, 1 << 20])]
    for results in (first, more):
        assert results.samples(nbytes="1M").query("repeat == 0")["ns_per_op"].tolist() == samples
        for nbytes in results.meta["axes"]["nbytes"]:
            assert set(results.trace(nbytes=nbytes).messages["nbytes"]) == {nbytes}
    exported = ucxlab.load_results(ucxlab.export(more, tmp_path / "export", anonymize=True))
    pd.testing.assert_frame_equal(exported.frame, more.frame)
    for fewer, words in ({"repeats": 1}, "only gain repeats"), ({"sizes": [8, 16]}, "only gain sizes"):
        with pytest.raises(ucxlab.Error, match=words):
            quick(**arguments | fewer)


def test_an_extension_is_planned_without_writing_and_survives_a_kill(tmp_path):
    """The command reports its size as its time, and hangs while a file of that name exists."""
    script = (
        f"test -e {tmp_path}/{{nbytes}} && touch {tmp_path}/hung && sleep 300; echo ns_per_op = {{nbytes}}"
    )
    spec, out = tmp_path / "spec.toml", tmp_path / "out"
    common = f'workloads = {{command = ["sh", "-c", "{script}"]}}\ntransports = "tcp"\ntrace = false\n'
    spec.write_text(common + "sizes = [8, 32]\nrepeats = 1")
    assert call_cli("sweep", spec, "-o", out).exit_code == 0
    spec.write_text(common + "sizes = [4, 8, 16, 32]\nrepeats = 2")
    assert "8 runs\n2 of them are stored" in call_cli("sweep", spec, "-o", out, "--dry-run").output
    assert ucxlab.load_results(out).complete

    (tmp_path / "16").touch()
    with subprocess.Popen([sys.executable, "-m", "ucxlab", "sweep", spec, "-o", out]) as sweep:
        eventually((tmp_path / "hung").exists)
        sweep.kill()
    partial = ucxlab.load_results(out)
    assert not partial.complete and partial.frame["ns_per_op"].tolist() == partial.frame["nbytes"].tolist()
    (tmp_path / "16").unlink()
    spec.write_text(common + "sizes = [2, 4, 8, 16, 32]\nrepeats = 2")
    assert call_cli("sweep", spec, "-o", out).exit_code == 0
    assert ucxlab.load_results(out).frame["ns_per_op"].tolist() == sorted([2, 4, 8, 16, 32] * 2)
    assert len(lines(out)) == 10


def test_a_folder_in_use_or_holding_other_files_is_refused(tmp_path):
    def intrude(update):
        with pytest.raises(ucxlab.Error, match="Another sweep is writing"):
            quick(out=tmp_path / "busy")

    assert quick(out=tmp_path / "busy", on_point=intrude).complete
    (tmp_path / "thesis.tex").write_text("precious")
    for out in (tmp_path, tmp_path / "thesis.tex"):
        with pytest.raises(ucxlab.Error, match="not a sweep's folder"):
            quick(out=out)
    assert sorted(os.listdir(tmp_path)) == ["busy", "thesis.tex"]


def test_torn_and_damaged_lines_are_measured_again(tmp_path):
    quick(sizes="8..32", out=tmp_path)
    first, second, third = lines(tmp_path)
    (tmp_path / "passes.jsonl").write_bytes(first + b"\n" + second[5:] + b"\n" + third[:20])
    with pytest.warns(SweepWarning, match="1 damaged"):
        assert len(ucxlab.load_results(tmp_path).frame) == 1
    assert quick(sizes="8..32", out=tmp_path).frame["nbytes"].tolist() == [8, 16, 32]
