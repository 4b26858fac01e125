"""Running the user's command again and again, each time with other settings and the same input."""

import contextlib
import functools
import math
import os
import re
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from ucxlab.errors import Error
from ucxlab.experiments.worker.channel import describe_exit
from ucxlab.units import format_time

Changes = Mapping[str, str | None]  # by name without UCX_; None unsets the variable

_TAIL_BYTES = 1 << 20
_GRACE_S = 3.0  # for a launcher to end its ranks, which are not in its process group
_OPEN_MPI = re.compile(r"(mpirun|mpiexec|orterun|prterun|oshrun)\b")
_PASSES_ONE = ("-x", "--x", "-genv", "-env")


class RunFailed(Error):
    """One run gave no time. The text completes "The command ..."."""


@dataclass(frozen=True)
class Program:
    words: Sequence[str]
    input: Path | None
    pattern: re.Pattern[str] | None

    def measure(self, changes: Changes, timeout_s: float) -> tuple[float, float]:
        """One untraced run: its wall time in seconds, and the figure to minimise."""
        wall_s, output = self._run(self._with(changes), changes, timeout_s)
        if not self.pattern:
            return wall_s, wall_s
        found = list(self.pattern.finditer(output))
        if not found:
            raise RunFailed(f"printed nothing that the pattern matches.{_ending(output)}")
        text = found[-1][min(1, self.pattern.groups)]
        with contextlib.suppress(ValueError, TypeError):
            if 0 < float(text) < math.inf:
                return wall_s, float(text)
        raise RunFailed(f"printed {text!r} for the pattern, which is not a time above zero.")

    def record(self, folder: Path, level: str, changes: Changes, timeout_s: float) -> None:
        recorder = [sys.executable, "-P", "-m", "ucxlab", "record", "-o", str(folder), "--level", level]
        self._run([*recorder, "--max-size", "64MiB", "--", *self._with(changes)], changes, timeout_s)

    def sets(self, name: str) -> bool:
        """Whether the command line itself gives the variable a value."""
        return self._without(f"UCX_{name}") != list(self.words)

    def _with(self, changes: Changes) -> list[str]:
        """The command line, without the values that would override ours."""
        words = list(self.words)
        for name in changes:
            words = self._without(f"UCX_{name}", words)
        # Open MPI gives ranks on other hosts only the variables that it is told of.
        launcher = next((i for i, word in enumerate(words) if _is_open_mpi(word)), None)
        if launcher is not None and "mca_base_env_list" not in " ".join([*words, *os.environ]):
            names = [f"UCX_{name}" for name, value in changes.items() if value is not None]
            words[launcher + 1 : launcher + 1] = [word for name in names for word in ("-x", name)]
        return words

    def _without(self, variable: str, words: Sequence[str] | None = None) -> list[str]:
        """Drops `-x NAME`, `-x NAME=VALUE`, `-genv NAME VALUE`, and `NAME=VALUE` after `env`."""
        kept: list[str] = []
        rest = iter(self.words if words is None else words)
        for word in rest:
            named, flag = word.partition("=")[0] == variable, kept[-1] if kept else ""
            if named and flag in _PASSES_ONE:
                kept.pop()
                if word == variable and flag.endswith("env"):
                    next(rest, None)
            elif not (named and "=" in word and "env" in map(os.path.basename, kept)):
                kept.append(word)
        return kept

    def _run(self, words: list[str], changes: Changes, timeout_s: float) -> tuple[float, str]:
        merged = dict(os.environ) | {f"UCX_{name}": value for name, value in changes.items()}
        environment = {name: value for name, value in merged.items() if value is not None}
        # A file and not a pipe, which a child that outlives the command would hold open.
        with tempfile.TemporaryFile() as log, open(self.input or os.devnull, "rb") as source:
            start = time.perf_counter()
            try:
                child = subprocess.Popen(
                    words, env=environment, stdin=source, stdout=log, stderr=log, start_new_session=True
                )
            except OSError as error:
                raise Error(f"Cannot run {words[0]}: {error.strerror}.") from None
            # Popen.wait polls when it has a timeout, which would round every time up by as much as 50 ms.
            waiter = threading.Thread(target=child.wait, daemon=True)
            try:
                waiter.start()
                waiter.join(timeout_s)
                wall_s, code = time.perf_counter() - start, child.returncode
            finally:
                _end(child)
            log.seek(max(0, log.seek(0, os.SEEK_END) - _TAIL_BYTES))
            output = log.read().decode(errors="replace")
        if code is None:
            raise RunFailed(f"was stopped after {format_time(timeout_s * 1e9)}.{_ending(output)}")
        if code:
            raise RunFailed(f"{describe_exit(code)}.{_ending(output)}")
        return wall_s, output


def _end(child: subprocess.Popen[bytes]) -> None:
    """Leaves nothing of a run to compete with the next one."""
    with contextlib.suppress(ProcessLookupError):
        if child.returncode is None:
            os.killpg(child.pid, signal.SIGTERM)
            with contextlib.suppress(subprocess.TimeoutExpired):
                child.wait(_GRACE_S)
        os.killpg(child.pid, signal.SIGKILL)


def _ending(output: str) -> str:
    return f" Its output ends:\n{output.strip()[-500:]}" if output.strip() else ""


@functools.cache
def _is_open_mpi(word: str) -> bool:
    if not _OPEN_MPI.match(os.path.basename(word)):
        return False
    try:
        said = subprocess.run([word, "--version"], stdin=subprocess.DEVNULL, capture_output=True, timeout=60)
    except (OSError, subprocess.TimeoutExpired):
        return False
    return b"open-mpi.org" in said.stdout
