"""Where the time went in a large trace: what each span gives, added up."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import pandas as pd

from ucxlab.analysis import time_spent
from ucxlab.analysis.large.excerpts import Excerpts, index_of
from ucxlab.analysis.large.walk import Visit, walk
from ucxlab.analysis.profile import places as profile
from ucxlab.analysis.waits import path, split
from ucxlab.analysis.waits import places as wait_places
from ucxlab.analysis.waits.account import account
from ucxlab.analysis.waits.pop import RATIOS, is_whole
from ucxlab.analysis.waits.split import Span, working_span
from ucxlab.trace.frames import TraceFrames
from ucxlab.trace.index import memory

# Adding up a few rows takes pandas as long as adding up many, so those of several spans wait.
_MOST_PARTS, _MOST_ROWS = 32, 100_000


class Sum(NamedTuple):
    """`of(visit, *arguments)` gives a frame, whose `values` are added up by its other columns."""

    of: Callable[..., pd.DataFrame]
    values: tuple[str, ...]
    arguments: tuple[object, ...] = ()


def _known(trace: TraceFrames) -> dict[Sum, pd.DataFrame]:
    return {}


def add_up(
    trace: TraceFrames, sums: Iterable[Sum], also: Callable[[Visit], None] | None = None
) -> pd.DataFrame:
    """Gives the first. The others are made on the same walk, since they are about to be asked for."""
    known, sums = trace.remembered(_known), list(sums)
    if also or sums[0] not in known:
        parts: dict[Sum, list[pd.DataFrame]] = {each: [] for each in sums if each not in known}
        for visit in walk(trace, path=any(each.of is _path for each in parts)):
            for each, frames in parts.items():
                frames.insert(0, each.of(visit, *each.arguments))
                if len(frames) > _MOST_PARTS or sum(map(len, frames[:-1])) > _MOST_ROWS:
                    frames[:] = [_added(frames, each.values)]
            if also:
                also(visit)
        known |= {each: _added(frames, each.values) for each, frames in parts.items()}
    return known[sums[0]].copy(deep=False)


def _added(frames: list[pd.DataFrame], values: tuple[str, ...]) -> pd.DataFrame:
    rows = pd.concat(frames, ignore_index=True)
    keys = [name for name in rows.columns if name not in values]
    sums = rows.groupby(keys, observed=True, dropna=False).sum(min_count=1).reset_index()
    return sums[rows.columns].astype(rows.dtypes)


def _split(visit: Visit, by: str, span: Span | None) -> pd.DataFrame:
    return split.time_split(visit.trace, by, span)


def _places(visit: Visit) -> pd.DataFrame:
    return wait_places(visit.trace)


def _path(visit: Visit, span: Span | None) -> pd.DataFrame:
    return path.summed(visit.path, span)


def _stalled(visit: Visit, span: Span) -> pd.DataFrame:
    return pd.DataFrame({"all": [0], "ns": time_spent.stalled(visit.trace, span)})


def _profile(visit: Visit, part: str) -> pd.DataFrame:
    return getattr(visit.trace.remembered(profile.places), part)


def _seen(visit: Visit) -> pd.DataFrame:
    return split.seen_times(visit.trace)


def _of_split(by: str, span: Span | None) -> Sum:
    return Sum(_split, ("total_ns", "outside_ns", *split.STATE_COLUMNS), (by, span))


_PLACES = Sum(_places, ("wait_ns",))
_SEEN = Sum(_seen, ("seen_ns",))
_COSTS = Sum(_profile, ("calls", "nbytes", "time_ns", "setup_ns", *split.STATE_COLUMNS), ("costs",))
_ROUTES = Sum(_profile, ("count", "nbytes"), ("routes",))


def for_explaining(trace: TraceFrames) -> list[Sum]:
    span = outline(trace).span
    splits = [_of_split("process", span), _of_split("thread", span), _of_split("process", None)]
    return [_PLACES, *splits, Sum(_path, ("wait_ns",), (span,)), Sum(_stalled, ("ns",), (span,))]


def outline(trace: TraceFrames) -> time_spent.Outline:
    known = time_spent.outline(trace.remembered(Excerpts).outline())
    names = index_of(trace).dtypes["calls"]["name"].categories
    return known._replace(watched=known.watched or len(names) > 0, library=time_spent.library_of(names))


def split_time(trace: TraceFrames, by: str, span: Span | None) -> pd.DataFrame:
    table = add_up(trace, [_of_split(by, span), _of_split("process", span)])
    if by == "thread":
        # A thread is in no excerpt of a span in which it called nothing.
        total = table["process"].map(split_time(trace, "process", span).set_index("process")["total_ns"])
        table = table.assign(total_ns=total, outside_ns=total - table[split.STATE_COLUMNS].sum(axis=1))
    return table


def seen_times(trace: TraceFrames) -> pd.DataFrame:
    return add_up(trace, [_SEEN])


def profile_places(trace: TraceFrames) -> profile.Places:
    return profile.Places(
        add_up(trace, [_COSTS, _ROUTES, _SEEN, _of_split("process", None)]), add_up(trace, [_ROUTES])
    )


def place_sums(trace: TraceFrames) -> pd.DataFrame:
    sums = add_up(trace, for_explaining(trace))
    return sums.sort_values("wait_ns", ascending=False, kind="stable", ignore_index=True)


def path_sums(trace: TraceFrames, span: Span | None) -> pd.DataFrame:
    return add_up(trace, [Sum(_path, ("wait_ns",), (span,))])


def stalled(trace: TraceFrames, span: Span) -> int:
    return int(add_up(trace, [Sum(_stalled, ("ns",), (span,))])["ns"].sum())


def efficiencies(trace: TraceFrames) -> pd.DataFrame:
    """Without the two that need a replay of the whole run."""
    facts = account(trace.remembered(Excerpts).outline()).facts
    span, ratios = working_span(facts), {}
    # The thread that communicates most stands for its process.
    useful = split_time(trace, "thread", span).groupby("process")["outside_ns"].min()
    if is_whole(facts) and useful.any():
        mean, most = useful.mean(), useful.max()
        ratios = {
            "load_balance": mean / most,
            "communication": most / span.length,
            "parallel": mean / span.length,
        }
    times = {"run_ns": [span.end - span.start], "ideal_ns": pd.array([None], dtype="Int64")}
    return pd.DataFrame(times | {name: pd.array([ratios.get(name)], dtype="Float64") for name in RATIOS})


def all_waits(trace: TraceFrames) -> pd.DataFrame:
    parts = _collected(trace, "`waits`", (account(visit.trace).waits for visit in walk(trace)))
    return parts.sort_values(["process", "thread"], kind="stable", ignore_index=True)


def steps(trace: TraceFrames) -> pd.DataFrame:
    return _collected(trace, "critical path", (visit.path for visit in walk(trace, path=True)))


def _collected(trace: TraceFrames, what: str, backwards: Iterable[pd.DataFrame]) -> pd.DataFrame:
    parts, nbytes, count = [], 0, len(trace.remembered(Excerpts).spans)
    for part in backwards:
        parts.append(part)
        nbytes += int(part.memory_usage().sum())
        memory.check(
            f"The whole {what}",
            (3 * count - len(parts)) * nbytes // len(parts),
            "profile(), time_split() and critical_sites() give sums of it, and start_ns= and end_ns= load a part.",
        )
    return pd.concat(parts[::-1], ignore_index=True)
