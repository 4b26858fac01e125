"""The records and texts of MPI's and OpenSHMEM's calls, as events."""

import re

import numpy as np

from ucxlab.trace.format.events import Calls, Communicators, Part, RequestSteps
from ucxlab.trace.format.table import NONE, nones, pick
from ucxlab.trace.format.timeline import Clock
from ucxlab.trace.format.v2.places import site_and_region
from ucxlab.trace.format.v2.records import Records
from ucxlab.trace.format.vocabulary import CALL_KINDS, CallFlag

_FUNCTION = re.compile(rf"(\d{{1,4}})\t({'|'.join(CALL_KINDS)})\t(\w+)")
_RUNS = r"(?:-?\d{1,9}:-?\d{1,9}:\d{1,7} )"
_COMMUNICATOR = re.compile(
    r"(?P<id>\d{1,10})\t(?P<key>[0-9a-f]{1,16})\t(?P<job>[0-9a-f]{1,16})\t(?P<family>\w+)\t(?P<rank>\d{1,9})\t"
    rf"(?P<name>\w*)\t(?P<local>{_RUNS}+)\t(?P<remote>{_RUNS}*)"
)


def functions_in(lines: list[str]) -> dict[int, tuple[str, str]]:
    """The kind and name of each function's id."""
    return {int(found[1]): (found[2], found[3]) for line in lines if (found := _FUNCTION.fullmatch(line))}


def communicators(lines: list[str], part: Part) -> tuple[Communicators, np.ndarray]:
    """The table, and the id of each row."""
    rows = [found for line in lines if (found := _COMMUNICATOR.fullmatch(line))]
    table = Communicators(
        process=np.full(len(rows), part.process, np.int32),
        world_rank=np.array([int(row["rank"]) for row in rows], np.int32),
        open_mpi=np.array([row["family"] == "open_mpi" for row in rows], bool),
        name=np.array(
            [part.names.function.code(row["name"]) if row["name"] else NONE for row in rows], np.int32
        ),
        **{name: np.array([int(row[name], 16) for row in rows], np.uint64) for name in ("key", "job")},
        **{name: np.array([row[name] for row in rows], object) for name in ("local", "remote")},
    )
    return table, np.array([int(row["id"]) for row in rows], np.int64)


def calls(records: Records, lines: list[str], communicator: np.ndarray, clock: Clock, part: Part) -> Calls:
    """`communicator` has each record's row of that table."""
    names, kinds = nones(1 << 16), np.zeros(1 << 16, np.uint8)
    for number, (kind, name) in functions_in(lines).items():
        names[number], kinds[number] = part.names.function.code(name), CALL_KINDS.index(kind)
    is_open = records["end"].view(np.int64) < 0
    start = clock.ns(records["start"])
    end = np.where(is_open, NONE, clock.ns(records["start"] + records["end"]))
    time = np.where(is_open, NONE, end - start)
    runs = np.flatnonzero(records["repeats"])
    inside = 1 - records["outside"][runs] / np.maximum(records["end"][runs], 1)
    time[runs] = time[runs] * inside.clip(0, 1)
    return Calls(
        process=np.full(len(records), part.process, np.int32),
        call_id=records.serial + (part.first_op_id - 1),
        thread=records.thread,
        function=pick(names, records["function"].astype(np.int32)),
        kind=kinds[records["function"]],
        communicator=communicator,
        nbytes=np.maximum(records["nbytes"].view(np.int64), NONE),
        count=records["repeats"].astype(np.int64) + ((records["flags"] & CallFlag.RESUMED) == 0),
        start=start,
        end=end,
        time=time,
        **{name: records[name] for name in ("flags", "peer", "tag")},
        **site_and_region(records["site"], part),
    )


def request_steps(records: Records, clock: Clock, part: Part) -> RequestSteps:
    return RequestSteps(
        process=np.full(len(records), part.process, np.int32),
        thread=records.thread,
        start=clock.ns(records["start"]),
        nbytes=np.maximum(records["nbytes"].view(np.int64), NONE),
        kind=records["kind"].astype(np.uint8),
        **{name: records[name] for name in ("handle", "place", "peer", "tag")},
    )
