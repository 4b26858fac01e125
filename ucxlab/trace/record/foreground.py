"""Running a command for a caller that lives on: its output is shown as it comes, and it can be stopped."""

import codecs
import contextlib
import ctypes
import os
import select
import signal
import subprocess
import sys
import time
import tty
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, TextIO

from ucxlab.trace.record.signals import PR_SET_PDEATHSIG

# mpirun needs a few seconds to end its ranks.
_GRACE_S = 10.0
_LOOK_S = 0.1


class Ending(NamedTuple):
    returncode: int  # negative for a signal
    interrupted: bool
    timed_out: bool


class _Relay:
    """Copies to Python's streams, which in a notebook are not descriptors 1 and 2."""

    def __init__(self, streams: Mapping[int, TextIO]) -> None:
        decoder = codecs.getincrementaldecoder("utf-8")
        self._streams = {fd: (stream, decoder("replace")) for fd, stream in streams.items()}
        self._poll = select.poll()
        for fd in streams:
            self._poll.register(fd, select.POLLIN)

    def copy(self, wait_s: float) -> bool:
        """Whether there was anything."""
        ready = self._poll.poll(wait_s * 1000)
        for fd, _ in ready:
            stream, decoder = self._streams[fd]
            data = b""
            with contextlib.suppress(OSError):  # how a terminal says that its last writer has gone
                data = os.read(fd, 1 << 16)
            if not data:
                self._poll.unregister(fd)
            stream.write(decoder.decode(data, final=not data))
            stream.flush()
        return bool(ready)

    def follow(self, child: subprocess.Popen[bytes], seconds: float) -> bool:
        """Whether the child ended in time. Its own children may hold the streams open for longer."""
        deadline = time.monotonic() + seconds
        while child.poll() is None and time.monotonic() < deadline:
            self.copy(_LOOK_S)
        return child.returncode is not None

    def drain(self) -> None:
        deadline = time.monotonic() + 1
        while self.copy(_LOOK_S) and time.monotonic() < deadline:
            pass


def run(
    command: Sequence[str], environment: Mapping[str, str], cwd: Path | None, timeout: float | None
) -> Ending:
    prctl = ctypes.CDLL(None).prctl
    with contextlib.ExitStack() as ours:
        with contextlib.ExitStack() as theirs:
            # Into a pipe, C's stdio and Python would hold the output back until a buffer is full.
            out, err = os.openpty(), os.pipe()
            for reading, writing in (out, err):
                ours.callback(os.close, reading)
                theirs.callback(os.close, writing)
            tty.setraw(out[1])
            # In a session of its own an interrupt reaches it once, from here; mpirun takes a second as an
            # order to abandon its ranks. The signal on our death ends it when a kernel is restarted.
            child = subprocess.Popen(
                command,
                env=environment,
                cwd=cwd,
                stdin=subprocess.DEVNULL,
                stdout=out[1],
                stderr=err[1],
                start_new_session=True,
                preexec_fn=lambda: prctl(PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGTERM)),
            )
        relay = _Relay({out[0]: sys.stdout, err[0]: sys.stderr})
        interrupted = timed_out = False
        try:
            timed_out = not relay.follow(child, timeout or float("inf"))
        except KeyboardInterrupt:
            interrupted = True
        finally:
            if child.returncode is None:
                _stop(child, relay)
        relay.drain()
    return Ending(child.returncode, interrupted, timed_out)


def _stop(child: subprocess.Popen[bytes], relay: _Relay) -> None:
    try:
        with contextlib.suppress(KeyboardInterrupt, ProcessLookupError):  # a second interrupt ends the grace
            os.killpg(child.pid, signal.SIGINT)
            relay.follow(child, _GRACE_S)
    finally:
        # Also if it has ended: a shell's background jobs ignore SIGINT.
        with contextlib.suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGKILL)
        child.wait()
