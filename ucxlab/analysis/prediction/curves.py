"""From a sweep's curves to what each message of a trace would cost."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ucxlab.analysis.prediction.timeline import Timeline
from ucxlab.analysis.waits.arrays import among, flagged
from ucxlab.analysis.waits.collectives import named
from ucxlab.analysis.waits.facts import Facts
from ucxlab.errors import Error
from ucxlab.trace.format.table import Table, pick
from ucxlab.units import format_size, plural

PULLS = frozenset({"get", "rkey_ptr"})
_FLAT_BYTES = 64  # up to here, size makes no difference on any transport
_HEADER_BYTES = 24
_WIDEST_STEP = 8


@dataclass(frozen=True)
class Curves:
    """One transport under one set of settings.

    Attributes:
        points: `workload`, `nbytes`, `time_ns`, `protocol`, `carried_by` and `unstable`, in order of size.
        fragment: The bytes in one eager packet.
        eager_below: The size from which a send that asks for fast completion goes by rendezvous.
    """

    label: str
    points: pd.DataFrame
    ucx_version: str | None
    memory: str
    fragment: int
    eager_below: float


@dataclass(frozen=True)
class Costs(Table):
    """By message."""

    latency: np.ndarray  # from the send's start to the receive's end, with both sides waiting
    sender: np.ndarray  # for which it occupies that thread
    receiver: np.ndarray
    packet: np.ndarray  # the latency of a packet without payload
    posting: np.ndarray  # for which that occupies its sender
    rendezvous: np.ndarray
    pulled: np.ndarray  # whether the receiver fetches the data without the sender's help
    synchronous: np.ndarray


class _Curve:
    def __init__(self, points: pd.DataFrame) -> None:
        self.sizes, self.times = points["nbytes"].to_numpy(float), points["time_ns"].to_numpy(float)
        self.unstable = points["unstable"].to_numpy(bool)
        parts = [set(name.split("/")) for name in points["protocol"].astype("string").fillna("")]
        self.named = np.array([each != {""} for each in parts], bool)
        self.rendezvous = np.array(["rndv" in each for each in parts], bool)
        self.copied = np.array([{"egr", "bcopy"} <= each for each in parts], bool)
        # On tcp a get is a request that the sender must answer.
        self.pulled = np.array([bool(each & PULLS) for each in parts], bool)
        self.pulled &= (points["carried_by"] != "tcp").to_numpy(bool)

    def covers(self, nbytes: np.ndarray) -> np.ndarray:
        return (np.maximum(nbytes, _FLAT_BYTES) >= self.sizes.min(initial=np.inf)) & (
            nbytes <= max(self.sizes.max(initial=0), _FLAT_BYTES)
        )

    def around(self, nbytes: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The points below and above each size, and the nearer."""
        below = np.maximum(np.searchsorted(self.sizes, nbytes, "right") - 1, 0)
        above = np.minimum(np.searchsorted(self.sizes, nbytes), len(self.sizes) - 1)
        return below, above, np.where(nbytes**2 > self.sizes[below] * self.sizes[above], above, below)

    def at(self, nbytes: np.ndarray) -> np.ndarray:
        """Linear between two points. Where the protocol changes between them, the nearer's line goes on."""
        below, above, near = self.around(nbytes)
        fixed = np.minimum(self.times[near], self.times[0] * np.where(self.rendezvous[near], 3, 1))
        extended = fixed + (self.times[near] - fixed) * nbytes / np.maximum(self.sizes[near], 1)
        same = self.rendezvous[below] == self.rendezvous[above]
        return np.where(same, np.interp(nbytes, self.sizes, self.times), extended)


class _Family:
    """The curves of tag or of active messages."""

    def __init__(self, points: pd.DataFrame, op: str) -> None:
        self.latency, self.stream, self.duplex = (
            _Curve(points[points["workload"] == f"{op}_{pattern}"])
            for pattern in ("latency", "bandwidth", "bibandwidth")
        )

    def times(self, nbytes: np.ndarray) -> np.ndarray:
        """Rows: the latency, and the time of the sender and of the receiver."""
        latency = sender = self.latency.at(nbytes)
        if len(self.stream.sizes):
            sender = np.where(
                self.stream.covers(nbytes), np.minimum(self.stream.at(nbytes), latency), latency
            )
        receiver = latency - sender
        if len(self.duplex.sizes):
            # In the time of two messages, each side has sent one and received one.
            receiver = np.where(self.duplex.covers(nbytes), 2 * self.duplex.at(nbytes) - sender, receiver)
        return np.array([latency, sender, np.clip(receiver, 0, sender)])


