"""Calls of MPI and OpenSHMEM that never returned, in the program's own words."""

from collections.abc import Iterator
from typing import Any, NamedTuple, cast

import pandas as pd

from ucxlab.analysis.findings.cost import Price
from ucxlab.analysis.findings.facts import losing_events
from ucxlab.analysis.findings.finding import sentence, who
from ucxlab.analysis.sites import site_names
from ucxlab.trace.frames import TraceFrames
from ucxlab.units import format_time, plural

# In a program that still runs, something is merely under way until it is this old.
STUCK_NS = 10**9
_MOST_NAMED = 3
_TOGETHER = ("collective", "communicator")


class Stuck(NamedTuple):
    """One process in a call, or all that are in the same collective."""

    call: Any  # a row of `calls`
    processes: list[int]
    awaited: list[int]
    detail: str
    advice: str
    price: Price


def stuck_calls(trace: TraceFrames) -> Iterator[Stuck]:
    processes = trace.processes.set_index("process")
    if (processes["ended"] == "clean").all() or trace.calls.empty:
        return
    scene = _Scene(trace, processes)
    stuck = scene.current[scene.current["name"] != "MPI_Abort"]
    stuck = stuck[(stuck["ended"] != "running") | (stuck["age_ns"] >= STUCK_NS)]
    alone = ~stuck["kind"].isin([*_TOGETHER, "setup"])
    keys = [stuck["call_id"].where(alone, -1), "name", "communicator", "site"]
    for _, group in stuck.groupby(keys, observed=True, dropna=False, sort=False):
        call, members = next(group.itertuples()), group["process"].unique().tolist()
        awaited = scene.awaited(call)
        age = group["age_ns"].min()
        detail = (
            f"{scene.names(members)} {'has' if len(members) == 1 else 'have'} been {scene.doing(call)}"
            + (f" for {format_time(age)}" if age >= STUCK_NS else "")
            + scene.meanwhile([each for each in awaited if each not in members])
        )
        # The program may have worked between its polls.
        lost = int(group["time_ns"].fillna(group["age_ns"]).clip(0).sum())
        price = Price(lost or None, None if pd.isna(call.site) else cast(int, call.site))
        yield Stuck(call, members, awaited, sentence(f"{detail}."), scene.advice(call, awaited), price)


