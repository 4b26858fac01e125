"""The parts of a summary or a report, and their rendering. Every value is escaped by the templates."""

import base64
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import pandas as pd

from ucxlab.formats.dataset import manifest

_MOST_CASES = 8
_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("ucxlab.notebook"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters["base64"] = lambda data: base64.b64encode(data).decode()

# A column's heading, with a function that words its values if they are numbers.
Columns = Mapping[str, str | tuple[str, Callable[[Any], str]]]


class Finding(NamedTuple):
    kind: str
    detail: str
    advice: str


class Table(NamedTuple):
    title: str
    headings: list[str]
    numeric: list[bool]
    rows: list[list[str]]
    left_out: int
    note: str = ""


def _about(path: Path | None) -> str:
    """The opening of an exported dataset's description, which may say that its times are an emulator's."""
    described = manifest.read(path).get("description", "") if path and manifest.is_dataset(path) else ""
    return " ".join(str(described).strip().split("\n\n")[0].replace("**", "").replace("`", "").split())


def listed(lines: list[str]) -> str:
    """The detail of a finding that has several cases."""
    more = [f"And {len(lines) - _MOST_CASES} more."] if len(lines) > _MOST_CASES else []
    return "\n".join([*lines[:_MOST_CASES], *more])


def count(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 or value == int(value) else f"{value:.3g}"


def table(title: str, frame: pd.DataFrame, columns: Columns, limit: int) -> Table:
    """The first `limit` rows. A null is left blank."""
    specs = [(spec, str) if isinstance(spec, str) else spec for spec in columns.values()]
    rows = [
        ["" if pd.isna(value) else word(value) for value, (_, word) in zip(row, specs, strict=True)]
        for row in frame[list(columns)].head(limit).astype(object).itertuples(index=False)
    ]
    numeric = [word is not str for _, word in specs]
    return Table(title, [heading for heading, _ in specs], numeric, rows, max(len(frame) - limit, 0))


def part(name: str, *arguments: object) -> str:
    """One macro of the templates, for a widget."""
    return str(getattr(_TEMPLATES.get_template("parts.html.j2").module, name)(*arguments))


def render(template: str, page: Any, subject: Any, limit: int, **values: Any) -> str:
    """`page` is the module that describes `subject`, and `limit` the most rows of a table."""
    values |= {"title": page.TITLE, "about": _about(subject.path), "facts": page.facts(subject)}
    values |= {"cautions": page.cautions(subject), "tables": page.tables(subject, limit)}
    # A command line need not be valid UTF-8.
    return _TEMPLATES.get_template(template).render(values).encode(errors="replace").decode()
