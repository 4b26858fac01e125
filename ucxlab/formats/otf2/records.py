"""What each thread did, as one table in the terms and the order of OTF2's event records."""

from collections.abc import Iterator

import pandas as pd

from ucxlab.analysis.sites import name_sites
from ucxlab.formats.otf2.scratch import BATCH_ROWS, Scratch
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
# Records that are otherwise alike keep the order of the kinds, and of the rows, that they were made from.
_TIES, _MOST_PARTS = {"part": "int64", "source": "int64"}, 8
# Among records of the same nanosecond.
BEFORE_LEAVE, ENTER_REGION, ENTER_CALL, AFTER_ENTER = range(4)
_COLLECTIVES = (
    "BARRIER BCAST GATHER GATHERV SCATTER SCATTERV ALLGATHER ALLGATHERV ALLTOALL ALLTOALLV ALLTOALLW "
    "ALLREDUCE REDUCE REDUCE_SCATTER REDUCE_SCATTER_BLOCK SCAN EXSCAN"
)

# What the records are made from. An operation or a call may end in another span of a large trace than it began.
_STORED = {
    "calls": [
        "call_id",
        "process",
        "thread",
        "name",
        "kind",
        "communicator",
        "peer",
        "peer_rank",
        "nbytes",
        "start_ns",
        "end_ns",
    ],
    "ops": ["op_id", "process", "thread", "protocol", "transport", "start_ns", "end_ns"],
    "requests": [
        "process",
        "call_id",
        "wait_call_id",
        "kind",
        "communicator",
        "peer_rank",
        "tag",
        "nbytes",
        "op_id",
        "start_ns",
        "end_ns",
    ],
    "messages": ["send_op", "recv_op", "sender", "receiver", "nbytes", "tag", "protocol", "transport"],
}
_POINT_TO_POINT = "select * from requests where kind in ('send', 'receive') and communicator is not null"
_REQUESTS = f"""
    select r.*, ops.protocol, ops.transport, posting.thread as poster, waiting.thread as waiter
    from ({_POINT_TO_POINT}) r left join ops using (op_id)
    left join calls posting on posting.call_id = r.call_id
    left join calls waiting on waiting.call_id = coalesce(r.wait_call_id, r.call_id)
"""
_MESSAGE_ENDS = f"""
    select m.*, op_id, process, thread, start_ns, end_ns from messages m join ops on op_id = {{}}
    anti join ({_POINT_TO_POINT}) sent on sent.op_id = send_op
    anti join ({_POINT_TO_POINT}) received on received.op_id = recv_op
"""
_COLLECTIVE_CALLS = """
    select c.*, first.request, r.end_ns as done_ns, waiting.thread as waiter from calls c
    left join (select call_id, min(place) as request from requests group by all) first using (call_id)
    left join requests r on r.place = first.request
    left join calls waiting on waiting.call_id = r.wait_call_id
    where c.kind in ('collective', 'icollective') and c.communicator is not null
"""
IN_ORDER = (
    'select * from records order by process, thread, time, "order", until desc nulls last, part, source'
)


def store_records(trace: TraceFrames, scratch: Scratch) -> None:
    """As the table `records`. A row of `enter` stands also for its leave, at `until`."""
    for name, columns in _STORED.items():
        for rows in trace.batches(name, columns):
            scratch.add(name, rows)
    scratch.add("records", pd.DataFrame(columns=[*_TYPES, "part", "source"]).astype(_TYPES | _TIES))
    sources = [
        (_regions, _numbered(trace, "regions")),
        (_calls, _numbered(trace, "calls")),
        (_ops, _numbered(trace, "ops")),
        (_requests, _placed(scratch, _REQUESTS)),
        (_other_messages, _placed(scratch, _MESSAGE_ENDS.format("send_op"))),
        (_other_messages, _placed(scratch, _MESSAGE_ENDS.format("recv_op"))),
        (_collectives, _placed(scratch, _COLLECTIVE_CALLS)),
    ]
    for number, (make, batches) in enumerate(sources):
        for batch in batches:
            for part, made in enumerate(make(trace, batch), number * _MOST_PARTS):
                if len(made):
                    scratch.add("records", made.assign(part=part, source=made.index))


def _numbered(trace: TraceFrames, name: str) -> Iterator[pd.DataFrame]:
    before = 0
    for rows in trace.batches(name):
        for first in range(0, len(rows), BATCH_ROWS):
            batch = rows[first : first + BATCH_ROWS]
            yield batch.set_axis(pd.RangeIndex(before, before + len(batch)))
            before += len(batch)


def _placed(scratch: Scratch, query: str) -> Iterator[pd.DataFrame]:
    return (rows.set_axis(rows["place"].to_numpy("int64")) for rows in scratch.batches(query))


