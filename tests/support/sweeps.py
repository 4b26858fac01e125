"""Quick sweeps, and results with made-up times for testing the statistics."""

import os
import time
import warnings
from pathlib import Path

from click.testing import CliRunner

import ucxlab
from support import run_python
from ucxlab.cli import main
from ucxlab.experiments import SweepWarning
from ucxlab.experiments.results import tables
from ucxlab.experiments.spec import plan
from ucxlab.experiments.spec.arguments import make_spec

QUICK = {"transports": "posix", "sizes": 8, "repeats": 1, "duration": 0.001, "trace": False, "timeout": 120}


def quick(**arguments):
    """A real sweep that is too short to time anything, and keeps quiet about it."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", SweepWarning)
        return ucxlab.sweep(**QUICK | arguments)


def call_cli(*arguments):
    """The command line within this process, which saves loading pandas. A traceback fails the test."""
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def record_sends(folder, counts, config=None, env=None):
    """A trace of as many tag messages of each size as `counts` says, over `self`."""
    code = f"""
        import sys, ucxlab
        with ucxlab.Context({ {"TLS": "self", **(config or {})} }) as context, ucxlab.record(sys.argv[1]):
            worker = context.worker()
            ep = worker.connect(worker.address)
            for nbytes in {[nbytes for nbytes, count in counts.items() for _ in range(count)]}:
                arrival = worker.tag_recv(bytearray(nbytes))
                ep.tag_send(bytes(nbytes)).wait()
                arrival.wait()
    """
    run_python(code, folder, env=env)
    return folder


def made_up(time_of, protocol_of=lambda point: None, **arguments):
    """Results in which a repeat took `time_of(point, repeat)` ns, or crashed if that is None."""
    spec = make_spec(arguments)
    points = plan.points_of(spec)
    passes = {}
    for index, point in enumerate(points):
        passes[index, plan.TRACED] = {"status": "ok", "protocol": protocol_of(point)}
        for repeat in range(spec.repeats):
            ns = time_of(point, repeat)
            outcome = {"status": "ok", "ns_per_op": ns} if ns else {"status": "crashed", "message": "gone"}
            passes[index, repeat] = {"point": index, "repeat": repeat, **outcome}
    meta = {"axes": spec.axes, "points": points, "spec": spec.describe()}
    return ucxlab.Results(tables.frame_of(meta, passes), meta)


def processes_naming(text):
    """The ids of the processes whose command line holds `text`, such as a sweep's folder."""
    found = []
    for entry in Path("/proc").glob("[0-9]*"):
        try:
            if os.fsencode(text) in (entry / "cmdline").read_bytes():
                found.append(int(entry.name))
        except OSError:
            pass
    return found


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.01)
