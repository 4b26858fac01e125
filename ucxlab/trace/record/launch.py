"""Recording another program: runs it with the probe preloaded, and otherwise as it would run alone."""

import contextlib
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from ucxlab.errors import Error
from ucxlab.native import probe
from ucxlab.trace.record import foreground, launchers, manifest, options, preload, signals


class Outcome(NamedTuple):
    returncode: int  # negative for a signal
    remark: str | None  # why there is no trace
    files: Sequence[Path] = ()


class CannotRun(Error):
    def __init__(self, program: str, error: OSError) -> None:
        super().__init__(f"Cannot run {program}: {error.strerror}.")
        self.returncode = 127 if isinstance(error, FileNotFoundError) else 126


def environment_for(
    prefix: Path, level: str, max_bytes: int, library: str, keep: str = "first", stacks: int = 0
) -> dict[str, str]:
    """The variables that make every process record to files whose paths start with `prefix`."""
    return preload.variables(library, prefix.parent) | {
        "UCXLAB_RECORD": str(prefix),
        "UCXLAB_RECORD_LEVEL": level,
        "UCXLAB_RECORD_MAX_BYTES": str(max_bytes),
        "UCXLAB_RECORD_KEEP": keep,
        "UCXLAB_RECORD_STACKS": str(stacks),
        options.NVTX_TOOL: os.environ.get(options.NVTX_TOOL, library),
    }


def _own_environment() -> dict[str, str]:
    """Without the LC_CTYPE that Python adds for itself when it starts in the C locale."""
    environment = dict(os.environ)
    if b"\0LC_CTYPE=" not in b"\0" + Path("/proc/self/environ").read_bytes():
        environment.pop("LC_CTYPE", None)
    return environment


def _check(level: str, max_bytes: int, keep: str, stacks: int) -> None:
    options.check(level, max_bytes, keep, stacks)
    if not os.path.exists(probe.PATH):
        raise Error(f"The probe is missing ({probe.PATH}). Install ucxlab again.")


def prepare(
    folder: Path, level: str, max_bytes: int, overwrite: bool, keep: str, stacks: int
) -> dict[str, str]:
    """Make `folder` ready for a job that others start, and give the variables that make it record there."""
    _check(level, max_bytes, keep, stacks)
    folder = folder.absolute()
    prefix = manifest.claim(folder, manifest.new_run(), overwrite=overwrite)
    return environment_for(folder / prefix, level, max_bytes, probe.PATH, keep, stacks)


def run(
    command: Sequence[str],
    folder: Path,
    level: str = "events",
    max_bytes: int = options.DEFAULT_MAX_BYTES,
    overwrite: bool = False,
    keep: str = "first",
    stacks: int = 0,
    *,
    exiting: bool = False,
) -> Outcome:
    _check(level, max_bytes, keep, stacks)
    folder = folder.absolute()
    rank = options.rank_in(os.environ)
    run_id = manifest.new_run() if rank is None else launchers.job_id(os.environ)
    prefix = manifest.claim(folder, run_id, overwrite=overwrite, rank=rank)
    try:
        added = environment_for(folder / prefix, level, max_bytes, probe.PATH, keep, stacks)
        try:
            returncode = signals.supervise(command, _own_environment() | added, exiting)
        except OSError as error:
            raise CannotRun(command[0], error) from None
    finally:
        remark = _settle(folder, run_id, prefix, alone=rank is None)
    if rank is not None and not remark:
        manifest.release(folder, run_id, rank)
    return Outcome(returncode, remark, () if remark else manifest.own_files(folder, prefix))


def run_attended(
    command: Sequence[str],
    folder: Path,
    level: str,
    max_bytes: int,
    overwrite: bool,
    keep: str,
    stacks: int,
    variables: Mapping[str, str],
    cwd: Path | None,
    timeout: float | None,
) -> tuple[foreground.Ending, Outcome]:
    """`run` for a caller that shows the output and may interrupt it, such as a notebook's kernel."""
    _check(level, max_bytes, keep, stacks)
    run_id = manifest.new_run()
    prefix = manifest.claim(folder, run_id, overwrite=overwrite)
    try:
        added = environment_for(folder / prefix, level, max_bytes, probe.PATH, keep, stacks)
        for name in {"LD_PRELOAD", "LD_LIBRARY_PATH"} & added.keys() & variables.keys():
            added[name] = ":".join(filter(None, [variables[name], added[name]]))
        try:
            ending = foreground.run(command, {**_own_environment(), **variables, **added}, cwd, timeout)
        except OSError as error:
            raise CannotRun(command[0], error) from None
    finally:
        remark = _settle(folder, run_id, prefix, alone=True)
    return ending, Outcome(ending.returncode, remark, () if remark else manifest.files(folder, prefix))


def _settle(folder: Path, run_id: str, prefix: str, alone: bool) -> str | None:
    """If the run has no files, say why, and free the folder unless others may still record to it."""
    if not manifest.holds(folder, run_id):
        return f"this run's trace is gone: {folder} was removed, or another run replaced it."
    if manifest.own_files(folder, prefix):
        return None
    if _still_running(folder / prefix):
        return f"nothing was recorded yet, but the command left processes running, which record to {folder}."
    # Asked again: the last of those processes may have written its file and ended meanwhile.
    if manifest.own_files(folder, prefix):
        return None
    if alone and manifest.holds(folder, run_id):
        preload.remove_link(probe.PATH, folder)
        (folder / manifest.NAME).unlink(missing_ok=True)
    return f"nothing was recorded: {manifest.NO_UCX}"


def _still_running(prefix: Path) -> bool:
    variable = b"UCXLAB_RECORD=" + bytes(prefix)
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if variable in (process / "environ").read_bytes().split(b"\0"):
                return True
    return False
