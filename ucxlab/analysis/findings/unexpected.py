"""Messages that came before their receive, or never met one."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from ucxlab.analysis.findings.facts import left_at, losing_events, setting
from ucxlab.analysis.findings.finding import Finding, sentence, who
from ucxlab.errors import Error
from ucxlab.trace.frames import TraceFrames
from ucxlab.units import format_size, format_tag, parse_size, plural

_BACKLOG_DEPTH, _BACKLOG_BYTES = 256, 64 << 20
# A buffer's descriptor and alignment. Writing that touches a page even of a buffer that is mostly empty.
_OVERHEAD, _PAGE = 140, 4096
# Measured: in shared memory the kernel also maps the neighbours of a page that is read.
_LEAST_SHARED = 5300
# UCP copies these transports' packets into the smallest pool that fits. Others lend it a whole receive segment.
_COPIED = ("tcp", "self")
_POOLS = "64,1kb"
# By family of transports: the variable that sizes a segment, and its default.
_SEGMENTS = {
    "tcp": ("UCX_TCP_RX_SEG_SIZE", 65536),
    "mm": ("UCX_(MM|POSIX|SYSV)_SEG_SIZE", 8256),
    "other": (r"UCX_(IB|RC|DC)\w*_SEG_SIZE", 8256),
}
_MM = ("posix", "sysv", "xpmem")


def unexpected_backlog(trace: TraceFrames) -> Iterator[Finding]:
    queue = trace.unexpected
    queue = queue[(queue["depth"] >= _BACKLOG_DEPTH) | (queue["nbytes"] >= _BACKLOG_BYTES)]
    for process, group in queue.groupby("process"):
        if process in losing_events(trace):
            # A message whose receive was lost seems to wait for ever.
            ops = trace.ops
            receives = ops[(ops["process"] == process) & (ops["op"] == "tag_recv")]
            group = group[group["time_ns"] <= receives.groupby("thread")["start_ns"].max().min()]
        if group.empty:
            continue
        peak, messages = group.nlargest(1, ["depth", "nbytes"]).iloc[0], trace.messages
        left = left_at(messages)
        waiting = (left <= peak["time_ns"]) & (left + messages["receiver_wait_ns"] >= peak["time_ns"])
        waiting = messages[waiting & (messages["receiver"] == process)]
        unread = _unpaired_sends(trace, process)
        sends = pd.concat([waiting["send_op"], unread["op_id"][unread["start_ns"] <= peak["time_ns"]]])
        buffers = _buffers(trace, process, sends)
        # Some of those sends may still have been on their way.
        scale = peak["depth"] / max(buffers["op_id"].nunique(), 1)
        reserved, resident = (scale * buffers[name].sum() for name in ("reserved", "resident"))
        if peak["depth"] < _BACKLOG_DEPTH and resident < _BACKLOG_BYTES:
            continue
        memory = (
            f"UCX's buffers for them took about {format_size(resident)} of memory, in {format_size(reserved)} of "
            "address space. It sets no limit, and frees none until the worker is destroyed."
            if len(buffers)
            else "UCX keeps a buffer for each, without limit."
        )
        yield Finding(
            f"Up to {peak['depth']:,} messages ({format_size(peak['nbytes'])}) had arrived at "
            f"{who(trace, process)} with no receive posted. {memory}",
            "Post receives ahead of the sends, or have senders wait for a reply after every few messages.",
            waiting["recv_op"],
        )


def _buffers(trace: TraceFrames, process: Any, sends: pd.Series) -> pd.DataFrame:
    """For each packet of those sends that waits with its message, the bytes that the receiver sets aside."""
    transfers = trace.transfers
    packets = transfers[transfers["op_id"].isin(sends) & transfers["kind"].isin(["eager", "rts"])]
    nbytes, transport = packets["nbytes"].fillna(0).to_numpy(np.int64), packets["transport"]
    tcp, mm, other = (_segment(trace, process, *each) for each in _SEGMENTS.values())
    largest = max(tcp, mm) if (transport == "tcp").any() else mm
    pools = (setting(trace, [process], "UCX_RX_MPOOL_SIZES") or [_POOLS])[0].split(",")
    sizes = np.unique([*(min(_size(each, largest), largest) for each in pools), largest])
    pooled = sizes[np.minimum(np.searchsorted(sizes, nbytes), len(sizes) - 1)]
    in_mm = transport.isin(_MM)
    copied = transport.isin(_COPIED) | (in_mm & (packets["method"] == "short"))
    reserved = np.select([copied, in_mm], [pooled, mm], other) + _OVERHEAD
    touched = np.maximum(nbytes + _OVERHEAD + _PAGE, np.where(copied, 0, _LEAST_SHARED))
    # A network card's buffers are pinned.
    resident = np.where(copied | in_mm, np.minimum(reserved, touched), reserved)
    return packets[["op_id"]].assign(reserved=reserved, resident=resident)


def _segment(trace: TraceFrames, process: Any, names: str, default: int) -> int:
    settings = trace.settings
    values = settings["value"][(settings["process"] == process) & settings["name"].str.fullmatch(names)]
    return max((_size(value, default) for value in values), default=default)


def _size(value: str, default: int) -> int:
    try:
        return min(parse_size(value), 1 << 40)
    except Error:
        # "auto", or something that UCX did not take either.
        return default


def _unpaired_sends(trace: TraceFrames, receiver: Any) -> pd.DataFrame:
    ops = trace.ops
    sends = ops[(ops["op"] == "tag_send") & (ops["peer"] == receiver).fillna(False)]
    return sends[~sends["op_id"].isin(trace.messages["send_op"])]


def never_received(trace: TraceFrames) -> Iterator[Finding]:
    ops, processes, losses = trace.ops, trace.processes, trace.losses
    # In a part of a run, or where records are missing, the receive may merely not be in the trace.
    if losses["process"].isna().any() or (losses["kind"] == "part").any():
        return
    whole = (
        (processes["ended"] == "clean") & (processes["level"] == "events") & processes["unobserved"].isna()
    )
    left_over = trace.unexpected.groupby(["process", "worker"])["depth"].last().groupby("process").sum()
    receivers = set(left_over.index[left_over > 0]) & set(processes["process"][whole]) - losing_events(trace)
    for receiver in sorted(receivers):
        # A send that is still open is `unfinished`.
        sends = _unpaired_sends(trace, receiver)
        count = left_over[receiver] - (sends["status"] == "pending").sum()
        if count <= 0:
            continue
        sends = sends[sends["status"] == "ok"]
        first = ""
        if len(sends) == count:
            send: Any = next(sends.nsmallest(1, "start_ns").itertuples())
            tag = format_tag(send.tag if pd.isna(send.mpi_tag) else send.mpi_tag)
            size = "" if pd.isna(send.nbytes) else f", {format_size(send.nbytes)}"
            first = f" {'It' if count == 1 else 'The first'} came from {who(trace, send.process)} (tag {tag}{size})."
        yield Finding(
            sentence(
                f"{who(trace, receiver)} ended with {plural(count, 'message')} that had arrived and "
                f"{'was' if count == 1 else 'were'} never received.{first} An eager send succeeds all the same."
            ),
            "Post a receive with that tag for each, or do not send them.",
            sends["op_id"] if first else ops["op_id"][:0],
        )
