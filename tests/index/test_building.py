"""`ucxlab index` and executors: every route, and all that may go wrong on the way."""

import contextlib
import fcntl
import os
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import distributed
import pytest
from click.testing import CliRunner
from support import run_cli
from support.indexes import assert_same_frames, begin_in_even_spans, too_little_for

import ucxlab
from ucxlab.cli import main
from ucxlab.trace.index import pieces, span, store


@pytest.fixture
def folder(copy_of, whole, monkeypatch):
    folder = copy_of("straggler")
    begin_in_even_spans(whole, folder)
    for name, value in too_little_for(folder).items():
        monkeypatch.setenv(name, value)
    return folder


@pytest.fixture(scope="module")
def whole(recorded):
    return ucxlab.load(recorded("straggler"))


def files(folder, pattern="*/*.parquet"):
    return {path: path.stat().st_mtime_ns for path in (folder / store.FOLDER).glob(f"*/{pattern}")}


def until(condition):
    deadline = time.monotonic() + 200
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


@contextlib.contextmanager
def indexing(folder, *options):
    command = [sys.executable, "-m", "ucxlab", "index", folder, *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def test_it_goes_on_after_sigkill(folder, whole):
    with indexing(folder, "--jobs", "1") as process:
        until(lambda: files(folder, "span-0.json") or files(folder, "index.json"))
        process.kill()
        # The pipe ends only when the worker, which shares it, has gone too.
        process.communicate(timeout=200)
    first = files(folder, "ops/000000.parquet")
    assert_same_frames(ucxlab.load(folder), whole)
    assert first and first == files(folder, "ops/000000.parquet")
    assert not files(folder, "**/*.tmp") and not files(folder, "carry-*")


def test_a_second_process_waits_for_the_first(folder, whole):
    with open(folder / store.FOLDER / "lock", "a") as lock:
        fcntl.lockf(lock, fcntl.LOCK_EX)
        with indexing(folder) as process:
            assert "Another process is indexing" in process.stderr.readline()
            assert not files(folder)
            fcntl.lockf(lock, fcntl.LOCK_UN)
            assert_same_frames(ucxlab.load(folder), whole)
            assert f"Indexed {len(whole.messages):,} messages in" in process.communicate(timeout=200)[0]


def test_it_is_kept_until_it_or_the_trace_or_the_code_changes(folder, whole, monkeypatch):
    def built():
        with ThreadPoolExecutor(3) as executor:
            assert ucxlab.load(folder, executor=executor).count("messages") == len(whole.messages)
        assert len(list((folder / store.FOLDER).glob("*/index.json"))) == 1
        return files(folder)

    seen = [built()]
    assert built() == seen[0]
    for change in (
        lambda: os.utime(next(folder.glob("*.ucxtrace")), ns=(1, 1)),
        lambda: monkeypatch.setattr(store, "code_version", lambda: "other"),
        lambda: os.truncate(min(seen[-1]), 10),
    ):
        change()
        seen.append(built())
        assert not seen[-1].items() & seen[-2].items()


def test_a_folder_that_cannot_take_it_uses_the_cache(folder, whole, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(store.os, "access", lambda *_: False)  # root may write anywhere
    assert ucxlab.load(folder).messages.equals(whole.messages)
    assert not files(folder) and list(tmp_path.glob("cache/ucxlab/index/*/*/index.json"))


def test_a_full_disk_is_an_error_and_loses_nothing(folder, whole, monkeypatch):
    def write(store, name, number, *rest, real=pieces.write):
        if number == 3:
            raise OSError(28, os.strerror(28))
        return real(store, name, number, *rest)

    with monkeypatch.context() as patch, pytest.raises(ucxlab.Error, match="No space left"):
        patch.setattr(span.pieces, "write", write)
        ucxlab.load(folder).summary()
    assert_same_frames(ucxlab.load(folder), whole)


class DiesOnce(distributed.WorkerPlugin):
    """Kills its own worker when that is about to store a piece of the third span."""

    def __init__(self, marker):
        self.marker = marker

    def setup(self, worker):
        from ucxlab.trace.index import pieces

        def write(store, name, number, *rest, real=pieces.write):
            if number == 2 and not self.marker.exists():
                self.marker.touch()
                os.kill(os.getpid(), signal.SIGKILL)
            return real(store, name, number, *rest)

        pieces.write = write


def test_dask_with_a_worker_killed_midway(folder, whole, tmp_path):
    import cloudpickle

    cloudpickle.register_pickle_by_value(sys.modules[__name__])
    cluster = distributed.LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        silence_logs=50,
        local_directory=tmp_path,
    )
    with cluster, distributed.Client(cluster) as client:
        client.register_plugin(DiesOnce(tmp_path / "killed"))
        assert "Indexed" in run_cli("index", folder, "--scheduler", cluster.scheduler_address).stdout
        assert (tmp_path / "killed").exists()
        assert_same_frames(ucxlab.load(folder), whole)
        for path in files(folder, "index.json"):
            path.unlink()
        trace = ucxlab.load(folder, executor=client.get_executor())
    assert_same_frames(trace, whole)


def test_bad_requests(folder, monkeypatch):
    def complaint(*options):
        result = CliRunner().invoke(main, ["index", str(folder), *options])
        assert result.exit_code and isinstance(result.exception, SystemExit)
        return result.output

    monkeypatch.setattr("ucxlab.cli.index._CONNECT_S", 0.2)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        assert "No Dask scheduler answers" in complaint(
            "--scheduler", f"tcp://127.0.0.1:{deaf.getsockname()[1]}"
        )
    assert "either --jobs or --scheduler" in complaint("--jobs", "2", "--scheduler", "x")
    with pytest.raises(ucxlab.Error, match="get_executor"):
        ucxlab.load(folder, executor=4)
    monkeypatch.setenv("UCXLAB_MEMORY", "lots")
    assert "UCXLAB_MEMORY: 'lots' is not a size" in complaint()
