"""What each thread did, as one table in the terms and the order of OTF2's event records."""

import pandas as pd

from ucxlab.analysis.sites import name_sites
from ucxlab.trace.frames import TraceFrames

# The communicator of the messages that the program did not give to MPI. Its ranks are the processes.
UCX = -1
ATTRIBUTES = {
    "site": "Where the program made the call.",
    "protocol": "The protocol that UCX chose.",
    "transport": "The transport that carried the payload, or most of it.",
    "ucx_tag": "UCX's tag, or the id of an active message.",
    "bytes": "Payload of the call.",
    "polls": "Calls in this run of fruitless polls.",
    "unfinished": "It had not returned when the trace ended.",
}
_NUMBERS = ["until", "communicator", "peer", "tag", "nbytes", "request", "received", "bytes", "polls"]
_TYPES = {
    **dict.fromkeys(["process", "thread", "time", "order"], "int64"),
    **dict.fromkeys(_NUMBERS, "Int64"),
    **dict.fromkeys(["record", "name", "paradigm", "site", "protocol", "transport", "unfinished"], "string"),
    "ucx_tag": "UInt64",
}
# Among records of the same nanosecond.
BEFORE_LEAVE, ENTER_REGION, ENTER_CALL, AFTER_ENTER = range(4)
_COLLECTIVES = (
    "BARRIER BCAST GATHER GATHERV SCATTER SCATTERV ALLGATHER ALLGATHERV ALLTOALL ALLTOALLV ALLTOALLW "
    "ALLREDUCE REDUCE REDUCE_SCATTER REDUCE_SCATTER_BLOCK SCAN EXSCAN"
)


def records(trace: TraceFrames) -> pd.DataFrame:
    """A row of `enter` stands also for its leave, at `until`."""
    parts = [*_spans(trace), *_requests(trace), *_other_messages(trace), *_collectives(trace)]
    table = pd.concat(parts, ignore_index=True)
    order = ["process", "thread", "time", "order", "until"]
    return table.sort_values(order, ascending=[True, True, True, True, False], kind="stable")


def _rows(record: str, order: int, source: pd.DataFrame, time: str, **fields: object) -> pd.DataFrame:
    """A record for each row of `source` that has that time."""
    place = {"process": source["process"], "thread": source["thread"], "time": source[time]}
    made = pd.DataFrame({**place, "record": record, "order": order, **fields}, index=source.index)
    made = made.dropna(subset=["thread", "time"])
    return made.assign(**{name: None for name in _TYPES if name not in made}).astype(_TYPES)[list(_TYPES)]


def _spans(trace: TraceFrames) -> list[pd.DataFrame]:
    last_seen = trace.processes.set_index("process")["end_ns"]

    def spans(source: pd.DataFrame, order: int, end: str, **fields: object) -> pd.DataFrame:
        until = source[end].fillna(source["process"].map(last_seen))
        unfinished = source[end].isna().map({True: "yes"})
        if "site" in source:
            fields["site"] = name_sites(source["site"], trace.sites)
        return _rows("enter", order, source, "start_ns", until=until, unfinished=unfinished, **fields)

    regions, calls, ops = trace.regions, trace.calls, trace.ops
    ops = ops[ops["call_id"].isna()]
    return [
        spans(regions, ENTER_REGION, "end_ns", name=regions["name"], paradigm="USER"),
        spans(
            calls,
            ENTER_CALL,
            "end_ns",
            name=calls["name"],
            paradigm=calls["name"].astype("string").str.startswith("MPI").map({True: "MPI", False: "SHMEM"}),
            bytes=calls["nbytes"],
            polls=calls["count"].where(calls["fruitless"]),
        ),
        spans(
            ops,
            ENTER_CALL,
            "posted_ns",
            name="ucp_" + ops["op"].astype("string"),
            paradigm="NONE",
            bytes=ops["nbytes"],
            protocol=ops["protocol"],
            transport=ops["transport"],
        ),
    ]


def _threads(trace: TraceFrames, call_ids: pd.Series) -> pd.Series:
    return call_ids.map(trace.calls.set_index("call_id")["thread"])


def _point_to_point(trace: TraceFrames) -> pd.DataFrame:
    requests = trace.requests
    return requests[requests["kind"].isin(["send", "receive"]) & requests["communicator"].notna()]


def _peer_ranks(trace: TraceFrames, source: pd.DataFrame) -> pd.Series:
    """The `otf2` package cannot write an intercommunicator, so its second group's ranks follow its first's."""
    members = trace.communicators
    two_sided = members["communicator"].isin(members["communicator"][members["group"] == 1])
    first = members[two_sided & (members["group"] == 0)]
    sizes = first.assign(size=first.groupby("communicator")["rank"].transform("size")).dropna(subset="member")
    own = source.join(sizes.set_index(["communicator", "member"])["size"], ["communicator", "process"])
    return source["peer_rank"] + own["size"].fillna(0)


