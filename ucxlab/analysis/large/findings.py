"""The findings of a large trace: each rule is applied to each span, and what recurs is reported once."""

import re
from dataclasses import dataclass

import pandas as pd

from ucxlab.analysis.findings import AT_THE_END, RULES, found_by, tabulated
from ucxlab.analysis.findings.finding import Finding
from ucxlab.analysis.large import totals
from ucxlab.analysis.large.excerpts import Excerpts
from ucxlab.analysis.large.walk import Visit
from ucxlab.trace.frames import TraceFrames
from ucxlab.units import format_time

_MOST_IDS = 1000


@dataclass
class _Recurring:
    costliest: Finding
    span: tuple[int, int]
    spans: set[int]
    cost_ns: int | None = None


def all_findings(trace: TraceFrames) -> pd.DataFrame:
    excerpts, ended = trace.remembered(Excerpts), int(trace.processes["end_ns"].max())
    recurring: dict[tuple[object, ...], _Recurring] = {}

    def examine(visit: Visit) -> None:
        for kind, found in found_by(visit.trace, [rule for rule in RULES if rule not in AT_THE_END]):
            found = found._replace(op_ids=found.op_ids[:_MOST_IDS].copy())
            subject = re.findall(r"(?:rank|process) \d+", found.detail.lower())[:1]
            known = recurring.setdefault(
                (kind, found.site, *subject), _Recurring(found, visit.trace.own, set())
            )
            known.spans.add(visit.number)
            if found.cost_ns is not None:
                known.cost_ns = (known.cost_ns or 0) + found.cost_ns
                if found.cost_ns > (known.costliest.cost_ns or 0):
                    known.costliest, known.span = found, visit.trace.own

    totals.add_up(trace, totals.for_explaining(trace), examine)
    # What never ended is all in the last excerpt, and its price is not that span's alone.
    rows = found_by(last := excerpts[len(excerpts.spans) - 1], AT_THE_END)
    last.forget()
    for (kind, *_), each in recurring.items():
        when = f"{format_time(each.span[0])} to {format_time(min(each.span[1], ended))}"
        where = f"In {len(each.spans):,} of {len(excerpts.spans):,} spans, such as from {when}: "
        rows.append(
            (str(kind), each.costliest._replace(detail=where + each.costliest.detail, cost_ns=each.cost_ns))
        )
    return tabulated(rows)
