"""Datasets that earlier releases stored.

`datasets-v1.tar.gz` holds a trace and a sweep that commit d6ec27d exported to each storage, and in
`frames.json` the types and values of the frames that it exported them from. Never write it anew.
"""

import json
import shutil
from pathlib import Path

import pytest

import ucxlab
from ucxlab.formats.dataset.reader import ExportedFrames
from ucxlab.trace.schema import FRAMES, Column, Frame

BOTH = pytest.mark.parametrize("storage", ["parquet", "csv"])


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    folder = tmp_path_factory.mktemp("v1")
    shutil.unpack_archive(Path(__file__).with_name("fixtures") / "datasets-v1.tar.gz", folder, filter="data")
    return folder


def assert_holds(frame, columns):
    for name, (dtype, values) in columns.items():
        got = frame[name]
        assert got.astype(object).where(got.notna(), None).tolist() == values, name
        assert str(got.dtype).lower() == dtype.lower(), name  # a column may since have become nullable


@BOTH
def test_version_1_gives_the_frames_that_were_exported(stored, storage):
    expected = json.loads((stored / "frames.json").read_text())
    results = ucxlab.load_results(stored / f"sweep-{storage}")
    assert_holds(results.frame, expected.pop("repeats"))
    assert list(results.summary().nbytes) == [8, 8, 16, 16]
    trace = ucxlab.load(stored / f"trace-{storage}")
    for name, columns in expected.items():
        assert_holds(trace.frame(name), columns)
    assert len(expected) == 12 and 2**64 - 1 in list(trace.messages.tag)


def test_a_column_that_a_sweep_predates_is_null(stored, tmp_path):
    manifest = shutil.copytree(stored / "sweep-parquet", tmp_path / "sweep") / "dataset.json"
    described = json.loads(manifest.read_text())
    del described["frames"]["repeats"]["columns"]["contention"]
    manifest.write_text(json.dumps(described))
    assert list(ucxlab.load_results(manifest.parent).summary().contention.isna()) == [True] * 4


@BOTH
def test_what_a_dataset_predates_is_empty_or_null(stored, storage, monkeypatch):
    dtypes = ["int64", "Int32", "bool", "category", "string", "float64"]
    new = {f"new_{dtype}": Column(dtype, "") for dtype in dtypes}
    monkeypatch.setitem(FRAMES, "later", Frame("row", new))
    monkeypatch.setitem(FRAMES, "workers", Frame("row", new | FRAMES["workers"].columns))
    frames = ExportedFrames(stored / f"trace-{storage}")
    assert frames["later"].empty and list(frames["later"].dtypes.astype(str)) == dtypes
    workers = frames["workers"]
    assert list(workers) == list(FRAMES["workers"].columns) and workers.polls.sum() > 0
    assert workers[list(new)].isna().all(axis=None)
    assert list(workers[list(new)].dtypes.astype(str)) == ["Int64", "Int32", "boolean", *dtypes[3:]]
