"""What changed between two traces."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from ucxlab.analysis.summary import completion_times, size_classes
from ucxlab.trace.frames import TraceFrames
from ucxlab.units import format_size, format_time

# Two runs of the same program differ by this much with nothing changed.
_NOISE = 1.1
_Row = tuple[str, str, str | None, str | None, float | None]


def differences(first: TraceFrames, second: TraceFrames) -> pd.DataFrame:
    """What `ucxlab.diff` gives."""
    rows = [
        (kind, item, before.get(item), after.get(item), None)
        for kind, describe in (("version", _version), ("processes", _processes), ("setting", _settings))
        for before, after in [(describe(first), describe(second))]
        for item in _changed(before, after)
    ]
    # A setting that only one version has did not change.
    versions_differ = any(row[0] == "version" for row in rows)
    given = {*_given(first), *_given(second)}
    kept = [row for row in rows if not versions_differ or None not in row[2:4] or row[1] in given]
    table = pd.DataFrame([*kept, *_traffic(first, second), *_operations(first, second)], columns=list(_TYPES))
    return table.astype(_TYPES)


_TYPES = {"kind": "category", "item": "string", "a": "string", "b": "string", "ratio": "float64"}


def _changed(before: dict[str, Any], after: dict[str, Any]) -> list[str]:
    return [item for item in {**before, **after} if before.get(item) != after.get(item)]


def _joined(values: pd.Series) -> str:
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
    # The context has the value that took effect, in UCX's own spelling.
    effective = settings["source"] == "context"
    settings = settings[effective | ~settings["name"].isin(settings["name"][effective])]
    return {str(name): _joined(values) for name, values in settings.groupby("name")["value"]}


def _ratio(before: Any, after: Any) -> float | None:
    return after / before if before and after is not None else None


def _traffic(first: TraceFrames, second: TraceFrames) -> Iterator[_Row]:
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
    for item in _changed(before, after):
        pair = before.get(item, (0, 0)), after.get(item, (0, 0))
        a, b = (f"{count:,} calls, {format_size(nbytes)}" for count, nbytes in pair)
        yield "traffic", item, a, b, _ratio(pair[0][1], pair[1][1])


def _by_size(trace: TraceFrames) -> dict[str, dict[str, Any]]:
    ops = trace.ops
    ops = ops.assign(size=size_classes(ops["nbytes"]))
    times = completion_times(ops, ["op", "size"])
    groups = ops.groupby(["op", "size"], observed=True, dropna=False)
    return {
        (f"{op} {size}" if isinstance(size, str) else str(op)): {
            "count": len(group),
            "transport": _joined(group["transport"]) or None,
            "protocol": _joined(group["protocol"]) or None,
            "time": None if pd.isna(median) else int(median),
        }
        for ((op, size), group), median in zip(groups, times["p50_ns"], strict=True)
    }


def _operations(first: TraceFrames, second: TraceFrames) -> Iterator[_Row]:
    if any((trace.processes["level"] == "counts").all() for trace in (first, second)):
        return
    before, after = _by_size(first), _by_size(second)
    for item in {**before, **after}:
        a, b = (side.get(item, {"count": 0}) for side in (before, after))
        if a["count"] != b["count"]:
            yield "count", item, f"{a['count']:,}", f"{b['count']:,}", _ratio(a["count"], b["count"])
        if not (a["count"] and b["count"]):
            continue
        yield from (
            (kind, item, a[kind], b[kind], None) for kind in ("transport", "protocol") if a[kind] != b[kind]
        )
        ratio = _ratio(a["time"], b["time"])
        if ratio and not 1 / _NOISE <= ratio <= _NOISE:
            yield "time", item, format_time(a["time"]), format_time(b["time"]), ratio
