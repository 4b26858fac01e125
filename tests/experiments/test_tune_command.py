"""`tune -- COMMAND` on a script that reports a made-up time for its settings, so that the answer is known."""

import re
import sys

import pytest
from support import run, run_cli
from support.mpi import open_mpi_4
from support.programs import QUICK_START
from support.sweeps import call_cli, eventually, processes_naming

import ucxlab
from ucxlab.experiments.tune.program.running import Program, RunFailed

PATTERN = r"took (\S+)"
FORCED = {"UCX_RNDV_THRESH": "1"}


@pytest.fixture(scope="module")
def forced(tmp_path_factory):
    """A trace that suggests unsetting UCX_RNDV_THRESH, raising it, and other schemes."""
    folder = tmp_path_factory.mktemp("forced")
    program = """
import ucxlab
with ucxlab.Context({"TLS": "tcp", "NET_DEVICES": "lo"}) as context:
    one, other = context.worker(), context.worker()
    ep = one.connect(other.address)
    for _ in range(5):
        arrival = other.tag_recv(bytearray(64))
        ep.tag_send(bytes(64)).wait()
        arrival.wait()
"""
    (folder / "program.py").write_text(program)
    run_cli(
        "record",
        "-o",
        folder / "trace",
        "--",
        sys.executable,
        folder / "program.py",
        env=QUICK_START | FORCED,
    )
    return folder


def tuned(forced, monkeypatch, script, **options):
    monkeypatch.setenv("UCX_RNDV_THRESH", "1")
    return ucxlab.tune_command(
        ["sh", "-c", script], trace=forced / "trace", pattern=PATTERN, repeats=3, **options
    )


def test_a_harmful_setting_is_unset_and_a_gain_of_another_is_added(forced, monkeypatch):
    script = """t=100; [ "$UCX_RNDV_THRESH" = 1 ] || t=50; [ "$UCX_RNDV_SCHEME" = put_zcopy ] && t=$((t - 20))
        [ "$UCX_RNDV_SCHEME" = get_zcopy ] && exit 3; echo took $t"""
    tuning = tuned(forced, monkeypatch, script)
    assert tuning.settings == {"RNDV_THRESH": None, "RNDV_SCHEME": "put_zcopy"}
    assert tuning.gain.estimate == pytest.approx(100 / 30)
    assert "ruled out" in next(line for line in repr(tuning).splitlines() if "get_zcopy" in line)
    assert (tuning.runs.query("stage == 'confirmation'").groupby("change").size() == 6).all()
    applied = run("sh", "-c", tuning.exports() + "echo ${UCX_RNDV_THRESH-none} $UCX_RNDV_SCHEME")
    assert applied.stdout == "none put_zcopy\n"


def test_a_gain_that_fresh_runs_do_not_repeat_is_not_reported(forced, monkeypatch, tmp_path):
    # Fast in its first three runs only.
    script = f"""t=100; if [ "$UCX_RNDV_SCHEME$UCX_RNDV_THRESH" = put_zcopy1 ]; then
        echo >> {tmp_path}/runs; [ $(wc -l < {tmp_path}/runs) -le 3 ] && t=10; fi; echo took $t"""
    tuning = tuned(forced, monkeypatch, script)
    assert tuning.candidates.query("change == 'UCX_RNDV_SCHEME=put_zcopy'")["speedup"].tolist() == [10, 1]
    assert (tuning.settings, tuning.gain, tuning.exports()) == ({}, None, "")


def test_the_command_traces_the_program_and_sees_what_a_script_overrides(forced, tmp_path):
    # UCX runs only when it is traced, which keeps the test short.
    script = f"""read base; export UCX_RNDV_SCHEME=auto; [ -z "$LD_PRELOAD" ] || {sys.executable} {forced}/program.py
        [ "$UCX_RNDV_THRESH" = 1 ] && echo took $((2 * base)) || echo took $base"""
    (tmp_path / "input").write_text("7\n")
    with (tmp_path / "input").open() as source:
        words = ("--repeats", 3, "--pattern", PATTERN, "--", "env", "UCX_RNDV_THRESH=1", "sh", "-c", script)
        done = run_cli("tune", *words, env=QUICK_START, stdin=source)
    assert done.stdout == "unset UCX_RNDV_THRESH\n"
    assert "2.00 times as fast" in done.stderr
    assert "does not pass UCX_RNDV_SCHEME on" in done.stderr
    assert "The command line sets UCX_RNDV_THRESH itself" in done.stderr


def test_open_mpi_is_told_to_pass_the_settings_on():
    mpi = open_mpi_4()
    words = [
        *map(str, mpi.mpirun(1)),
        "-x",
        "UCX_RNDV_THRESH=1",
        "sh",
        "-c",
        "echo took ${UCX_RNDV_THRESH-9}",
    ]
    program = Program(
        ["env", *(f"{name}={value}" for name, value in mpi.env.items()), *words], None, re.compile(PATTERN)
    )
    times = [
        program.measure(changes, 120)[1] for changes in ({}, {"RNDV_THRESH": "5"}, {"RNDV_THRESH": None})
    ]
    assert times == [1, 5, 9]


def test_a_run_that_hangs_is_ended_with_its_children(tmp_path):
    with pytest.raises(RunFailed, match="stopped after"):
        Program(["sh", "-c", f"sh -c 'sleep 300; :' {tmp_path} & wait"], None, None).measure({}, 0.2)
    eventually(lambda: not processes_naming(str(tmp_path)))


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        (["--", "no-such-program"], "not found"),
        (["--", "sh", "-c", "echo oops; exit 2"], "oops"),
        (["--", "true"], "nothing through UCX"),
        (["--pattern", "x", "--", "true"], "nothing that the pattern matches"),
        (["--pattern", "(", "--", "true"], "regular expression"),
        (["--pattern", "(a)", "--", "echo", "a"], "not a time"),
        (["--repeats", "2", "--", "true"], "from 3 up"),
        (["--timeout", "soon", "--", "true"], "timeout"),
        (["--input", "/no/such/file", "--", "true"], "not a file"),
        (["--sizes", "8", "--", "true"], "--sizes is for tuning a workload"),
        (["--pattern", "x"], "--pattern needs a command"),
    ],
)
def test_refusals(words, complaint):
    done = call_cli("tune", *words)
    assert (done.exit_code, done.stdout) == (1, "")
    assert complaint in done.stderr