def costs(line: Timeline, curves: Curves) -> tuple[Costs, list[str], list[str]]:
    """Also what they assume, and what makes them doubtful."""
    facts, count = line.facts, len(line.send)
    nbytes = facts.of("messages", "nbytes")[line.message].astype(float)
    if (nbytes < 0).any():
        raise Error(
            f"The trace lacks the size of {plural(int((nbytes < 0).sum()), 'message')}, so no curve applies. "
            "An ideal network, or added latency, needs no sizes."
        )
    protocol, call = facts.ops["protocol"], facts.call_rows(facts.of("ops", "call_id")[line.send])
    synchronous = flagged(protocol, ("sync" in name for name in protocol.cat.categories))[line.send]
    synchronous |= pick(named(facts, "MPI_(S|Is)send(_c)?"), call, False)
    open_mpi = _is_open_mpi(facts)
    blocking = ~pick(among(facts.calls["kind"], "isend", "start", "icollective"), call, True)
    quick = open_mpi & blocking & line.eager & (nbytes < curves.eager_below)

    times, flags = np.zeros((5, count)), np.zeros((2, count), bool)
    tally: dict[str, int] = dict.fromkeys(_WORDS, 0)
    for op in ("tag", "am"):
        rows = np.flatnonzero(among(facts.ops["op"], f"{op}_send")[line.send])
        if not len(rows):
            continue
        family, sizes = _Family(curves.points, op), nbytes[rows]
        curve = family.latency
        _require(curve, sizes, f"{op}_latency", curves.label)
        below, above, near = curve.around(sizes)
        times[:3, rows] = family.times(sizes)
        times[3:, rows] = family.times(curve.sizes[:1])[:2]
        rendezvous = np.where(curve.named[near], curve.rendezvous[near], ~line.eager[rows])

        pieces = np.ceil(np.maximum(sizes, 1) / (curves.fragment - _HEADER_BYTES))
        differs = quick[rows] & curve.named[near] & (rendezvous | (pieces > 1) & ~curve.copied[near])
        eager = curves.points[(curves.points["protocol"].astype("string").str.contains("egr")).fillna(False)]
        packets = _Family(eager, op)
        built = differs & (packets.latency.sizes.min(initial=np.inf) <= curves.fragment)
        if built.any():
            latency, sender, receiver = packets.times(sizes[built] / pieces[built])
            more = pieces[built] - 1
            times[:3, rows[built]] = latency + more * sender, (more + 1) * sender, (more + 1) * receiver
        flags[:, rows] = rendezvous & ~built, curve.pulled[near]

        wide = curve.sizes[above] > _WIDEST_STEP * np.maximum(curve.sizes[below], _FLAT_BYTES)
        streamed = np.zeros(len(rows), bool)
        if len(family.stream.sizes):
            streamed = family.stream.rendezvous[family.stream.around(sizes)[2]] & ~rendezvous
        for name, chosen in {
            "built": built,
            "no stream": ~family.stream.covers(sizes) | (not len(family.stream.sizes)),
            "unnamed": ~curve.named[near],
            "unbuilt": differs & ~built,
            "wide": wide & (curve.rendezvous[below] != curve.rendezvous[above]) & ~built,
            "unstable": curve.unstable[near] & ~built,
            "streamed": streamed & open_mpi & ~blocking[rows],
        }.items():
            tally[name] += int(chosen.sum())
    result = Costs(*[*np.rint(times).astype(np.int64), *flags, synchronous])
    return result, _worded(tally, _ASSUMED), _worded(tally, _DOUBTED)


_ASSUMED: Mapping[str, str] = {
    "built": "Open MPI keeps blocking sends eager where the sweep does not, so these cost the sum of their fragments",
    "no stream": "With no bandwidth curve, a sender is taken to be busy for the whole latency",
    "unnamed": "The sweep was not traced, so the protocol is taken to stay as it is in the trace",
    "unstable": "The sweep's repeats disagree by more than 20% at the nearest size",
    "streamed": "Open MPI 5, unlike 4, would post these as the bandwidth workload does, by a slower rendezvous",
}
_DOUBTED: Mapping[str, str] = {
    "unbuilt": "Open MPI would send in eager fragments, and the sweep has no size that small. Sweep from 8 bytes up",
    "wide": "The protocol changes somewhere between two distant sizes of the sweep. Sweep more sizes",
}
_WORDS = {**_ASSUMED, **_DOUBTED}


def _worded(tally: dict[str, int], words: Mapping[str, str]) -> list[str]:
    return [f"{text} ({plural(tally[name], 'message')})." for name, text in words.items() if tally[name]]


def _require(curve: _Curve, nbytes: np.ndarray, workload: str, label: str) -> None:
    wanted = f"{format_size(nbytes.min())} to {format_size(nbytes.max())}"
    if not len(curve.sizes):
        raise Error(
            f"The sweep has no good point of {workload} for {label}. Sweep it, at sizes from {wanted}."
        )
    if not curve.covers(nbytes).all():
        raise Error(
            f"The trace has messages of {wanted}, and the sweep's {workload} for {label} covers only "
            f"{format_size(curve.sizes[0])} to {format_size(curve.sizes[-1])}. Sweep the missing sizes too."
        )


def _is_open_mpi(facts: Facts) -> bool:
    """By its tags, which hold the program's above 20 bits of rank and 20 of communicator."""
    rows = np.flatnonzero(among(facts.ops["op"], "tag_send") & (facts.of("ops", "call_id") >= 0))
    tag = facts.ops["tag"].to_numpy(np.uint64, na_value=0)[rows]
    own = facts.of("ops", "mpi_tag")[rows]
    fits = ((tag >> np.uint64(40)).astype(np.int64) == own) | (own < 0)
    return bool(len(rows) and (fits & ((tag >> np.uint64(20)) & np.uint64(0xFFFFF) < facts.count)).all())
