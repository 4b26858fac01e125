"""The times of single operations: a Parquet file for each pass that has them, in a sweep's `samples/`."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from ucxlab.errors import Error
from ucxlab.experiments import warn


def _file(folder: Path, point: int, repeat: int) -> Path:
    return folder / "samples" / f"{point}-{repeat}.parquet"


def write(folder: Path, point: int, repeat: int, times_ns: NDArray[np.float64]) -> None:
    file = _file(folder, point, repeat)
    try:
        file.parent.mkdir(exist_ok=True)
        pq.write_table(pa.table({"ns_per_op": times_ns}), file, compression="zstd", write_page_checksum=True)
    except OSError as error:
        raise Error(f"Cannot write {file}: {error}. Make room, then run again to resume.") from None


def read(folder: Path | None, point: int, repeat: int) -> NDArray[np.float64] | None:
    if folder is None or not (file := _file(folder, point, repeat)).is_file():
        return None
    try:
        with pq.ParquetFile(file, page_checksum_verification=True) as stored:
            return np.asarray(stored.read()["ns_per_op"], float)
    except (OSError, KeyError, ValueError, pa.ArrowException):
        raise Error(f"{file} is damaged. Restore it, or remove it to get the other samples.") from None


def frame_of(passes: pd.DataFrame, axes: list[str], times: list[NDArray[np.float64] | None]) -> pd.DataFrame:
    """A row for each of `times`, which has an entry for each row of `passes`."""
    found = [each for each in times if each is not None]
    if not found:
        raise Error(
            "These points have no samples. Latency workloads and functions have them, in the folder that the "
            "sweep wrote. Bandwidth workloads, commands, exports and sweeps by an older ucxlab have none."
        )
    counts = np.array([0 if each is None else len(each) for each in times])
    if lacking := int(((counts == 0) & passes["p50_ns"].notna()).sum()):
        warn(f"{lacking} of {len(passes)} repeats are left out: their samples were not stored.")
    rows = passes[[*axes, "point", "repeat"]].iloc[np.repeat(np.arange(len(passes)), counts)]
    return rows.reset_index(drop=True).assign(
        iteration=np.concatenate([np.arange(len(each)) for each in found]), ns_per_op=np.concatenate(found)
    )
