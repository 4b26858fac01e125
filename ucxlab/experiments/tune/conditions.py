"""Makes the tuner's sweeps run on a trace's UCX and settings, and says where they cannot."""

import dataclasses
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from ucxlab.errors import Error
from ucxlab.experiments.run.preflight import survey_build
from ucxlab.experiments.run.sweep import temporary_folder
from ucxlab.experiments.spec.model import DEFAULT_UCX, Spec
from ucxlab.experiments.spec.transports import ucx_tls
from ucxlab.experiments.tune.proposals import TUNED
from ucxlab.trace.frames import TraceFrames

# Reports and debugging. They choose no protocol, and some write files, send mail or run commands.
_DIAGNOSTIC = re.compile(
    r"LOG_|^UCX_(PROFILE|STATS|MEMTRACK|VFS|GDB|DEBUG|WARN|PRINT|ERROR|PROTO_INFO|HANDLE_ERRORS)"
)
_FILE = re.compile(r"_(FILE|DIR|PATH|DEST|HOME)$")
_PATH = re.compile(r"~|/(?!s\b)")  # not the slash of 10GB/s
_HARDWARE = re.compile(
    r"_(DEVICES|GID_INDEX|PKEY|SL|TRAFFIC_CLASS|SUBNETS|SUBNET_PREFIX|SOURCE_ADDRESS|PORT_RANGE)$"
)
_REMOVED = "(removed)"  # by an anonymized export


class Conditions(NamedTuple):
    spec: Spec
    ucx: str  # its version and file
    settings: dict[str, str]  # those taken from the trace, without UCX_
    caveats: list[str]


def of_trace(spec: Spec, trace: TraceFrames, sent: pd.DataFrame) -> Conditions:
    """`spec` under the conditions of the processes that `sent`. Its own `ucx` and `config` come first."""
    senders = trace.processes[trace.processes["process"].isin(sent["process"].unique())]
    rows = trace.settings[trace.settings["process"].isin(senders["process"])]
    # The program did not have this shell's settings. Only those that are about this machine stay.
    own = {name: value for name, value in spec.environment.items() if is_local(name, value)}
    spec, reports = _choose_build(dataclasses.replace(spec, environment=own), senders, trace.path)
    version, path = reports[0]["version"], reports[0]["path"]
    same_ucx = version in _parts(senders["ucx_version"])
    same_hosts = {report["host"]["name"] for report in reports} <= set(senders["host"])
    caveats = [*_other_build(senders, version, path), *_other_circumstances(spec, senders, rows, sent)]

    taken: dict[str, str] = {}
    left: dict[str, str] = {}

    def take(name: str, values: list[str | None]) -> None:
        if not name.startswith("UCX_") or _DIAGNOSTIC.search(name) or name[4:] in spec.config:
            return
        if name == "UCX_TLS" or values == [own.get(name)]:
            return
        if reason := _unusable(name, values, name in own, same_hosts):
            left[name] = reason
            taken.pop(name, None)
        else:
            taken[name] = str(values[0])

    for name, values in _values(rows, "environment", len(senders)):
        take(name, values)
    # What a context had beyond its environment came from the program's code or a ucx.conf. Another
    # version has other defaults, from which that cannot be told apart.
    if same_ucx:
        effective = _survey(dataclasses.replace(spec, environment=own | taken))[0]["settings"]
        for name, values in _values(rows, "context", 0):
            if name[4:] in effective and values != [effective[name[4:]]]:
                take(name, values)
                if name[4:] in TUNED and name in taken:
                    caveats.append(f"The program set {name} in its code or a ucx.conf. Change it there.")
    caveats += [f"The trace's {name} is not used: {reason}." for name, reason in left.items()]
    settings = {name[4:]: value for name, value in sorted(taken.items())}
    spec = dataclasses.replace(spec, environment=dict(sorted((own | taken).items())))
    return Conditions(spec, f"UCX {version} ({path})", settings, caveats)


def is_local(name: str, value: str) -> bool:
    return bool(
        _DIAGNOSTIC.search(name) or _FILE.search(name) or _HARDWARE.search(name) or _PATH.search(value)
    )


def _values(rows: pd.DataFrame, source: str, processes: int) -> Iterator[tuple[str, list[str | None]]]:
    """Each name's distinct values, with None if fewer than `processes` have one."""
    for name, each in rows[rows["source"] == source].groupby("name"):
        unset = [None] if each["process"].nunique() < processes else []
        yield str(name), [*each["value"].dropna().unique(), *unset]


