"""A trace or a sweep as files that other tools read."""

import datetime
import importlib.util
import itertools
import os
import threading
from collections.abc import Iterable, Iterator
from concurrent.futures import as_completed
from pathlib import Path
from typing import Any

import pandas as pd

from ucxlab.analysis.coverage import coverage
from ucxlab.errors import Error, suggest
from ucxlab.experiments.results import columns
from ucxlab.experiments.results.tables import summarize
from ucxlab.experiments.results.view import ResultsView
from ucxlab.formats import perfetto
from ucxlab.formats.dataset import card, manifest, tables
from ucxlab.formats.dataset.anonymize import anonymous_sweep, anonymous_trace
from ucxlab.formats.dataset.staging import staged
from ucxlab.paths import user_path
from ucxlab.trace.frames import TraceFrames
from ucxlab.trace.index.build import workers
from ucxlab.trace.index.frames import IndexedFrames
from ucxlab.trace.index.span import INDEXED
from ucxlab.trace.schema import FRAMES
from ucxlab.version import __version__

_FORMATS = ("parquet", "csv", "perfetto", "otf2")
# These grow with the events, and are split by process. The others grow only with the processes.
_SPLIT_BY = dict.fromkeys(
    ("ops", "control", "transfers", "segments", "registrations", "unexpected", "polling", "regions", "gaps"),
    "process",
)
_SPLIT_BY |= {"calls": "process", "requests": "process", "messages": "sender"}
_MOST_LISTED = 8


def write(
    source: TraceFrames | ResultsView,
    out: str | os.PathLike[str],
    to: str,
    *,
    anonymize: bool,
    overwrite: bool,
    description: str,
) -> Path:
    """Does what `ucxlab.export` describes."""
    storage = str(to).strip().lower()
    if storage not in _FORMATS:
        raise Error(f"Cannot export to {to!r}.{suggest(storage, _FORMATS)} Choose {', '.join(_FORMATS)}.")
    out = user_path(out)
    if storage in ("perfetto", "otf2") and not isinstance(source, TraceFrames):
        raise Error(
            "A sweep has no timeline. Export it to parquet or csv, or give one point's trace: "
            "results.trace(...), or a folder under the sweep's traces/."
        )

    with staged(out, folder=storage != "perfetto", overwrite=overwrite, source=source.path) as draft:
        if isinstance(source, TraceFrames) and storage == "perfetto":
            with draft.open("wb") as file:
                perfetto.write(anonymous_trace(source) if anonymize else source, file)
        elif isinstance(source, TraceFrames) and storage == "otf2":
            _write_otf2(anonymous_trace(source) if anonymize else source, draft)
        else:
            _write_dataset(source, draft, storage, anonymize, description)
    return out


def _write_otf2(trace: TraceFrames, folder: Path) -> None:
    if importlib.util.find_spec("otf2") is None:
        raise Error("Writing OTF2 needs the otf2 package. Run `pip install otf2`.")
    if not (trace.processes["level"] == "events").any():
        raise Error("This trace has no events, so it has no timeline. Record with --level events.")
    from ucxlab.formats.otf2 import archive

    archive.write(trace, folder)


def _write_dataset(
    source: TraceFrames | ResultsView, folder: Path, storage: str, anonymize: bool, description: str
) -> None:
    # What was said about a dataset, such as that it was emulated, stays true of a copy.
    earlier = manifest.read(source.path) if source.path and manifest.is_dataset(source.path) else {}
    about = {
        "format": manifest.FORMAT,
        "version": manifest.VERSION,
        "kind": "trace" if isinstance(source, TraceFrames) else "sweep",
        "storage": storage,
        "created": datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
        "ucxlab": __version__,
        "anonymized": bool(anonymize or earlier.get("anonymized")),
    }
    # Free text cannot be anonymized, so it is carried over only when nothing new is being removed.
    if not description and about["anonymized"] == earlier.get("anonymized"):
        description = earlier.get("description", "")
    if isinstance(source, TraceFrames):
        facts, contents = _write_trace(anonymous_trace(source) if anonymize else source, folder, about)
    else:
        facts, contents = _write_sweep(source, folder, about, anonymize)
    whole = about | {"description": description} | contents
    manifest.write(folder, whole)
    (folder / manifest.CARD).write_text(card.render(whole, facts), encoding="utf-8", errors="replace")


