"""The processes of one job: starting them, relaying between them, and leaving none behind."""

import contextlib
import json
import os
import re
import selectors
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ucxlab.errors import Error
from ucxlab.experiments.run.listener import WorkerListener
from ucxlab.experiments.spec.model import Spec
from ucxlab.experiments.worker.channel import Channel, Closed, Failure, describe_exit

_TICK_S = 0.1  # how soon a request to stop is noticed
_GRACE_S = 1.0  # a little more than a worker allows itself once its line has closed
_LAUNCHER_GRACE_S = 10.0
_COUNT_OPTION = re.compile(r"-(-?n|-?np|c|-ntasks)(=?\d+)?|--?(npernode|ntasks-per-node|ppn).*")
# Python puts the current folder first on a `-m` program's path, which could hide the installed ucxlab.
_WORKER = (sys.executable, "-P", "-m", "ucxlab.experiments.worker")


class Stopped(Exception):
    """The caller asked for the sweep to end."""


class Workers:
    def __init__(self, log: Path, stop: threading.Event) -> None:
        self._log = log
        self._log_start = 0
        self._stop = stop
        self._launched = False
        self._processes: list[subprocess.Popen[bytes]] = []
        self._channels: list[Channel] = []

    def start_here(self, job_file: Path, sides: int, environment: dict[str, str]) -> None:
        for _ in range(sides):
            ours, theirs = socket.socketpair()
            self._channels.append(Channel(ours))
            with theirs:
                self._spawn([*_WORKER, str(job_file), str(theirs.fileno())], environment, theirs.fileno())

    def start_launched(
        self,
        launcher: list[str],
        count: int,
        job_file: Path,
        environment: dict[str, str],
        listener: WorkerListener,
        timeout: float,
    ) -> None:
        self._launched = True
        # Launchers differ in what they forward, so the little that is needed at start-up goes by `env`.
        assignments = [f"{name}={value}" for name, value in environment.items()]
        self._spawn([*launcher, "env", *assignments, *_WORKER, str(job_file)], {})

        arrived: list[tuple[int, Channel]] = []
        deadline = time.monotonic() + timeout
        while len(arrived) < count:
            self._check_stop()
            arrived += listener.admit(_TICK_S)
            self._channels = [channel for _, channel in sorted(arrived, key=lambda pair: pair[0])]
            if len(arrived) < count and (
                self._processes[0].poll() is not None or time.monotonic() > deadline
            ):
                raise Error(
                    f"The launcher brought {len(arrived)} of {count} workers. It must start that many, which can "
                    f"read {job_file} and reach this host (see `address`), within `timeout`. "
                    f"It said: {self._said(lines=12) or 'nothing'}"
                )
        if len(arrived) > count or any(rank >= count for rank, _ in arrived):
            raise Error(
                f"The launcher started more than {count} processes. Ask it for -n {count}, or for no count."
            )

    def _spawn(self, command: list[str], environment: dict[str, str], *descriptors: int) -> None:
        with self._log.open("ab") as log:
            # A session of its own keeps Ctrl-C from it, and lets one signal reach its children too.
            process = subprocess.Popen(
                command,
                env=os.environ | environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=descriptors,
                start_new_session=True,
            )
        self._processes.append(process)

    def assign(self, sides: int, timeout: float) -> list[dict[str, Any]]:
        """Give the workers their ranks, and return each one's description of its host."""
        for spare in self._channels[sides:]:
            with contextlib.suppress(Closed):
                spare.send({"rank": None})
            spare.close()
        del self._channels[sides:]
        return self._converse([{"rank": rank, "sides": sides} for rank in range(sides)], timeout)

    def ask(self, request: dict[str, Any], timeout: float) -> list[dict[str, Any]]:
        """Each worker's report. Until the next request they sleep, and leave the cores to the caller."""
        self._log_start = self._log.stat().st_size
        return self._converse([request] * len(self._channels), timeout)

    def _converse(self, messages: list[dict[str, Any]], timeout: float) -> list[dict[str, Any]]:
        deadline = time.monotonic() + timeout
        try:
            while (answers := self._round(messages, deadline)) and not all("report" in a for a in answers):
                if any("report" in answer for answer in answers):
                    raise Failure("error", "One side finished while another was waiting for it.")
                messages = [{"exchanged": answers}] * len(answers)
        except Closed:
            raise Failure("crashed", self._cause_of_exit()) from None
        if not answers:
            advice = (
                f"No result within {timeout:g} s. If the point is merely slow, raise `timeout` and retry."
            )
            raise Failure("timeout", f"{advice} {self._said()}".strip())
        return [answer["report"] for answer in answers]

    def _round(self, messages: list[dict[str, Any]], deadline: float) -> list[dict[str, Any]]:
        """Every worker's answer, or none if the deadline passes."""
        answers: dict[Channel, dict[str, Any]] = {}
        with selectors.PollSelector() as selector:
            for channel, message in zip(self._channels, messages, strict=True):
                channel.send(message)
                selector.register(channel, selectors.EVENT_READ, channel)
            while len(answers) < len(self._channels):
                self._check_stop()
                if time.monotonic() > deadline:
                    return []
                for key, _ in selector.select(_TICK_S):
                    if (answer := key.data.read_some()) is None:
                        continue
                    if "failure" in answer:
                        raise Failure(answer["failure"], answer["message"])
                    answers[key.data] = answer
        return [answers[channel] for channel in self._channels]

    def _check_stop(self) -> None:
        if self._stop.is_set():
            raise Stopped

    def _cause_of_exit(self) -> str:
        deadline = time.monotonic() + _GRACE_S
        while (
            not (ended := [p for p in self._processes if p.poll() is not None])
            and time.monotonic() < deadline
        ):
            time.sleep(0.01)
        code = ended[0].returncode if ended else None
        who = "The launcher" if self._launched else "A worker"
        how = "A worker went away." if code is None else f"{who} {describe_exit(code)}."
        return f"{how} {self._said('UCX +(ERROR|FATAL)|Caught signal|Fatal|Assert') or self._said()}".strip()

    def _said(self, pattern: str = r"\w", lines: int = 3) -> str:
        """The last lines of the current point's output that match `pattern`."""
        with self._log.open("rb") as log:
            log.seek(max(self._log_start, self._log.stat().st_size - (1 << 16)))
            text = log.read(1 << 16).decode(errors="replace")
        matching = [line.strip()[:300] for line in text.splitlines() if re.search(pattern, line)]
        return " ".join(matching[-lines:])

    def close(self) -> None:
        """A worker leaves when its line closes. Whatever is still there after that is killed."""
        for channel in self._channels:
            channel.close()
        gathered = self._launched and self._channels
        deadline = time.monotonic() + (_LAUNCHER_GRACE_S if gathered else _GRACE_S)
        for process in self._processes:
            try:
                if self._launched and (not gathered or self._stop.is_set()):
                    process.terminate()
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(max(0, deadline - time.monotonic()))
            finally:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.wait()