class _Scene:
    """Where each process was when it was last seen."""

    def __init__(self, trace: TraceFrames, processes: pd.DataFrame) -> None:
        self.trace, self.ended, self.calls = trace, processes["ended"], trace.calls
        # A line needs no function beside it.
        sites = trace.sites
        self.sites = site_names(sites.assign(function=sites["function"].where(sites["line"].isna())))
        self.lost = losing_events(trace)
        calls = self.calls
        # A call that blocks outside UCX shows no life, but a process that still runs is as old as any other.
        latest = max(processes["end_ns"].max(), calls["end_ns"].fillna(0).max())
        seen = processes["end_ns"].mask(self.ended == "running", latest)
        seen_ns = seen.reindex(calls["process"]).to_numpy()
        # The runs of polls that nothing else followed, and that went on to the end.
        since = calls["start_ns"].where(~calls["fruitless"]).groupby([calls["process"], calls["thread"]])
        spins = (
            calls["fruitless"]
            & (calls["count"] > 1)
            & (calls["start_ns"] > since.transform("max").fillna(-1))
            & (seen_ns - calls["end_ns"] < STUCK_NS)
            & ~calls["process"].isin(self.lost)
        )
        current = calls.assign(age_ns=calls["end_ns"].fillna(pd.Series(seen_ns)) - calls["start_ns"])
        current = current[calls["end_ns"].isna() | spins.fillna(False)]
        current = current.sort_values("age_ns", ascending=False).drop_duplicates(["process", "thread"])
        current = current.assign(ended=self.ended.reindex(current["process"]).to_numpy())
        self.current = current[current["ended"] != "clean"].sort_values("process")
        self.outstanding = trace.requests[trace.requests["end_ns"].isna()]

    def names(self, processes: list[int]) -> str:
        named = [who(self.trace, each) for each in processes[:_MOST_NAMED]]
        named += [f"{len(processes) - _MOST_NAMED:,} more"] * (len(processes) > _MOST_NAMED)
        return " and ".join(filter(None, [", ".join(named[:-1]), named[-1]]))

    def requests_of(self, call: Any) -> pd.DataFrame:
        """A wait names its requests only as it returns, so all that are outstanding are candidates."""
        outstanding = self.outstanding
        if call.kind in ("wait", "test"):
            own = outstanding["process"] == call.process
            blocking = outstanding["call_id"].isin(self.current["call_id"])
            return outstanding[own & ~blocking]
        return outstanding[outstanding["call_id"] == call.call_id].sort_values("kind", ascending=False)

    def doing(self, call: Any) -> str:
        text = f"{'polling with' if call.fruitless else 'in'} {call.name}"
        requests = self.requests_of(call)
        if call.kind in ("wait", "test") and len(requests):
            oldest = next(requests.itertuples())
            (posting,) = self.calls[self.calls["call_id"] == oldest.call_id].itertuples()
            more = f" and {plural(len(requests) - 1, 'other request')}" * (len(requests) > 1)
            what = f"{posting.name}{self.envelope(oldest)}{self.place(posting)}"
            return f"{text}{self.place(call)} (outstanding: {what.rstrip(',')}{more})"
        if call.kind == "sendrecv":
            halves = [self.envelope(each) for each in requests.itertuples()]
            text += " and".join(halves)
        elif call.kind in ("send", "receive", "probe", "iprobe", "one_sided", "synchronization"):
            text += self.envelope(call)
        return f"{text}{self.place(call)}".rstrip(",")

    def envelope(self, row: Any) -> str:
        """Such as ` from rank 0, tag 7,`. The rank is the process's, which its communicator may number otherwise."""
        receives = row.kind in ("receive", "probe", "iprobe")
        known = receives and pd.notna(row.communicator)
        if pd.notna(row.peer):
            peer = who(self.trace, row.peer)
        elif pd.notna(row.peer_rank):
            peer = f"rank {row.peer_rank} of its communicator"
        elif known:
            peer = "any rank"
        else:
            return ""
        tag = f", tag {row.tag}," if pd.notna(row.tag) else ", any tag," * known
        return f" {'from' if receives else 'to'} {peer}{tag}"

    def place(self, call: Any) -> str:
        return f" at {self.sites[call.site]}" if pd.notna(call.site) and call.site in self.sites else ""

    def awaited(self, call: Any) -> list[int]:
        if call.name == "MPI_Finalize":
            ranks = self.trace.communicators.query("name == 'MPI_COMM_WORLD'")
            world = ranks["communicator"][ranks["member"].isin([call.process])]
            members = ranks["member"][ranks["communicator"].isin(world)].dropna()
            return members[~members.isin(self.calls["process"][self.calls["name"] == call.name])].tolist()
        if call.kind in _TOGETHER or call.name == "MPI_Win_fence":
            return self.absent(call)
        return (
            pd.Series([*self.requests_of(call)["peer"], call.peer], dtype="Int32").dropna().unique().tolist()
        )

    def absent(self, call: Any) -> list[int]:
        """The members that have not made this call on its communicator as often."""
        if pd.isna(call.communicator):
            return []
        calls, ranks = self.calls, self.trace.communicators
        same = calls[(calls["name"] == call.name) & calls["communicator"].isin([call.communicator])]
        members = ranks["member"][ranks["communicator"] == call.communicator].dropna()
        made = same.groupby("process")["count"].sum()
        behind = made.reindex(members, fill_value=0) < made[call.process]
        return [each for each in behind.index[behind] if each not in self.lost]

    def meanwhile(self, others: list[int]) -> str:
        states = [f"{who(self.trace, each)} {self.state(each)}" for each in others[:_MOST_NAMED]]
        states += [f"{len(others) - _MOST_NAMED:,} more are awaited"] * (len(others) > _MOST_NAMED)
        return f", while {', and '.join(states)}" if states else ""

    def state(self, process: int) -> str:
        for call in self.current[self.current["process"] == process].itertuples():
            return f"is {self.doing(call)}"
        if self.ended[process] == "clean":
            return "has exited"
        own = self.calls[self.calls["process"] == process]
        if own.empty or process in self.lost or len(self.trace.losses):
            return "is not seen"
        last = next(own.tail(1).itertuples())
        return f"is outside MPI, since {last.name}{self.place(last)}"

    def advice(self, call: Any, awaited: list[int]) -> str:
        theirs = self.current[self.current["process"].isin(awaited[:_MOST_NAMED])]
        for abort in theirs[theirs["name"] == "MPI_Abort"].itertuples():
            return f"Find out why {who(self.trace, abort.process)} called MPI_Abort{self.place(abort)}."
        if call.kind in _TOGETHER or call.kind == "setup":
            return "Check that every rank of the communicator makes this call, and its collectives in the same order."
        if call.kind in ("one_sided", "synchronization"):
            return "Check that the target makes its matching call, and that no other rank holds the lock."
        if call.kind == "send" and (theirs["kind"] == "send").any():
            return "A blocking send may wait for its receive. Use MPI_Sendrecv, or post MPI_Irecv before sending."
        return f"Check that the peer makes the matching call, with this tag and communicator.{self.near_miss(call)}"

    def near_miss(self, call: Any) -> str:
        """A message from the awaited rank that no receive has taken."""
        if call.kind != "receive" or pd.isna(call.peer) or self.lost or len(self.trace.losses):
            return ""
        ops = self.trace.ops
        sent = ops[ops["op"].eq("tag_send") & ops["process"].eq(call.peer) & ops["peer"].eq(call.process)]
        sent = sent[sent["mpi_tag"].ne(call.tag) & ~sent["op_id"].isin(self.trace.messages["send_op"])]
        for op in sent.tail(1).itertuples():
            return f" It sent tag {op.mpi_tag}{self.place(op)}, which no receive has taken."
        return ""
