"""Frames to and from the index's Parquet files."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ucxlab.errors import Error
from ucxlab.native.releases import MEMORY_TYPES
from ucxlab.trace.format import vocabulary
from ucxlab.trace.format.table import NONE, is_sorted, pick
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
    """Encoding a column takes as long whatever it holds, and most hold one value."""
    labels = {
        field.name: _labels_in(table[field.name])
        for field in table.schema
        if pa.types.is_dictionary(field.type)
    }
    # In the few late rows, many columns would be constant by chance, and SQL pays for each different set.
    constants = dict(_constants(table, name, labels)) if name in FRAMES and not late else {}
    table = table.drop_columns(list(constants))
    time = "start_ns" if "start_ns" in table.column_names else "time_ns"
    path = store.file(name, span, late)
    # Each write to a file of Python's would wait for the GIL.
    with replacing(path) as draft, pa.OSFile(bytes(draft), "wb") as file:
        pq.write_table(
            table,
            file,
            row_group_size=_GROUP_ROWS,
            compression="zstd",
            write_batch_size=1 << 14,
            use_dictionary=[column for column in labels if column not in constants],
            column_encoding={
                field.name: "DELTA_BINARY_PACKED" for field in table.schema if pa.types.is_integer(field.type)
            },
            write_statistics=[time, "process", "sender"],
            write_page_checksum=True,
            store_schema=False,
        )
    first, last = _extremes(table[time])
    return Piece(name, span, late, len(table), path.stat().st_size, first, last, labels, constants)


def _constants(table: pa.Table, name: str, labels: dict[str, list[str]]) -> Iterator[tuple[str, Any]]:
    for key in FRAMES[name].columns:
        column = table[key]
        if key == time_column(name):
            continue
        if column.null_count == len(column):
            yield key, None
        elif column.null_count or column[0] != column[-1]:
            continue
        elif len(labels[key]) == 1 if key in labels else len(set(_extremes(column))) == 1:
            yield key, column[0].as_py()


def _extremes(column: pa.ChunkedArray) -> list[Any]:
    return [each.as_py() for each in pc.min_max(column).values()]


def _labels_in(column: pa.ChunkedArray) -> list[str]:
    codes, known = pa.chunked_array([chunk.indices for chunk in column.chunks]), column.chunks[0].dictionary
    if len(known) < 2:
        return known.to_pylist() if codes.null_count < len(codes) else []
    return known.take(codes.unique().drop_null()).to_pylist()


def is_text(array: Any) -> bool:
    return isinstance(array, pd.Categorical) and array.categories.inferred_type in ("string", "empty")


def to_arrow(values: pd.Series) -> pa.Array:
    """Unlike `pa.array`, it shares the numbers, and makes quick work of the nulls."""
    array: Any = values.array
    if is_text(array):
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


class Rows(NamedTuple):
    """Some of a piece's."""

    table: pa.Table
    constants: Mapping[str, Any]


def to_frame(parts: list[Rows], types: Mapping[str, Any]) -> pd.DataFrame:
    """In order of place. It empties `parts`, so that no column is held twice for long."""
    place = np.concatenate([part.table[PLACE].to_numpy() for part in parts])
    moves = _moves(place)
    edges = itertools.pairwise(itertools.accumulate((len(part.table) for part in parts), initial=0))
    places = list(itertools.starmap(slice, edges))
    stored = {
        name: [known[name] if name in known else table[name] for table, known in parts] for name in types
    }
    parts.clear()
    arrays = {name: _to_array(stored.pop(name), places, dtype, moves) for name, dtype in types.items()}
    return pd.DataFrame(arrays, copy=False)


def _moves(place: np.ndarray) -> tuple[np.ndarray | slice, np.ndarray] | None:
    """The rows to fill, and from where, to put them in order. With one process, only late rows are out of it."""
    if is_sorted(place):
        return None
    order = np.argsort(place, kind="stable")
    moved = np.flatnonzero(order != np.arange(len(order)))
    return (moved, order[moved]) if 4 * len(moved) < len(order) else (slice(None), order)


def _to_array(
    sources: list[Any], places: list[slice], dtype: Any, moves: tuple[np.ndarray | slice, np.ndarray] | None
) -> Any:
    """Each of `sources` is a column or a constant."""
    dtype = pd.api.types.pandas_dtype(dtype)
    codes = None
    if isinstance(dtype, pd.CategoricalDtype):
        codes = {label: code for code, label in enumerate(dtype.categories)}
        kind = np.dtype(np.int8 if len(codes) < 127 else np.int32)
    else:
        kind = getattr(dtype, "numpy_dtype", dtype)
    values, missing = np.zeros(places[-1].stop, kind), np.zeros(places[-1].stop, bool)
    for source, rows in zip(sources, places, strict=True):
        if source is None:
            missing[rows] = True
        elif isinstance(source, pa.ChunkedArray):
            _copy(source, values[rows], missing[rows], codes)
        elif value := source if codes is None else codes[source]:
            values[rows] = value
    if moves and (any(isinstance(each, pa.ChunkedArray) for each in sources) or len(set(sources)) > 1):
        for column in (values, missing) if missing.any() else (values,):
            column[moves[0]] = column.take(moves[1])
    if codes is not None:
        values |= -missing.view(np.int8)
        return pd.Categorical.from_codes(values, dtype=dtype, validate=False)
    return values if isinstance(dtype, np.dtype) else dtype.construct_array_type()(values, missing)


def _copy(
    column: pa.ChunkedArray, values: np.ndarray, missing: np.ndarray, codes: dict[str, int] | None
) -> None:
    """Where a value is missing, it leaves a zero."""
    at = 0
    for chunk in column.chunks:
        rows, at = slice(at, at + len(chunk)), at + len(chunk)
        numbers = chunk if codes is None else chunk.indices
        if chunk.null_count:
            missing[rows] = chunk.is_null().to_numpy(zero_copy_only=False)
            if chunk.null_count == len(chunk):
                continue
            numbers = pa.Array.from_buffers(
                numbers.type, len(chunk), [None, numbers.buffers()[1]], 0, numbers.offset
            )
        found = numbers.to_numpy(zero_copy_only=False)
        found = found * ~missing[rows] if chunk.null_count else found
        if codes is not None and len(found):
            found = pick(
                np.array([codes.get(label, NONE) for label in chunk.dictionary.to_pylist()], values.dtype),
                found,
            )
        values[rows] = found
