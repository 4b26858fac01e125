"""One number for each communicator, and the process behind each of its ranks."""

from collections import Counter, defaultdict
from dataclasses import dataclass

import numpy as np

from ucxlab.trace.format.events import Communicators, Processes
from ucxlab.trace.format.table import NONE, Table, nones, pick


@dataclass(frozen=True)
class Members(Table):
    communicator: np.ndarray
    group: np.ndarray
    rank: np.ndarray
    member: np.ndarray
    name: np.ndarray


@dataclass(frozen=True)
class Numbering:
    members: Members
    # By row of the events' communicators.
    number: np.ndarray
    first_peer: np.ndarray  # the row of `members` that a peer of rank 0 means
    peer_count: np.ndarray

    def process_of(self, communicator: np.ndarray, rank: np.ndarray) -> np.ndarray:
        valid = (rank >= 0) & (rank < pick(self.peer_count, communicator))
        return pick(self.members.member, np.where(valid, pick(self.first_peer, communicator) + rank, NONE))


def number_communicators(seen: Communicators, processes: Processes) -> Numbering:
    world_of, ranks_of = _worlds(seen, processes)
    # Communicators that were made before the probe was loaded are known by their members alone.
    alike = Counter(zip(seen.process.tolist(), seen.job.tolist(), seen.key.tolist(), strict=True))
    numbers: dict[object, int] = {}
    places: dict[tuple[int, str], tuple[int, int]] = {}
    pieces = [np.zeros((5, 0), np.int32)]
    number, first_peer, peer_count = (nones(len(seen)) for _ in range(3))
    total = 0
    for row, (process, job, key) in enumerate(
        zip(seen.process.tolist(), seen.job.tolist(), seen.key.tolist(), strict=True)
    ):
        world = world_of[process, job]
        local, remote = seen.local[row], seen.remote[row]
        identity = (world, key, *sorted([local, remote])) if alike[process, job, key] == 1 else row
        number[row] = each = numbers.setdefault(identity, len(numbers))
        if (each, local) not in places:
            for group, runs in enumerate(filter(None, [local, remote])):
                members = np.array([ranks_of[world].get(rank, NONE) for rank in _expand(runs)], np.int32)
                columns = (each, group, np.arange(len(members)), members, seen.name[row])
                pieces.append(np.array(np.broadcast_arrays(*columns), np.int32))
                places[each, runs] = total, len(members)
                total += len(members)
        first_peer[row], peer_count[row] = places.get((each, remote or local), (0, 0))
    return Numbering(Members(*np.concatenate(pieces, axis=1)), number, first_peer, peer_count)


def _worlds(
    seen: Communicators, processes: Processes
) -> tuple[dict[tuple[int, int], int], list[dict[int, int]]]:
    """The world of each process and job, and each world's process by rank.

    Hydra does not name its jobs. Those that ran in turn are told apart: a rank that comes again begins the next.
    """
    jobs: dict[int, dict[int, int]] = defaultdict(dict)
    for process, job, rank in zip(
        seen.process.tolist(), seen.job.tolist(), seen.world_rank.tolist(), strict=True
    ):
        jobs[job][process] = rank
    world_of: dict[tuple[int, int], int] = {}
    worlds: list[dict[int, int]] = []
    for job, ranks in jobs.items():
        worlds.append({})
        for process in sorted(ranks, key=lambda each: int(processes.start[each])):
            if ranks[process] in worlds[-1]:
                worlds.append({})
            worlds[-1][ranks[process]] = process
            world_of[process, job] = len(worlds) - 1
    return world_of, worlds


def _expand(runs: str) -> list[int]:
    triples = (map(int, run.split(":")) for run in runs.split())
    return [first + stride * step for first, stride, count in triples for step in range(count)]
