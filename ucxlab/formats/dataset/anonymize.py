"""Removes hosts, users, paths and command lines. A value that might hold one is removed whole."""

import contextlib
import copy
import getpass
import os
import re
from collections.abc import Iterable
from typing import Any

import pandas as pd

REMOVED = "(removed)"

_NUMBER = re.compile(r"[\d,]*")
_NAMES_A_PLACE = re.compile(
    r"(^|_)(FILE|FILES|DIR|PATH|DEST|HOME|PREFIX|ROOT|INSTALL|HOST|HOSTNAME|NODE|USER)$"
)
_PATH_OR_ADDRESS = re.compile(r"[/\\~@]|\d+\.\d+\.\d+\.\d+|::|([0-9a-f]{1,4}:){4}", re.IGNORECASE)
_BANDWIDTH = re.compile(r"(?<=[bB])/s\b")
_PATH_IN_TEXT = re.compile(r"(?<![\w*])(?:~\w*|\.{1,2})?/\S+")
_HOME = re.compile(r"/(?:home\w*|users?|u|scratch)/([\w.-]+)", re.IGNORECASE)


class _Names:
    """The names of the hosts and users behind one trace or sweep."""

    def __init__(self, hosts: Iterable[str], texts: Iterable[str]) -> None:
        self.aliases = {host: f"host{number}" for number, host in enumerate(dict.fromkeys(hosts))}
        names = {*self.aliases, *(host.split(".")[0] for host in self.aliases)}
        names |= {user for text in texts for user in _HOME.findall(text)}
        with contextlib.suppress(KeyError, OSError):
            names.add(getpass.getuser())
        either = "|".join(re.escape(name) for name in sorted(names, key=len, reverse=True) if name)
        self._pattern = re.compile(rf"(?<![a-z0-9])(?:{either or '(?!)'})(?![a-z0-9])", re.IGNORECASE)

    def reveals(self, name: str, value: Any) -> bool:
        """Whether a setting's value may tell who ran it, or where."""
        if not isinstance(value, str) or _NUMBER.fullmatch(value):
            return False
        return bool(
            _NAMES_A_PLACE.search(name)
            or _PATH_OR_ADDRESS.search(_BANDWIDTH.sub("", value))
            or self._pattern.search(value)
        )

    def settings(self, settings: dict[str, Any]) -> dict[str, Any]:
        return {name: REMOVED if self.reveals(name, value) else value for name, value in settings.items()}

    def scrub(self, text: str) -> str:
        """For sentences that ucxlab wrote itself."""
        return self._pattern.sub(REMOVED, _PATH_IN_TEXT.sub(REMOVED, text))


def anonymous_frames(processes: pd.DataFrame, settings: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """The two frames of a trace that hold free text. The others have only numbers and UCX's labels."""
    texts = pd.concat([processes["command"], processes["ucx_path"], settings["value"]]).dropna().unique()
    names = _Names(processes["host"].dropna(), texts)
    nothing = pd.Series(pd.NA, processes.index, "string")

    def keep(source: str, name: str, value: Any) -> bool:
        # The launcher's variables are kept for their numbers; the rest of them name nodes and jobs.
        if pd.notna(value) and source == "environment" and not name.startswith("UCX_"):
            return bool(_NUMBER.fullmatch(value))
        return not names.reveals(name, value)

    key = ["source", "name", "value"]
    distinct = settings[key].drop_duplicates()
    distinct["keep"] = pd.Series([keep(*row) for row in distinct.to_numpy()], distinct.index, bool)
    kept = settings[key].merge(distinct, how="left", on=key)["keep"].to_numpy()
    return {
        "processes": processes.assign(
            host=processes["host"].astype(object).map(names.aliases).astype("category"),
            command=nothing,
            ucx_path=nothing,
            unobserved=processes["unobserved"].map(names.scrub, na_action="ignore").astype("string"),
        ),
        "settings": settings.assign(value=settings["value"].where(kept, REMOVED)),
    }


def anonymous_sweep(frame: pd.DataFrame, original: dict[str, Any]) -> tuple[pd.DataFrame, dict[str, Any]]:
    meta, frame = copy.deepcopy(original), frame.copy()
    spec, hosts = meta["spec"], meta["machine"]["hosts"]
    names = _Names((host["name"] for host in hosts), [str(meta)])

    # An axis still has to tell its points apart, so each value that goes gets a stand-in of its own.
    programs = {
        each["name"]
        for each in spec["workloads"]
        if isinstance(each, dict)
        and each.get("command")
        and each["name"] == os.path.basename(each["command"][0])
    }
    custom = {each["name"] for each in spec["workloads"] if isinstance(each, dict)}

    def stand_in(axis: str, value: Any) -> Any:
        if axis == "workload":
            hidden = value in programs or (value in custom and names.reveals(axis, value))
        else:
            hidden = (axis == "ucx" or axis.isupper()) and names.reveals(axis, value)
        return f"{axis.lower()}{original['axes'].get(axis, [value]).index(value)}" if hidden else value

    for axis, values in original["axes"].items():
        meta["axes"][axis] = [stand_in(axis, value) for value in values]
        if meta["axes"][axis] != values:
            frame[axis] = frame[axis].cat.rename_categories(
                dict(zip(values, meta["axes"][axis], strict=True))
            )
    meta["points"] = [
        {axis: stand_in(axis, value) for axis, value in point.items()} for point in meta["points"]
    ]
    meta["builds"] = {
        stand_in("ucx", label): build | {"path": None, "settings": names.settings(build["settings"])}
        for label, build in meta["builds"].items()
    }
    meta["environment"] = names.settings(meta["environment"])
    for host in hosts:
        host["name"] = names.aliases[host["name"]]
    grids = [
        {name: [stand_in(name, value) for value in values] for name, values in grid.items()}
        for grid in (spec["config"] if isinstance(spec["config"], list) else [spec["config"]])
    ]
    spec.update(
        workloads=meta["axes"]["workload"],
        config=grids if isinstance(spec["config"], list) else grids[0],
        ucx=meta["axes"].get("ucx"),
        launcher=spec["launcher"] and [REMOVED],
    )
    # Only the reason for `unsupported` is our own wording; the others quote UCX and the user's programs.
    reasons = frame["message"].map(names.scrub, na_action="ignore").astype("string")
    frame["message"] = reasons.where(reasons.isna() | (frame["status"] == "unsupported"), REMOVED)
    return frame, meta
