"""python data/remake.py NAME...: measures these datasets again, and replaces them.

Run it in a checkout on a quiet machine. `mpi` and `rc_verbs` need what `.ci/setup.d` installs.
"""

import inspect
import os
import sys
import tempfile
from pathlib import Path

import numpy as np

import ucxlab
from ucxlab.experiments.worker.host import describe

DATA = Path(__file__).resolve().parent
TESTS = DATA.parent / "tests"
RECORD = [sys.executable, "-m", "ucxlab", "record", "-o"]


def transports(scratch: Path) -> ucxlab.Results:
    """Latency and bandwidth of tagged messages, puts and gets on the five transports of one host.

    A virtual machine has fast and slow spells, and a point is marked `unstable` where its repeats fell in both.
    Each repeat is a row of its own, so the two can be told apart.
    """
    workloads = ["tag_latency", "tag_bandwidth", "put_bandwidth", "get_bandwidth"]
    return ucxlab.sweep(workloads, sizes="8..4MiB x4", repeats=15, duration=0.015, out=scratch / "sweep")


def mpi(scratch: Path) -> Path:
    """A halo exchange on four ranks of Open MPI 5 (`data/halo.c`): 40 steps with 256 KiB halos.

    Rank 2 takes 5 ms longer over each step, so its neighbours' sends wait for it.
    Unlike the other names, those of its sites are kept: they are lines of that file.
    """
    from support import run
    from support.mpi import open_mpi_5

    launcher = open_mpi_5()
    flags = ["-g", f"-fdebug-prefix-map={DATA.parent}=.", "-o", scratch / "halo"]
    run(launcher.ucx.tool("mpicc"), "data/halo.c", *flags, env={"OMPI_CC": "cc"}, cwd=DATA.parent)
    run(*RECORD, scratch / "trace", "--", *launcher.mpirun(4), scratch / "halo", env=launcher.env)
    return scratch / "trace"


def rkey_ptr(scratch: Path) -> ucxlab.Trace:
    """2 MiB messages that a worker sends to itself, which `rndv/rkey_ptr` copies in segments.

    There are ten messages at each `UCX_RKEY_PTR_SEG_SIZE` from 4 KiB to 2 MiB, doubling. The tag is that size.
    """
    data, inbox = np.ones(2 << 20, "u1"), np.ones(2 << 20, "u1")
    with ucxlab.record(scratch / "trace") as trace:
        for size in (1 << power for power in range(12, 22)):
            with ucxlab.Context({"TLS": "self", "RKEY_PTR_SEG_SIZE": size}) as context:
                worker = context.worker()
                endpoint = worker.connect(worker.address)
                for _ in range(10):
                    receive = worker.tag_recv(inbox, tag=size)
                    endpoint.tag_send(data, tag=size).wait()
                    receive.wait()
    return trace


def rc_verbs(scratch: Path) -> Path:
    """**Emulated: the counts are real, and the times mean nothing.** The device is Soft-RoCE inside QEMU.

    Ten rounds over rc_verbs of a 4 KiB active message, a 64 KiB put and get, and a 1 MiB tagged message
    (`tests/rdma/traffic.py ucp`).
    """
    from support import rdma_guest
    from support.ucx_builds import build

    steps = {"trace": [*RECORD, "trace", "--", sys.executable, TESTS / "rdma" / "traffic.py", "ucp"]}
    env = {"UCXLAB_UCX": build("conda").prefix, "UCX_NET_DEVICES": rdma_guest.DEVICE}
    console = rdma_guest.boot(steps, env, scratch, timeout=600)
    status = scratch / "trace.status"
    if not status.exists() or status.read_text() != "0\n":
        sys.exit(f"The guest's run failed:\n{console}")
    return scratch / "trace"


def anonymous_but_for_sites(trace: ucxlab.Trace, scratch: Path) -> ucxlab.Trace:
    anonymous = ucxlab.load(ucxlab.export(trace, scratch / "anonymous", anonymize=True))
    return anonymous.derive(
        lambda name: (trace if name == "sites" else anonymous).frame(name), anonymous.path
    )


def main(names: list[str]) -> None:
    makers = {maker.__name__: maker for maker in (transports, mpi, rkey_ptr, rc_verbs)}
    if not names or set(names) - set(makers):
        sys.exit(f"{__doc__}\nThe names are {', '.join(makers)}.")
    os.environ["UCX_NET_DEVICES"] = "lo"
    sys.path.insert(0, str(TESTS))
    machine = describe()
    for name in names:
        description = (
            f"{inspect.getdoc(makers[name])}\n\n"
            f"Made on {machine['cpus']} CPUs ({machine['cpu']}) by `python data/remake.py {name}`.\n"
            f'It opens with `ucxlab.datasets.load("{name}")`.'
        )
        with tempfile.TemporaryDirectory() as scratch:
            source = makers[name](Path(scratch))
            if name == "mpi":
                source = anonymous_but_for_sites(ucxlab.load(source), Path(scratch))
            print(
                ucxlab.export(
                    source, DATA / name, anonymize=name != "mpi", overwrite=True, description=description
                )
            )


if __name__ == "__main__":
    main(sys.argv[1:])
