"""Writes an archive through the `otf2` package: its definitions, and each thread's records."""

import functools
import itertools
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import _otf2
import otf2
import pandas as pd
from otf2.event_writer import EventWriter

from ucxlab.analysis.coverage import coverage
from ucxlab.formats.otf2.records import ATTRIBUTES, ENTER_CALL, ENTER_REGION, IN_ORDER, UCX, store_records
from ucxlab.formats.otf2.scratch import Scratch, scratch
from ucxlab.trace.frames import TraceFrames
from ucxlab.version import __version__

_NUMERIC = ("ucx_tag", "bytes", "polls")
_NO_ROOT = 2**32 - 1


def write(trace: TraceFrames, folder: Path) -> None:
    with scratch() as stored:
        store_records(trace, stored)
        _write(trace, stored, folder)


def _write(trace: TraceFrames, stored: Scratch, folder: Path) -> None:
    seen = coverage(trace)
    try:
        with otf2.writer.open(str(folder), timer_resolution=10**9) as archive:
            archive.creator = f"ucxlab {__version__}"
            archive.description = " ".join([seen.headline, *seen.details])
            definitions = _Definitions(archive.definitions, trace, stored)
            # OTF2's times have no sign, and another host's clock may put events before the trace began.
            shift = -stored.values("select least(min(time), 0) from records")[0][0]
            rows = stored.rows(IN_ORDER)
            threads = itertools.groupby(rows, lambda row: (row["process"], row["thread"]))
            idle = ((place, ()) for place in definitions.idle)
            for place, own in itertools.chain(threads, idle):
                if place not in definitions.locations:
                    continue
                writer = archive.event_writer_from_location(definitions.locations[place])
                _write_thread(writer, definitions, own, shift)
                # Closing frees the thread's buffers. The archive would close it a second time.
                writer.close()
                writer.close = lambda: None
    except _otf2.Error as error:
        raise OSError(str(error)) from None


class _Definitions:
    def __init__(self, registry: Any, trace: TraceFrames, stored: Scratch) -> None:
        self._registry = registry
        self._members = trace.communicators.sort_values(["group", "rank"]).groupby("communicator")
        self.locations: dict[tuple[int, int], Any] = {}
        self._first_threads: dict[int, Any] = {}
        self.attributes = {
            name: registry.attribute(
                name, meaning, otf2.Type.UINT64 if name in _NUMERIC else otf2.Type.STRING
            )
            for name, meaning in ATTRIBUTES.items()
        }
        self._machine = registry.system_tree_node("machine", class_name="machine")
        busy, threads = (
            stored.values("select distinct process, thread from records order by all"),
            defaultdict(list),
        )
        for process, thread in busy:
            threads[process].append(thread)
        for each in trace.processes.to_dict("records"):
            process, rank = each["process"], each["rank"]
            name = f"process {process}" + ("" if pd.isna(rank) else f", rank {rank}")
            self._add_process(process, name, str(each["host"]), threads.get(process, [0]))
        peers = stored.values(f"select distinct peer from records where communicator = {UCX}")
        reached = [*self._first_threads, *(peer for (peer,) in peers)]
        self._everyone = list(range(max(reached, default=0) + 1))
        if {*self._everyone, *trace.communicators["member"].fillna(-1).unique()} - set(self._first_threads):
            self._add_process(-1, "not recorded", "unknown", [0])
        self.idle = sorted(self.locations.keys() - set(busy))
        every = list(self._first_threads.values())
        registry.group("", otf2.GroupType.COMM_LOCATIONS, otf2.Paradigm.MPI, members=every)
        self.communicator = functools.cache(self._communicator)
        self.region = functools.cache(self._region)

    def _add_process(self, process: int, name: str, host: str, threads: list[int]) -> None:
        node = self._registry.system_tree_node(host, class_name="node", parent=self._machine)
        group = self._registry.location_group(name, system_tree_parent=node)
        for thread in threads:
            self.locations[process, thread] = self._registry.location(f"thread {thread}", group=group)
        self._first_threads[process] = self.locations[process, threads[0]]

    def _group(self, processes: list[int]) -> Any:
        members = [self._first_threads[each if each in self._first_threads else -1] for each in processes]
        return self._registry.group("", otf2.GroupType.COMM_GROUP, otf2.Paradigm.MPI, members=members)

    def _communicator(self, number: int) -> Any:
        if number == UCX:
            return self._registry.comm("UCX", self._group(self._everyone))
        members = self._members.get_group(number)
        name = str(members["name"].iloc[0])
        name += "" if name == "MPI_COMM_WORLD" else f" {number}"
        return self._registry.comm(name, self._group(members["member"].fillna(-1).tolist()))

    def _region(self, name: str, paradigm: str) -> Any:
        role = otf2.RegionRole.CODE if paradigm == "USER" else otf2.RegionRole.FUNCTION
        return self._registry.region(name, region_role=role, paradigm=getattr(otf2.Paradigm, paradigm))


def _write_thread(
    writer: EventWriter, definitions: _Definitions, rows: Iterable[dict[Any, Any]], shift: int
) -> None:
    entered: list[tuple[int, Any]] = []
    for row in rows:
        time = row["time"] + shift
        while entered and entered[-1][0] < time + (row["order"] in (ENTER_REGION, ENTER_CALL)):
            writer.leave(*entered.pop())
        attributes = {key: row[name] for name, key in definitions.attributes.items() if row[name] is not None}
        if row["record"] == "enter":
            # OTF2's spans must nest, and a run of polls may outlast the region in which it began.
            until = min([max(row["until"] + shift, time), *(each[0] for each in entered[-1:])])
            entered.append((until, definitions.region(row["name"], row["paradigm"])))
            writer.enter(time, entered[-1][1], attributes=attributes)
        else:
            getattr(writer, row["record"])(time, *_arguments(definitions, row), attributes=attributes)
    while entered:
        writer.leave(*entered.pop())


def _arguments(definitions: _Definitions, row: dict[Any, Any]) -> list[Any]:
    request = [] if row["record"] in ("mpi_send", "mpi_recv") or row["request"] is None else [row["request"]]
    if row["communicator"] is None:
        return request
    communicator = definitions.communicator(row["communicator"])
    if row["name"] is None:
        return [row["peer"], communicator, row["tag"], row["nbytes"], *request]
    root = _NO_ROOT if row["peer"] is None else row["peer"]
    return [
        getattr(otf2.CollectiveOp, row["name"]),
        communicator,
        root,
        row["nbytes"],
        row["received"],
        *request,
    ]
