"""Messages that UCX moved in a costly way."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from ucxlab.analysis.findings.cost import MOVING, is_noticeable, price
from ucxlab.analysis.findings.facts import both_ends, left_at, members, mpi_processes, of_ops
from ucxlab.analysis.findings.finding import Finding
from ucxlab.analysis.findings.settings import allowing_cma, unsetting
from ucxlab.analysis.intervals import Intervals, times
from ucxlab.analysis.waits import waits
from ucxlab.analysis.waits.account import account
from ucxlab.trace.frames import TraceFrames
from ucxlab.units import format_size, format_time, plural

_VERY_MANY = 1000
_MANY, _TINY_FRAGMENT = 100, 2048
_CHOOSERS = "RNDV_THRESH|RNDV_SCHEME|ZCOPY_THRESH|BCOPY_THRESH"
_FEWEST_SAMPLES, _SLOWER = 20, 2
# Sizes that are further apart differ in what the caches hold, whatever their protocol.
_NEAR = 8
_CLASSES_PER_DOUBLING = 4


def many_fragments(trace: TraceFrames) -> Iterator[Finding]:
    messages = trace.messages
    if not (many := messages["fragments"] >= _MANY).any():
        return
    messages = messages[many]
    tiny = (messages["nbytes"] < _TINY_FRAGMENT * messages["fragments"].astype(int)).fillna(False)
    messages = messages[(tiny | (messages["fragments"] >= _VERY_MANY)) & ~_is_packed(trace, messages)]
    for (protocol, transport), group in messages.groupby(["protocol", "transport"], observed=True):
        cost = price(trace, both_ends(group), states=MOVING)
        if not is_noticeable(trace, members(group), cost.cost_ns):
            continue
        piece = group["nbytes"].sum() / group["fragments"].sum()
        causes = r"\w*SEG_SIZE" if piece < _TINY_FRAGMENT else _CHOOSERS
        remedies = unsetting(trace, members(group), causes)
        if transport in ("posix", "sysv"):
            remedies += [
                f"Allow cma, which copies once and needs no work of the sender: {change}."
                for change in allowing_cma(trace, members(group))
            ]
        elif transport == "tcp" and not remedies:
            remedies = [
                "Give tcp larger segments in every process: UCX_TCP_TX_SEG_SIZE=256k UCX_TCP_RX_SEG_SIZE=256k."
            ]
        unknown = ["Receive into one contiguous buffer, so that UCX can move the message directly."]
        yield Finding(
            f"{plural(len(group), 'message')} of up to {format_size(group['nbytes'].max())} went by {protocol} "
            f"over {transport} in up to {group['fragments'].max():,} fragments each, of about "
            f"{format_size(round(piece))}. Both ends must call progress until the last one.",
            " Or: ".join(remedies or unknown),
            both_ends(group),
            *cost,
        )


def packed_datatype(trace: TraceFrames) -> Iterator[Finding]:
    if not trace.ops["packed"].any():
        return
    messages = trace.messages
    messages = messages[_is_packed(trace, messages) & (messages["fragments"] > 1)]
    sites = of_ops(trace, messages["send_op"], "site").array
    for _, group in messages.assign(site=sites).groupby("site", dropna=False):
        cost = price(trace, both_ends(group), states=MOVING)
        if not is_noticeable(trace, members(group), cost.cost_ns):
            continue
        kind = "derived" if members(group) <= mpi_processes(trace) else "generic"
        yield Finding(
            f"{plural(len(group), 'message')} ({format_size(group['nbytes'].sum())}) had a {kind} datatype that is "
            f"not contiguous. UCX had them packed piece by piece, in {group['fragments'].sum():,} fragments, and "
            "could use no zero-copy protocol.",
            "Keep the data contiguous. Failing that, pack it with a loop of your own, which gains most where its "
            "blocks are a few bytes each.",
            both_ends(group),
            cost.cost_ns,
            None if pd.isna(site := group["site"].iloc[0]) else int(site),
        )


def _is_packed(trace: TraceFrames, messages: pd.DataFrame) -> np.ndarray:
    return of_ops(trace, messages["send_op"], "packed").to_numpy(bool, na_value=False)


def protocol_switch(trace: TraceFrames) -> Iterator[Finding]:
    messages = trace.messages
    if len(messages) < 2 * _FEWEST_SAMPLES or not any(
        _varies(messages[name]) for name in ("protocol", "transport")
    ):
        return
    for _, timed in _timed_alone(trace).groupby(["distance", "memory"], observed=True):
        groups = timed.groupby(["protocol", "transport", "size_class"], observed=True)
        classes = groups.agg(count=("ns", "size"), nbytes=("nbytes", "median"), ns=("ns", "median"))
        classes = classes.assign(low_ns=groups["ns"].quantile(0.25), number=np.arange(len(classes)))
        slow = pd.DataFrame(_slow_classes(classes[classes["count"] >= _FEWEST_SAMPLES].reset_index()))
        for _, found in slow.groupby(["protocol", "transport"]) if len(slow) else ():
            group = timed[groups.ngroup().isin(found["number"])]
            cost = price(trace, both_ends(group), states=MOVING)
            lost = min(int(found["lost_ns"].sum()), cost.cost_ns or 0)
            if not is_noticeable(trace, members(group), lost):
                continue
            worst: Any = next(found.nlargest(1, "lost_ns").itertuples())
            yield Finding(
                f"A message of {_way(worst)}, but one of {_way(worst.rival)}. "
                f"{plural(len(group), 'message')} of such sizes were timed with their receiver waiting.",
                _other_way(trace, group, worst, worst.rival),
                both_ends(group),
                lost,
                cost.site,
            )


def _varies(labels: pd.Series) -> bool:
    return len(labels.cat.categories) > 1 and labels.nunique() > 1


def _timed_alone(trace: TraceFrames) -> pd.DataFrame:
    """Messages that found their receive posted and no other in their way, with `ns`: the time that UCX took."""
    messages, hosts = trace.messages, trace.processes.set_index("process")["host"].cat.codes
    messages = messages[messages["transfer_ns"].notna() & messages["nbytes"].notna()]
    start = times(messages["start_ns"])
    received = times(left_at(messages)) + times(messages["receiver_wait_ns"] + messages["transfer_ns"])
    # Time in which the receiver computed, or waited for a sender that did, is not the protocol's.
    moving = waits(trace)
    moving = moving[moving["state"].isin(MOVING)]
    key, receiver = account(trace).facts.key, messages["receiver"].to_numpy()
    first, last = key(receiver, start), key(receiver, received)
    under_way = np.searchsorted(np.sort(first), last) - np.searchsorted(np.sort(last), first, "right")
    began = key(moving["process"].to_numpy(), times(moving["start_ns"]))
    ns = Intervals.union(began, began + times(moving["wait_ns"])).within(first, last)
    alone = (under_way == 1) & (messages["receiver_wait_ns"] == 0) & (messages["setup_ns"] == 0)
    timed = messages.assign(ns=ns)[alone & (2 * ns >= received - start)].sort_values(
        "receiver", kind="stable"
    )
    apart = hosts.reindex(timed["sender"]).to_numpy() != hosts.reindex(timed["receiver"]).to_numpy()
    timed = timed.assign(
        distance=(timed["sender"] != timed["receiver"]).astype(int) + apart,
        memory=of_ops(trace, timed["send_op"], "memory_type").array,
        size_class=np.floor(_CLASSES_PER_DOUBLING * np.log2(times(timed["nbytes"]) + 1)),
    )
    return timed[~_is_packed(trace, timed)]


def _slow_classes(classes: pd.DataFrame) -> Iterator[dict[str, Any]]:
    """Those for which another protocol or transport, at a size nearby, shows that much less time would do."""
    rows: list[Any] = list(classes.itertuples(index=False))
    for each in rows:
        # In one protocol, time grows with size, and at most in proportion.
        bounds = [
            (other.ns * max(each.nbytes / other.nbytes, 1), other)
            for other in rows
            if (other.protocol, other.transport) != (each.protocol, each.transport)
            and each.nbytes / _NEAR < other.nbytes < each.nbytes * _NEAR
        ]
        bound, rival = min(bounds, default=(np.inf, None), key=lambda pair: pair[0])
        if each.low_ns > _SLOWER * bound:
            yield {**each._asdict(), "rival": rival, "lost_ns": each.count * (each.low_ns - bound)}


def _way(row: Any) -> str:
    return f"{format_size(row.nbytes)} took {format_time(row.ns)} by {row.protocol} over {row.transport}"


def _other_way(trace: TraceFrames, slow: pd.DataFrame, worst: Any, rival: Any) -> str:
    remedies = unsetting(trace, members(slow), _CHOOSERS)
    if worst.transport == "tcp" and rival.transport in ("posix", "sysv"):
        changes = allowing_cma(trace, members(slow))
        remedies += [f"Allow cma, so that large messages stay in shared memory: {each}." for each in changes]
    for mark, name in (("rndv", "UCX_RNDV_THRESH"), ("zcopy", "UCX_ZCOPY_THRESH")):
        if (mark in worst.protocol) != (mark in rival.protocol):
            # A threshold counts headers too.
            above = 1 << int(slow["nbytes"].max() + 64).bit_length()
            threshold = above if mark in worst.protocol else slow["nbytes"].min()
            remedies.append(f"Move the switch past these sizes: {name}={threshold}.")
            break
    return " Or: ".join(remedies) or "`ucxlab tune` tries the settings that choose a protocol."