def counted(launcher: list[str], sides: int, most: int) -> tuple[list[str], int]:
    """The command for a job, and how many it starts. One that fixes its own count must always start `most`."""
    known = os.path.basename(launcher[0]).startswith(("mpirun", "mpiexec", "orterun", "prterun", "srun"))
    # srun's -c counts CPUs, not tasks.
    options = [word for word in launcher[1:] if "srun" not in launcher[0] or not word.startswith("-c")]
    if not known or any(map(_COUNT_OPTION.fullmatch, options)):
        return launcher, most
    return [*launcher, "-n", str(max(sides, 2))], max(sides, 2)


@contextlib.contextmanager
def started(
    job: dict[str, Any],
    spec: Spec,
    folder: Path,
    stop: threading.Event,
    timeout: float,
    *,
    here: bool = False,
) -> Iterator[Workers]:
    """Workers that have been given `job` through a file in `folder`, which only this user can read."""
    job_file, log = folder / "job.json", folder / "workers.log"
    log.write_bytes(b"")
    environment = {"UCXLAB_PROBE": "on" if job["traced"] else "off"}
    # The workers must find this very ucxlab, also where it was put on the path by hand.
    home = Path(__file__).parents[3]
    folders = [] if home.name.endswith("-packages") else [str(home)]
    if path := os.pathsep.join(filter(None, [*folders, os.environ.get("PYTHONPATH")])):
        environment["PYTHONPATH"] = path
    with contextlib.closing(Workers(log, stop)) as workers:
        if spec.launcher and not here:
            launcher, count = counted(spec.launcher, job["sides"], spec.most_processes)
            with contextlib.closing(WorkerListener(spec.address, count)) as listener:
                job_file.write_text(json.dumps(job | {"listener": listener.contact}))
                workers.start_launched(launcher, count, job_file, environment, listener, timeout)
        else:
            job_file.write_text(json.dumps(job))
            workers.start_here(job_file, job["sides"], environment)
        yield workers
