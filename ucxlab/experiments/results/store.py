"""A sweep's folder: `sweep.json`, a line of `passes.jsonl` for each finished pass, `traces/`, `samples/`."""

import contextlib
import fcntl
import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ucxlab.errors import Error
from ucxlab.experiments import warn
from ucxlab.experiments.results import version1, version2

FORMAT, VERSION = "ucxlab-sweep", 2
_META, _PASSES, _SCRATCH = "sweep.json", "passes.jsonl", "scratch"
_READERS = {1: version1, 2: version2}

Pass = dict[str, Any]
Passes = dict[tuple[int, int], Pass]  # by point and repeat


def is_sweep(path: str | os.PathLike[str]) -> bool:
    return Path(path, _META).is_file()


def stamp(points: int, *, plain: bool) -> dict[str, Any]:
    """How a new folder begins. A `plain` one holds nothing that a reader of version 1 would misread."""
    return {"format": FORMAT} | (
        {"version": 1} if plain else {"version": VERSION, "numbers": list(range(points))}
    )


def number(meta: dict[str, Any], point: int) -> int:
    """What a point is called in the folder's files."""
    return meta["numbers"][point] if "numbers" in meta else point


def trace_folder(path: Path, meta: dict[str, Any], point: int) -> Path:
    return _READERS[meta.get("version", VERSION)].trace_folder(path, number(meta, point))


def read_meta(path: Path) -> dict[str, Any]:
    if not is_sweep(path):
        problem = f"holds no {_META}" if path.is_dir() else "is not a folder"
        raise Error(f"{path} {problem}. Give the folder that a sweep wrote; a trace opens with ucxlab.load.")
    try:
        stored = json.loads((path / _META).read_bytes())
        if stored["format"] != FORMAT:
            raise ValueError
        if stored["version"] > VERSION:
            raise Error(
                f"{path} has format version {stored['version']}, newer than {VERSION}. Upgrade ucxlab."
            )
        return _READERS[stored["version"]].meta(stored)
    except (ValueError, KeyError, TypeError):
        raise Error(
            f"{path / _META} is damaged or is not ucxlab's. Restore it, or sweep into a new folder."
        ) from None


def read_passes(path: Path, meta: dict[str, Any]) -> Passes:
    passes, damaged = _READERS[meta["version"]].passes(path, len(meta["points"]))
    if damaged:
        warn(f"Skipped {damaged} damaged line(s) of {path / _PASSES}. Run the sweep again to fill the gaps.")
    points = {number(meta, point): point for point in range(len(meta["points"]))}
    return {
        (points[called], repeat): record | {"point": points[called]}
        for (called, repeat), record in passes.items()
    }


class Store:
    """A sweep's folder, held for writing."""

    def __init__(self, path: Path, lines: int, scratch: Path) -> None:
        self.path = path
        self.scratch = scratch  # only its owner can read it, so it may hold a job's secret
        self._lines = lines
        self._meta: dict[str, Any] = {}

    def number(self, point: int) -> int:
        return number(self._meta, point)

    def describe(self, meta: dict[str, Any]) -> None:
        """Say what the folder is to hold. A kill leaves the old description or the new, and either fits."""
        self._meta = meta
        if is_sweep(self.path) and read_meta(self.path) == meta:
            return
        draft = self.scratch / _META
        with draft.open("w") as file:
            json.dump(meta, file, indent=1)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(self.path / _META)

    def append(self, record: Pass) -> None:
        line = json.dumps(record | {"point": self.number(record["point"])}).encode() + b"\n"
        if os.write(self._lines, line) != len(line):
            raise Error(f"The disk that holds {self.path} is full. Make room, then run again to resume.")

    def keep_trace(self, recorded: Path, point: int) -> None:
        folder = trace_folder(self.path, self._meta, point)
        folder.parent.mkdir(exist_ok=True)
        shutil.rmtree(folder, ignore_errors=True)
        recorded.rename(folder)


def check_free(path: Path) -> None:
    """Refuse a folder that holds something other than a sweep."""
    if path.exists() and not is_sweep(path):
        ours = path.is_dir() and set(os.listdir(path)) in (set(), {_PASSES}, {_PASSES, _SCRATCH})
        if not ours or ((path / _PASSES).exists() and (path / _PASSES).stat().st_size):
            raise Error(f"{path} exists and is not a sweep's folder. Choose a new or empty one.")


@contextlib.contextmanager
def writing(path: Path) -> Iterator[Store]:
    try:
        check_free(path)
        is_new = not path.exists()
        path.mkdir(parents=True, exist_ok=True)
        lines = os.open(path / _PASSES, os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o666)
    except OSError as error:
        raise Error(f"Cannot write to {path}: {error.strerror}. Choose another folder.") from None
    with contextlib.ExitStack() as stack:
        stack.callback(os.close, lines)
        _lock(lines, path)
        stack.callback(_undo_if_unused, path, is_new)
        os.ftruncate(lines, (path / _PASSES).read_bytes().rfind(b"\n") + 1)
        shutil.rmtree(path / _SCRATCH, ignore_errors=True)
        (path / _SCRATCH).mkdir(exist_ok=True)
        stack.callback(shutil.rmtree, path / _SCRATCH, ignore_errors=True)
        # A name of its own, since a killed run's workers may still be writing for a moment.
        yield Store(path, lines, Path(tempfile.mkdtemp(dir=path / _SCRATCH)))


def _undo_if_unused(path: Path, is_new: bool) -> None:
    if not is_sweep(path):
        with contextlib.suppress(OSError):
            (path / _PASSES).unlink()
            if is_new:
                path.rmdir()


def _lock(descriptor: int, path: Path) -> None:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise Error(f"Another sweep is writing to {path}. Wait for it, or choose another folder.") from None
    except OSError:
        pass  # Some cluster file systems have no locks. Readers keep one line per pass in any case.
