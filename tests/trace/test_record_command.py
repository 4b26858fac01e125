import os
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pexpect
import pytest
from support import run_cli, run_python
from support.programs import QUICK_START, recording, rows
from support.sweeps import eventually
from support.ucx_builds import build

import ucxlab
from ucxlab.native import probe


def record_traffic(folder, *options, count=3, check=True, **variables):
    ucx = build()
    env = ucx.env | QUICK_START | {"UCX_TLS": "self"} | variables
    return run_cli(
        "record",
        "-o",
        folder,
        *options,
        "--",
        ucx.compile("traffic.c"),
        1,
        "tag",
        count,
        8,
        env=env,
        check=check,
    )


def test_streams_arguments_and_status_pass_through(tmp_path):
    script = 'cat; echo "$1" >&2; exit 42'
    done = run_cli(
        "record", "-o", tmp_path, "--", "sh", "-c", script, "sh", "-o $HOME; *", input="in", check=False
    )
    assert (done.returncode, done.stdout, done.stderr.splitlines()[0]) == (42, "in", "-o $HOME; *")


def test_a_program_without_ucx_is_named_and_leaves_the_folder_free(tmp_path):
    assert "no process used UCX. Likely causes" in run_cli("record", "-o", tmp_path, "--", "true").stderr
    assert not list(tmp_path.iterdir())
    record_traffic(tmp_path)


def test_a_missing_program(tmp_path):
    done = run_cli("record", "-o", tmp_path, "--", "no-such-program", check=False)
    assert (done.returncode, done.stderr) == (
        127,
        "Error: Cannot run no-such-program: No such file or directory.\n",
    )
    record_traffic(tmp_path)


@pytest.mark.parametrize("name", ["TERM", "KILL", "SEGV", "PIPE"])
def test_it_dies_of_the_signal_that_ended_the_program(tmp_path, name):
    done = run_cli("record", "-o", tmp_path, "--", "sh", "-c", f"ulimit -c 0; kill -{name} $$", check=False)
    assert done.returncode == -signal.Signals[f"SIG{name}"]


@pytest.mark.parametrize("name", ["TERM", "INT", "USR1"])
def test_signals_reach_the_program(tmp_path, name):
    handler = f"signal.signal(signal.SIG{name}, lambda *_: sys.exit(9))"
    program = f"import signal, sys, time; {handler}; print(flush=True); time.sleep(60)"
    with recording(tmp_path, sys.executable, "-c", program, env={}) as recorder:
        recorder.stdout.readline()
        recorder.send_signal(signal.Signals[f"SIG{name}"])
        assert recorder.wait(60) == 9


@pytest.mark.parametrize("program", ["true", "no-such-program"])
def test_a_caller_that_lives_on_gets_its_signals_back(tmp_path, program):
    script = """
        import contextlib, io, signal, sys
        from ucxlab.cli import main
        signal.pthread_sigmask(signal.SIG_SETMASK, {signal.SIGUSR1})
        signal.signal(signal.SIGCHLD, print)
        with contextlib.suppress(SystemExit), contextlib.redirect_stderr(io.StringIO()):
            main(["record", "-o", *sys.argv[1:]])
        assert signal.getsignal(signal.SIGCHLD) is print
        sys.stderr.write(" ".join(each.name for each in signal.pthread_sigmask(signal.SIG_BLOCK, ())))
    """
    assert run_python(script, tmp_path, program).stderr == "SIGUSR1"


# Names each signal that it gets. Python's handlers would merge two that come close together.
NAMER = """if True:
    import os, signal, sys
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals() - {signal.SIGTSTP})
    if sys.argv[1:]:
        os.setpgid(0, 0)
    print("ready", flush=True)
    while True:
        print(signal.Signals(signal.sigwait(signal.valid_signals() - {signal.SIGTSTP})).name, flush=True)
"""


def heard_until_now(recorder, lines):
    """The last signal is passed on after all others, and taken after them, since it has the highest number."""
    os.kill(recorder, signal.SIGRTMAX)
    return list(iter(lambda: lines.readline().strip(), "SIGRTMAX"))


@pytest.mark.parametrize("leaves_the_group", [False, True])
def test_each_signal_arrives_once(tmp_path, leaves_the_group):
    command = [sys.executable, "-c", NAMER, *["leave"] * leaves_the_group]
    with recording(tmp_path, *command, env={}) as recorder:
        recorder.stdout.readline()
        # Real-time signals queue, so no two of them can pass for one.
        for name in ("SIGRTMIN", "SIGTERM", "SIGINT", "SIGCONT"):
            for send in (os.killpg, os.kill, os.killpg):
                send(recorder.pid, signal.Signals[name])
                assert heard_until_now(recorder.pid, recorder.stdout) == [name]
        for send in (os.kill, os.killpg, os.killpg, os.kill):
            send(recorder.pid, signal.SIGRTMIN)
        assert heard_until_now(recorder.pid, recorder.stdout) == ["SIGRTMIN"] * 4


