"""A user's function or command line as a workload, and what becomes of points that go wrong."""

import functools
import os
import sys
import threading
import time

import pytest
from support import run_python
from support.sweeps import QUICK, call_cli, processes_naming, quick
from support.ucx_builds import build

import ucxlab
from ucxlab.experiments import SweepWarning
from ucxlab.experiments.run.workers import Workers


def ping_pong(side):
    out, back = bytes(side.nbytes), bytearray(side.nbytes)
    for _ in side.loop(operations=2):
        if side.rank == 0:
            side.ep.tag_send(out, tag=1).wait()
        side.worker.tag_recv(back, tag=1).wait()
        if side.rank == 1:
            side.ep.tag_send(out, tag=1).wait()


def idle(side):
    for _ in side.loop():
        pass


def test_a_function_is_timed_and_traced():
    row = quick(workloads=ping_pong, transports="cma", sizes="1M", trace=True).frame.iloc[0]
    assert (row["workload"], row["status"], row["protocol"]) == ("ping_pong", "ok", "rndv/get/zcopy")
    assert row["get_zcopy"] == 1 and row["ns_per_op"] > 0


def test_each_repeat_has_fresh_processes_pinned_to_a_cpu_each(tmp_path):
    def note(side, path):
        with open(path, "a") as file:
            print(os.getpid(), side.rank, *os.sched_getaffinity(0), file=file)
        idle(side)

    quick(workloads=functools.partial(note, path=str(tmp_path / "notes")), repeats=3)
    pids, ranks, cpus = zip(*map(str.split, (tmp_path / "notes").read_text().splitlines()), strict=True)
    assert len(set(pids)) == 6 and sorted(ranks) == list("000111")
    assert len(set(cpus)) == min(2, len(os.sched_getaffinity(0)))


def test_tcp_stays_on_loopback_by_default(monkeypatch):
    def check(side):
        assert side.context.transports == [("tcp", "lo")]
        idle(side)

    monkeypatch.delenv("UCX_NET_DEVICES")
    assert quick(workloads=check, transports="tcp").frame["status"].tolist() == ["ok"]


def test_sharing_a_core_draws_a_warning():
    cpu = min(os.sched_getaffinity(0))
    with pytest.warns(SweepWarning, match="Too few (free )?cores") as warned:
        assert ucxlab.sweep(**QUICK, cpus=[cpu, cpu]).frame["status"].tolist() == ["ok"]
    assert "had to share one" in str(warned[0].message) and warned[0].filename == __file__


def test_a_function_from_a_notebook_cell_runs_and_resumes(tmp_path):
    session = """
        import sys
        from IPython.core.interactiveshell import InteractiveShell
        cell = '''
        import ucxlab
        PAYLOAD = %s
        def mine(side):
            key = side.exchange(bytes([side.rank]) * PAYLOAD)
            assert key == bytes([1 - side.rank]) * PAYLOAD
            for _ in side.loop():
                side.worker.progress()
        print(ucxlab.sweep(mine, "posix", 8, repeats=1, out="out", trace=False).frame.status[0])
        '''
        for payload in sys.argv[1:]:
            print(InteractiveShell.instance().run_cell(cell % payload).error_in_exec)
    """
    run = functools.partial(run_python, session, cwd=tmp_path, env={"IPYTHONDIR": str(tmp_path)})
    assert run(3).stdout == "ok\nNone\n"
    resumed, _, *changed = run(3, 4).stdout.splitlines()
    assert resumed == "ok" and "different sweep" in changed[-1]


def test_a_function_that_cannot_be_sent_is_refused():
    lock = threading.Lock()
    with pytest.raises(ucxlab.Error, match="cannot be sent"):
        quick(workloads=lambda side: lock)


def misbehave(side):
    if side.rank == 1 and side.nbytes == 1:
        os.abort()
    if side.rank == 1 and side.nbytes == 2:
        raise ValueError("no good")
    if side.nbytes == 3:
        return
    if side.rank == 0 and side.nbytes == 4:
        side.ep.tag_send(bytes(100)).wait()
    if side.rank == 1 and side.nbytes == 4:
        side.worker.tag_recv(bytearray(10)).wait()
    idle(side)


