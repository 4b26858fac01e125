"""A trace folder's `trace.json`, which says whose run the files in it belong to."""

import contextlib
import itertools
import json
import os
import re
from pathlib import Path

from ucxlab.errors import Error

NAME = "trace.json"
SUFFIX, NAMES_SUFFIX = ".ucxtrace", ".names"
FORMAT, VERSION = "ucxlab-trace", 1
_MOST_NUMBERED = 64  # as in probe/core/file.c
NO_UCX = (
    "no process used UCX. Likely causes: the program chose another library, and called no MPI either; "
    "it ran on other hosts (put `ucxlab record` after `mpirun` or `srun`); it cleared LD_PRELOAD; or it has "
    "UCX and MPI linked statically or opened with RTLD_DEEPBIND."
)


def is_trace(folder: Path) -> bool:
    return os.path.isfile(folder / NAME)


def read_run(folder: Path) -> str:
    path = folder / NAME
    try:
        with open(path, "rb") as file:
            manifest = json.loads(file.read(1 << 16))
    except (FileNotFoundError, NotADirectoryError):
        raise Error(
            f"{folder} is not a trace: it has no {NAME}. Give the folder that was recorded to."
        ) from None
    except OSError as error:
        raise Error(f"Cannot read {path}: {error.strerror}.") from None
    except (ValueError, RecursionError):
        raise Error(f"{path} is damaged: it is not JSON.") from None
    if not isinstance(manifest, dict) or manifest.get("format") != FORMAT:
        raise Error(f"{path} was not written by ucxlab.")
    if manifest.get("version") != VERSION:
        raise Error(
            f"{folder} has trace format {manifest.get('version')!r}, and this ucxlab reads format {VERSION}. "
            "Upgrade ucxlab."
        )
    run = manifest.get("run")
    if not isinstance(run, str) or not re.fullmatch(r"\w{1,64}", run):
        raise Error(f"{path} is damaged: it names no run.")
    return run


def holds(folder: Path, run: str) -> bool:
    try:
        return read_run(folder) == run
    except Error:
        return False


def files(folder: Path, prefix: str, suffix: str | tuple[str, ...] = SUFFIX) -> list[Path]:
    return sorted(
        folder / name for name in os.listdir(folder) if name.startswith(prefix) and name.endswith(suffix)
    )


def own_files(folder: Path, prefix: str) -> list[Path]:
    """Those with a prefix that `claim` gave. If every rank listed the folder, a job would read ranks² names."""
    if not prefix.endswith("."):
        return files(folder, prefix)
    numbered = (folder / f"{prefix}{serial}{SUFFIX}" for serial in range(_MOST_NUMBERED))
    found = list(itertools.takewhile(os.path.lexists, numbered))
    return found if len(found) < _MOST_NUMBERED else files(folder, prefix)


def release(folder: Path, run: str, rank: int) -> None:
    """Once a rank has a file, that shows that it has run."""
    with contextlib.suppress(OSError):
        _marker(folder, run, rank).unlink()


def _marker(folder: Path, run: str, rank: int) -> Path:
    return folder / f"{run}-{rank}.rank"


def new_run() -> str:
    return os.urandom(6).hex()


def claim(
    folder: Path, run: str, *, overwrite: bool = False, join: bool = False, rank: int | None = None
) -> str:
    """Make `folder` the home of `run`, and return the prefix of its files' names.

    The ranks of one job all call this at once, with the same run. It takes no lock, only `link` and
    `rename`, which are atomic on NFS too. With `join`, the run that is there already is continued.
    """
    try:
        folder.mkdir(parents=True, exist_ok=True)
        first = not is_trace(folder) and _write(folder, NAME, run, replace=False)
        if not first:
            present = None
            with contextlib.suppress(*([Error] if overwrite else [])):
                present = read_run(folder)
            if join and present:
                run = present
            elif present != run:
                _refuse_unless(overwrite, folder)
                first = _write(folder, NAME, run, replace=True)
        if overwrite and (first or rank is None):
            _remove(folder, rf"(?!{run}-)\w+-.*({SUFFIX}|{NAMES_SUFFIX}|\.rank)")
        if rank is None:
            return f"{run}-"
        # A launcher may give a later job the same id, but within one job no rank comes twice.
        prefix = f"{run}-r{rank}."
        try:
            _marker(folder, run, rank).touch(exist_ok=False)
        except FileExistsError:  # it is running, was killed, recorded nothing, or was an earlier release's
            _refuse_unless(overwrite, folder)
            _remove(folder, rf"{run}-r{rank}[-.].*{SUFFIX}")
        if (earlier := own_files(folder, prefix)) and not overwrite:
            release(folder, run, rank)
            _refuse_unless(overwrite, folder)
        for path in earlier:
            path.unlink(missing_ok=True)
        return prefix
    except OSError as error:
        reason = "it is a file" if isinstance(error, FileExistsError) else error.strerror
        raise Error(f"Cannot record to {folder}: {reason}. Choose a folder that you can write to.") from None


def _refuse_unless(overwrite: bool, folder: Path) -> None:
    if not overwrite:
        raise Error(
            f"{folder} already holds a trace. Choose another folder, or replace it with --overwrite "
            "(overwrite=True in Python)."
        )


def _remove(folder: Path, pattern: str) -> None:
    for name in os.listdir(folder):
        if re.fullmatch(pattern, name):
            (folder / name).unlink(missing_ok=True)


def _write(folder: Path, name: str, run: str, replace: bool) -> bool:
    """Whether the file was written: others see all of it or none."""
    text = json.dumps({"format": FORMAT, "version": VERSION, "run": run}) + "\n"
    draft = folder / f".{new_run()}.tmp"
    try:
        draft.write_text(text)
        try:
            (os.replace if replace else os.link)(draft, folder / name)
        except PermissionError:  # a file system without hard links
            with open(folder / name, "x") as file:
                file.write(text)
    except FileExistsError:
        return False
    finally:
        draft.unlink(missing_ok=True)
    return True
