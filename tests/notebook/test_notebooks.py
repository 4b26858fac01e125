import json
import re
import runpy

import nbformat
import pytest
from support import ROOT
from support.browser import jupyter_environment
from support.mpi import open_mpi_4
from support.ucx_builds import dask_environment

NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))
every_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
NEEDS = {"09_study_mpi_pipeline": lambda: open_mpi_4().env, "10_study_dask_shuffle": dask_environment}


def pictures(notebook):
    return [
        sum("image/png" in output.get("data", {}) for output in cell.outputs)
        for cell in notebook.cells
        if cell.cell_type == "code"
    ]


@every_notebook
def test_it_runs_and_draws_what_it_was_stored_with(path, tmp_path):
    execute = runpy.run_path(ROOT / "notebooks" / "refresh.py")["execute"]
    fresh = pictures(execute(path, jupyter_environment(tmp_path) | NEEDS.get(path.stem, dict)()))
    assert any(fresh)
    assert fresh == pictures(nbformat.read(path, as_version=4))


@every_notebook
def test_it_reads_well_unexecuted(path):
    notebook = nbformat.read(path, as_version=4)
    assert notebook.cells[0].source.splitlines()[0].endswith("?")
    assert path.stat().st_size < 1 << 20
    assert f"notebooks/{path.name}" in (ROOT / "docs" / "notebooks.md").read_text()
    for output in (output for cell in notebook.cells for output in cell.get("outputs", [])):
        output.get("data", {}).pop("image/png", None)
        assert not re.search(r"/(tmp|home|root|work)/|widget-view|Traceback", json.dumps(output))
