"""How a `Trace` and a `Results` display in a notebook."""

from typing import TYPE_CHECKING

from ucxlab.notebook import results_page, trace_page
from ucxlab.notebook.pages import about, render

if TYPE_CHECKING:
    from ucxlab.experiments.results import Results
    from ucxlab.trace.trace import Trace

_ROWS = 20
# Displaying a variable should be instant, and findings join every message.
_MOST_OPS_FOR_FINDINGS = 200_000


def trace_html(trace: "Trace") -> str:
    return render(
        "summary.html.j2",
        title="Trace",
        about=about(trace.path),
        facts=trace_page.facts(trace),
        cautions=trace_page.cautions(trace),
        findings=trace_page.findings(trace) if len(trace.ops) <= _MOST_OPS_FOR_FINDINGS else [],
        tables=trace_page.tables(trace, _ROWS),
        members=".ops .messages .transfers .segments .counts .findings() .plot() .explore()",
    )


def results_html(results: "Results") -> str:
    return render(
        "summary.html.j2",
        title="Sweep",
        about=about(results.path),
        facts=results_page.facts(results),
        cautions=results_page.cautions(results),
        findings=[],
        tables=results_page.tables(results, _ROWS),
        members=".frame .summary() .compare() .crossovers() .trace() .plot() .explore()",
    )
