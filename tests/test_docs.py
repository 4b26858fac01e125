"""The manual's Python examples run, its links lead somewhere, and its table of columns is the schema's."""

import re

import pytest
from support import ROOT, run_python

from ucxlab.trace.schema import FRAMES

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.name)
def test_examples_run(page, tmp_path):
    assert "Traceback" not in run_python("\n".join(examples(page)), cwd=tmp_path, timeout=550).stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]


def test_the_readme_lists_every_page():
    assert all(f"(docs/{page.name})" in PAGES[0].read_text() for page in PAGES[1:])


def test_every_column_is_described():
    page = (ROOT / "docs" / "frames.md").read_text()
    for name, (row, columns) in FRAMES.items():
        lines = [f"| `{column}` | {dtype} | {meaning} |" for column, (dtype, meaning) in columns.items()]
        table = "\n".join(["| column | type | meaning |", "| --- | --- | --- |", *lines])
        assert f"### {name}\n\nOne row per {row}.\n\n{table}" in page
