"""Two hosts made of namespaces, and a one-node Slurm on one of them. Nothing here reaches a real network."""

import contextlib
import os
import shutil
import subprocess
from dataclasses import dataclass

from support import need, run
from support.sweeps import eventually

# UCX lists network devices from /sys, which shows those of the namespace that mounted it.
_OWN_SYSFS = ["unshare", "--mount", "sh", "-c", 'mount -t sysfs sysfs /sys && exec "$@"', "sh"]


@dataclass(frozen=True)
class Host:
    address: str  # also its host name, so that no name needs resolving
    enter: list  # the start of a command line that runs on it


@contextlib.contextmanager
def _running(*command, **options):
    with subprocess.Popen([str(word) for word in command], **options) as process:
        try:
            yield process
        finally:
            process.terminate()
            try:
                process.wait(20)
            except subprocess.TimeoutExpired:
                process.kill()


@contextlib.contextmanager
def two_hosts():
    """Each has loopback and `wire`, which leads only to the other."""
    unshare = ["unshare", "--net", "--uts"]
    need(shutil.which("ip") and run(*unshare, "true", check=False).returncode == 0, "root, and iproute2")
    with contextlib.ExitStack() as stack:
        hosts, pids = [], []
        for address in ("192.0.2.1", "192.0.2.2"):
            script = f"hostname {address} && ip link set lo up && echo up && exec cat"
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            holder = stack.enter_context(_running(*unshare, "sh", "-c", script, **pipes))
            assert holder.stdout.readline() == b"up\n"
            pids.append(holder.pid)
            hosts.append(Host(address, ["nsenter", f"--target={holder.pid}", "--net", "--uts", *_OWN_SYSFS]))
        run(*hosts[0].enter, "ip", "link", "add", "wire", "type", "veth", "peer", "wire", "netns", pids[1])
        for host in hosts:
            run(*host.enter, "ip", "address", "add", f"{host.address}/24", "dev", "wire")
            run(*host.enter, "ip", "link", "set", "wire", "up")
        yield hosts


_SLURM_CONF = """\
ClusterName=test
SlurmctldHost={name}(127.0.0.1)
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/pgid
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
ReturnToService=2
SlurmdParameters=config_overrides
NodeName=node NodeAddr=127.0.0.1 NodeHostname={name} CPUs=2
PartitionName=all Nodes=node Default=YES State=UP
"""


@contextlib.contextmanager
def slurm(host, folder):
    """Gives the environment in which `srun`, run on `host`, finds it."""
    need(all(map(shutil.which, ("slurmctld", "slurmd", "srun", "munged"))), "Slurm (.ci/setup.d/40-slurm.sh)")
    run(*host.enter, "hostname", "localhost")
    (folder / "spool").mkdir(parents=True)
    (folder / "slurm.conf").write_text(_SLURM_CONF.format(name="localhost", folder=folder))
    # Nothing here uses cgroups, but slurmd insists on a plugin, and the one for version 2 needs systemd.
    (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
    (folder / "munge.key").write_bytes(os.urandom(64))
    (folder / "munge.key").chmod(0o600)
    env = {"SLURM_CONF": str(folder / "slurm.conf")}
    munge = [f"--{name}-file={folder}/munge.{name}" for name in ("key", "pid", "seed")]
    with contextlib.ExitStack() as stack:
        log = stack.enter_context((folder / "daemons.log").open("w"))

        def start(*command):
            stack.enter_context(_running(*host.enter, *command, env=os.environ | env, stdout=log, stderr=log))

        # Without --force, munged declines a socket in a folder that other users cannot enter.
        start("munged", "--foreground", "--force", f"--socket={folder}/munge.socket", *munge)
        eventually((folder / "munge.socket").exists)
        start("slurmctld", "-D")
        start("slurmd", "-D", "-N", "node")
        eventually(lambda: run(*host.enter, "sinfo", "-ho%t", env=env, check=False).stdout == "idle\n")
        yield env