def test_points_that_fail_become_rows_and_the_sweep_goes_on(tmp_path):
    with pytest.warns(SweepWarning, match="of 5 points"):
        frame = ucxlab.sweep(**QUICK | {"workloads": misbehave, "sizes": range(1, 6), "out": tmp_path}).frame
    assert frame["status"].tolist() == ["crashed", "error", "error", "error", "ok"]
    for message, words in zip(
        frame["message"], ["Abort", "no good", "side.loop()", "truncated"], strict=False
    ):
        assert words in message
    assert frame["ns_per_op"].notna().tolist() == [False] * 4 + [True]
    assert not processes_naming(tmp_path)


def test_a_point_that_only_ever_hangs_is_given_up(tmp_path, monkeypatch):
    requests, ask = [], Workers.ask
    monkeypatch.setattr(Workers, "ask", lambda *given: requests.append(given[1]) or ask(*given))
    frame = quick(workloads=lambda side: time.sleep(300), repeats=4, timeout=0.2, out=tmp_path).frame
    assert frame["status"].tolist() == ["timeout"] * 4 and "`timeout`" in frame["message"][3]
    assert requests.count({"point": "0"}) == 2
    assert not processes_naming(tmp_path)


def test_sides_that_cannot_connect_give_ucxs_reason():
    row = quick(transports=["self,cma"]).frame.iloc[0]
    assert row["status"] == "error" and "unreachable" in row["message"].lower()


def python(code, *arguments):
    return [sys.executable, "-c", code, *arguments]


def test_a_command_gets_the_point_and_reports_its_own_time():
    code = "import os, sys; print('ns_per_op =', int(sys.argv[1]) * int(os.environ['UCX_RNDV_THRESH']))"
    workload = {"name": "mine", "command": python(code, "{nbytes}")}
    frame = quick(workloads=workload, sizes=[2, 3], config={"RNDV_THRESH": 100}).frame
    assert frame["ns_per_op"].tolist() == [200, 300] and frame["bytes_per_s"].tolist() == [1e7, 1e7]


def test_commands_that_report_nothing_or_fail():
    results = quick(
        workloads=[
            {"command": "true"},
            {"name": "fails", "command": python("raise SystemExit('out of luck')")},
            {"name": "silent", "command": "true", "pattern": r"took (\d+)", "unit": "us"},
        ]
    )
    frame = results.summary()
    assert frame["status"].tolist() == ["ok", "error", "error"] and "out of luck" in frame["message"][1]
    assert frame["ns_per_op"][0] > 0 and frame["bytes_per_s"].isna().all()


def test_ucx_perftest_as_a_workload():
    perftest = {
        "command": [
            build().tool("ucx_perftest"),
            *["-l", "-t", "tag_bw", "-s", "{nbytes}", "-n", "20", "-w", "0"],
        ],
        "pattern": r"Final:\s+\d+\s+\S+\s+(\S+)",
        "unit": "us",
        "operations": 20,
    }
    row = quick(workloads=perftest, transports="self", sizes="2M", ucx="default", trace=True).frame.iloc[0]
    assert (row["status"], row["protocol"], row["rkey_ptr_segments"]) == ("ok", "rndv/rkey_ptr", 4)


@pytest.mark.parametrize(
    ("lines", "options", "status"),
    [
        ('workloads = [{function = "mine.py:idle"}]', [], 0),
        ('workloads = ["tag_latency", {command = "false"}]', [], 3),
        ('workloads = ["tag_latency", "uct_get_latency"]', [], 0),
        ('workloads = ["tag_latency", "uct_get_latency"]', ["--strict"], 3),
        ('workloads = "uct_get_latency"\nmethod = "zcopy"', [], 3),
    ],
)
def test_the_exit_status_tells_ci_what_happened(tmp_path, monkeypatch, lines, options, status):
    (tmp_path / "mine.py").write_text("def idle(side):\n    for _ in side.loop():\n        pass\n")
    common = 'transports = "posix"\nsizes = 8\nrepeats = 1\nduration = "1ms"\ntrace = false\n'
    (tmp_path / "spec.toml").write_text(common + lines)
    monkeypatch.chdir(tmp_path)
    done = call_cli("sweep", "spec.toml", "-o", "out", *options)
    assert done.exit_code == status and "time/op" in done.stdout


def test_a_command_keeps_escaped_braces_and_is_told_that_it_used_no_ucx(tmp_path):
    command = ["sh", "-c", 'echo "{nbytes} {{print}} ${UCX_TLS}" > "$0"', str(tmp_path / "got")]
    row = quick(workloads={"command": command}, transports="tcp", sizes=64, trace=True).frame.iloc[0]
    assert (tmp_path / "got").read_text() == "64 {print} tcp\n"
    assert row["status"] == "ok" and "No process of the command used UCX" in row["message"]
