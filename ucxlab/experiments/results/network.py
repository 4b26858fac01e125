"""The curves of one transport out of a sweep, as a prediction needs them."""

import math
from collections.abc import Mapping
from typing import Any, Literal

import pandas as pd

from ucxlab.analysis.prediction import Curves
from ucxlab.errors import Error, suggest
from ucxlab.experiments.results import tables
from ucxlab.experiments.results.view import ResultsView
from ucxlab.experiments.spec.settings import meaning

_WORKLOADS = [
    f"{op}_{pattern}" for op in ("tag", "am") for pattern in ("latency", "bandwidth", "bibandwidth")
]
_UCX_DEFAULTS = {"SEG_SIZE": "8k", "RNDV_SEND_NBR_THRESH": "256k"}


def network_of(network: object, where: Mapping[str, Any]) -> Curves | Literal["ideal"] | None:
    if isinstance(network, ResultsView):
        return _curves(network, where)
    if network is not None and not (isinstance(network, str) and network == "ideal"):
        raise Error(
            f"{network!r:.60} is no network to predict on. Give 'ideal', or the Results of a sweep, as in "
            "predict(ucxlab.load_results(folder), transport='tcp')."
        )
    for name in where:
        raise Error(
            f"{name} picks curves from a sweep, and none was given.{suggest(name, ['extra_latency_ns'])} "
            "Put a sweep's Results first, as in predict(results, transport='tcp')."
        )
    return "ideal" if network else None


def _curves(results: ResultsView, where: Mapping[str, Any]) -> Curves:
    """`where` must leave one value of each axis but workload and size."""
    points = results.summary()
    points = points[points["workload"].isin(_WORKLOADS)]
    if points.empty:
        raise Error(
            "The sweep has no tag or am workload. Sweep tag_latency, tag_bandwidth and tag_bibandwidth."
        )
    for name, wanted in where.items():
        chosen = tables.matching(points, results.axes, {name: wanted})
        if tables.axis_name(name, results.axes) == "window":
            chosen |= points["window"].isna()
        points = points[chosen]
    if points.empty:
        raise Error(f"No point has all of {dict(where)}. See the sweep's .summary() for those there are.")
    values = {}
    for axis in (each for each in results.axes if each not in ("workload", "nbytes")):
        distinct = (points[axis].dropna() if axis == "window" else points[axis]).unique()
        if len(distinct) > 1:
            listed = ", ".join("None" if pd.isna(each) else str(each) for each in distinct)
            raise Error(f"The sweep has curves for several values of {axis}. Choose one of {listed}.")
        if len(distinct) and pd.notna(distinct[0]):
            values[axis] = distinct[0]
    good = points[points["status"] == "ok"].sort_values("nbytes")
    # A run's length is a sum, which the rare slow message adds to.
    good = good.assign(time_ns=good["mean_ns"].fillna(good["ns_per_op"]))

    meta = results.meta["runs"][values["run"]] if "run" in values else results.meta
    builds = meta.get("builds") or {}
    build: dict[str, Any] = builds.get(values.get("ucx")) or next(iter(builds.values()), {})
    settings = _UCX_DEFAULTS | build.get("settings", {}) | values
    carrier = str(next(iter(good["carried_by"].dropna()), values["transport"])).upper()
    names = (f"{carrier}_TX_SEG_SIZE", f"{carrier}_SEG_SIZE", "SEG_SIZE")
    fragment = next(size for name in names if (size := _bytes(settings.get(name))) < math.inf)
    named = [f"{axis}={value}" for axis, value in values.items() if axis.isupper()]
    return Curves(
        " with ".join([str(values["transport"]), *([", ".join(named)] if named else [])]),
        good[["workload", "nbytes", "time_ns", "protocol", "carried_by", "unstable"]],
        build.get("version"),
        values.get("memory", "host"),
        int(fragment),
        min(_bytes(settings["RNDV_SEND_NBR_THRESH"]), _bytes(settings.get("RNDV_THRESH"))),
    )


def _bytes(setting: object) -> float:
    """No limit for `auto`, `inf` and the like."""
    text = "" if setting is None else meaning(setting)
    return int(text) if text.isdigit() else math.inf
