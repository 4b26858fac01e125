"""Opens a dataset with the reader of its version, and gives its frames in today's schema."""

from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from ucxlab.errors import Error
from ucxlab.experiments.results.tables import frame_of
from ucxlab.formats.dataset import manifest, v1
from ucxlab.trace.schema import FRAMES

_READERS = {1: v1}
_OPENERS = {"trace": "ucxlab.load", "sweep": "ucxlab.load_results"}


class ExportedFrames(Mapping[str, pd.DataFrame]):
    """An exported trace's frames, each read when it is asked for.

    A frame that the dataset predates is empty, and a column that it predates is null. `processes` and
    `window` only save memory: events outside them may remain.
    """

    def __init__(
        self, path: Path, processes: Collection[int] | None = None, window: tuple[int, int] | None = None
    ) -> None:
        self.manifest = _manifest(path, "trace")
        self._path, self._processes, self._window = path, processes, window

    def __getitem__(self, name: str) -> pd.DataFrame:
        dtypes = {key: column.dtype for key, column in FRAMES[name].columns.items()}
        entry, reader = self.manifest["frames"].get(name), _READERS[self.manifest["version"]]
        if entry is None:
            return _conformed(pd.DataFrame(), dtypes)
        return _conformed(reader.read(self._path, entry, self._processes, self._window), dtypes)

    def __iter__(self) -> Iterator[str]:
        return iter(FRAMES)

    def __len__(self) -> int:
        return len(FRAMES)


def read_sweep(path: Path) -> tuple[pd.DataFrame, dict[str, Any]]:
    """An exported sweep's row per point and repeat, and its description. A column that it predates is null."""
    described = _manifest(path, "sweep")
    stored = _READERS[described["version"]].read(path, described["frames"]["repeats"])
    today = frame_of(described["sweep"], {})
    return _conformed(stored, {name: str(today[name].dtype) for name in today.columns}), described["sweep"]


def _manifest(path: Path, kind: str) -> manifest.Manifest:
    described = manifest.read(path)
    if (held := described["kind"]) != kind:
        raise Error(f"{path} holds a {held}, not a {kind}. Open it with {_OPENERS[held]}.")
    if described["version"] not in _READERS:
        raise manifest.damaged(path / manifest.NAME, ValueError("unknown version"))
    if missing := _READERS[described["version"]].FRAMES[kind] - described["frames"].keys():
        raise manifest.damaged(path / manifest.NAME, KeyError(min(missing)))
    return described


def _conformed(stored: pd.DataFrame, dtypes: Mapping[str, str]) -> pd.DataFrame:
    columns = {}
    for name, dtype in dtypes.items():
        values = stored[name] if name in stored else pd.Series(None, stored.index, object)
        if str(values.dtype) != dtype:
            values = values.astype(_nullable(dtype) if values.hasnans else pd.api.types.pandas_dtype(dtype))
        columns[name] = values
    return pd.DataFrame(columns, copy=False)


def _nullable(dtype: str) -> Any:
    """A zero in place of what the dataset does not say would pass for an observation."""
    plain = pd.Series(dtype=dtype)
    return plain.convert_dtypes().dtype if plain.dtype.kind in "biu" else plain.dtype
