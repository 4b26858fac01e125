"""Things in a trace that are worth attention. Each rule reads only the public frames."""

from collections.abc import Callable, Iterable

import pandas as pd

from ucxlab.analysis.findings import (
    failures,
    gaps,
    hangs,
    imbalance,
    one_sided,
    polls,
    protocols,
    queues,
    routes,
    settings,
    turns,
    unexpected,
    waits,
)
from ucxlab.analysis.findings.facts import of_ops
from ucxlab.analysis.findings.finding import Finding
from ucxlab.analysis.sites import name_sites
from ucxlab.trace.frames import TraceFrames
from ucxlab.units import format_time

RULES = (
    hangs.unfinished,
    failures.failed,
    unexpected.never_received,
    settings.harmful_setting,
    routes.tcp_on_one_host,
    protocols.protocol_switch,
    protocols.many_fragments,
    protocols.packed_datatype,
    one_sided.emulated_rma,
    one_sided.tiny_rma,
    one_sided.stalled_rma,
    one_sided.slow_mem_map,
    polls.idle_polling,
    imbalance.load_imbalance,
    turns.serialisation,
    waits.late_receiver,
    gaps.progress_gap,
    unexpected.unexpected_backlog,
    queues.backpressure,
    waits.slow_registration,
    waits.connection_setup,
)
# These speak of how the run ended, so a large trace's other spans are not asked.
AT_THE_END = (hangs.unfinished, unexpected.never_received)
# What stops a program matters more than what slows it, whatever it cost.
_FAULTS = ("unfinished", "failed")
# These cost the time on a slow path. A faster one takes some time too.
_SLOW_PATHS = (
    "harmful_setting",
    "tcp_on_one_host",
    "many_fragments",
    "packed_datatype",
    "emulated_rma",
    "tiny_rma",
    "idle_polling",
)


def findings(trace: TraceFrames) -> pd.DataFrame:
    """The costliest first, and then those whose cost cannot be told."""
    return (trace.remembered(all_findings) if trace.large else all_findings(trace)).copy()


def all_findings(trace: TraceFrames) -> pd.DataFrame:
    return tabulated(found_by(trace, RULES))


def found_by(
    trace: TraceFrames, rules: Iterable[Callable[..., Iterable[Finding]]]
) -> list[tuple[str, Finding]]:
    return [(rule.__name__, _placed(trace, finding)) for rule in rules for finding in rule(trace)]


def tabulated(found: list[tuple[str, Finding]]) -> pd.DataFrame:
    rows = [(kind, *finding) for kind, finding in found]
    rows.sort(key=lambda row: 1 if row[4] is None else -row[4])
    return pd.DataFrame(
        {
            "kind": pd.Categorical(
                [row[0] for row in rows], pd.Index(dict.fromkeys(row[0] for row in rows), dtype=str)
            ),
            "detail": pd.array([row[1] for row in rows], dtype="string"),
            "advice": pd.array([row[2] for row in rows], dtype="string"),
            "op_ids": pd.Series([row[3].to_numpy(dtype="int64").tolist() for row in rows], dtype=object),
            "cost_ns": pd.array([row[4] for row in rows], dtype="Int64"),
            "site": pd.array([row[5] for row in rows], dtype="Int32"),
        }
    )


def for_reading(trace: TraceFrames) -> pd.DataFrame:
    """`findings` with hangs and failures ahead, and `price`, which words the cost and the site."""
    found = findings(trace).sort_values("kind", key=lambda kind: ~kind.isin(_FAULTS), kind="stable")
    costs = [
        "" if pd.isna(ns) else f"{'up to ' * (kind in _SLOW_PATHS)}{format_time(ns)} lost"
        for kind, ns in zip(found["kind"], found["cost_ns"], strict=True)
    ]
    places = name_sites(found["site"], trace.sites).fillna("")
    return found.assign(price=[" in ".join(filter(None, words)) for words in zip(costs, places, strict=True)])


def _placed(trace: TraceFrames, finding: Finding) -> Finding:
    if finding.site is not None or finding.op_ids.empty:
        return finding
    sites = of_ops(trace, finding.op_ids, "site").mode()
    return finding._replace(site=int(sites.iloc[0]) if len(sites) else None)
