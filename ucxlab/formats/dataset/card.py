"""The data card: a README that lets a stranger use an exported dataset."""

import html
import re
from collections.abc import Iterable
from typing import Any

from ucxlab.formats.dataset.anonymize import REMOVED
from ucxlab.formats.dataset.manifest import NAME, Manifest

_READING = {
    "parquet": """\
Each frame is a folder of Parquet files, which need no ucxlab to be read.

```py
pandas.read_parquet("DATASET/{frame}")
duckdb.sql("select * from 'DATASET/{frame}/*.parquet'")
ucxlab.{opener}("DATASET")
```""",
    "csv": """\
Each frame is a UTF-8 file, in which an empty field with no quotes is null. Text that a spreadsheet would
run as a formula has an apostrophe put in front. Spreadsheets keep 15 digits, too few for some tags.

```py
pandas.read_csv("DATASET/{frame}.csv", dtype={{"tag": "UInt64", "tag_mask": "UInt64"}})
ucxlab.{opener}("DATASET")
```""",
}


def render(manifest: Manifest, facts: dict[str, Any]) -> str:
    """`facts` are shown as text, whatever they hold. The manifest's `description` is Markdown."""
    trace = manifest["kind"] == "trace"
    facts = facts | {
        "Exported": f"{manifest['created']} by ucxlab {manifest['ucxlab']}",
        "Format": f"{manifest['format']}, version {manifest['version']}",
    }
    blocks = [
        "# A trace of UCX" if trace else "# A sweep of UCX",
        manifest["description"],
        "## Provenance",
        _table(["", ""], [(key, value) for key, value in facts.items() if value not in (None, "")]),
        f"Anonymized: hosts, users' workloads and renamed devices are numbered, command lines and paths are "
        f"null, and `{REMOVED}` stands for a value that might have held a name."
        if manifest["anonymized"]
        else "Not anonymized: it may name hosts, users, paths and command lines.",
        "## Reading it",
        _READING[manifest["storage"]].format(
            frame="ops" if trace else "summary", opener="load" if trace else "load_results"
        ),
        ("Times are nanoseconds since the trace began. " if trace else "")
        + f"What was not observed is null. `{NAME}` has this page's facts for programs.",
        "## Frames",
    ]
    for name, frame in manifest["frames"].items():
        rows = sum(file["rows"] for file in frame["files"])
        columns = [
            (key, each["dtype"], each["unit"], each["meaning"]) for key, each in frame["columns"].items()
        ]
        blocks += [
            f"### {name}",
            f"One row per {frame['row']}. Rows: {rows:,}.",
            _table(["column", "type", "unit", "meaning"], columns, markdown={"meaning"}),
        ]
    return "\n\n".join(block.strip() for block in blocks if block) + "\n"


def _table(heading: list[str], rows: Iterable[tuple[Any, ...]], markdown: Iterable[str] = ()) -> str:
    cells = [
        [cell if name in markdown else _text(cell) for name, cell in zip(heading, row, strict=True)]
        for row in rows
    ]
    return "\n".join(f"| {' | '.join(row)} |" for row in [heading, ["---"] * len(heading), *cells])


def _text(value: Any) -> str:
    plain = " ".join(str(value).split())
    return html.escape(re.sub(r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", plain), quote=False)
