"""Two connected ends in this process, for the tests of the bindings."""

import contextlib
import random
import subprocess
import sys
import textwrap
from typing import NamedTuple

import numpy as np

import ucxlab

# Bounds every wait, so that a lost message fails a test instead of hanging it.
WAIT = 60
TLS = ["self", "posix,cma", "sysv", "tcp"]


class Pair(NamedTuple):
    context: "ucxlab.Context"
    sender: "ucxlab.Worker"
    receiver: "ucxlab.Worker"
    ep: "ucxlab.Endpoint"


@contextlib.contextmanager
def connected(tls="posix,cma", config=None, **options):
    with ucxlab.Context({"TLS": tls, **(config or {})}) as context:
        sender = context.worker()
        receiver = sender if tls == "self" else context.worker()
        yield Pair(context, sender, receiver, sender.connect(receiver.address, **options))


def pattern(nbytes, seed=0):
    return np.frombuffer(random.Random(seed).randbytes(nbytes), "u1").copy()


@contextlib.contextmanager
def peer(code):
    """A Python process that talks through its standard streams, and is killed at the end."""
    command = [sys.executable, "-u", "-c", textwrap.dedent(code)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()
