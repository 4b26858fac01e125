"""The one account of how much of a run a trace saw. It reads only the frames, so every export keeps it."""

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from ucxlab.analysis.waits.arrays import among, codes_of, sums_of_alike
from ucxlab.trace.frames import TraceFrames
from ucxlab.trace.record import options
from ucxlab.units import format_size, plural

_MOST_NAMED = 8
_MOST_OF_A_KIND = 4
_NO_LOCAL = re.compile(r"_NO_?LOCAL$")
_Environments = dict[int, dict[str, str]]
_IN_SPANS = (
    "This trace is large, so findings are looked for in one span of time after another. What passes a rule's "
    "threshold only over the whole run is missed."
)
_YES = {"1", "y", "yes", "on", "true"}


class BlindSpot(NamedTuple):
    kind: str
    detail: str


@dataclass(frozen=True)
class Coverage:
    """How much of a run was seen. As text, it is the account that every command and page gives.

    Attributes:
        processes: Processes in the trace.
        ranks_present: Ranks that have a process in the trace.
        ranks_launched: Ranks that the launcher started; None where no launcher said.
        sends: Tag and active-message sends that did not fail; None where they were not recorded or read.
        paired: Those of them that are in `messages`.
        dropped: Events that were lost.
        blind_spots: Each thing that the trace cannot vouch for.
        in_spans: Whether the trace is too large to be analysed all at once.
    """

    processes: int
    ranks_present: int
    ranks_launched: int | None
    sends: int | None
    paired: int | None
    dropped: int
    blind_spots: tuple[BlindSpot, ...]
    in_spans: bool = False

    @property
    def whole(self) -> bool:
        """Whether all of the run was seen. Only then does the lack of a finding mean that all is well."""
        return not self.blind_spots

    @property
    def headline(self) -> str:
        if self.ranks_launched is None:
            facts = [plural(self.processes, "process")]
        else:
            facts = [f"{self.ranks_present:,} of {self.ranks_launched:,} ranks"]
        if self.sends and self.paired is not None:
            # Rounded down, so that only all of them is 100%.
            share = self.paired * 1000 // self.sends / 10
            facts.append(f"{self.paired:,} of {self.sends:,} sends paired ({share:g}%)")
        if self.dropped:
            facts.append(f"{self.dropped:,} events lost")
        return f"Coverage{'' if self.whole else ' is partial'}: {', '.join(facts)}."

    @property
    def details(self) -> list[str]:
        """The blind spots, with only the first few of each kind."""
        lines = []
        for _, spots in itertools.groupby(self.blind_spots, key=lambda spot: spot.kind):
            all_of_kind = [spot.detail for spot in spots]
            lines += all_of_kind[:_MOST_OF_A_KIND]
            if len(all_of_kind) > _MOST_OF_A_KIND:
                lines[-1] += f" ({len(all_of_kind) - _MOST_OF_A_KIND:,} more like this.)"
        return lines + [_IN_SPANS] * self.in_spans

    @property
    def without_findings(self) -> str:
        """What to say when no rule found anything."""
        return "No findings." if self.whole else "Nothing was found, but not everything was seen."

    def __str__(self) -> str:
        return "\n".join([self.headline, *(f"- {line}" for line in self.details)])

    __repr__ = __str__


def coverage(trace: TraceFrames, *, events: bool = True) -> Coverage:
    """Without `events`, only what the files say of themselves is read, and no send is counted."""
    processes, environments = trace.processes, _environments(trace.settings)
    present, launched, missing = _ranks(processes, environments)
    spots = [
        *_missing(missing, trace.losses),
        *_losses(trace),
        *_conditions(processes),
        *_of_totals(trace.totals),
    ]
    sends = paired = None
    if events and (processes["level"] == "events").any():
        sends, unpaired = _sends(trace)
        paired = sends - sum(unpaired.values())
        spots += [*_unpaired(unpaired), *_unwatched(trace), *_failed_connections(trace)]
        # What is absent tells something only where no event was lost.
        if not any(spot.kind in ("part", "dropped", "damaged", "level") for spot in spots):
            spots += [*_unseen_calls(trace), *_went_round(trace, environments)]
    elif events and not len(trace.counts):
        spots += _went_round(trace, environments)
    elif not events and (processes["level"] == "events").any():
        spots.append(BlindSpot("unread", "Sends are not paired in this view. `ucxlab show` pairs them."))
    dropped = int(processes["dropped"].sum())
    return Coverage(
        len(processes), present, launched, sends, paired, dropped, tuple(spots), events and trace.large
    )


def _environments(settings: pd.DataFrame) -> _Environments:
    environments: _Environments = defaultdict(dict)
    given = settings[settings["source"] == "environment"].dropna()
    for process, name, value in given[["process", "name", "value"]].itertuples(index=False):
        environments[process][name] = value
    return environments


