"""The rows that one span hands to the next, and their merging with that span's own events."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from ucxlab.trace.format.events import Events, Names, Work
from ucxlab.trace.format.table import Table, nones, pick, updated
from ucxlab.trace.format.vocabulary import OpFlag, Origin
from ucxlab.trace.joins.keys import combine, look_up

Flags = dict[str, np.ndarray]  # by table, then by row
PLACE_BITS = 40
_LONG_RUN = 256
_REFERENCES = {"op": "ops", "arrival": "arrivals"}


@dataclass(frozen=True)
class History(Table):
    """By row of a table of events."""

    place: np.ndarray  # in the whole run's table: the process, above the number among that process's rows
    written: np.ndarray  # whether an earlier span has stored its row of a frame
    outcome: np.ndarray  # of an op, as that span saw it


@dataclass(frozen=True)
class Carry:
    names: Names = field(default_factory=Names)
    tables: dict[str, Table] = field(default_factory=dict)
    histories: dict[str, History] = field(default_factory=dict)
    counts: dict[str, np.ndarray] = field(default_factory=dict)  # rows so far, by table and process

    def __len__(self) -> int:
        return sum(map(len, self.tables.values()))


def timed(events: Events) -> dict[str, Any]:
    """The tables of which a span has only its own rows. The others hold objects, and every span has them all."""
    objects = ("processes", "ifaces", "endpoints")
    return {
        name: table
        for name, table in events.tables().items()
        if "start" in vars(table) and name not in objects
    }


def resume(carry: Carry, fresh: Events) -> tuple[Events, Carry]:
    """The span's events with the carried rows among them, and a `Carry` that has the histories of all."""
    tables, histories, counts, old_rows, new_rows = timed(fresh), {}, {}, {}, {}
    processes = np.arange(len(fresh.processes) + 1)
    for name, table in tables.items():
        firsts = np.searchsorted(table.process, processes.astype(table.process.dtype))
        before, added = carry.counts.get(name, 0), np.diff(firsts)
        place = np.arange(len(table)) + np.repeat(
            (processes[:-1] << PLACE_BITS) + before - firsts[:-1], added
        )
        histories[name] = History(place, np.zeros(len(table), bool), np.zeros(len(table), np.uint32))
        counts[name] = before + added
        old = firsts[vars(carry.tables[name])["process"]] if carry.tables else nones(0)
        old_rows[name] = old + np.arange(len(old))
        new_rows[name] = np.ones(len(old) + len(table), bool)
        new_rows[name][old_rows[name]] = False
    if carry.tables:
        moved = {name: np.flatnonzero(new_rows[name]) for name in _REFERENCES.values()}
        for name, table in tables.items():
            places = old_rows[name], new_rows[name]
            tables[name] = _merged(
                _renumbered(carry.tables[name], old_rows), _renumbered(table, moved), *places
            )
            histories[name] = _merged(carry.histories[name], histories[name], *places)
        _follow_refs(tables)
    return replace(fresh, **tables), Carry(fresh.names, {}, histories, counts)


def hand_on(events: Events, whole: Carry, kept: Flags) -> Carry:
    """The `kept` rows of what `resume` gave."""
    rows = {name: np.flatnonzero(flags) for name, flags in kept.items()}
    moved = {
        name: updated(nones(len(kept[name])), rows[name], np.arange(len(rows[name])))
        for name in _REFERENCES.values()
    }
    return replace(
        whole,
        tables={name: _renumbered(table.take(rows[name]), moved) for name, table in timed(events).items()},
        histories={name: history.take(rows[name]) for name, history in whole.histories.items()},
    )


def _renumbered(table: Any, moved: dict[str, np.ndarray]) -> Any:
    changed = {
        column: pick(moved[target], vars(table)[column]).astype(np.int32)
        for column, target in _REFERENCES.items()
        if column in vars(table) and vars(table)[column].max(initial=-1) >= 0
    }
    return replace(table, **changed)


def _merged(old: Any, new: Any, old_rows: np.ndarray, is_new: np.ndarray) -> Any:
    if not len(old) or not len(new):
        return old if len(old) else new
    # Each process's old rows precede its new ones, so these stand in few runs.
    edges = np.flatnonzero(np.diff(is_new, prepend=False, append=False)).reshape(-1, 2)
    skipped = np.searchsorted(old_rows, edges[:, 0])
    runs: list[Any] = [(slice(*run), slice(*(run - by))) for run, by in zip(edges, skipped, strict=True)]
    columns = {}
    for name, column in vars(new).items():
        merged = columns[name] = np.empty(len(is_new), column.dtype)
        merged[old_rows] = vars(old)[name]
        for to, source in runs if len(runs) * _LONG_RUN < len(is_new) else [(is_new, slice(None))]:
            merged[to] = column[source]
    return type(new)(**columns)


def _follow_refs(tables: dict[str, Any]) -> None:
    """Fills in the references that lead from one span into another."""

    def found(target: str, process: np.ndarray, ref: np.ndarray) -> np.ndarray:
        known = tables[target]
        rows = np.flatnonzero(pd.Series(known.ref, copy=False).isin(ref)) if len(ref) else nones(0)
        return look_up(combine(process, ref), combine(known.process[rows], known.ref[rows]), rows)

    ops = tables["ops"]
    rows = np.flatnonzero(((ops.flags & OpFlag.DELIVERED) != 0) & (ops.arrival < 0))
    arrival = found("arrivals", ops.process[rows], ops.arrival_ref[rows])
    tables["ops"] = replace(ops, arrival=updated(ops.arrival, rows, arrival))
    for name, work in tables.items():
        if isinstance(work, Work):
            rows = np.flatnonzero((work.origin_kind == Origin.CAUSE) & (work.op < 0) & (work.arrival < 0))
            op, arrival = (found(to, work.process[rows], work.cause_ref[rows]) for to in _REFERENCES.values())
            tables[name] = replace(
                work, op=updated(work.op, rows, op), arrival=updated(work.arrival, rows, arrival)
            )
