"""Removes whatever a user or a site named. A value stays only if it is made of numbers and UCX's own words."""

import contextlib
import copy
import getpass
import re
from collections.abc import Iterable
from typing import Any, TypeVar

import pandas as pd

from ucxlab.errors import Error
from ucxlab.experiments.spec.workloads import BUILTIN
from ucxlab.formats.dataset.vocabulary import foreign_words
from ucxlab.trace.frames import TraceFrames

REMOVED = "(removed)"

_Trace = TypeVar("_Trace", bound=TraceFrames)
_NUMBER = re.compile(r"[\d,]*")
_NUMBER_OR_SWITCH = re.compile(r"[\d,]*|true|false|yes|no|on|off", re.IGNORECASE)
_NAMES_A_PLACE = re.compile(
    r"(^|_)(FILE|FILES|DIR|PATH|DEST|HOME|PREFIX|ROOT|INSTALL|HOST|HOSTNAME|NODE|USER)$"
)
_PATH_OR_ADDRESS = re.compile(r"[/\\~@]|\d+\.\d+\.\d+\.\d+|::|([0-9a-f]{1,4}:){4}", re.IGNORECASE)
_BANDWIDTH = re.compile(r"(?<=[bB])/s\b")
_PATH_IN_TEXT = re.compile(r"(?<![\w*])(?:~\w*|\.{1,2})?/\S+")
_ADDRESS_IN_TEXT = re.compile(r"\d+(\.\d+){3}|(?<!\w)[0-9a-f]{0,4}(:[0-9a-f]{0,4}){2,}", re.IGNORECASE)
_HOME = re.compile(r"/(?:home\w*|users?|u|scratch)/([\w.-]+)", re.IGNORECASE)
_RELEASE = re.compile(r"default|(ucx[-_ ]?)?v?\d+(\.\d+){1,2}", re.IGNORECASE)
_STAND_IN = re.compile(r"(UCX_)?SETTING\d+")
# An RDMA memory domain has its device's name, without the port.
_DEVICE_COLUMNS = ("device", "domain")


class _Names:
    """The names behind one trace or sweep, and what stands in for them."""

    def __init__(self, hosts: Iterable[str], texts: Iterable[str]) -> None:
        self.hosts = {host: f"host{number}" for number, host in enumerate(dict.fromkeys(hosts))}
        self._people_and_places = {*self.hosts, *(host.split(".")[0] for host in self.hosts)}
        self._people_and_places |= {user for text in texts for user in _HOME.findall(text)}
        with contextlib.suppress(KeyError, OSError):
            self._people_and_places.add(getpass.getuser())
        self._known = _any_of(self._people_and_places)
        self._hidden: set[str] = set()
        self._stand_ins: dict[str, dict[str, str]] = {}

    def hide(self, text: str) -> None:
        """Have `scrub` remove this text's words too, since messages quote what they are about."""
        self._hidden.update(foreign_words(_PATH_IN_TEXT.sub("", text)))

    def reveals(self, name: str, value: Any) -> bool:
        """Whether a setting's value may hold a name. If so, its words are hidden from now on."""
        if not isinstance(value, str) or _NUMBER.fullmatch(value):
            return False
        revealing = bool(
            _NAMES_A_PLACE.search(name)
            or _PATH_OR_ADDRESS.search(_BANDWIDTH.sub("", value))
            or self._known.search(value)
            or foreign_words(value)
        )
        if revealing:
            self.hide(value)
        return revealing

    def settings(self, settings: dict[str, Any]) -> dict[str, Any]:
        return {name: REMOVED if self.reveals(name, value) else value for name, value in settings.items()}

    def variable(self, name: str, known: Iterable[str]) -> str:
        """Anyone can make up a variable that starts with UCX_. `known` are those that UCX itself listed."""
        if (
            name in known
            or _STAND_IN.fullmatch(name)
            or not (foreign_words(name) or self._known.search(name))
        ):
            return name
        return ("UCX_" if name.startswith("UCX_") else "") + self._stand_in("SETTING", name)

    def device(self, label: str) -> str:
        name, colon, port = label.partition(":")
        if not self.reveals("", label):
            return label
        if not port.isdigit():
            name, colon, port = label, "", ""
        return self._stand_in("device", name) + colon + port

    def region(self, name: str) -> str:
        given = self._stand_ins.setdefault("region", {})
        return given.setdefault(name, f"region{len(given)}")

    def scrub(self, texts: pd.Series) -> pd.Series:
        """For sentences that ucxlab or UCX wrote."""
        names = _any_of(self._people_and_places | self._hidden)
        scrubbed = {
            text: names.sub(REMOVED, _PATH_IN_TEXT.sub(REMOVED, text)) for text in texts.dropna().unique()
        }
        return texts.map(scrubbed).astype("string")

    def _stand_in(self, kind: str, name: str) -> str:
        self.hide(name)
        given = self._stand_ins.setdefault(kind, {})
        return given.setdefault(name, f"{kind}{len(given)}")


def _any_of(names: Iterable[str]) -> re.Pattern[str]:
    either = "|".join(re.escape(name) for name in sorted(names, key=len, reverse=True) if name)
    return re.compile(rf"(?<![a-z0-9])(?:{either or '(?!)'})(?![a-z0-9])", re.IGNORECASE)