def _ranks(processes: pd.DataFrame, environments: _Environments) -> tuple[int, int | None, list[range]]:
    """Present, launched, and the stretches that are missing. A script may have run jobs of plural sizes."""
    by_size: dict[int | None, set[int]] = defaultdict(set)
    for process, rank in processes[["process", "rank"]].dropna().itertuples(index=False):
        by_size[options.size_in(environments[process])].add(int(rank))
    missing = [
        range(before + 1, after)
        for size, ranks in by_size.items()
        for before, after in itertools.pairwise([-1, *sorted(ranks), size or max(ranks) + 1])
        if after > before + 1
    ]
    sizes = [size for size in by_size if size]
    launched = sum(sizes) if sizes and None not in by_size else None
    return sum(map(len, by_size.values())), launched, missing


def _stretches(numbers: Iterable[int]) -> list[range]:
    runs = itertools.groupby(enumerate(sorted(numbers)), key=lambda pair: pair[1] - pair[0])
    return [range(run[0][1], run[-1][1] + 1) for run in (list(pairs) for _, pairs in runs)]


def _named(one: str, many: str, stretches: list[range]) -> str:
    """Such as `Ranks 1, 4-7`."""
    listed = [f"{each[0]}-{each[-1]}" if len(each) > 1 else str(each[0]) for each in stretches[:_MOST_NAMED]]
    more = sum(map(len, stretches[_MOST_NAMED:]))
    noun = one if sum(map(len, stretches)) == 1 else many
    return f"{noun} {', '.join(listed)}" + (f" and {more:,} more" if more else "")


def _who(processes: pd.Series) -> str:
    return _named("Process", "Processes", _stretches(processes.unique().tolist()))


def _missing(missing: list[range], losses: pd.DataFrame) -> Iterator[BlindSpot]:
    if missing:
        why = "its file is gone or unreadable, it was not recorded, or it used neither UCX nor MPI"
        if (losses["kind"] == "part").any():
            why = f"it was left out, {why}"
        yield BlindSpot("missing", f"{_named('Rank', 'Ranks', missing)}: missing from the trace ({why}).")


def _losses(trace: TraceFrames) -> Iterator[BlindSpot]:
    losses, processes = trace.losses, trace.processes
    for kind, detail in losses[["kind", "detail"]].itertuples(index=False):
        yield BlindSpot(kind, detail)
    # A dataset from before `losses` has only the number.
    explained = processes["process"].isin(losses["process"][losses["kind"] == "dropped"])
    if len(rest := processes[(processes["dropped"] > 0) & ~explained]):
        lost = plural(int(rest["dropped"].sum()), "event")
        yield BlindSpot("dropped", f"{_who(rest['process'])}: {lost} went unrecorded. A hang would not show.")


def _conditions(processes: pd.DataFrame) -> Iterator[BlindSpot]:
    if processes.empty:
        yield BlindSpot("idle", "No process used UCX or MPI while this trace was recorded.")
    for what, group in processes[processes["unobserved"].fillna("") != ""].groupby("unobserved"):
        yield BlindSpot("unobserved", f"{_who(group['process'])}: not observed: {what}.")
    for kind, column, value, meaning in (
        ("level", "level", "counts", "only counts were kept. Record with --level events for the rest"),
        (
            "level",
            "level",
            "profile",
            "only totals were kept. Record with --level events for single messages",
        ),
        ("unclean", "ended", "unclean", "killed or crashed, or left by _exit or exec"),
        ("running", "ended", "running", "still running"),
    ):
        if len(found := processes["process"][processes[column] == value]):
            yield BlindSpot(kind, f"{_who(found)}: {meaning}.")


def _of_totals(totals: pd.DataFrame) -> Iterator[BlindSpot]:
    ops = totals["op"].notna()
    sent = totals["op"].isin(["tag_send", "am_send", "stream_send", "put"])
    for kind, chosen, what in (
        ("overflow", totals["overflow"], "had no room for their site and region, and are counted without"),
        ("unfinished", totals["status"] == "pending", "had not finished"),
        ("unobserved", ops & totals["status"].isna(), "could not be watched to their end"),
        ("unobserved", sent & totals["nbytes"].isna(), "sent a generic datatype whose size was not seen"),
    ):
        if len(found := totals[chosen]):
            count = f"{found['count'].sum():,} of the calls and operations"
            yield BlindSpot(kind, f"{_who(found['process'])}: {count} {what}.")


def _sends(trace: TraceFrames) -> tuple[int, Counter[str]]:
    """Those that did not fail, and how many of them are unpaired for each reason."""
    total, cases = 0, Counter[str]()
    batches = trace.batches("ops", ["op_id", "op", "status", "peer"]), trace.batches("messages", ["send_op"])
    for ops, messages in zip(*batches, strict=True):
        went = among(ops["status"], "ok", "pending") | ops["status"].isna().to_numpy()
        rows = np.flatnonzero(among(ops["op"], "tag_send", "am_send") & went)
        total += len(rows)
        if np.array_equal(ops["op_id"].to_numpy()[rows], messages["send_op"]):
            continue
        sends = ops.take(rows)
        sends = sends[~sends["op_id"].isin(messages["send_op"])]
        unfinished = sends["status"] == "pending"
        unknown = ~unfinished & sends["peer"].isna()
        cases["never finished"] += int(unfinished.sum())
        cases["went to a peer that the trace does not hold or cannot name"] += int(unknown.sum())
        cases["had no receive in the trace, or none that was certain"] += int((~unfinished & ~unknown).sum())
    return total, cases


