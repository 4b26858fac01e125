"""How a `Trace` and a `Results` display in a notebook."""

from typing import TYPE_CHECKING

from ucxlab.analysis.coverage import coverage
from ucxlab.notebook import results_page, trace_page
from ucxlab.notebook.pages import Finding, render
from ucxlab.trace.frames import TraceFrames

if TYPE_CHECKING:
    from ucxlab.experiments.results.view import ResultsView

_ROWS, _PROFILE_ROWS = 20, 8
# Displaying a variable should be instant, and findings go through every message.
_MOST_OPS_FOR_FINDINGS = 200_000


def trace_html(trace: TraceFrames) -> str:
    profiles = []
    if not trace.large and len(trace.ops) <= _MOST_OPS_FOR_FINDINGS:
        findings = trace_page.findings(trace)
        profiles = trace_page.profiles(trace, _PROFILE_ROWS, _PROFILE_ROWS)
    else:
        findings = [Finding("Findings were not looked for", "The trace is large: call .findings().", "")]
    members = (
        ".ops .messages .transfers .segments .counts .coverage() .profile() .findings() .plot() .explore()"
    )
    return render(
        "summary.html.j2",
        trace_page,
        trace,
        _ROWS,
        findings=findings,
        profiles=profiles,
        members=members,
        coverage=coverage(trace),
    )


def results_html(results: "ResultsView") -> str:
    members = ".frame .summary() .compare() .fastest() .crossovers() .trace() .plot() .explore()"
    return render(
        "summary.html.j2",
        results_page,
        results,
        _ROWS,
        findings=[],
        profiles=[],
        members=members,
        coverage=None,
    )
