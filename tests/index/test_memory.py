"""The limits of a cgroup and of `ulimit`."""

import sys

import pytest
from support import ROOT, run, run_python

from ucxlab.trace.index import memory


def write(folder, **files):
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        (folder / name.replace("_", ".", 1)).write_text(f"{text}\n")


def test_a_limit_on_the_job_binds_its_step(tmp_path):
    write(tmp_path / "job", memory_max=1000, memory_current=900, memory_stat="inactive_file 300\nanon 600")
    write(tmp_path / "job" / "step", memory_max="max", memory_current=10, memory_stat="anon 10")
    write(tmp_path, membership="0::/job/step")
    assert list(memory.in_cgroups(tmp_path / "membership", tmp_path)) == [(400, "of this cgroup")]


def test_version_1_in_a_container_that_sees_only_its_own(tmp_path):
    write(
        tmp_path / "memory",
        memory_limit_in_bytes=1000,
        memory_usage_in_bytes=500,
        memory_stat="total_cache 100",
    )
    write(tmp_path, membership="5:cpu,cpuacct:/docker/a\n4:memory:/docker/a")
    assert list(memory.in_cgroups(tmp_path / "membership", tmp_path)) == [(600, "of this cgroup")]


@pytest.fixture(scope="module")
def loop(tmp_path_factory):
    folder = tmp_path_factory.mktemp("loop") / "trace"
    run(sys.executable, ROOT / "benchmarks" / "large.py", "--messages", 600_000, "--record-only", folder)
    return folder


@pytest.mark.parametrize(
    ("limit", "used", "flag"), [("RLIMIT_AS", "vms", "-v"), ("RLIMIT_DATA", "data", "-d")]
)
def test_a_frame_that_cannot_fit_is_refused_before_any_index_is_built(loop, limit, used, flag):
    code = f"""
        import resource, sys, psutil, ucxlab, ucxlab.api.opening, ucxlab.trace.index.frames
        room = psutil.Process().memory_info().{used} + (150 << 20)
        resource.setrlimit(resource.{limit}, (room, room))
        try:
            ucxlab.load(sys.argv[1]).ops
        except ucxlab.Error as error:
            print(error)
    """
    said = run_python(code, loop).stdout
    assert f"under `ulimit {flag}` is free" in said and "trace.sql" in said and "start_ns=" in said
    assert not (loop / "ucxlab-index").exists()


def test_the_benchmark_holds_its_memory():
    """The small case of `make bench`: with less memory allowed, 600,000 messages make a large trace."""
    command = sys.executable, ROOT / "benchmarks" / "large.py", "--messages", 600_000, "--no-tenth"
    table = run(*command, env={memory.VARIABLE: "400M"}).stdout
    (line,) = [line for line in table.splitlines() if "peak memory" in line]
    assert float(line.split("|")[3].split()[0]) < 0.75
