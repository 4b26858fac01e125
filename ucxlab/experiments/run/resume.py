"""Whether a stored sweep may go on as the one now asked for, and what it then becomes."""

import json
from pathlib import Path
from typing import Any

from ucxlab.errors import Error
from ucxlab.experiments.results import store
from ucxlab.experiments.spec.plan import Point
from ucxlab.experiments.spec.settings import meaning

Meta = dict[str, Any]


def continued(path: Path, stored: Meta, fresh: Meta) -> Meta:
    """`stored` itself, or with the repeats and sizes that `fresh` adds. Any other difference is refused."""
    _check(path, stored, fresh)
    then, now = stored["spec"], fresh["spec"]
    if all(then[key] == now[key] for key in ("repeats", "sizes")):
        return stored
    before = {"until": fresh["created"], "repeats": then["repeats"], "sizes": then["sizes"]}
    meta = stored | {
        "spec": then | {key: now[key] for key in ("repeats", "sizes")},
        "earlier": [*stored.get("earlier", []), before],
    }
    return meta if then["sizes"] == now["sizes"] else _with_points(meta, fresh)


def _with_points(stored: Meta, fresh: Meta) -> Meta:
    """The points stand as in a sweep made at once. Each old one keeps its number in the files."""
    axes = stored["axes"] | {"nbytes": fresh["axes"]["nbytes"]}
    spellings = {axis: {meaning(v): v for v in values} for axis, values in axes.items() if axis.isupper()}

    def respelled(point: Point) -> Point:
        return {
            axis: spellings[axis][meaning(point[axis])]
            if axis in spellings and point[axis] is not None
            else point[axis]
            for axis in axes
        }

    known = {
        tuple(point[axis] for axis in axes): store.number(stored, index)
        for index, point in enumerate(stored["points"])
    }
    points = list(map(respelled, fresh["points"]))
    numbers = [known.setdefault(tuple(point.values()), len(known)) for point in points]
    return stored | {"version": store.VERSION, "axes": axes, "points": points, "numbers": numbers}


def _check(path: Path, stored: Meta, fresh: Meta) -> None:
    """Refuse to add numbers to a folder whose own were measured in another way."""
    then, now = _identity(stored), _identity(fresh)
    if fresh["spec"]["seed"] is None:
        now["seed"] = then["seed"]
    if now["repeats"] > then["repeats"]:
        now["repeats"] = then["repeats"]
    if set(now["sizes"]) > set(then["sizes"]):
        now["sizes"] = then["sizes"]
    remedies = {
        "repeats": "A stored sweep can only gain repeats: ask for at least as many, or choose another folder.",
        "sizes": "A stored sweep can only gain sizes: list its own too, or choose another folder.",
    }
    for key, value in now.items():
        if value != then.get(key):
            remedy = remedies.get(key, "Choose another folder, or run what made this one to resume it.")
            raise Error(
                f"{path} holds a different sweep: its {key} is {_brief(then.get(key))}, not {_brief(value)}. "
                + remedy
            )


def _identity(meta: Meta) -> dict[str, Any]:
    spec = {key: value for key, value in meta["spec"].items() if key != "timeout"}
    grids = spec["config"] if isinstance(spec["config"], list) else [spec["config"]]
    return spec | {
        "config": [{name: [meaning(v) for v in values] for name, values in grid.items()} for grid in grids],
        # As text, since a function may tell 1 from 1.0 and from True.
        "params": spec.get("params") and json.dumps(spec["params"], sort_keys=True),
        "seed": meta["seed"],
        "UCX version": [build["version"] for build in meta["builds"].values()],
        "environment": meta["environment"],
        "CPU": meta["machine"]["cpu"],
    }


def _brief(value: object) -> str:
    text = repr(value)
    return text if len(text) < 200 else f"{text[:100]} ... {text[-90:]}"