def _requests(trace: TraceFrames) -> list[pd.DataFrame]:
    """The program's own sends and receives, whether or not they went through UCX."""
    requests = _point_to_point(trace).join(trace.ops.set_index("op_id")[["protocol", "transport"]], "op_id")
    requests = requests.assign(peer=_peer_ranks(trace, requests), request=2 * requests.index)
    posted = requests.assign(thread=_threads(trace, requests["call_id"]))
    waited = requests.assign(thread=_threads(trace, requests["wait_call_id"].fillna(requests["call_id"])))
    sends = requests["kind"] == "send"
    blocks = (requests["call_id"] == requests["wait_call_id"]).fillna(False)
    return [
        _message("mpi_send", AFTER_ENTER, posted[sends & blocks], "start_ns"),
        _message("mpi_recv", BEFORE_LEAVE, waited[~sends & blocks], "end_ns"),
        *_non_blocking(posted[~blocks], waited[~blocks], sends[~blocks]),
    ]


def _other_messages(trace: TraceFrames) -> list[pd.DataFrame]:
    """Those inside collectives, and of programs without MPI.

    Viewers pair sends with receives by tag and order. UCX's tags are too wide for OTF2, so each gets a number.
    """
    messages, ops = trace.messages, trace.ops.set_index("op_id")
    told = _point_to_point(trace)["op_id"].dropna()
    messages = messages[~messages["send_op"].isin(told) & ~messages["recv_op"].isin(told)]
    shared = messages[["nbytes", "protocol", "transport"]].assign(
        communicator=UCX, ucx_tag=messages["tag"], tag=messages["send_op"] % 2**31
    )
    parts = []
    for op_id, peer in (("send_op", "receiver"), ("recv_op", "sender")):
        ends = shared.assign(op_id=messages[op_id], peer=messages[peer], request=2 * messages[op_id] + 1)
        ends = ends.join(ops[["process", "thread", "start_ns", "end_ns"]], "op_id", "inner")
        parts += _non_blocking(ends, ends, pd.Series(op_id == "send_op", ends.index))
    return parts


def _non_blocking(posted: pd.DataFrame, waited: pd.DataFrame, sends: pd.Series) -> list[pd.DataFrame]:
    return [
        _message("mpi_isend", AFTER_ENTER, posted[sends], "start_ns"),
        _rows("mpi_isend_complete", BEFORE_LEAVE, waited[sends], "end_ns", request=waited["request"]),
        _rows("mpi_irecv_request", AFTER_ENTER, posted[~sends], "start_ns", request=posted["request"]),
        _message("mpi_irecv", BEFORE_LEAVE, waited[~sends], "end_ns"),
    ]


def _message(record: str, order: int, source: pd.DataFrame, time: str) -> pd.DataFrame:
    # A receive that was cancelled, or has not matched, has no size.
    source = source.dropna(subset=["peer", "tag", "nbytes"])
    fields = ["communicator", "peer", "tag", "nbytes", "request", "protocol", "transport", "ucx_tag"]
    return _rows(record, order, source, time, **{name: source[name] for name in fields if name in source})


def _collectives(trace: TraceFrames) -> list[pd.DataFrame]:
    calls = trace.calls
    calls = calls[calls["kind"].isin(["collective", "icollective"]) & calls["communicator"].notna()]
    name = calls["name"].astype("string").str.replace("^MPI_I?", "", regex=True).str.upper()
    calls = calls.assign(name=name)[name.isin(_COLLECTIVES.split())]
    name, nbytes = calls["name"], calls["nbytes"].fillna(0)
    is_root = (calls["peer"] == calls["process"]).fillna(False)
    only_receives = name.isin(["BCAST", "SCATTER", "SCATTERV"]) & ~is_root
    receives_as_much = name.isin(["ALLREDUCE", "SCAN", "ALLTOALL"]) | ((name == "REDUCE") & is_root)
    fields = {
        "name": name,
        "communicator": calls["communicator"],
        "peer": _peer_ranks(trace, calls),
        "nbytes": nbytes.mask(only_receives, 0),
        "received": nbytes.where(only_receives | receives_as_much, 0),
    }
    blocking = calls[calls["kind"] == "collective"]
    requests = trace.requests.reset_index(names="request").drop_duplicates("call_id").set_index("call_id")
    later = calls[calls["kind"] == "icollective"].drop(columns="end_ns")
    later = later.join(requests[["request", "wait_call_id", "end_ns"]], "call_id", "inner")
    waited, request = later.assign(thread=_threads(trace, later["wait_call_id"])), 2 * later["request"]
    return [
        _rows("mpi_collective_begin", AFTER_ENTER, blocking, "start_ns"),
        _rows("mpi_collective_end", BEFORE_LEAVE, blocking, "end_ns", **fields),
        _rows("non_blocking_collective_request", AFTER_ENTER, later, "start_ns", request=request),
        _rows("non_blocking_collective_complete", BEFORE_LEAVE, waited, "end_ns", request=request, **fields),
    ]
