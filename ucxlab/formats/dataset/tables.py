"""Writes frames as Parquet or CSV, a chunk at a time."""

import contextlib
import itertools
import json
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from ucxlab.formats.dataset.v1 import arrow_type, map_text
from ucxlab.trace.index.pieces import is_text, to_arrow

# Gives a frame's rows in one batch or more, each time that it is called.
Batches = Callable[[], Iterable[pd.DataFrame]]
_CHUNK_ROWS, _BATCH_ROWS, _OPEN_FILES = 1 << 17, 1 << 14, 128
# These rise row by row, so their differences are small and their values never repeat.
_RISING = re.compile(r"(start|posted|end|time)_ns|op_id|(send|recv)_op")
_UNITS = {
    r"ns_per_op.*|.*_ns": "ns",
    r"bytes_per_s.*": "bytes/s",
    r"nbytes|offset": "bytes",
}
# Spreadsheets run a cell that starts like this, quoted or not. An apostrophe in front marks it as text.
_FORMULA = re.compile(r"['\t\r]|\s*(?!-\d+(\.\d+)?\Z)[-=+@]")


class Writer:
    """Writes frames into a folder. `about` says which storage, and goes into each Parquet file."""

    def __init__(self, folder: Path, about: dict[str, Any]) -> None:
        self._folder, self._about = folder, about
        self.entries: dict[str, Any] = {}

    def write(
        self,
        name: str,
        batches: Batches,
        row: str,
        meanings: dict[str, str],
        split_by: str | None = None,
        processes: int = 0,
    ) -> None:
        """In Parquet, each process in the column `split_by` gets a file. Their numbers are below `processes`."""
        frame = next(iter(batches()))[:0]
        columns = {key: _describe(key, frame[key].dtype, meanings.get(key, "")) for key in frame.columns}
        schema = pa.schema(
            pa.field(key, arrow_type(column), metadata={"unit": column["unit"], "meaning": column["meaning"]})
            for key, column in columns.items()
        )
        # Arrow cannot tell that labels are text when there are none.
        bare = [key for key, column in columns.items() if column.get("categories") == []]
        types = dict.fromkeys(bare, pd.CategoricalDtype(pd.Index([], dtype="string")))

        def typed() -> Iterator[pd.DataFrame]:
            untold = {key: text for key, text in types.items() if not is_text(frame[key].array)}
            return (batch.astype(untold) if untold else batch for batch in batches())

        if self._about["storage"] == "csv":
            files = [self._csv(name, typed(), schema)]
        else:
            # pandas' own note of the types is what keeps a column of tags with a null from being read as floats.
            noted = pa.Table.from_pandas(frame.astype(types), schema, preserve_index=False).schema.metadata
            schema = schema.with_metadata({**noted, "ucxlab": json.dumps(self._about | {"frame": name})})
            (self._folder / name).mkdir()
            files = []
            for first in range(0, processes if split_by else 1, _OPEN_FILES):
                parts = (part for batch in typed() for part in _split(batch, split_by, first))
                files += self._parquet(name, parts, schema)
            # A frame with no rows still gets a file, so that readers find its columns.
            files = files or self._parquet(name, [(None, frame.astype(types))], schema)
        self.entries[name] = {"row": row, "columns": columns, "files": files}

    def _csv(self, name: str, batches: Iterable[pd.DataFrame], schema: pa.Schema) -> dict[str, Any]:
        rows = 0
        with (self._folder / f"{name}.csv").open("wb") as file, pyarrow.csv.CSVWriter(file, schema) as writer:
            for frame in batches:
                rows += len(frame)
                for table in _chunks(map_text(frame, _as_text), schema):
                    writer.write_table(table)
        return {"path": f"{name}.csv", "rows": rows}

    def _parquet(
        self, name: str, parts: Iterable[tuple[int | None, pd.DataFrame]], schema: pa.Schema
    ) -> list[dict[str, Any]]:
        writers: dict[int | None, pyarrow.parquet.ParquetWriter] = {}
        files: dict[int | None, dict[str, Any]] = {}
        with contextlib.ExitStack() as stack:
            for process, rows in parts:
                if process not in writers:
                    path = (
                        f"{name}/all.parquet" if process is None else f"{name}/process-{process:06}.parquet"
                    )
                    files[process] = {"path": path, "rows": 0, "process": process}
                    # Each write to a file of Python's would wait for the GIL.
                    file = stack.enter_context(pa.OSFile(bytes(self._folder / path), "wb"))
                    writers[process] = stack.enter_context(parquet_writer(file, schema))
                files[process]["rows"] += len(rows)
                for table in _chunks(rows, schema):
                    writers[process].write_table(table)
        return sorted(files.values(), key=lambda file: file["process"] or 0)


def parquet_writer(file: pa.NativeFile, schema: pa.Schema) -> pyarrow.parquet.ParquetWriter:
    rising = [column for column in schema.names if _RISING.fullmatch(column)]
    return pyarrow.parquet.ParquetWriter(
        file,
        schema,
        compression="zstd",
        use_dictionary=[column for column in schema.names if column not in rising],
        column_encoding=dict.fromkeys(rising, "DELTA_BINARY_PACKED"),
        write_statistics=[each.name for each in schema if not pa.types.is_dictionary(each.type)],
        write_batch_size=_BATCH_ROWS,
        write_page_checksum=True,
    )


def _as_text(text: str) -> str:
    return f"'{text}" if _FORMULA.match(text) else text


def _describe(name: str, dtype: Any, meaning: str) -> dict[str, Any]:
    unit = next((unit for names, unit in _UNITS.items() if re.fullmatch(names, name)), "")
    column: dict[str, Any] = {"dtype": str(dtype), "unit": unit, "meaning": meaning}
    if isinstance(dtype, pd.CategoricalDtype):
        column.update(categories=dtype.categories.tolist(), categories_dtype=str(dtype.categories.dtype))
    return column


def _split(frame: pd.DataFrame, column: str | None, lowest: int) -> Iterator[tuple[int | None, pd.DataFrame]]:
    """The rows of each of `_OPEN_FILES` processes."""
    if column is None:
        yield None, frame
        return
    if not frame[column].is_monotonic_increasing:
        frame = frame.sort_values(column, kind="stable")
    processes = frame[column].to_numpy()
    edges = processes.searchsorted(
        np.arange(lowest, lowest + _OPEN_FILES + 1, dtype=processes.dtype)
    ).tolist()
    for process, (first, end) in enumerate(itertools.pairwise(edges), lowest):
        if end > first:
            yield process, frame[first:end]


def _chunks(frame: pd.DataFrame, schema: pa.Schema) -> Iterator[pa.Table]:
    for first in range(0, len(frame), _CHUNK_ROWS):
        rows = frame[first : first + _CHUNK_ROWS]
        yield pa.table([to_arrow(rows[field.name]) for field in schema], schema.names).cast(schema)