def _rows(record: str, order: int, source: pd.DataFrame, time: str, **fields: object) -> pd.DataFrame:
    """A record for each row of `source` that has that time."""
    place = {"process": source["process"], "thread": source["thread"], "time": source[time]}
    made = pd.DataFrame({**place, "record": record, "order": order, **fields}, index=source.index)
    made = made.dropna(subset=["thread", "time"])
    return made.assign(**{name: None for name in _TYPES if name not in made}).astype(_TYPES)[list(_TYPES)]


def _spans(
    trace: TraceFrames, source: pd.DataFrame, order: int, end: str, **fields: object
) -> list[pd.DataFrame]:
    until = source[end].fillna(source["process"].map(trace.processes.set_index("process")["end_ns"]))
    unfinished = source[end].isna().map({True: "yes"})
    if "site" in source:
        fields["site"] = name_sites(source["site"], trace.sites)
    return [_rows("enter", order, source, "start_ns", until=until, unfinished=unfinished, **fields)]


def _regions(trace: TraceFrames, regions: pd.DataFrame) -> list[pd.DataFrame]:
    return _spans(trace, regions, ENTER_REGION, "end_ns", name=regions["name"], paradigm="USER")


def _calls(trace: TraceFrames, calls: pd.DataFrame) -> list[pd.DataFrame]:
    fields = {
        "name": calls["name"],
        "paradigm": calls["name"].astype("string").str.startswith("MPI").map({True: "MPI", False: "SHMEM"}),
        "bytes": calls["nbytes"],
        "polls": calls["count"].where(calls["fruitless"]),
    }
    return _spans(trace, calls, ENTER_CALL, "end_ns", **fields)


def _ops(trace: TraceFrames, ops: pd.DataFrame) -> list[pd.DataFrame]:
    ops = ops[ops["call_id"].isna()]
    fields = {"bytes": ops["nbytes"], "protocol": ops["protocol"], "transport": ops["transport"]}
    name = "ucp_" + ops["op"].astype("string")
    return _spans(trace, ops, ENTER_CALL, "posted_ns", name=name, paradigm="NONE", **fields)


def _peer_ranks(trace: TraceFrames, source: pd.DataFrame) -> pd.Series:
    """The `otf2` package cannot write an intercommunicator, so its second group's ranks follow its first's."""
    members = trace.communicators
    two_sided = members["communicator"].isin(members["communicator"][members["group"] == 1])
    first = members[two_sided & (members["group"] == 0)]
    sizes = first.assign(size=first.groupby("communicator")["rank"].transform("size")).dropna(subset="member")
    own = source.join(sizes.set_index(["communicator", "member"])["size"], ["communicator", "process"])
    return source["peer_rank"] + own["size"].fillna(0)


def _requests(trace: TraceFrames, requests: pd.DataFrame) -> list[pd.DataFrame]:
    """The program's own sends and receives, whether or not they went through UCX."""
    requests = requests.assign(peer=_peer_ranks(trace, requests), request=2 * requests.index)
    posted, waited = (requests.assign(thread=requests[who]) for who in ("poster", "waiter"))
    sends = (requests["kind"] == "send").astype(bool)
    blocks = (requests["call_id"] == requests["wait_call_id"]).fillna(False)
    return [
        _message("mpi_send", AFTER_ENTER, posted[sends & blocks], "start_ns"),
        _message("mpi_recv", BEFORE_LEAVE, waited[~sends & blocks], "end_ns"),
        *_non_blocking(posted[~blocks], waited[~blocks], sends[~blocks]),
    ]


def _other_messages(trace: TraceFrames, ends: pd.DataFrame) -> list[pd.DataFrame]:
    """One end of each of those inside collectives, and of programs without MPI.

    Viewers pair sends with receives by tag and order. UCX's tags are too wide for OTF2, so each gets a number.
    """
    sends = (ends["op_id"] == ends["send_op"]).astype(bool)
    ends = ends.assign(
        communicator=UCX,
        ucx_tag=ends["tag"],
        tag=ends["send_op"] % 2**31,
        peer=ends["receiver"].where(sends, ends["sender"]),
        request=2 * ends["op_id"] + 1,
    )
    return _non_blocking(ends, ends, sends)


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


def _collectives(trace: TraceFrames, calls: pd.DataFrame) -> list[pd.DataFrame]:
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
    later = calls[(calls["kind"] == "icollective") & calls["request"].notna()]
    waited, request = later.assign(thread=later["waiter"], end_ns=later["done_ns"]), 2 * later["request"]
    return [
        _rows("mpi_collective_begin", AFTER_ENTER, blocking, "start_ns"),
        _rows("mpi_collective_end", BEFORE_LEAVE, blocking, "end_ns", **fields),
        _rows("non_blocking_collective_request", AFTER_ENTER, later, "start_ns", request=request),
        _rows("non_blocking_collective_complete", BEFORE_LEAVE, waited, "end_ns", request=request, **fields),
    ]