def _unusable(name: str, values: list[str | None], set_here: bool, same_hosts: bool) -> str | None:
    if len(values) != 1:
        return "it differs between processes or contexts. Give one value under `config`, or with --set"
    if values[0] == _REMOVED:
        return "the export removed its value. Give it under `config`, or with --set"
    if set_here:
        return "this shell sets it otherwise"
    if _FILE.search(name) or _PATH.search(str(values[0])):
        return "it names a file. Export it here if it applies"
    if _HARDWARE.search(name) and not same_hosts:
        return f"{values[0]} is about other hosts' hardware. Export it here if it applies"
    return None


def _parts(column: pd.Series) -> list[str]:
    return sorted({part for text in column.dropna() for part in text.split(", ") if part})


def _survey(spec: Spec) -> list[dict[str, Any]]:
    with temporary_folder(spec) as scratch:
        return survey_build(spec, next(iter(spec.builds)), Path(scratch))


def _choose_build(
    spec: Spec, senders: pd.DataFrame, folder: Path | None
) -> tuple[Spec, list[dict[str, Any]]]:
    """The very library if it is here and still that version, or else the default one if it is."""
    reports = _survey(spec)
    versions, paths = _parts(senders["ucx_version"]), _parts(senders["ucx_path"])
    if "ucx" in spec.axes:
        return spec, reports
    remedy = f"Name the UCX to tune with ucx= or --ucx: its prefix, or {DEFAULT_UCX!r} for {reports[0]['version']}."
    if len(versions) != 1:
        raise Error(f"The trace ran on {' and '.join(versions) or 'an unknown version'} of UCX. {remedy}")
    problem = "the trace does not say where it was installed"
    for path in paths:
        if _same_folder(path, reports[0]["path"]):
            problem = f"{path} is now {reports[0]['version']}"
        elif not _may_load(path, folder):
            problem = f"{path} may have come with the trace, so it is not loaded"
        else:
            prefix = os.path.dirname(path)
            other = dataclasses.replace(spec, axes=spec.axes | {"ucx": [prefix]}, builds={prefix: prefix})
            try:
                found = _survey(other)
            except Error:
                problem = f"{path} cannot be loaded here"
                continue
            if found[0]["version"] == versions[0]:
                return other, found
            problem = f"{path} is now {found[0]['version']}"
    if reports[0]["version"] != versions[0]:
        raise Error(f"The trace ran on UCX {versions[0]}, and {problem}. {remedy}")
    return spec, reports


def _may_load(path: str, folder: Path | None) -> bool:
    """A trace may be a stranger's, and must not get a library that came along with it run."""
    indirect = not os.path.isabs(path) or os.path.normpath(path).lstrip("/").startswith(("proc/", "dev/"))
    return not indirect and not (folder and Path(path).resolve().is_relative_to(folder.resolve()))


def _same_folder(path: str, other: str) -> bool:
    return Path(path).resolve().parent == Path(other).resolve().parent


def _other_build(senders: pd.DataFrame, version: str, path: str) -> Iterator[str]:
    versions = _parts(senders["ucx_version"])
    if version not in versions:
        yield (
            f"The trace ran on UCX {' and '.join(versions) or 'of an unknown version'}, and this is {version}, "
            "whose protocols may differ. Settings that the program made in its code are not used."
        )
    elif not any(_same_folder(each, path) for each in _parts(senders["ucx_path"])):
        yield f"This UCX {version} may be another build than the trace's."


def _other_circumstances(
    spec: Spec, senders: pd.DataFrame, rows: pd.DataFrame, sent: pd.DataFrame
) -> Iterator[str]:
    transport, memory = spec.axes["transport"][0], spec.axes.get("memory", ["host"])[0]
    offered = ucx_tls(transport, memory)
    if others := sorted(set(sent["transport"].dropna()) - {"self", *offered.split(",")}):
        yield f"Messages of the program went over {', '.join(others)}, and this is UCX_TLS={offered}."
    if (hosts := senders["host"].nunique()) > 1 and not spec.launcher:
        yield f"The program ran on {hosts} hosts, and this is within one. Give a `launcher` to cross two."
    if (rows["source"] == "endpoint").any():
        yield "The program's endpoints handle a peer's failure, which rules out some protocols. The tuner's do not."
    if types := sorted(set(sent["memory_type"].dropna()) - {memory}):
        yield f"The program sent from {', '.join(types)} memory, and this is {memory} memory. Give `memory`."