def test_a_terminal_and_job_control(tmp_path):
    (tmp_path / "namer.py").write_text(NAMER)
    record = f"{sys.executable} -m ucxlab record -o trace --"
    env = os.environ | {"PS1": "prompt>", "HISTFILE": "", "TERM": "dumb"}
    with pexpect.spawn("bash --norc", cwd=tmp_path, env=env, timeout=120, encoding="utf-8") as shell:
        shell.sendline(f"{record} sh -c 'echo re''ady; read line; echo got $line; exit 7'; echo status $?")
        shell.expect("ready")
        shell.sendline("typed")
        shell.expect("got typed.*status 7.*prompt>")
        shell.sendline(f"{record} {sys.executable} namer.py")
        shell.expect("ready")
        recorder = os.tcgetpgrp(shell.child_fd)
        shell.sendintr()
        shell.expect("SIGINT")
        shell.sendcontrol("z")
        shell.expect("Stopped")
        between = shell.before
        shell.sendline("fg")
        shell.expect("SIGCONT")
        between += shell.before
        os.kill(recorder, signal.SIGRTMAX)
        shell.expect("SIGRTMAX")
        os.killpg(recorder, signal.SIGKILL)
        assert "SIG" not in between + shell.before


def test_killing_the_recorder_kills_the_program(tmp_path):
    with recording(tmp_path, "sh", "-c", "echo; exec sleep 600", env={}) as recorder:
        recorder.stdout.readline()
        recorder.kill()
        assert recorder.communicate(timeout=60)[0] == ""


def test_the_environment_is_the_programs_own_plus_the_probe(tmp_path):
    command = [sys.executable, "-m", "ucxlab", "record", "-o", tmp_path, "--", shutil.which("env")]
    output = subprocess.run(command, env={"LD_PRELOAD": "libm.so.6"}, capture_output=True, text=True).stdout
    seen = dict(line.split("=", 1) for line in output.splitlines())
    assert {name: value for name, value in seen.items() if not name.startswith("UCXLAB_RECORD")} == {
        "LD_PRELOAD": f"libm.so.6:{probe.PATH}",
        "NVTX_INJECTION64_PATH": probe.PATH,
    }


