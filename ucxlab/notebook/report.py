"""One offline HTML page about a trace or a sweep."""

import os
from pathlib import Path
from typing import Any

from ucxlab.analysis.coverage import coverage
from ucxlab.analysis.time_spent import time_spent
from ucxlab.errors import Error
from ucxlab.experiments.results.view import ResultsView
from ucxlab.notebook import results_page, trace_page
from ucxlab.notebook.pages import render
from ucxlab.notebook.timeline.embedded import embedded
from ucxlab.trace.frames import TraceFrames
from ucxlab.version import __version__

_MARK = b'<meta name="generator" content="ucxlab'
_ROWS, _SITES, _PROCESSES = 2000, 15, 64


def write(subject: TraceFrames | ResultsView, path: Path) -> None:
    traced = isinstance(subject, TraceFrames)
    page: Any = trace_page if traced else results_page
    name = "trace" if traced else "results"
    text = render(
        "report.html.j2",
        page,
        subject,
        _ROWS,
        version=__version__,
        name=Path(subject.path).name if subject.path else "",
        profiles=trace_page.profiles(subject, _SITES, _PROCESSES) if isinstance(subject, TraceFrames) else [],
        findings=page.findings(subject),
        coverage=coverage(subject) if isinstance(subject, TraceFrames) else None,
        sections=time_spent(subject) if isinstance(subject, TraceFrames) else [],
        figures=[(plot.source(name), plot.draw(subject, "svg")) for plot in page.plots(subject)],
        fastest=None if isinstance(subject, TraceFrames) else results_page.fastest(subject, _ROWS),
        timeline=embedded(subject) if isinstance(subject, TraceFrames) else None,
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


def check_target(path: Path, overwrite: bool) -> None:
    if not path.exists():
        return
    if not path.is_file():
        raise Error(f"{path} is not a plain file. Name the page itself, such as {path / 'report.html'}.")
    with path.open("rb") as file:
        start = file.read(400)
    if start and _MARK not in start and not overwrite:
        raise Error(f"{path} exists and is not a report. Choose another name, or ask to overwrite it.")
