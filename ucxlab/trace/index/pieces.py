"""Frames to and from the index's Parquet files."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ucxlab.errors import Error
from ucxlab.native.releases import MEMORY_TYPES
from ucxlab.trace.format import vocabulary
from ucxlab.trace.index.store import Piece, Store, replacing
from ucxlab.trace.joins import columns, packets, requests, staging
from ucxlab.trace.schema import FRAMES

# The column by which a frame's rows are put back in order.
PLACE = "_place"
_GROUP_ROWS, _MOST_RUNS = 1 << 15, 32
# Labels that keep their vocabulary's order. All others are sorted.
_ORDERS: dict[str, Sequence[str]] = {
    "ops.op": vocabulary.OPS,
    "transfers.op": vocabulary.UCT_OPS,
    "messages.op": ("tag", "am"),
    "transfers.kind": packets.KINDS,
    "calls.kind": vocabulary.CALL_KINDS,
    "requests.kind": requests.KINDS,
    "control.call": vocabulary.CONTROL_CALLS,
    "direction": staging.DIRECTIONS,
    "method": vocabulary.METHODS,
    "memory_type": MEMORY_TYPES,
    "status": columns.STATUSES,
}


def time_column(frame: str) -> str:
    return "start_ns" if "start_ns" in FRAMES[frame].columns else "time_ns"


def to_table(frame: pd.DataFrame, place: np.ndarray) -> pa.Table:
    return pa.table({**{name: to_arrow(values) for name, values in frame.items()}, PLACE: place})


def rows_of(table: pa.Table, chosen: np.ndarray) -> pa.Table:
    """Most rows stand in a few long runs, which need no copy."""
    edges = np.flatnonzero(np.diff(chosen, prepend=False, append=False)).reshape(-1, 2)
    if not 0 < len(edges) <= _MOST_RUNS:
        return table.take(np.flatnonzero(chosen))
    return pa.concat_tables(table[first:beyond] for first, beyond in edges.tolist())


def write(store: Store, name: str, span: int, late: bool, table: pa.Table) -> Piece:
    labels = {
        field.name: _labels_in(table[field.name])
        for field in table.schema
        if pa.types.is_dictionary(field.type)
    }
    time = "start_ns" if "start_ns" in table.column_names else "time_ns"
    path = store.file(name, span, late)
    with replacing(path) as draft, draft.open("wb") as file:
        pq.write_table(
            table,
            file,
            row_group_size=_GROUP_ROWS,
            compression="zstd",
            write_batch_size=1 << 14,
            use_dictionary=list(labels),
            column_encoding={
                field.name: "DELTA_BINARY_PACKED" for field in table.schema if pa.types.is_integer(field.type)
            },
            write_statistics=[time, "process", "sender"],
            write_page_checksum=True,
            store_schema=False,
        )
    first, last = (each.as_py() for each in pc.min_max(table[time]).values())
    return Piece(name, span, late, len(table), path.stat().st_size, first, last, labels)


def _labels_in(column: pa.ChunkedArray) -> list[str]:
    used = pa.chunked_array([chunk.indices for chunk in column.chunks]).unique().drop_null()
    return column.chunks[0].dictionary.take(used).to_pylist()


def to_arrow(values: pd.Series) -> pa.Array:
    """Unlike `pa.array`, it shares the numbers, and makes quick work of the nulls."""
    array: Any = values.array
    if isinstance(array, pd.Categorical) and array.categories.inferred_type in ("string", "empty"):
        indices = _with_nulls(array.codes, array.codes < 0)
        return pa.DictionaryArray.from_arrays(indices, pa.array(array.categories, pa.string()), safe=False)
    if isinstance(array, pd.arrays.IntegerArray | pd.arrays.BooleanArray):
        return _with_nulls(array._data, array._mask)  # type: ignore[union-attr]
    return pa.array(values, from_pandas=True)


def _with_nulls(values: np.ndarray, missing: np.ndarray) -> pa.Array:
    if not missing.any():
        return pa.array(values) if values.dtype != bool else _bits(values, None)
    valid = pa.py_buffer(np.packbits(~missing, bitorder="little"))
    if values.dtype == bool:
        return _bits(values, valid)
    data = pa.py_buffer(np.ascontiguousarray(values))
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [valid, data])


def _bits(values: np.ndarray, valid: pa.Buffer | None) -> pa.Array:
    data = pa.py_buffer(np.packbits(values, bitorder="little"))
    return pa.Array.from_buffers(pa.bool_(), len(values), [valid, data])


def read(
    path: Path, names: list[str], labelled: Iterable[str], ranges: Mapping[str, tuple[int, int]]
) -> pa.Table:
    """Those columns of the row groups that may have values in all of the half-open `ranges`."""
    try:
        with pa.OSFile(bytes(path)) as source:
            file = pq.ParquetFile(source, read_dictionary=list(labelled), page_checksum_verification=True)
            places = {file.schema.names.index(name): bounds for name, bounds in ranges.items()}
            groups = [
                group
                for group in range(file.num_row_groups)
                if all(
                    (seen := file.metadata.row_group(group).column(place).statistics).max >= low
                    and seen.min < high
                    for place, (low, high) in places.items()
                )
            ]
            return file.read_row_groups(groups, names, use_threads=False)
    except (OSError, ValueError) as error:
        raise Error(
            f"Cannot read the index's file {path}: {error}. If the trace has changed, load it again. Otherwise "
            f"remove {path.parents[1]}, which is then built anew."
        ) from None


def dtypes(name: str, pieces: Iterable[Piece]) -> dict[str, Any]:
    """The frame's types, with the categories that joining it in memory gives."""
    types: dict[str, Any] = {column: each.dtype for column, each in FRAMES[name].columns.items()}
    for column in [column for column, dtype in types.items() if dtype == "category"]:
        order = _ORDERS.get(f"{name}.{column}") or _ORDERS.get(column)
        used = {label for piece in pieces for label in piece.labels[column]}
        types[column] = pd.CategoricalDtype(pd.Index(sorted(used, key=order and order.index), dtype=str))  # type: ignore[arg-type]
    return types