def _unpaired(cases: Counter[str]) -> Iterator[BlindSpot]:
    if cases.total():
        reasons = "; ".join(f"{count:,} {case}" for case, count in cases.items() if count)
        yield BlindSpot(
            "unpaired", f"Not in `messages`: {plural(cases.total(), 'send')}, of which {reasons}."
        )


def _unwatched(trace: TraceFrames) -> Iterator[BlindSpot]:
    for noun, frame in (("operation", "ops"), ("transfer", "transfers")):
        if count := sum(int(rows["status"].isna().sum()) for rows in trace.batches(frame, ["status"])):
            yield BlindSpot("unobserved", f"The completion of {plural(count, noun)} could not be watched.")


def _distinct(trace: TraceFrames, frame: str, *columns: str) -> pd.DataFrame:
    def firsts(rows: pd.DataFrame) -> pd.DataFrame:
        codes = [codes_of(rows[name]) for name in columns]
        return rows.take(sums_of_alike(codes, np.zeros(len(rows), np.int64))[0])

    return pd.concat(map(firsts, trace.batches(frame, columns))).drop_duplicates()


def _failed_connections(trace: TraceFrames) -> Iterator[BlindSpot]:
    failed = pd.concat(
        control[(control["call"] == "ep_create") & ~control["status"].isin(["ok", "pending"])]
        for control in trace.batches("control", ["process", "call", "status"])
    )
    for status, group in failed.groupby("status", observed=True):
        yield BlindSpot(
            "failed",
            f"{_who(group['process'])}: {plural(len(group), 'call')} of ucp_ep_create failed ({status}). "
            "What was meant for those peers did not go through UCX.",
        )


def _unseen_calls(trace: TraceFrames) -> Iterator[BlindSpot]:
    transfers = _distinct(trace, "transfers", "process", "kind")
    senders = transfers["process"][transfers["kind"].isin(["eager", "rts"])].drop_duplicates()
    if len(silent := senders[~senders.isin(_distinct(trace, "ops", "process")["process"])]):
        yield BlindSpot(
            "unobserved",
            f"{_who(silent)}: sent packets, but no UCP call was seen. A program that finds UCP's functions "
            "by dlsym passes the probe by.",
        )


def _went_round(trace: TraceFrames, environments: _Environments) -> Iterator[BlindSpot]:
    processes = trace.processes
    if _mpich_kept_local(trace, environments):
        yield BlindSpot(
            "bypassed",
            "Nothing passed through UCX between ranks on one host: MPICH and its derivatives use shared memory "
            "of their own there. Set MPIR_CVAR_NOLOCAL=1 to send that traffic through UCX.",
        )
    elif (
        len(processes)
        and not len(trace.counts)
        and not (_distinct(trace, "ops", "op")["op"] != "flush").any()
    ):
        control = trace.control
        if any("OMPI_COMM_WORLD_RANK" in each for each in environments.values()) and control.empty:
            hint = " Open MPI may have chosen another library: run it with `--mca pml ucx`."
        elif len(mapped := control[control["call"] == "mem_map"]):
            hint = (
                f" The program only mapped memory ({plural(len(mapped), 'call')}, "
                f"{format_size(mapped['nbytes'].sum())}); loads and stores on mapped memory cannot be seen."
            )
        else:
            hint = ""
        if trace.count("calls"):
            hint += " MPI's own calls are in `calls`."
        yield BlindSpot("idle", f"No data moved through UCX while it was recorded.{hint}")


def _mpich_kept_local(trace: TraceFrames, environments: _Environments) -> bool:
    def keeps_local(environment: dict[str, str]) -> bool:
        told = any(_NO_LOCAL.search(name) and value.lower() in _YES for name, value in environment.items())
        return "PMI_RANK" in environment and "OMPI_COMM_WORLD_RANK" not in environment and not told

    processes = trace.processes
    ranks = processes[processes["process"].map(lambda each: keeps_local(environments[each])).astype(bool)]
    if not (ranks.groupby("host", observed=True)["rank"].nunique() > 1).any():
        return False
    routes = _distinct(trace, "transfers", "process", "peer", "kind")
    routes = routes[["process", "peer"]][routes["kind"] != "wireup"].dropna()
    hosts = processes.set_index("process")["host"]
    return not any(a != b and hosts[a] == hosts.get(b) for a, b in routes.itertuples(index=False))