def test_it_imports_no_pandas(tmp_path):
    done = run_cli("record", "-o", tmp_path, "--", "true", env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert "click" in done.stderr
    assert "numpy" not in done.stderr


# The command leaves behind a process that runs its arguments once the file `go` exists.
LATER = """
(for i in $(seq 6000); do [ -e "$0" ] && break; sleep 0.02; done; "$@"; echo ended $?) >"$0.log" 2>&1 &
"""


@pytest.mark.parametrize(
    ("installed", "out", "cache"),
    [("a b", "trace", "c:d"), ("a:b", "t:u", "cache"), ("a:b", "t u", "c d")],
)
def test_an_odd_installation_path_and_a_child_that_outlives_the_command(tmp_path, installed, out, cache):
    ucx, go = build(), tmp_path / "go"
    # What the recording host keeps in TMPDIR, another host does not have.
    (local := tmp_path / "local").mkdir()
    env = ucx.env | QUICK_START | {"XDG_CACHE_HOME": str(tmp_path / cache), "TMPDIR": str(local)}
    command = ["sh", "-c", LATER, go, ucx.compile("traffic.c"), 1, "tag", 3, 8]
    done = record_with_probe_in(tmp_path / installed, tmp_path / out, *command, env=env)
    shutil.rmtree(local)
    go.touch()
    assert "the command left processes running" in done.stderr
    eventually(lambda: (tmp_path / "go.log").exists() and "ended 0" in (tmp_path / "go.log").read_text())
    assert "ld.so" not in (tmp_path / "go.log").read_text()
    assert len(ucxlab.load(tmp_path / out).messages) == 3


def record_with_probe_in(installed, out, *command, **options):
    installed.mkdir()
    script = "import sys, ucxlab.cli; ucxlab.native.probe.PATH = sys.argv[1]; ucxlab.cli.main(sys.argv[2:])"
    return run_python(script, shutil.copy(probe.PATH, installed), "record", "-o", out, *command, **options)


def test_a_probe_that_cannot_be_named_runs_nothing(tmp_path):
    env = {"XDG_CACHE_HOME": str(tmp_path / "c d")}
    done = record_with_probe_in(tmp_path / "a b", tmp_path / "t:u", "echo", "ran", env=env, check=False)
    assert (done.returncode, done.stdout) == (1, "")
    assert "Record to a folder whose path has neither" in done.stderr
    assert not list((tmp_path / "t:u").iterdir())


def test_a_run_without_files_leaves_a_later_runs_trace(tmp_path):
    with recording(tmp_path, "sh", "-c", "echo; exec sleep 600", env={}) as earlier:
        earlier.stdout.readline()
        record_traffic(tmp_path, "--overwrite")
        earlier.terminate()
        earlier.wait(60)
    assert len(ucxlab.load(tmp_path).messages) == 3


def test_runs_are_never_mixed(tmp_path):
    record_traffic(tmp_path, count=3)
    refused = record_traffic(tmp_path, count=4, check=False)
    assert (refused.returncode, refused.stdout) == (1, "")
    assert "already holds a trace" in refused.stderr
    assert len(ucxlab.load(tmp_path).messages) == 3
    record_traffic(tmp_path, "--overwrite", count=5)
    assert len(ucxlab.load(tmp_path).messages) == 5


@pytest.mark.parametrize(
    ("rank", "job"),
    [("PMIX_RANK", "PMIX_NAMESPACE"), ("SLURM_PROCID", "SLURM_STEP_ID"), ("PMI_RANK", "PMI_JOBID")],
)
def test_the_ranks_of_a_job_share_a_folder(tmp_path, rank, job):
    def launch(number, *options, count):
        with ThreadPoolExecutor(3) as pool:
            ranks = [{rank: str(each), job: str(number)} for each in (2, 0, 1)]
            done = pool.map(
                lambda env: record_traffic(tmp_path, *options, count=count, check=False, **env), ranks
            )
            return [each.returncode for each in done]

    build().compile("traffic.c")
    assert launch(1, count=1) == [0, 0, 0]
    assert launch(1, count=2) == launch(2, count=2) == [1, 1, 1]
    for number, count in ((1, 3), (2, 4)):
        assert launch(number, "--overwrite", count=count) == [0, 0, 0]
        trace = ucxlab.load(tmp_path)
        assert rows(trace.processes, "process", "rank") == [(0, 0), (1, 1), (2, 2)]
        assert len(trace.messages) == 3 * count
    assert len(list(tmp_path.glob("*.ucxtrace"))) == 3


def test_bad_options_run_nothing(tmp_path):
    for options in (["--max-size", "lots"], ["--max-size", "1"], ["--level", "all"]):
        done = run_cli("record", "-o", tmp_path, *options, "--", "echo", "ran", check=False)
        assert done.returncode
        assert not done.stdout
        assert "Traceback" not in done.stderr


def test_show(tmp_path):
    record_traffic(tmp_path, count=1000)
    lines = [line.split() for line in run_cli("show", tmp_path).stdout.splitlines()]
    assert lines[2][:3] == ["Time", "in", "communication,"]
    assert [build().version, "clean", "0"] in [line[4:7] for line in lines]
    assert ["self", "memory", "am", "short", "1,000", "15.6", "KiB", "0"] in lines
    assert ["tag_send", "egr/short", "self", "1,000", "7.81", "KiB", "0", "0"] in [line[:8] for line in lines]


def test_top_shows_rates_and_the_oldest_open_operation(tmp_path):
    program = """if True:
        import time, ucxlab
        worker = ucxlab.Context({"TLS": "self"}).worker()
        ep, stuck = worker.connect(worker.address), worker.tag_recv(bytearray(8), tag=99)
        for turn in range(100_000):
            received = worker.tag_recv(bytearray(8))
            ep.tag_send(bytes(8)).wait()
            time.sleep(0.001)
    """
    with recording(tmp_path, sys.executable, "-c", program, env={}) as recorder:
        eventually(lambda: list(tmp_path.glob("*.ucxtrace")) and len(ucxlab.load(tmp_path).messages))
        lines = [line.split() for line in run_cli("top", tmp_path, "-n", 1).stdout.splitlines()]
        os.killpg(recorder.pid, signal.SIGKILL)
    assert ["running", "0"] in [line[4:6] for line in lines]
    (rate,) = (line[4] for line in lines if line[:4] == ["0", "self", "am", "short"])
    assert 0 < int(rate.replace(",", "")) <= 1500
    assert lines[lines.index(["Oldest", "open", "operations"]) + 3][:3] == ["0", "tag_recv", "99"]
    eventually(lambda: ucxlab.load(tmp_path).processes.ended[0] == "unclean")
    assert "unclean" in run_cli("top", tmp_path).stdout
