"""Running a program so that each signal reaches it once, whether sent to this process or to its group."""

import contextlib
import ctypes
import os
import resource
import select
import signal
import socket
import struct
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

_PASSED_ON = {
    signal.SIGHUP,
    signal.SIGINT,
    signal.SIGQUIT,
    signal.SIGABRT,
    signal.SIGUSR1,
    signal.SIGUSR2,
    signal.SIGALRM,
    signal.SIGTERM,
    signal.SIGCONT,
    signal.SIGURG,
    signal.SIGXCPU,
    signal.SIGWINCH,
    *range(signal.SIGRTMIN, signal.SIGRTMAX + 1),
}
PR_SET_PDEATHSIG, _PR_SET_NAME = 1, 15
# Slurm and systemd signal a job's processes one after another, and get this long to come to the witness.
_GRACE_S = 0.05
_QUESTION = struct.Struct("ii")  # a signal and its sender
_FORGET = 0


class _Witness:
    """An idle process in our group: a signal that it got too has reached the program without our help.

    The kernel does not say whether a signal was aimed at a process or at its group. Giving the program a
    group of its own would take the terminal from it, or from the rest of its pipeline.
    """

    def __enter__(self) -> Self:
        self._line, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._pid = os.fork()
        if not self._pid:
            try:
                self._line.close()
                _take_name(b"signal-witness")
                self._answer(theirs)
            finally:
                os._exit(0)
        theirs.close()
        return self

    def __exit__(self, *_exception: object) -> None:
        self._line.close()
        os.kill(self._pid, signal.SIGKILL)
        os.waitpid(self._pid, 0)

    @staticmethod
    def _answer(line: socket.socket) -> None:
        while question := line.recv(_QUESTION.size):
            number, sender = _QUESTION.unpack(question)
            while number == _FORGET and signal.sigtimedwait(_PASSED_ON, 0):
                pass
            caught = None if number == _FORGET else signal.sigtimedwait({number}, _GRACE_S)
            line.send(b"y" if caught and caught.si_pid == sender else b"n")

    def saw(self, number: int, sender: int) -> bool:
        with contextlib.suppress(OSError):  # it was killed
            self._line.send(_QUESTION.pack(number, sender), socket.MSG_NOSIGNAL)
            answer = select.poll()
            answer.register(self._line, select.POLLIN)
            while not answer.poll(1000):
                # The group may have been stopped, and only this process continued.
                os.kill(self._pid, signal.SIGCONT)
            return self._line.recv(1) == b"y"
        return False


def _take_name(name: bytes) -> None:
    """So that `pkill -f ucxlab` passes this process by, as it does the program."""
    ctypes.CDLL(None).prctl(_PR_SET_NAME, name)
    start, end = map(int, Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[45:47])
    if start < end:
        ctypes.memmove(start, name[: end - start - 1].ljust(end - start, b"\0"), end - start)


def supervise(command: Sequence[str], environment: Mapping[str, str], exiting: bool) -> int:
    """Give the command's exit status, negative for a signal.

    For a caller that is `exiting` with that status, signals stay blocked, so that a late one cannot change it.
    """
    watched = {*_PASSED_ON, signal.SIGCHLD}
    on_child = signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, watched)
    prctl = ctypes.CDLL(None).prctl

    def in_child() -> None:
        # SIGKILL cannot be passed on, so the kernel is asked to.
        prctl(PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
        # What the group got before this process was in it must still be passed on.
        witness.saw(_FORGET, 0)
        signal.signal(signal.SIGCHLD, on_child)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    try:
        with _Witness() as witness:
            child = subprocess.Popen(command, env=environment, close_fds=False, preexec_fn=in_child)
            while child.poll() is None:
                caught = signal.sigwaitinfo(watched)
                if caught.si_signo == signal.SIGCHLD:
                    continue
                # A program that has left the group, as `timeout` does, is not reached through it.
                reached = (
                    witness.saw(caught.si_signo, caught.si_pid) and os.getpgid(child.pid) == os.getpgrp()
                )
                if not reached and caught.si_pid != child.pid:
                    child.send_signal(caught.si_signo)
    finally:
        if not exiting:
            signal.signal(signal.SIGCHLD, on_child)
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    return child.returncode


def exit_like(returncode: int) -> int:
    """Die of the signal that ended the program, if one did; otherwise return its exit status."""
    if returncode < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        if -returncode != signal.SIGKILL:
            signal.signal(-returncode, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {-returncode})
        os.kill(os.getpid(), -returncode)
    return returncode if returncode >= 0 else 128 - returncode
