"""An export appears whole or not at all, and replaces only what it was asked to."""

import os

import pytest
from support import run_cli, run_python
from support.datasets import made_up_trace

import ucxlab

EVERY = pytest.mark.parametrize("to", ["parquet", "csv", "perfetto"])


def trace_of(ops):
    return made_up_trace(processes={"process": [0]}, ops={"op_id": range(ops), "op": ["put"] * ops})


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@EVERY
def test_an_earlier_export_is_replaced_only_on_request(tmp_path, to):
    out = ucxlab.export(trace_of(1), tmp_path / "new" / "out", to)
    before = snapshot(tmp_path)
    with pytest.raises(ucxlab.Error, match="--overwrite"):
        ucxlab.export(trace_of(2), out, to)
    assert snapshot(tmp_path) == before
    ucxlab.export(trace_of(2), out, to, overwrite=True)
    assert snapshot(tmp_path).keys() == before.keys() and snapshot(tmp_path) != before


def test_a_folder_with_other_files_is_never_replaced(tmp_path):
    out = ucxlab.export(trace_of(1), tmp_path / "out")
    (out / "ops" / "notes.txt").write_text("mine")
    (tmp_path / "project").mkdir()
    (tmp_path / "project" / "README.md").write_text("mine")
    before = snapshot(tmp_path)
    for place, to in [
        (out, "csv"),
        (tmp_path / "project", "csv"),
        (out, "perfetto"),
        (out / "README.md", "csv"),
    ]:
        with pytest.raises(ucxlab.Error, match="Choose another"):
            ucxlab.export(trace_of(2), place, to, overwrite=True)
    assert snapshot(tmp_path) == before


def test_the_source_is_never_replaced(tmp_path):
    out = ucxlab.export(trace_of(1), tmp_path / "out")
    before = snapshot(tmp_path)
    for options in (["-o", out], ["-o", out / "dataset.json", "--to", "perfetto"]):
        done = run_cli("export", out, "--overwrite", *options, check=False)
        assert done.returncode == 1 and "what is being exported" in done.stderr
    assert snapshot(tmp_path) == before


def test_the_current_folder_is_never_replaced(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ucxlab.Error, match="the one you are in"):
        ucxlab.export(trace_of(1), ".")


@EVERY
def test_a_failed_write_leaves_the_earlier_export(tmp_path, to):
    source = ucxlab.export(trace_of(5000), tmp_path / "source")
    out = ucxlab.export(trace_of(1), tmp_path / "out", to)
    before = snapshot(tmp_path)
    code = """
        import resource, sys, ucxlab
        resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))
        try:
            ucxlab.export(*sys.argv[1:], overwrite=True)
        except ucxlab.Error as error:
            print(error)
    """
    assert "File too large" in run_python(code, source, out, to, env={"PYTHONDONTWRITEBYTECODE": "1"}).stdout
    assert snapshot(tmp_path) == before
    assert sorted(os.listdir(tmp_path)) == ["out", "source"]


def test_an_export_is_as_readable_as_any_new_folder(tmp_path):
    (tmp_path / "plain").mkdir()
    assert ucxlab.export(trace_of(1), tmp_path / "out").stat().st_mode == (tmp_path / "plain").stat().st_mode
