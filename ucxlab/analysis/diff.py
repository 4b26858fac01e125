"""What changed between two traces, beyond what differs between any two runs of one program."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import pandas as pd

from ucxlab.analysis.diff_sites import Row, changed_sites, changed_work, have_sites
from ucxlab.analysis.findings.facts import losing_events
from ucxlab.analysis.summary import CANCELLED, size_classes
from ucxlab.trace.format.vocabulary import RECEIVES
from ucxlab.trace.frames import TraceFrames
from ucxlab.units import format_size, format_time

# These name where output goes, or the job, and a job script sets them anew for each run.
_PER_RUN = r"_(?:FILE|DEST|PATH|DIR|JOB_?ID)$"
# Totals, and the shares of protocols and transports, move by this much with the order of arrivals.
_SHARE = 0.1
# What connecting may add in each process: wireup packets, and first messages that go another way.
_SPARE_CALLS, _SPARE_BYTES = 8, 4096
# Where the scheduler puts two processes changes a copy's time by up to three times.
_FEWEST_TIMED, _TIME_FACTOR, _TIME_NS = 20, 4, 1000
# An operation that ends after its call, as a rendezvous does, also waits for its peer's turn on a core.
_OPEN_TIME_FACTOR = 8
_TYPES = {"kind": "category", "item": "string", "a": "string", "b": "string", "ratio": "float64"}


def differences(first: TraceFrames, second: TraceFrames) -> pd.DataFrame:
    """What `ucxlab.diff` gives."""
    rows = [
        (kind, item, before.get(item), after.get(item), None)
        for kind, describe in (("version", _version), ("processes", _processes), ("setting", _settings))
        for before, after in [(describe(first), describe(second))]
        for item in {**before, **after}
        if before.get(item) != after.get(item)
    ]
    # A setting that only one version has did not change.
    versions_differ = any(row[0] == "version" for row in rows)
    given = {*_given(first), *_given(second)}
    kept = [row for row in rows if not versions_differ or None not in row[2:4] or row[1] in given]
    found: list[Row] = [*kept, *_traffic(first, second), *_operations(first, second)]
    if have_sites(first, second):
        found += changed_work(first, second)
        if not (losing_events(first) or losing_events(second)):
            found += changed_sites(first, second, explained=bool(found))
    return pd.DataFrame(found, columns=list(_TYPES)).astype(_TYPES)


def not_compared(first: TraceFrames, second: TraceFrames) -> str:
    """What `differences` leaves out for these two traces, and why; empty if nothing."""
    if not (_has_events(first) and _has_events(second)):
        return "Operations were not compared: that needs both traces at level events."
    if losing_events(first) or losing_events(second):
        return (
            "Events were lost, so numbers of operations were not compared, and the rest only as far as seen."
        )
    return ""


def _has_events(trace: TraceFrames) -> bool:
    return bool((trace.processes["level"] == "events").any())


def _joined(values: pd.Series | pd.Index) -> str:
    return " | ".join(sorted(values.dropna().unique()))


def _version(trace: TraceFrames) -> dict[str, str]:
    return {"UCX": _joined(trace.processes["ucx_version"]) or "unknown"}


def _processes(trace: TraceFrames) -> dict[str, str]:
    return {"processes": str(len(trace.processes)), "hosts": str(trace.processes["host"].nunique())}


def _given(trace: TraceFrames) -> pd.Series:
    return trace.settings["name"][trace.settings["source"] != "context"]


def _settings(trace: TraceFrames) -> dict[str, str]:
    settings = trace.settings
    settings = settings[settings["name"].str.startswith("UCX_") | (settings["source"] == "endpoint")]
    settings = settings[~settings["name"].str.contains(_PER_RUN)]
    # The context has the value that took effect, in UCX's own spelling.
    effective = settings["source"] == "context"
    settings = settings[effective | ~settings["name"].isin(settings["name"][effective])]
    return {str(name): _joined(values) for name, values in settings.groupby("name")["value"]}


def _ratio(before: float, after: float) -> float | None:
    return after / before if before else None


def _moved(before: int, after: int, spare: int = 0) -> bool:
    return abs(after - before) > max(_SHARE * max(before, after), spare)


def _traffic(first: TraceFrames, second: TraceFrames) -> Iterator[Row]:
    before, after = (
        {
            " ".join(key): (count, nbytes)
            for key, count, nbytes in trace.counts.groupby(["transport", "op", "method"], observed=True)[
                ["count", "nbytes"]
            ]
            .sum()
            .itertuples()
        }
        for trace in (first, second)
    )
    processes = max(len(first.processes), len(second.processes))
    for item in {**before, **after}:
        pair = before.get(item, (0, 0)), after.get(item, (0, 0))
        calls, sizes = zip(*pair, strict=True)
        if _moved(*calls, _SPARE_CALLS * processes) or _moved(*sizes, _SPARE_BYTES * processes):
            a, b = (f"{count:,} calls, {format_size(nbytes)}" for count, nbytes in pair)
            yield "traffic", item, a, b, _ratio(*sizes)


class Group(NamedTuple):
    """Operations of one kind and size class."""

    calls: int
    shares: dict[str, pd.Series]
    timed: int
    ns: tuple[float, float]  # the tenth percentile and the median
    mostly_open: bool


def by_size(trace: TraceFrames) -> dict[str, Group]:
    ops = trace.ops
    # A program cancels the receives that happen to be left at its end.
    ops = ops[ops["status"] != CANCELLED]
    # A receive's time is mostly its wait for the sender.
    timed = (ops["status"] == "ok") & ~ops["op"].isin(RECEIVES)
    ops = ops.assign(size=size_classes(ops["nbytes"]), ns=(ops["end_ns"] - ops["start_ns"]).where(timed))
    groups: Any = ops.groupby(["op", "size"], observed=True, dropna=False)
    return {
        (f"{op} {size}" if isinstance(size, str) else str(op)): Group(
            len(group),
            {kind: shares_of(group[kind].value_counts()) for kind in ("transport", "protocol")},
            int(group["ns"].count()),
            (group["ns"].quantile(0.1), group["ns"].median()),
            bool((group["end_ns"] > group["posted_ns"]).sum() > len(group) / 2),
        )
        for (op, size), group in groups
    }


def shares_of(counts: pd.Series) -> pd.Series:
    counts = counts[counts > 0]
    return (counts / counts.sum()).set_axis(counts.index.astype(str)).sort_index()


def _mixture(shares: pd.Series) -> str:
    if len(shares) == 1:
        return str(shares.index[0])
    return " | ".join(f"{name} ({100 * share:.3g}%)" for name, share in shares.items())


def _is_slower(slow: Group, fast: Group) -> bool:
    """Waits for a peer or the scheduler only add time, so the fastest tenth must have moved as the median has."""
    factor = _OPEN_TIME_FACTOR if slow.mostly_open else _TIME_FACTOR
    pairs = zip(slow.ns, fast.ns, strict=True)
    return all(longer >= max(factor * shorter, shorter + _TIME_NS) for longer, shorter in pairs)


def _operations(first: TraceFrames, second: TraceFrames) -> Iterator[Row]:
    if not (_has_events(first) and _has_events(second)):
        return
    whole = not (losing_events(first) or losing_events(second))
    before, after = first.remembered(by_size), second.remembered(by_size)
    for item in {**before, **after}:
        a, b = before.get(item), after.get(item)
        calls = a.calls if a else 0, b.calls if b else 0
        if whole and _moved(*calls):
            yield "count", item, f"{calls[0]:,}", f"{calls[1]:,}", _ratio(*calls)
        if not (a and b):
            continue
        for kind, old in a.shares.items():
            new = b.shares[kind]
            if len(old) and len(new) and old.sub(new, fill_value=0).abs().max() > _SHARE:
                yield kind, item, _mixture(old), _mixture(new), None
        if min(a.timed, b.timed) >= _FEWEST_TIMED and (_is_slower(a, b) or _is_slower(b, a)):
            medians = round(a.ns[1]), round(b.ns[1])
            yield "time", item, format_time(medians[0]), format_time(medians[1]), _ratio(*medians)
