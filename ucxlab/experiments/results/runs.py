"""Several sweeps as one, told apart by a `run` axis. `meta["runs"]` keeps the description of each."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from ucxlab.experiments.results import tables
from ucxlab.experiments.results.view import ResultsView

Meta = dict[str, Any]


def concat(runs: Mapping[str, ResultsView]) -> tuple[pd.DataFrame, Meta]:
    """An axis that a run lacks is null in its rows."""
    metas = {name: each.meta for name, each in runs.items()}
    axes: dict[str, list[Any]] = {"run": list(runs)}
    for meta in metas.values():
        for axis, values in meta["axes"].items():
            axes[axis] = list(dict.fromkeys([*axes.get(axis, []), *values]))
    axes["nbytes"].sort()
    points: list[dict[str, Any]] = []
    rows = []
    for name, each in runs.items():
        rows += each.frame.assign(run=name, point=each.frame["point"] + len(points)).to_dict("records")
        points += [dict.fromkeys(axes) | point | {"run": name} for point in each.meta["points"]]

    def merged(key: str) -> Meta:
        return _merged({name: meta.get(key, {}) for name, meta in metas.items()})

    hosts = [host for meta in metas.values() for host in meta.get("machine", {}).get("hosts", [])]
    whole = {
        **_merged(
            {name: {key: meta.get(key) for key in ("created", "seed")} for name, meta in metas.items()}
        ),
        "spec": merged("spec"),
        "environment": merged("environment"),
        "machine": merged("machine") | {"hosts": hosts},
        "builds": {
            f"{name}: {label}": build
            for name, meta in metas.items()
            for label, build in meta.get("builds", {}).items()
        },
        "axes": axes,
        "points": points,
        "runs": metas,
    }
    dtypes = tables.frame_of(whole, {}).dtypes
    columns = {
        name: pd.Series([row.get(name) for row in rows], dtype=_open(dtypes[name], name))
        for name in dtypes.index
    }
    return pd.DataFrame(columns), whole


def _open(dtype: Any, name: str) -> Any:
    """An empty frame knows none of the labels that were observed."""
    return "category" if name in ("protocol", "carried_by") else dtype


def _merged(by_run: Mapping[str, Meta]) -> Meta:
    """What the runs agree on stays; the rest becomes text that names each run's."""
    whole = {}
    for key in dict.fromkeys(key for each in by_run.values() for key in each):
        values = [each.get(key) for each in by_run.values()]
        listed = "; ".join(f"{name}: {value}" for name, value in zip(by_run, values, strict=True))
        whole[key] = values[0] if values.count(values[0]) == len(values) else listed
    return whole


def origin(meta: Meta, point: int) -> tuple[str | None, Meta, int]:
    """The run that a point came from, that run's description, and the point's number there."""
    for name, own in meta.get("runs", {}).items():
        if point < len(own["points"]):
            return name, own, point
        point -= len(own["points"])
    return None, meta, point


def planned(meta: Meta) -> int:
    """The rows of the complete sweep."""
    return sum(len(own["points"]) * own["spec"]["repeats"] for own in meta.get("runs", {"": meta}).values())
