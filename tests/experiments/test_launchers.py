"""The two sides under a real mpirun and a real srun, and who may join them."""

import contextlib
import json
import os
import shlex
import socket
import subprocess
import sys

import pytest
from support import run
from support.cluster import slurm, two_hosts
from support.mpi import open_mpi_4, open_mpi_5
from support.sweeps import eventually, processes_naming, quick

import ucxlab
from ucxlab.experiments.run.listener import WorkerListener
from ucxlab.experiments.worker.channel import Channel, Closed, proof

SPEC = """\
workloads = ["tag_latency", "put_bandwidth"]
sizes = [8, "1M"]
repeats = 1
duration = "2ms"
timeout = 120
"""
SWEEP = [sys.executable, "-m", "ucxlab", "sweep", "spec.toml", "-o", "out"]


def write_spec(folder, **more):
    (folder / "spec.toml").write_text(SPEC + "".join(f"{key} = {json.dumps(more[key])}\n" for key in more))


@pytest.fixture
def hosts():
    with two_hosts() as pair:
        yield pair


@pytest.fixture
def mpirun(hosts, tmp_path):
    """Open MPI on the first host, with a stand-in for ssh that enters the second."""
    open_mpi_4()
    agent = tmp_path / "agent"
    agent.write_text(f'#!/bin/sh\nshift\nexec {shlex.join(hosts[1].enter)} sh -c "$*"\n')
    agent.chmod(0o755)
    places = ",".join(host.address for host in hosts)
    options = ["--allow-run-as-root", "--bind-to", "none", "--mca", "plm_rsh_agent", str(agent)]
    return ["/usr/bin/mpirun", *options, "--host", places]


def test_open_mpi_between_two_hosts(hosts, mpirun, tmp_path):
    # The two share a machine, so they are told which CPUs to take.
    cpus = (sorted(os.sched_getaffinity(0)) * 2)[:2]
    write_spec(tmp_path, launcher=mpirun, transports=["tcp", "self"], cpus=cpus)
    run(*hosts[0].enter, *SWEEP, cwd=tmp_path, env={"UCX_NET_DEVICES": "wire"})

    results = ucxlab.load_results(tmp_path / "out")
    assert results.frame["status"].tolist() == ["ok"] * 8
    assert results.frame["carried_by"].tolist() == results.frame["transport"].tolist()
    assert [host["name"] for host in results.meta["machine"]["hosts"]] == [host.address for host in hosts]
    trace = results.trace(workload="put_bandwidth", transport="tcp", nbytes="1M")
    assert set(trace.counts["device"]) == {"wire"}
    assert set(trace.processes["host"]) == {host.address for host in hosts}
    assert not processes_naming(tmp_path)


def test_a_killed_sweep_leaves_nothing_on_either_host(hosts, mpirun, tmp_path):
    (tmp_path / "stuck.py").write_text(
        f"import time\ndef stuck(side):\n    open(f'{tmp_path}/began{{side.rank}}', 'w')\n    time.sleep(300)\n"
    )
    launcher = json.dumps(mpirun)
    (tmp_path / "spec.toml").write_text(
        f'workloads = {{function = "stuck.py:stuck"}}\ntransports = "tcp"\ntrace = false\nlauncher = {launcher}'
    )
    environment = os.environ | {"UCX_NET_DEVICES": "wire"}
    with subprocess.Popen([*hosts[0].enter, *SWEEP], cwd=tmp_path, env=environment) as sweep:
        eventually(lambda: len(list(tmp_path.glob("began?"))) == 2 or sweep.poll() is not None)
        sweep.kill()
    assert sweep.returncode == -9
    eventually(lambda: not processes_naming(tmp_path))


def test_open_mpi_5_on_one_host(hosts, tmp_path):
    launcher = [str(open_mpi_5().ucx.tool("mpirun")), "--allow-run-as-root", "--oversubscribe"]
    write_spec(tmp_path, launcher=launcher, transports="posix", trace=False)
    run(*hosts[0].enter, *SWEEP, cwd=tmp_path)
    assert ucxlab.load_results(tmp_path / "out").frame["status"].tolist() == ["ok"] * 4


@pytest.mark.parametrize("count", [[], ["-n", "3"]])
def test_open_mpi_starts_as_many_as_a_point_needs_or_has_some_to_spare(hosts, tmp_path, count):
    launcher = [str(open_mpi_5().ucx.tool("mpirun")), "--allow-run-as-root", "--oversubscribe", *count]
    (tmp_path / "spec.toml").write_text(
        'workloads = "alltoall"\nprocesses = [2, 3]\ntransports = "tcp"\nsizes = 8\nrepeats = 1\n'
        f"iterations = 2\ntimeout = 120\ntrace = {json.dumps(not count)}\nlauncher = {json.dumps(launcher)}"
    )
    run(*hosts[0].enter, *SWEEP, cwd=tmp_path)
    results = ucxlab.load_results(tmp_path / "out")
    assert results.frame["status"].tolist() == ["ok"] * 2 and len(results.meta["machine"]["hosts"]) == 3
    assert count or len(results.trace(processes=3).messages) == 60
    assert not processes_naming(tmp_path)


def test_slurm(hosts, tmp_path):
    write_spec(tmp_path, launcher="srun", address="127.0.0.1", transports="cma")
    with slurm(hosts[0], tmp_path / "slurm") as env:
        run(*hosts[0].enter, *SWEEP, cwd=tmp_path, env=env)
    results = ucxlab.load_results(tmp_path / "out")
    assert results.frame["status"].tolist() == ["ok"] * 4
    assert results.frame["get_zcopy"].tolist() == [0, 1, 0, 0]
    assert results.trace(0).processes["rank"].tolist() == [0, 1]
    assert not processes_naming(tmp_path)


def test_a_launcher_that_fails_is_quoted(tmp_path):
    with pytest.raises(ucxlab.Error, match=r"brought 0 of 2 workers.*no free nodes"):
        quick(launcher=["sh", "-c", "echo no free nodes"], address="127.0.0.1", out=tmp_path)


@pytest.fixture
def listener():
    with contextlib.closing(WorkerListener("127.0.0.1")) as opened:
        yield opened


@contextlib.contextmanager
def visitor(listener):
    """A connection that has been challenged, and its challenge."""
    with socket.create_connection(("127.0.0.1", listener.contact["port"]), timeout=60) as connection:
        assert listener.admit(60) == []
        channel = Channel(connection)
        yield channel, channel.receive()["challenge"]


@pytest.mark.parametrize(
    "greeting",
    [
        lambda challenge, secret: json.dumps({"proof": proof("another run's", challenge), "rank": 0}) + "\n",
        lambda challenge, secret: json.dumps({"proof": proof(secret, "an old one"), "rank": 0}) + "\n",
        lambda challenge, secret: "GET / HTTP/1.0\r\n\r\n",
        lambda challenge, secret: "[]\n",
        lambda challenge, secret: "x" * 5000,
    ],
)
def test_the_listener_turns_others_away(listener, greeting):
    with visitor(listener) as (channel, challenge):
        channel.connection.sendall(greeting(challenge, listener.contact["secret"]).encode())
        assert listener.admit(60) == []
        with pytest.raises(Closed):
            channel.receive()


def test_a_silent_visitor_does_not_keep_a_worker_out(listener):
    with visitor(listener), visitor(listener) as (channel, challenge):
        channel.send({"proof": proof(listener.contact["secret"], challenge), "rank": 1})
        [(rank, admitted)] = listener.admit(60)
        admitted.close()
    assert rank == 1
