"""The tuner's reasoning: which protocols to force, and which settings their curves suggest."""

import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

Settings = dict[str, str]
Curve = NDArray[np.float64]  # weighted time at each size; infinite where a run failed

TUNED = ("RNDV_THRESH", "RNDV_SCHEME", "ZCOPY_THRESH")
_SETTING_COST = 0.02  # what a setting must gain to be worth having
_SCHEMES = ("auto", "get_zcopy", "put_zcopy", "am")
_FINALISTS = 3


def forced(rendezvous: bool) -> dict[str, Settings]:
    """Settings that each make UCX use one protocol at every size, where the transport has it."""
    eager = {"RNDV_THRESH": "inf"} if rendezvous else {}
    runs = {"default": {}, "copy": eager | {"ZCOPY_THRESH": "inf"}, "zcopy": eager | {"ZCOPY_THRESH": "0"}}
    if rendezvous:
        runs["eager"] = eager
        runs |= {f"rndv {scheme}": {"RNDV_THRESH": "0"} | _scheme(scheme) for scheme in _SCHEMES}
    return runs


def _scheme(scheme: str) -> Settings:
    return {} if scheme == "auto" else {"RNDV_SCHEME": scheme}


def threshold(sizes: list[int], first: int) -> str:
    """A round size between `sizes[first - 1]` and `sizes[first]`.

    Past either end it stays close to the sizes measured, since nothing is known of those beyond.
    """
    if first == 0:
        nbytes = sizes[0]
    else:
        low = sizes[first - 1]
        high = sizes[first] if first < len(sizes) else 2 * low + 1
        middle = math.sqrt(max(low, 1) * high)
        unit = 1 << max(0, int(math.log2(middle)) - 1)
        nbytes = round(middle / unit) * unit
        nbytes = nbytes if low < nbytes <= high else high
    for suffix, unit in (("m", 1 << 20), ("k", 1 << 10)):
        if nbytes and nbytes % unit == 0:
            return f"{nbytes // unit}{suffix}"
    return str(nbytes)


def finalists(sizes: list[int], curves: dict[str, Curve], default_rendezvous: list[bool]) -> list[Settings]:
    """The settings that promise most, each the best of its rendezvous scheme, or none if none promises."""
    default = curves["default"].sum()
    best: dict[str | None, tuple[float, Settings]] = {}
    for settings, curve in _predictions(sizes, curves, default_rendezvous):
        cost = curve.sum() * (1 + _SETTING_COST * len(settings))
        scheme = settings.get("RNDV_SCHEME")
        if settings and cost < best.get(scheme, (default, {}))[0]:
            best[scheme] = cost, settings
    chosen = [settings for _, settings in sorted(best.values(), key=lambda pair: pair[0])[:_FINALISTS]]
    # A scheme moves UCX's own threshold too, which no forced run shows, so try each of the two ways.
    if chosen and "RNDV_SCHEME" in chosen[0]:
        other = {name: value for name, value in chosen[0].items() if name != "RNDV_THRESH"}
        if other == chosen[0]:
            other["RNDV_THRESH"] = threshold(sizes, [*default_rendezvous, True].index(True))
        chosen.append(other)
    return chosen


def _predictions(
    sizes: list[int], curves: dict[str, Curve], default_rendezvous: list[bool]
) -> Iterator[tuple[Settings, Curve]]:
    cuts = range(len(sizes) + 1)
    eager: list[tuple[Settings, Curve]] = [({}, curves.get("eager", curves["default"]))]
    eager += [
        ({"ZCOPY_THRESH": threshold(sizes, i)}, _splice(curves["copy"], curves["zcopy"], i)) for i in cuts
    ]
    if "eager" not in curves:
        yield from eager
        return
    for settings, below in eager:
        for scheme in _SCHEMES:
            # A scheme means nothing where no size goes by rendezvous.
            for cut in cuts if scheme == "auto" else cuts[:-1]:
                own = default_rendezvous == [i >= cut for i in range(len(sizes))]
                moved = {} if own else {"RNDV_THRESH": threshold(sizes, cut)}
                yield moved | _scheme(scheme) | settings, _splice(below, curves[f"rndv {scheme}"], cut)


def _splice(below: Curve, above: Curve, cut: int) -> Curve:
    return np.concatenate([below[:cut], above[cut:]])
