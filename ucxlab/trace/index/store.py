"""The index's folder. Each file appears whole or not at all, and writing one twice does no harm."""

import contextlib
import fcntl
import functools
import hashlib
import json
import os
import shutil
import threading
from collections.abc import Callable, Iterator
from dataclasses import fields
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import platformdirs
import pyarrow as pa

from ucxlab.native import releases
from ucxlab.trace.format.events import Codes, Events, Names
from ucxlab.trace.format.run import Run
from ucxlab.trace.index.carry import Carry, History, timed

FOLDER = "ucxlab-index"
# A POSIX lock works on NFS and is not inherited by a forked worker, but it does not keep threads apart.
_ONE_THREAD = threading.Lock()


class Piece(NamedTuple):
    """A Parquet file with some of a frame's rows."""

    frame: str
    span: int
    late: bool  # its rows began before the span that finished them
    rows: int
    nbytes: int
    first_ns: int
    last_ns: int
    labels: dict[str, list[str]]  # that occur, by column
    constants: dict[str, Any]  # the columns that the file lacks, since all rows have that value, or None


@functools.cache
def code_version() -> str:
    sources = [*sorted(Path(__file__).parents[1].rglob("*.py")), Path(releases.__file__)]
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()


def _version(run: Run) -> str:
    """A run that was opened while it went on is another than its finished files, whatever those are now."""
    files = [(each.path.name, (stat := each.path.stat()).st_size, stat.st_mtime_ns) for each in run.processes]
    states = [(each.ended, each.end_ns, each.counts) for each in run.processes]
    return hashlib.sha256(repr((code_version(), files, states, run.places.sites)).encode()).hexdigest()[:16]


class Store:
    def __init__(self, path: Path) -> None:
        self.path = path

    @classmethod
    def of_run(cls, run: Run) -> "Store":
        """Beside the trace, or in the user's cache. Another trace or other code has another name."""
        trace = run.folder
        name = hashlib.sha256(os.fsencode(trace.resolve())).hexdigest()[:16]
        homes = trace / FOLDER, platformdirs.user_cache_path("ucxlab") / "index" / name
        version = _version(run)
        beside, cached = (cls(home / version) for home in homes)
        for store in (beside, cached):
            if store.finished() is not None:
                return store
        writable = os.access(homes[0] if homes[0].is_dir() else trace, os.W_OK)
        return beside if writable and not homes[0].is_file() else cached

    @contextlib.contextmanager
    def locked(self, waiting: Callable[[], None]) -> Iterator[None]:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with _ONE_THREAD, open(self.path.parent / "lock", "a") as file:
            try:
                fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except (BlockingIOError, PermissionError):
                waiting()
                fcntl.lockf(file, fcntl.LOCK_EX)
            yield

    def begin(self, cuts: list[int]) -> None:
        """Removes this index and any stale one."""
        for old in self.path.parent.glob("[0-9a-f]" * 16):
            shutil.rmtree(old, ignore_errors=True)
        self.path.mkdir(exist_ok=True)
        self._put("cuts.json", cuts)

    def cuts(self) -> list[int] | None:
        return self._get("cuts.json")

    def file(self, frame: str, span: int, late: bool = False) -> Path:
        return self.path / frame / f"{span:06}{'-late' * late}.parquet"

    def finish_span(self, span: int, pieces: list[Piece]) -> None:
        self._put(f"span-{span}.json", pieces)
        self.carry_file(span).unlink(missing_ok=True)

    def of_span(self, span: int) -> list[Piece] | None:
        return self._pieces(f"span-{span}.json")

    def finish(self, pieces: list[Piece]) -> None:
        self._put("index.json", pieces)
        for pattern in ("span-*.json", "carry-*.arrow", "*.tmp", "*/*.tmp"):
            for path in self.path.glob(pattern):
                path.unlink(missing_ok=True)

    def finished(self) -> list[Piece] | None:
        return self._pieces("index.json")

    def _pieces(self, name: str) -> list[Piece] | None:
        """None unless all of their files are as they were written."""
        try:
            pieces = [Piece(*each) for each in self._get(name)]
            return (
                pieces if all(self.file(*each[:3]).stat().st_size == each.nbytes for each in pieces) else None
            )
        except (OSError, TypeError, ValueError):
            return None

    def carry_file(self, span: int) -> Path:
        """What that span is handed."""
        return self.path / f"carry-{span}.arrow"

    def put_carry(self, span: int, carry: Carry) -> None:
        """As one Arrow record, each column a list. Unlike a pickle, it is safe to read in another's folder."""
        arrays = {"names": np.frombuffer(json.dumps(vars(carry.names)).encode(), np.uint8)}
        for name, table in carry.tables.items():
            for each in (table, carry.histories[name]):
                arrays |= {
                    f"{name}.{type(each).__name__}.{column}": rows for column, rows in vars(each).items()
                }
            arrays[f"{name}.so_far"] = carry.counts[name]
        record = pa.record_batch(
            {name: pa.ListArray.from_arrays([0, len(rows)], rows) for name, rows in arrays.items()}
        )
        with (
            replacing(self.carry_file(span)) as draft,
            draft.open("wb") as file,
            pa.ipc.new_file(file, record.schema) as writer,
        ):
            writer.write(record)

    def carry(self, span: int, like: Events) -> Carry:
        if span == 0:
            return Carry()
        record = pa.ipc.open_file(self.carry_file(span).read_bytes()).get_batch(0)

        def array(name: str) -> np.ndarray:
            return record[name].values.to_numpy(zero_copy_only=False)

        def table(name: str, kind: Any) -> Any:
            return kind(**{each.name: array(f"{name}.{kind.__name__}.{each.name}") for each in fields(kind)})

        return Carry(
            Names(**{name: Codes(codes) for name, codes in json.loads(array("names").tobytes()).items()}),
            {name: table(name, type(each)) for name, each in timed(like).items()},
            {name: table(name, History) for name in timed(like)},
            {name: array(f"{name}.so_far") for name in timed(like)},
        )

    def _put(self, name: str, content: object) -> None:
        with replacing(self.path / name) as draft:
            draft.write_text(json.dumps(content))

    def _get(self, name: str) -> Any:
        try:
            return json.loads((self.path / name).read_text())
        except (OSError, ValueError):
            return None


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    path.parent.mkdir(exist_ok=True)
    draft = path.with_name(f"{os.urandom(8).hex()}.tmp")
    try:
        yield draft
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