def anonymous_checks(checks: pd.DataFrame, host: str) -> pd.DataFrame:
    """A self-test's rows, whose `detail` may quote UCX's log."""
    names = _Names([host], checks["detail"])
    devices = checks["device"].map(names.device)
    details = checks["detail"].str.replace(_ADDRESS_IN_TEXT, REMOVED, regex=True)
    return checks.assign(device=devices, detail=names.scrub(details))


def anonymous_trace(trace: _Trace) -> _Trace:
    """The trace with no names in it. Free text is scrubbed in whichever frame has it."""
    return trace.changed(_AnonymousFrames(trace).frame)


class _AnonymousFrames:
    def __init__(self, trace: TraceFrames) -> None:
        processes, settings = trace.processes, trace.settings
        texts = pd.concat([processes["command"], processes["ucx_path"], settings["value"]]).dropna().unique()
        self._names = _Names(processes["host"].dropna(), texts)
        for device in trace.counts["device"].cat.categories:
            self._names.device(device)
        self._settings = self._without_names(settings)

    def frame(self, name: str, frame: pd.DataFrame) -> pd.DataFrame:
        if name == "settings":
            return self._settings
        frame = frame.copy(deep=False)
        if name == "sites":
            named = frame.columns.difference(["site", "caller"])
            return frame.assign(**{each: pd.Series(pd.NA, frame.index, frame[each].dtype) for each in named})
        for column, dtype in frame.dtypes.items():
            if column in ("command", "ucx_path"):
                frame[column] = pd.Series(pd.NA, frame.index, "string")
            elif (column == "region" or (name, column) == ("regions", "name")) and len(
                frame[column].cat.categories
            ):
                frame[column] = frame[column].cat.rename_categories(self._names.region)
            elif column == "host":
                frame[column] = frame[column].astype(object).map(self._names.hosts).astype("category")
            elif column in _DEVICE_COLUMNS and len(frame[column].cat.categories):
                frame[column] = frame[column].cat.rename_categories(self._names.device)
            elif isinstance(dtype, pd.StringDtype):
                frame[column] = self._names.scrub(frame[column])
        return frame

    def _without_names(self, settings: pd.DataFrame) -> pd.DataFrame:
        listed = set(settings["name"][settings["source"] != "environment"].dropna())

        def changed(name: str, value: Any) -> tuple[str, Any]:
            if not name.startswith("UCX_"):
                # A launcher's variables are kept for their numbers; the rest of them name nodes and jobs.
                return name, value if pd.isna(value) or _NUMBER_OR_SWITCH.fullmatch(value) else REMOVED
            shown = self._names.variable(name, listed)
            return shown, REMOVED if self._names.reveals(name, value) else value

        pairs = list(zip(settings["name"], settings["value"], strict=True))
        distinct = {pair: changed(*pair) for pair in dict.fromkeys(pairs)}
        shown = pd.DataFrame([distinct[pair] for pair in pairs], settings.index, ["name", "value"], "string")
        return settings.assign(name=shown["name"], value=shown["value"])


def anonymous_sweep(frame: pd.DataFrame, original: dict[str, Any]) -> tuple[pd.DataFrame, dict[str, Any]]:
    """A sweep's rows and description with no names in them."""
    if "runs" in original:
        raise Error(
            "Concatenated sweeps are not anonymized together. Export each with anonymize=True, concatenate "
            "those exports, and export that."
        )
    meta, frame = copy.deepcopy(original), frame.copy()
    spec, machine = meta["spec"], meta["machine"]
    names = _Names((host["name"] for host in machine["hosts"]), [str(meta)])

    params = {name: f"param{place}" for place, name in enumerate(spec.get("params") or ())}

    # An axis still has to tell its points apart, so each value that goes gets a stand-in of its own.
    def stand_in(axis: str, value: Any) -> Any:
        if axis == "workload":
            hidden = value not in BUILTIN
        elif axis == "ucx":
            hidden = not _RELEASE.fullmatch(value)
        elif axis in params:
            hidden = isinstance(value, str) and value not in ("true", "false")
        else:
            hidden = axis.isupper() and names.reveals(axis, value)
        if not hidden:
            return value
        names.hide(value)
        return (
            f"{'value' if axis in params else axis.lower()}{original['axes'].get(axis, [value]).index(value)}"
        )

    # The reason for `unsupported` is our wording or UCX's, unless a user's workload gave it.
    ours = (frame["status"] == "unsupported") & frame["workload"].isin(list(BUILTIN))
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
    listed = {name for build in meta["builds"].values() for name in build["settings"]}
    meta["environment"] = {
        names.variable(name, listed): value for name, value in names.settings(meta["environment"]).items()
    }
    for host in machine["hosts"]:
        host["name"] = names.hosts[host["name"]]
    for described in (machine, *machine["hosts"]):
        # Whoever builds a kernel chooses what follows its number.
        described["kernel"] = re.sub(r"[^\d.].*", "", described.get("kernel") or "") or None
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
    if params:
        spec["params"] = {new: meta["axes"][old] for old, new in params.items()}
        meta["axes"], *meta["points"] = (
            {params.get(axis, axis): value for axis, value in each.items()}
            for each in (meta["axes"], *meta["points"])
        )
        frame = frame.rename(columns=params)
    frame["message"] = names.scrub(frame["message"]).where(frame["message"].isna() | ours, REMOVED)
    return frame, meta
