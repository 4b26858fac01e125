"""Runs of several processes, recorded and joined without a shell."""

import gc
import io
import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import run_python
from support.programs import QUICK_START, rows
from support.ucx_builds import PROGRAMS

import ucxlab

SEND = """
import ucxlab
def send(nbytes):
    with ucxlab.Context({"TLS": "self"}) as context:
        worker = context.worker()
        arrival = worker.tag_recv(bytearray(nbytes))
        worker.connect(worker.address).tag_send(bytes(nbytes)).wait()
        arrival.wait()
"""


def python(code):
    return [sys.executable, "-c", SEND + code]


def test_children_are_followed_however_they_start_and_only_within_the_block(tmp_path):
    (tmp_path / "sender.py").write_text(SEND)
    code = """
        import multiprocessing, os, subprocess, sys, warnings
        import ucxlab
        from sender import send

        def start(method, nbytes):
            child = multiprocessing.get_context(method).Process(target=send, args=(nbytes,))
            child.start()
            child.join()
            assert child.exitcode == 0

        warnings.simplefilter("error", ucxlab.TraceWarning)
        before = dict(os.environ)
        with ucxlab.record("all", children=True, stacks=4, keep="last"):
            start("fork", 1)
            start("spawn", 2)
            subprocess.run([sys.executable, "-c", "import sender; sender.send(3)"], check=True)
        assert dict(os.environ) == before
        start("fork", 4)
        with ucxlab.record("own"):
            start("fork", 5)
            send(6)

        waits = "import sender; sender.send(7); print(flush=True); input()"
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            with ucxlab.record("left", children=True):
                child = subprocess.Popen([sys.executable, "-c", waits], stdin=-1, stdout=-1)
                child.stdout.readline()
        child.communicate(b"\\n")
        assert any(f"still running (pid {child.pid})" in str(each.message) for each in caught)
    """
    run_python(code, cwd=tmp_path, env=QUICK_START)
    trace = ucxlab.load(tmp_path / "all")
    assert rows(trace.messages, "sender", "nbytes") == [(1, 1), (2, 2), (3, 3)]
    assert len(trace.processes) == 4
    sites = trace.sites.set_index("site").loc[trace.ops["site"]]
    assert (sites["function"] == "send").all() and sites["caller"].notna().all()
    assert ucxlab.load(tmp_path / "own").messages["nbytes"].tolist() == [6]


def test_a_failing_command_gives_its_output_its_status_and_its_trace(tmp_path, capsys):
    code = (
        "import os, sys; send(8); print(os.environ['WORD'], os.getcwd()); sys.stderr.write('oh'); sys.exit(3)"
    )
    with pytest.warns(ucxlab.TraceWarning, match="exited with status 3"):
        trace = ucxlab.run(python(code), env=QUICK_START | {"WORD": "µ"}, cwd=tmp_path, stacks=2)
    assert capsys.readouterr() == (f"µ {tmp_path}\n", "oh")
    assert trace.returncode == 3 and trace.messages["nbytes"].tolist() == [8]
    assert trace.sites["caller"].notna().any()
    folder = trace.path
    del trace
    gc.collect()
    assert not folder.exists()


def test_output_comes_while_the_command_runs_and_an_interrupt_keeps_the_trace(monkeypatch):
    class Impatient(io.StringIO):
        def write(self, text):
            if "\n" in text:
                signal.raise_signal(signal.SIGINT)
            return super().write(text)

    monkeypatch.setattr(sys, "stdout", Impatient())
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.warns(ucxlab.TraceWarning, match="was interrupted"):
            trace = ucxlab.run(
                python("import time; send(8); print('sent'); time.sleep(200)"), env=QUICK_START
            )
    finally:
        signal.signal(signal.SIGINT, previous)
    assert trace.returncode == -signal.SIGINT and len(trace.messages) == 1
    with pytest.raises(ProcessLookupError):
        os.kill(int(trace.processes["pid"].iloc[0]), 0)


@pytest.mark.parametrize(
    ("command", "options", "message"),
    [
        ("true", {}, "nothing was recorded"),
        (["sleep", 100], {"timeout": 0.1}, "stopped at the timeout, and nothing"),
        (["no-such-program"], {}, "Cannot run no-such-program"),
        ([], {}, "is not a command"),
        ([["true"]], {}, "is not a command"),
        ("echo 'a", {}, "Cannot read the command"),
        ("true", {"env": ["A=1"]}, "env is a table"),
        ("true", {"cwd": "no-such-folder"}, "cwd: .* is not a folder"),
        ("true", {"timeout": "1"}, "number of seconds"),
        ("true", {"stack": 1}, "Did you mean 'stacks'"),
    ],
)
def test_a_run_with_no_trace_says_why_and_leaves_the_folder_free(tmp_path, command, options, message):
    with pytest.raises(ucxlab.Error, match=message):
        ucxlab.run(command, tmp_path, **options)
    assert not list(tmp_path.iterdir())


def test_two_recordings_join_into_one_run(tmp_path):
    def record(role):
        command = [sys.executable, PROGRAMS / "python_pair.py", role, tmp_path]
        return ucxlab.run(command, tmp_path / role, env=QUICK_START)

    with ThreadPoolExecutor() as pool:
        apart = list(pool.map(record, ["send", "receive"]))
    folders = [each.path for each in apart]
    both = ucxlab.load(folders)
    gc.collect()
    sender, receiver = (both.processes["pid"].tolist().index(each.processes["pid"][0]) for each in apart)
    expected = [(sender, receiver, nbytes) for nbytes in (8, 16, 24)]
    assert rows(both.messages, "sender", "receiver", "nbytes") == expected
    assert len(ucxlab.load(both.save(tmp_path / "both")).messages) == 3
    assert set(ucxlab.load(folders, processes=sender).ops["process"]) == {sender}
    for wrong, message in [
        ([folders[0], apart[0].save(tmp_path / "copy")], "the same recording"),
        ([folders[0], tmp_path / "both"], "the same recording"),
        ([folders[0], tmp_path], "is not a trace"),
        ([], "is empty"),
    ]:
        with pytest.raises(ucxlab.Error, match=message):
            ucxlab.load(wrong)
