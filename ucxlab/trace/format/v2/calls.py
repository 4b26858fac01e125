"""The records and texts of MPI's and OpenSHMEM's calls, as events."""

import re
from collections.abc import Iterable

import numpy as np

from ucxlab.trace.format.events import Calls, Codes, Communicators, RequestSteps
from ucxlab.trace.format.table import NONE, find, nones
from ucxlab.trace.format.v2 import layout
from ucxlab.trace.format.v2.batch import Batch
from ucxlab.trace.format.v2.places import site_and_region
from ucxlab.trace.format.v2.records import Records
from ucxlab.trace.format.vocabulary import CALL_KINDS, CallFlag

_FUNCTION = re.compile(rf"(\d{{1,4}})\t({'|'.join(CALL_KINDS)})\t(\w+)")
_RUNS = r"(?:-?\d{1,9}:-?\d{1,9}:\d{1,7} )"
_COMMUNICATOR = re.compile(
    r"(?P<id>\d{1,10})\t(?P<key>[0-9a-f]{1,16})\t(?P<job>[0-9a-f]{1,16})\t(?P<family>\w+)\t(?P<rank>\d{1,9})\t"
    rf"(?P<name>\w*)\t(?P<local>{_RUNS}+)\t(?P<remote>{_RUNS}*)"
)


def functions_in(lines: Iterable[str]) -> dict[int, tuple[str, str]]:
    """The kind and name of each function's id."""
    return {int(found[1]): (found[2], found[3]) for line in lines if (found := _FUNCTION.fullmatch(line))}


class Texts:
    """What the members of a batch say of their communicators and functions."""

    def __init__(self, batch: Batch) -> None:
        codes = batch.parts[0].names.function
        self.rows: list[list[re.Match[str]]] = []
        self.functions: list[tuple[np.ndarray, np.ndarray]] = []
        known: dict[tuple[str, ...], tuple[np.ndarray, np.ndarray]] = {}
        for member in batch.members:
            texts = member.file.texts
            self.rows.append(
                list(filter(None, map(_COMMUNICATOR.fullmatch, texts[layout.TEXT_COMMUNICATOR])))
            )
            for row in self.rows[-1]:
                if row["name"]:
                    codes.code(row["name"])
            if (lines := tuple(texts[layout.TEXT_FUNCTION])) not in known:
                known[lines] = _by_number(functions_in(lines), codes)
            self.functions.append(known[lines])


def _by_number(functions: dict[int, tuple[str, str]], codes: Codes) -> tuple[np.ndarray, np.ndarray]:
    names = nones(max(functions, default=0) + 2)
    kinds = np.zeros(len(names), np.uint8)
    for number, (kind, name) in functions.items():
        names[number], kinds[number] = codes.code(name), CALL_KINDS.index(kind)
    return names, kinds


def communicators(texts: Texts, batch: Batch) -> tuple[Communicators, np.ndarray]:
    """The table, and the key of each row."""
    rows, whose = [row for own in texts.rows for row in own], batch.whose([len(own) for own in texts.rows])
    codes = batch.parts[0].names.function
    table = Communicators(
        process=batch.process(whose),
        world_rank=np.array([int(row["rank"]) for row in rows], np.int32),
        open_mpi=np.array([row["family"] == "open_mpi" for row in rows], bool),
        name=np.array([codes.get(row["name"], NONE) for row in rows], np.int32),
        **{name: np.array([int(row[name], 16) for row in rows], np.uint64) for name in ("key", "job")},
        **{name: np.array([row[name] for row in rows], object) for name in ("local", "remote")},
    )
    return table, batch.keys(np.array([int(row["id"]) for row in rows], np.int64), whose)


def calls(records: Records, texts: Texts, communicator_keys: np.ndarray, batch: Batch) -> Calls:
    whose = records["whose"]
    names, kinds = zip(*texts.functions, strict=True)
    first_communicator = batch.parts[0].rows_before["communicators"]
    is_open = records["end"].view(np.int64) < 0
    start = batch.ns(records["start"], records["whose"])
    end = np.where(is_open, NONE, batch.ns(records["start"] + records["end"], whose))
    time = np.where(is_open, NONE, end - start)
    runs = np.flatnonzero(records["repeats"])
    inside = 1 - records["outside"][runs] / np.maximum(records["end"][runs], 1)
    time[runs] = time[runs] * inside.clip(0, 1)
    return Calls(
        process=batch.process(records["whose"]),
        call_id=batch.ids(records),
        thread=records.thread,
        function=batch.look_up(names, records["function"], whose),
        kind=batch.look_up(kinds, records["function"], whose),
        communicator=find(communicator_keys, batch.keys(records["communicator"], whose), first_communicator),
        nbytes=np.maximum(records["nbytes"].view(np.int64), NONE),
        count=records["repeats"].astype(np.int64) + ((records["flags"] & CallFlag.RESUMED) == 0),
        start=start,
        end=end,
        time=time,
        **{name: records[name] for name in ("flags", "peer", "tag")},
        **site_and_region(records, batch),
    )


def request_steps(records: Records, batch: Batch) -> RequestSteps:
    return RequestSteps(
        process=batch.process(records["whose"]),
        thread=records.thread,
        start=batch.ns(records["start"], records["whose"]),
        nbytes=np.maximum(records["nbytes"].view(np.int64), NONE),
        kind=records["kind"].astype(np.uint8),
        **{name: records[name] for name in ("handle", "place", "peer", "tag")},
    )