def _write_trace(trace: TraceFrames, folder: Path, about: dict[str, Any]) -> tuple[dict, dict]:
    processes = trace.processes
    about["ucx"] = processes["ucx_version"].dropna().unique().tolist()
    writer, count = tables.Writer(folder, about), int(processes["process"].to_numpy().max(initial=0)) + 1
    stopped = threading.Event()

    def write(name: str) -> None:
        def batches() -> Iterator[pd.DataFrame]:
            return itertools.takewhile(lambda _: not stopped.is_set(), trace.batches(name))

        meanings = {key: column.meaning for key, column in FRAMES[name].columns.items()}
        writer.write(name, batches, FRAMES[name].row, meanings, _SPLIT_BY.get(name), count)

    # Arrow encodes a file in one thread, so an index's frames are written side by side.
    together = INDEXED if isinstance(trace.source, IndexedFrames) and trace.large else ()
    for name in FRAMES:
        if name not in together:
            write(name)
    with workers(None) as threads:
        try:
            begun = [threads.submit(write, name) for name in together]
            for each in as_completed(begun):
                each.result()
        finally:
            stopped.set()
    seen = coverage(trace)
    facts = {
        "Processes": len(processes),
        "Hosts": _listed(processes["host"]),
        "Commands": _listed(processes["command"]),
        "UCX": _listed(about["ucx"]),
        "Level": _listed(processes["level"]),
        "Transports": _listed(trace.counts["transport"]),
        "Ended": _tally(processes["ended"]),
        "Coverage": " ".join([seen.headline, *seen.details]),
    }
    return facts, {"frames": {name: writer.entries[name] for name in FRAMES}}


def _write_sweep(
    results: ResultsView, folder: Path, about: dict[str, Any], anonymize: bool
) -> tuple[dict, dict]:
    frame, meta = anonymous_sweep(results.frame, results.meta) if anonymize else (results.frame, results.meta)
    about["ucx"] = [build["version"] for build in meta["builds"].values()]
    meanings = {axis: columns.meaning_of(axis) for axis in meta["axes"]}
    meanings |= columns.FRAME | columns.GROUP | columns.OVERLAP | columns.SUMMARY
    writer = tables.Writer(folder, about)
    writer.write("repeats", lambda: [frame], "point and repeat", meanings)
    summary = summarize(frame, list(meta["axes"]))
    writer.write("summary", lambda: [summary], "point", meanings)
    machine = meta["machine"]
    facts = {
        "Measured": meta["created"],
        "UCX": _listed(about["ucx"]),
        "Hosts": _listed(host["name"] for host in machine["hosts"]),
        "CPU": machine.get("cpu"),
        "Kernel": machine.get("kernel"),
        **{f"Axis {axis}": _listed(values, most=32) for axis, values in meta["axes"].items()},
        "Repeats": meta["spec"]["repeats"],
        "Seed": meta["seed"],
        "Points": _tally(summary["status"]),
        "Unstable points": int(summary["unstable"].sum()),
        "Complete": "yes" if results.complete else "no: the sweep was stopped early",
    }
    return facts, {"frames": writer.entries, "sweep": meta}


def _tally(labels: pd.Series) -> str:
    return ", ".join(f"{count} {label}" for label, count in labels.value_counts().items() if count)


def _listed(values: Iterable[Any], most: int = _MOST_LISTED) -> str:
    distinct = list(dict.fromkeys(str(value) for value in values if pd.notna(value)))
    more = f", and {len(distinct) - most} more" if len(distinct) > most else ""
    return ", ".join(distinct[:most]) + more
