"""The manual's Python examples run, its links lead somewhere, and its table of columns is the schema's."""

import re
import shutil
import sys
from pathlib import Path

import pytest
from support import ROOT, need, run, run_python
from support.mpi import open_mpi_4

from ucxlab.trace.schema import FRAMES

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page, language="python"):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.name)
def test_examples_run(page, tmp_path):
    assert "Traceback" not in run_python("\n".join(examples(page)), cwd=tmp_path, timeout=550).stderr


def test_the_tutorial_finds_the_line_and_the_cause(tmp_path):
    need(shutil.which("lmp"), "Debian's lammps and lammps-examples")
    script = "\n".join(examples(ROOT / "docs" / "tutorial.md", "sh"))
    env = open_mpi_4().env | {
        "PATH": f"{Path(sys.executable).parent}:/usr/bin:/bin",
        "OMPI_MCA_rmaps_base_oversubscribe": "1",
    }
    printed = run("sh", "-ec", script, env=env, cwd=tmp_path).stdout
    assert re.search(r"(?m)^---[- ]+\n.*late_sender.*MPI_Wait .*CommBrick::reverse_comm", printed)
    assert "load_imbalance: " in printed
    assert (tmp_path / "run.html").exists()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]


def test_the_readme_lists_every_page():
    assert all(f"(docs/{page.name})" in PAGES[0].read_text() for page in PAGES[1:] if page.name != "index.md")


def test_every_column_is_described():
    page = (ROOT / "docs" / "frames.md").read_text()
    for name, (row, columns) in FRAMES.items():
        lines = [f"| `{column}` | {dtype} | {meaning} |" for column, (dtype, meaning) in columns.items()]
        table = "\n".join(["| column | type | meaning |", "| --- | --- | --- |", *lines])
        assert f"### {name}\n\nOne row per {row}.\n\n{table}" in page
