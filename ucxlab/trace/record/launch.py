"""Recording another program: runs it with the probe preloaded, and otherwise as it would run alone."""

import contextlib
import ctypes
import os
import resource
import signal
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from ucxlab.errors import Error
from ucxlab.native import probe
from ucxlab.trace.record import launchers, manifest, options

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
_PR_SET_PDEATHSIG = 1


class Outcome(NamedTuple):
    returncode: int  # negative for a signal
    files: list[Path]


class CannotRun(Error):
    def __init__(self, program: str, error: OSError) -> None:
        super().__init__(f"Cannot run {program}: {error.strerror}.")
        self.returncode = 127 if isinstance(error, FileNotFoundError) else 126


def environment_for(prefix: Path, level: str, max_bytes: int, library: str) -> dict[str, str]:
    """The variables that make every process record to files whose paths start with `prefix`."""
    # Theirs first: a sanitizer's runtime insists on it.
    preload = ":".join(filter(None, [os.environ.get("LD_PRELOAD"), library]))
    return {
        "LD_PRELOAD": preload,
        "UCXLAB_RECORD": str(prefix),
        "UCXLAB_RECORD_LEVEL": level,
        "UCXLAB_RECORD_MAX_BYTES": str(max_bytes),
    }


def _own_environment() -> dict[str, str]:
    """Without the LC_CTYPE that Python adds for itself when it starts in the C locale."""
    environment = dict(os.environ)
    if b"\0LC_CTYPE=" not in b"\0" + Path("/proc/self/environ").read_bytes():
        environment.pop("LC_CTYPE", None)
    return environment


def run(
    command: Sequence[str],
    folder: Path,
    level: str = "events",
    max_bytes: int = options.DEFAULT_MAX_BYTES,
    overwrite: bool = False,
) -> Outcome:
    options.check(level, max_bytes)
    if not os.path.exists(probe.PATH):
        raise Error(f"The probe is missing ({probe.PATH}). Install ucxlab again.")
    folder = folder.absolute()
    rank = options.rank_in(os.environ)
    run_id = manifest.new_run() if rank is None else launchers.job_id(os.environ)
    prefix = manifest.claim(folder, run_id, overwrite=overwrite, rank=rank)
    try:
        with _preloadable(probe.PATH) as library:
            added = environment_for(folder / prefix, level, max_bytes, library)
            returncode = _supervise(command, _own_environment() | added)
    finally:
        files = manifest.files(folder, prefix) if folder.is_dir() else []
        if not files and rank is None:
            (folder / manifest.NAME).unlink(missing_ok=True)
    return Outcome(returncode, files)


@contextlib.contextmanager
def _preloadable(path: str) -> Iterator[str]:
    """LD_PRELOAD splits at spaces and colons, and has no quoting."""
    if " " not in path and ":" not in path:
        yield path
        return
    with tempfile.TemporaryDirectory(prefix="ucxlab-") as folder:
        link = os.path.join(folder, "probe.so")
        os.symlink(path, link)
        yield link


def _supervise(command: Sequence[str], environment: dict[str, str]) -> int:
    watched = {*_PASSED_ON, signal.SIGCHLD}
    on_child = signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, watched)
    prctl = ctypes.CDLL(None).prctl

    def in_child() -> None:
        # SIGKILL cannot be passed on, so the kernel is asked to.
        prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
        signal.signal(signal.SIGCHLD, on_child)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    try:
        child = subprocess.Popen(command, env=environment, close_fds=False, preexec_fn=in_child)
    except OSError as error:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        raise CannotRun(command[0], error) from None
    while child.poll() is None:
        caught = signal.sigwaitinfo(watched)
        # The terminal's signals (si_code > 0) reach the whole group, the program included.
        from_terminal = caught.si_code > 0 and caught.si_signo in (
            signal.SIGINT,
            signal.SIGQUIT,
            signal.SIGWINCH,
        )
        if caught.si_signo != signal.SIGCHLD and not from_terminal and caught.si_pid != child.pid:
            child.send_signal(caught.si_signo)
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
