"""Writes frames as Parquet or CSV, a chunk at a time."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from ucxlab.formats.dataset.v1 import arrow_type, map_text

_CHUNK_ROWS = 1 << 17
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
        self, name: str, frame: pd.DataFrame, row: str, meanings: dict[str, str], split_by: str | None = None
    ) -> None:
        """In Parquet, each process in the column `split_by` gets a file."""
        columns = {key: _describe(key, frame[key].dtype, meanings.get(key, "")) for key in frame.columns}
        schema = pa.schema(
            pa.field(key, arrow_type(column), metadata={"unit": column["unit"], "meaning": column["meaning"]})
            for key, column in columns.items()
        )
        # Arrow cannot tell that labels are text when there are none.
        bare = [key for key, column in columns.items() if column.get("categories") == []]
        frame = frame.astype(dict.fromkeys(bare, pd.CategoricalDtype(pd.Index([], dtype="string"))))
        if self._about["storage"] == "csv":
            files = [self._csv(name, frame, schema)]
        else:
            files = list(self._parquet(name, frame, schema, split_by))
        self.entries[name] = {"row": row, "columns": columns, "files": files}

    def _csv(self, name: str, frame: pd.DataFrame, schema: pa.Schema) -> dict[str, Any]:
        frame = map_text(frame, lambda text: f"'{text}" if _FORMULA.match(text) else text)
        with (self._folder / f"{name}.csv").open("wb") as file, pyarrow.csv.CSVWriter(file, schema) as writer:
            for table in _chunks(frame, schema):
                writer.write_table(table)
        return {"path": f"{name}.csv", "rows": len(frame)}

    def _parquet(
        self, name: str, frame: pd.DataFrame, schema: pa.Schema, split_by: str | None
    ) -> Iterator[dict[str, Any]]:
        # pandas' own note of the types is what keeps a column of tags with a null from being read as floats.
        types = pa.Table.from_pandas(frame[:0], schema, preserve_index=False).schema.metadata
        schema = schema.with_metadata({**types, "ucxlab": json.dumps(self._about | {"frame": name})})
        rising = [column for column in schema.names if _RISING.fullmatch(column)]
        (self._folder / name).mkdir()
        for process, rows in _split(frame, split_by):
            path = f"{name}/all.parquet" if process is None else f"{name}/process-{process:06}.parquet"
            with (
                (self._folder / path).open("wb") as file,
                pyarrow.parquet.ParquetWriter(
                    file,
                    schema,
                    compression="zstd",
                    use_dictionary=[column for column in schema.names if column not in rising],
                    column_encoding=dict.fromkeys(rising, "DELTA_BINARY_PACKED"),
                    write_page_checksum=True,
                ) as writer,
            ):
                for table in _chunks(rows, schema):
                    writer.write_table(table)
            yield {"path": path, "rows": len(rows), "process": process}


def _describe(name: str, dtype: Any, meaning: str) -> dict[str, Any]:
    unit = next((unit for names, unit in _UNITS.items() if re.fullmatch(names, name)), "")
    column: dict[str, Any] = {"dtype": str(dtype), "unit": unit, "meaning": meaning}
    if isinstance(dtype, pd.CategoricalDtype):
        column.update(categories=dtype.categories.tolist(), categories_dtype=str(dtype.categories.dtype))
    return column


def _split(frame: pd.DataFrame, column: str | None) -> Iterator[tuple[int | None, pd.DataFrame]]:
    """A frame with no rows still gets a file, so that readers find its columns."""
    if column is None or frame.empty:
        yield None, frame
        return
    if not frame[column].is_monotonic_increasing:
        frame = frame.sort_values(column, kind="stable")
    processes, first = frame[column].to_numpy(), 0
    while first < len(frame):
        end = int(processes.searchsorted(processes[first], side="right"))
        yield int(processes[first]), frame[first:end]
        first = end


def _chunks(frame: pd.DataFrame, schema: pa.Schema) -> Iterator[pa.Table]:
    for first in range(0, len(frame), _CHUNK_ROWS):
        rows = frame[first : first + _CHUNK_ROWS]
        yield pa.table([pa.array(rows[field.name], from_pandas=True) for field in schema], schema.names).cast(
            schema
        )
