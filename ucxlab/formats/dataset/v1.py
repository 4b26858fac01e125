"""Reads version 1 of the dataset format. Frozen: a change to the format gets a new version and reader."""

import os
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from ucxlab.formats.dataset import manifest

# Every dataset of this version has these. Its manifest may list more, since each frame describes itself.
FRAMES = {
    "trace": {
        *("processes", "settings", "counts", "ops", "transfers", "segments"),
        *("registrations", "messages", "unexpected", "workers", "gaps", "clocks"),
    },
    "sweep": {"repeats"},
}
_ARROW = {"string": pa.string(), "boolean": pa.bool_()}


def read(
    folder: Path,
    entry: dict[str, Any],
    processes: Collection[int] | None = None,
    window: tuple[int, int] | None = None,
) -> pd.DataFrame:
    """A frame. To save memory, events outside `processes` and `window` are left out where that is easy."""
    where = folder / manifest.NAME
    try:
        columns = entry["columns"]
        schema = pa.schema([(name, arrow_type(column)) for name, column in columns.items()])
        tables = [schema.empty_table()]
        for file in entry["files"]:
            events = file.get("process") is not None
            if events and processes is not None and file["process"] not in processes:
                continue
            where = folder / file["path"]
            table = _read_file(where, schema)
            if len(table) != file["rows"]:
                raise ValueError(f"{len(table)} rows instead of {file['rows']}")
            if events and window and "start_ns" in columns:
                starts = table["start_ns"].to_numpy()
                table = table.filter((window[0] <= starts) & (starts < window[1]))
            tables.append(table)
        frame = pd.DataFrame(dict(_series(pa.concat_tables(tables), columns)), copy=False)
        if where.suffix == ".csv":
            frame = map_text(frame, lambda text: text.removeprefix("'"))
        for name, column in columns.items():
            if "categories" in column:
                frame[name] = _relabel(
                    frame[name], pd.Index(column["categories"], column["categories_dtype"])
                )
        return frame
    except (OSError, pa.ArrowException, ValueError, KeyError, TypeError, AttributeError) as error:
        raise manifest.damaged(where, error) from None


def _read_file(path: Path, schema: pa.Schema) -> pa.Table:
    with path.open("rb") as file:
        if path.suffix == ".parquet":
            table = pyarrow.parquet.ParquetFile(file, page_checksum_verification=True).read()
        else:
            # A file that was cut within its last number would have the right rows and a wrong value.
            file.seek(-1, os.SEEK_END)
            if file.read() != b"\n":
                raise ValueError("its last line is cut short")
            file.seek(0)
            table = pyarrow.csv.read_csv(
                file,
                parse_options=pyarrow.csv.ParseOptions(newlines_in_values=True),
                convert_options=pyarrow.csv.ConvertOptions(
                    column_types=schema,
                    null_values=[""],
                    strings_can_be_null=True,
                    quoted_strings_can_be_null=False,
                ),
            )
    # Parquet gives back labels that are numbers as plain numbers.
    columns = [
        table[field.name].dictionary_encode() if pa.types.is_dictionary(field.type) else table[field.name]
        for field in schema
    ]
    return pa.table(columns, schema.names).cast(schema)


def _series(table: pa.Table, columns: dict[str, Any]) -> Iterator[tuple[str, pd.Series]]:
    for name, column in columns.items():
        dtype = pd.api.types.pandas_dtype(column["dtype"])
        # Without this, a column of integers with a null would pass through floats and lose digits.
        nullable = {table[name].type: dtype} if hasattr(dtype, "__from_arrow__") else {}
        series = table[name].to_pandas(types_mapper=nullable.get)
        yield name, series if "categories" in column else series.astype(dtype)


def _relabel(labels: pd.Series, categories: pd.Index) -> pd.Series:
    relabelled = labels.cat.set_categories(categories)
    if relabelled.count() != labels.count():
        raise ValueError(f"{labels.name} has a value that {manifest.NAME} does not list")
    return relabelled


def arrow_type(column: dict[str, Any]) -> pa.DataType:
    if "categories" in column:
        numbers = column["categories"] and not isinstance(column["categories"][0], str)
        return pa.dictionary(pa.int32(), pa.array(column["categories"]).type if numbers else pa.string())
    return _ARROW.get(column["dtype"]) or pa.from_numpy_dtype(np.dtype(column["dtype"].lower()))


def map_text(frame: pd.DataFrame, change: Callable[[str], str]) -> pd.DataFrame:
    def changed(value: Any) -> Any:
        return change(value) if isinstance(value, str) else value

    frame = frame.copy(deep=False)
    for name, dtype in frame.dtypes.items():
        if isinstance(dtype, pd.CategoricalDtype):
            frame[name] = frame[name].cat.rename_categories(changed)
        elif isinstance(dtype, pd.StringDtype):
            frame[name] = frame[name].map(changed).astype(dtype)
    return frame
