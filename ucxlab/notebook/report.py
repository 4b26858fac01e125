"""One offline HTML page about a trace or a sweep."""

import base64
import os
from pathlib import Path
from typing import Any

from ucxlab.api.opening import load_any
from ucxlab.api.results import Results
from ucxlab.api.trace import Trace
from ucxlab.errors import Error
from ucxlab.notebook import results_page, trace_page
from ucxlab.notebook.pages import render
from ucxlab.paths import user_path
from ucxlab.version import __version__

_MARK = b'<meta name="generator" content="ucxlab'
_ROWS = 2000


def report(
    source: Trace | Results | str | os.PathLike[str],
    path: str | os.PathLike[str] = "report.html",
    *,
    overwrite: bool = False,
) -> Path:
    """Write a page about a trace, a sweep, or the folder of either, and give its path.

    The page loads nothing and runs no script. It replaces an earlier report, but another file only with
    `overwrite=True`.
    """
    path = user_path(path)
    _check_target(path, overwrite)
    subject: Any = source
    if isinstance(source, str | os.PathLike):
        subject = load_any(source)
    elif not isinstance(source, Trace | Results):
        raise Error(f"Cannot report on a {type(source).__name__}. Give a Trace, a Results or their folder.")
    traced = isinstance(subject, Trace)
    page: Any = trace_page if traced else results_page
    name = "trace" if traced else "results"
    text = render(
        "report.html.j2",
        page,
        subject,
        _ROWS,
        version=__version__,
        name=Path(subject.path).name if subject.path else "",
        findings=page.findings(subject),
        partial=traced and not trace_page.has_events(subject),
        figures=[
            (plot.source(name), base64.b64encode(plot.image(subject, "svg")).decode())
            for plot in page.plots(subject)
        ],
        details=page.details(subject, _ROWS),
    )
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        draft.write_text(text, encoding="utf-8")
        draft.replace(path)
    except OSError as error:
        if draft.exists():
            draft.unlink()
        raise Error(f"Cannot write {path}: {error.strerror}. Choose another place.") from None
    return path


def _check_target(path: Path, overwrite: bool) -> None:
    if not path.exists():
        return
    if not path.is_file():
        raise Error(f"{path} is not a plain file. Name the page itself, such as {path / 'report.html'}.")
    with path.open("rb") as file:
        start = file.read(400)
    if start and _MARK not in start and not overwrite:
        raise Error(f"{path} exists and is not a report. Choose another name, or ask to overwrite it.")
