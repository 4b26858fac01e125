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
_GROUP_ROWS = 1 << 17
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


def write(store: Store, name: str, span: int, late: bool, frame: pd.DataFrame, place: np.ndarray) -> Piece:
    labels = {
        column: values.cat.categories[np.bincount(values.cat.codes + 1)[1:].nonzero()[0]].tolist()
        for column in frame.columns
        if isinstance((values := frame[str(column)]).dtype, pd.CategoricalDtype)
    }
    table = pa.table({**{column: to_arrow(frame[column]) for column in frame.columns}, PLACE: place})
    time = "start_ns" if "start_ns" in frame else "time_ns"
    path = store.file(name, span, late)
    with replacing(path) as draft, draft.open("wb") as file:
        pq.write_table(
            table,
            file,
            row_group_size=_GROUP_ROWS,
            compression="zstd",
            use_dictionary=list(labels),
            column_encoding={
                field.name: "DELTA_BINARY_PACKED" for field in table.schema if pa.types.is_integer(field.type)
            },
            write_statistics=[time, "process", "sender"],
            write_page_checksum=True,
            store_schema=False,
        )
    return Piece(
        name,
        span,
        late,
        len(frame),
        path.stat().st_size,
        int(frame[time].min()),
        int(frame[time].max()),
        labels,
    )


def to_arrow(values: pd.Series) -> pa.Array:
    if isinstance(values.dtype, pd.CategoricalDtype):
        codes = values.cat.codes.to_numpy()
        indices = pa.array(codes.astype(np.int32), mask=codes < 0 if codes.min(initial=0) < 0 else None)
        return pa.DictionaryArray.from_arrays(
            indices, pa.array(values.cat.categories, pa.string()), safe=False
        )
    return pa.array(values, from_pandas=True)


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


def to_frame(table: pa.Table, types: Mapping[str, Any]) -> pd.DataFrame:
    """In order of place. It gives up each of the table's columns as it goes."""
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
            codes.append(known.take(chunk.indices.fill_null(-1).to_numpy()))
        return pd.Categorical.from_codes(np.concatenate(codes)[order], dtype=dtype, validate=False)
    dtype = pd.api.types.pandas_dtype(dtype)
    if isinstance(dtype, np.dtype):
        return np.require(column.to_numpy()[order], dtype, "W")
    if column.null_count == len(column):
        values, missing = np.zeros(len(column), dtype.numpy_dtype), np.ones(len(column), bool)
    else:
        values = column.fill_null(pc.cast(0, column.type)).to_numpy()[order]
        missing = column.is_null().to_numpy()[order] if column.null_count else np.zeros(len(column), bool)
    return dtype.construct_array_type()(
        np.require(values, dtype.numpy_dtype, "W"), np.require(missing, bool, "W")
    )