def to_frame(tables: list[pa.Table], types: Mapping[str, Any]) -> pd.DataFrame:
    """In order of place. It empties `tables`, so that no column is held twice for long."""
    table = pa.concat_tables(tables)
    tables.clear()
    place = table[PLACE].to_numpy()
    order = slice(None) if (place[1:] >= place[:-1]).all() else np.argsort(place, kind="stable")
    stored = {name: table[name] for name in types}
    del table, place
    return pd.DataFrame({name: _to_array(stored.pop(name), types[name], order) for name in types}, copy=False)


def _to_array(column: pa.ChunkedArray, dtype: Any, order: np.ndarray | slice) -> Any:
    if isinstance(dtype, pd.CategoricalDtype):
        codes = [np.zeros(0, np.int8)]
        for chunk in column.chunks:
            known = np.append(dtype.categories.get_indexer(chunk.dictionary.to_pylist()), -1)
            known = known.astype(np.int8 if len(dtype.categories) < 127 else np.int32)
            codes.append(
                known.take((chunk.indices.fill_null(-1) if chunk.null_count else chunk.indices).to_numpy())
            )
        return pd.Categorical.from_codes(np.concatenate(codes)[order], dtype=dtype, validate=False)
    dtype = pd.api.types.pandas_dtype(dtype)
    if isinstance(dtype, np.dtype):
        return np.require(column.to_numpy()[order], dtype, "W")
    values, missing = np.zeros(len(column), dtype.numpy_dtype), np.ones(len(column), bool)
    if column.null_count < len(column):
        at = 0
        for chunk in column.chunks:
            rows, at = slice(at, at + len(chunk)), at + len(chunk)
            missing[rows] = chunk.is_null().to_numpy(zero_copy_only=False) if chunk.null_count else False
            if chunk.null_count < len(chunk):
                values[rows] = (
                    chunk.fill_null(pc.cast(0, chunk.type)) if chunk.null_count else chunk
                ).to_numpy(zero_copy_only=False)
        values, missing = values[order], missing[order]
    return dtype.construct_array_type()(values, missing)
