"""The frames of a trace: each column's name, pandas type and meaning.

Times are nanoseconds since the trace began. What was not observed is null.
"""

from typing import NamedTuple


class Column(NamedTuple):
    dtype: str
    meaning: str


class Frame(NamedTuple):
    row: str
    columns: dict[str, Column]


_PROCESS = Column("int32", "Row of `processes`.")
_PEER = Column("Int32", "Process at the other end.")
_WORKER = Column("Int32", "UCP worker, numbered over the whole trace.")
_TRANSPORT = Column("category", "UCT transport, such as posix, tcp or rc_verbs.")
_DEVICE = Column("category", "Device of that transport.")
_UCT_OP = Column("category", "am, put, get, atomic or tag (tag offload).")
_METHOD = Column("category", "short, bcopy or zcopy. Atomics count as short.")
_CAUSE = Column("Int64", "The row of `ops` that it served: the peer's, for a reply to an emulated get.")
_START = Column("int64", "When the call began.")
_POSTED = Column("Int64", "When the call returned.")
_END = Column("Int64", "When the operation completed.")
_STATUS = Column("category", "ok, pending, or UCX's error.")
_PROTOCOL = Column("category", "UCX's name for the protocol; in a rendezvous, the one that moved the data.")
_DERIVED = Column("boolean", "Whether `protocol` was derived from the traffic instead of read from UCX.")
_CARRIER = Column("category", "Transport that carried the payload, or most of it.")
_COMMUNICATOR = Column("Int32", "Communicator or window; the same number in all its members.")
_PEER_RANK = Column(
    "Int32", "The rank sent to, received from or gathered at; a wildcard's once it has matched."
)
_MPI_TAG = Column("Int32", "The tag that the program gave MPI.")
_SITE = Column("Int32", "Row of `sites`: where the program made the call.")
_REGION = Column("category", "The innermost region that was open on its thread when it began.")
_INTERNAL = Column("boolean", "Whether MPI made it for itself, as in a collective; null outside MPI.")

FRAMES: dict[str, Frame] = {
    "processes": Frame(
        "process that used UCX, MPI or OpenSHMEM",
        {
            "process": Column("int32", "Number of the process: in order of rank, then of starting time."),
            "host": Column("category", "Host name."),
            "pid": Column("Int64", "Process id."),
            "rank": Column("Int32", "Rank given by the launcher."),
            "command": Column("string", "Command line."),
            "ucx_version": Column("category", "Version of UCX; a comma separates several copies."),
            "ended": Column("category", "clean, unclean or running."),
            "dropped": Column("int64", "Events lost; `losses` says why."),
            "level": Column("category", "counts, profile or events."),
            "ucx_path": Column("string", "File of the UCX library; a comma separates several copies."),
            "unobserved": Column("string", "What the probe could not see in this process."),
            "event_cost_ns": Column("Int64", "The probe's measured mean cost per recorded event."),
            "start_ns": Column("int64", "When recording began in this process."),
            "end_ns": Column("int64", "When it ended, or the last time that the process was seen."),
        },
    ),
    "losses": Frame(
        "thing that the files or the loaded part lack; `coverage()` gives the whole account",
        {
            "process": Column("Int32", "Row of `processes`; null if it has none, or all are meant."),
            "kind": Column("category", "unreadable, damaged, dropped, or part."),
            "detail": Column("string", "What is lacking, and why."),
        },
    ),
    "settings": Frame(
        "setting of a process",
        {
            "process": _PROCESS,
            "source": Column("category", "environment; context, for an effective value; or endpoint."),
            "name": Column("string", "Name of the variable."),
            "value": Column("string", "Its value. Contexts that differ give a row each."),
        },
    ),
    "counts": Frame(
        "process, transport, device, op and method",
        {
            "process": _PROCESS,
            "transport": _TRANSPORT,
            "device": _DEVICE,
            "op": _UCT_OP,
            "method": _METHOD,
            "count": Column("int64", "Calls that the transport accepted."),
            "nbytes": Column("int64", "Their bytes, protocol headers included."),
            "no_resource": Column("int64", "Calls refused with UCS_ERR_NO_RESOURCE; not part of `count`."),
        },
    ),
    "totals": Frame(
        "process, place and outcome of MPI calls or UCP operations, at level profile",
        {
            "total_id": Column("int64", "Number of the row, unique in the trace."),
            "process": _PROCESS,
            "call": Column("category", "The MPI function that was called, or that posted these operations."),
            "kind": Column("category", "Kind of that function, as in `calls`."),
            "op": Column("category", "The operation, as in `ops`; null in a row of calls."),
            "site": Column("Int32", "Row of `sites`."),
            "region": Column("category", "The innermost open region."),
            "overflow": Column(
                "bool", "Whether it stands for sites and regions that had no room of their own."
            ),
            "size_class": Column("Int64", "The least power of two that each one's bytes are at most."),
            "protocol": Column("category", "UCX's name for the protocol that this end ran."),
            "protocol_derived": _DERIVED,
            "transport": Column("category", "Transport that carried the payload, where this end could tell."),
            "status": _STATUS,
            "count": Column("int64", "Calls or operations. Exact."),
            "nbytes": Column("Int64", "Their payload. Exact."),
            "timed": Column("int64", "Those of them that were timed from start to end."),
            "total_ns": Column("Int64", "Sum of the times from start to end."),
            "own_ns": Column("Int64", "The same with overlaps shared out; null for operations inside MPI."),
            "max_ns": Column("Int64", "The longest that was timed."),
            "estimated": Column("bool", "Whether the times, and the histogram, are scaled up from a sample."),
        },
    ),
    "histograms": Frame(
        "range of times within a row of `totals`",
        {
            "total_id": Column("int64", "Row of `totals`."),
            "process": _PROCESS,
            "low_ns": Column("int64", "Where the range begins."),
            "high_ns": Column("int64", "Where it ends."),
            "count": Column("float64", "Calls or operations that took so long; whole unless `estimated`."),
        },
    ),
    "ops": Frame(
        "UCP call that the program made",
        {
            "op_id": Column("int64", "Number of the operation, unique in the trace."),
            "process": _PROCESS,
            "thread": Column("int32", "Kernel id of the calling thread."),
            "worker": _WORKER,
            "op": Column(
                "category",
                "tag_send, tag_recv, am_send, am_recv, stream_send, stream_recv, put, get, atomic or flush.",
            ),
            "nbytes": Column("Int64", "Payload; for a receive, the message's, even if truncated."),
            "tag": Column("UInt64", "Tag, or active-message id. A finished receive has the sender's tag."),
            "tag_mask": Column("UInt64", "Mask of a tag receive."),
            "peer": _PEER,
            "memory_type": Column("category", "host, cuda, cuda-managed, rocm, ..."),
            "protocol": _PROTOCOL,
            "protocol_derived": _DERIVED,
            "transport": _CARRIER,
            "start_ns": _START,
            "posted_ns": _POSTED,
            "end_ns": _END,
            "status": _STATUS,
            "call_id": Column("Int64", "The row of `calls` during which it was posted."),
            "wait_call_id": Column("Int64", "The row of `calls` that waited for it."),
            "mpi_tag": _MPI_TAG,
            "internal": _INTERNAL,
            "packed": Column("boolean", "Whether a send's datatype was generic: packed by callbacks."),
            "site": Column("Int32", "Row of `sites`: where the program made it, or the call that posted it."),
            "region": _REGION,
        },
    ),
    "calls": Frame(
        "call of an MPI or OpenSHMEM function; a run of fruitless polls is one row",
        {
            "call_id": Column("int64", "Number of the row, unique in the trace."),
            "process": _PROCESS,
            "thread": Column("int32", "Kernel id of the calling thread."),
            "name": Column("category", "The function, as C spells it, such as MPI_Allreduce."),
            "kind": Column("category", "send, receive, wait, collective, one_sided, ...: see mpi.md."),
            "site": _SITE,
            "region": _REGION,
            "communicator": _COMMUNICATOR,
            "peer_rank": _PEER_RANK,
            "peer": Column("Int32", "The process that has that rank."),
            "tag": _MPI_TAG,
            "nbytes": Column("Int64", "Bytes sent or received; in a collective, this rank's own part."),
            "count": Column("int64", "Calls in the row. Add these up, not the rows."),
            "fruitless": Column("bool", "Whether it is a run of polls that found nothing."),
            "failed": Column("bool", "Whether it returned an error."),
            "start_ns": _START,
            "end_ns": Column("Int64", "When it returned; in a run, when the last poll did."),
            "time_ns": Column("Int64", "Time inside; in a run, without the time between its polls."),
        },
    ),
    "requests": Frame(
        "send, receive or non-blocking operation that a call of MPI started",
        {
            "process": _PROCESS,
            "call_id": Column("int64", "The row of `calls` that started it."),
            "wait_call_id": Column("Int64", "The one that completed it: the same, if that blocks."),
            "kind": Column("category", "send, receive, collective or one_sided."),
            "communicator": _COMMUNICATOR,
            "peer_rank": _PEER_RANK,
            "peer": Column("Int32", "The process that has that rank."),
            "tag": _MPI_TAG,
            "nbytes": Column("Int64", "Bytes sent, or those received."),
            "op_id": Column("Int64", "The row of `ops` of a send or receive that went through UCX."),
            "start_ns": Column("int64", "When the call that started it began."),
            "end_ns": Column("Int64", "When the call that completed or freed it returned."),
        },
    ),
    "communicators": Frame(
        "rank of a communicator or window",
        {
            "communicator": Column("int32", "Its number."),
            "name": Column("category", "MPI_COMM_WORLD, MPI_COMM_SELF, or the function that made it."),
            "group": Column("int32", "0, or 1 for the other side of an intercommunicator."),
            "rank": Column("int32", "Rank in that group."),
            "member": Column("Int32", "The process that has that rank, if it was recorded."),
        },
    ),
    "sites": Frame(
        "place in the program's own code; it has the same number in every process",
        {
            "site": Column("int32", "Its number."),
            "function": Column("string", "The function, demangled; in Python, its qualified name."),
            "file": Column("string", "Source file, or notebook cell."),
            "line": Column("Int32", "Line in that file."),
            "module": Column("string", "File name of the executable or library; in Python, the module."),
            "offset": Column("Int64", "Address of the call within the module, where no line is known."),
            "caller": Column("Int32", "The site that called this function, where stacks were taken."),
        },
    ),
    "regions": Frame(
        "span that the program named",
        {
            "process": _PROCESS,
            "thread": Column("int32", "Kernel id of the thread that opened it."),
            "name": Column("category", "Its name."),
            "depth": Column("int32", "How many regions were open around it."),
            "start_ns": Column("int64", "When it was opened."),
            "end_ns": Column("Int64", "When it was closed."),
        },
    ),
    "control": Frame(
        "UCP call that moves no data",
        {
            "process": _PROCESS,
            "thread": Column("int32", "Kernel id of the calling thread."),
            "worker": _WORKER,
            "call": Column(
                "category", "ep_create, ep_close (in any of its forms), fence, mem_map or mem_unmap."
            ),
            "peer": _PEER,
            "nbytes": Column("Int64", "Length that the program mapped; for an unmap, what UCX held."),
            "memory_type": Column("category", "Of mapped memory: host, cuda, cuda-managed, rocm, ..."),
            "start_ns": _START,
            "end_ns": Column("Int64", "When it returned; for a close, when that completed."),
            "status": _STATUS,
        },
    ),
    "transfers": Frame(
        "UCT operation that was accepted",
        {
            "op_id": _CAUSE,
            "process": _PROCESS,
            "peer": _PEER,
            "transport": _TRANSPORT,
            "device": _DEVICE,
            "op": _UCT_OP,
            "method": _METHOD,
            "kind": Column(
                "category",
                "Its part in the protocol: eager, rts, rtr, ats, atp, data, request, ack, wireup, staging.",
            ),
            "nbytes": Column("Int64", "Bytes, protocol headers included."),
            "start_ns": _START,
            "posted_ns": _POSTED,
            "end_ns": _END,
            "status": _STATUS,
            "direction": Column(
                "category",
                "Of a copy by a GPU's transport: device to host, host to device or device to device.",
            ),
        },
    ),
    "segments": Frame(
        "piece copied by rndv/rkey_ptr",
        {
            "op_id": _CAUSE,
            "process": _PROCESS,
            "offset": Column(
                "Int64", "First byte; derived from the segment size and the place in the queue."
            ),
            "nbytes": Column("Int64", "Length; derived likewise."),
            "start_ns": Column("int64", "When the copy began."),
            "end_ns": Column("Int64", "When it ended."),
        },
    ),
    "registrations": Frame(
        "memory registration",
        {
            "op_id": _CAUSE,
            "process": _PROCESS,
            "domain": Column("category", "Memory domain."),
            "nbytes": Column("int64", "Length registered."),
            "start_ns": _START,
            "end_ns": _END,
            "status": _STATUS,
        },
    ),
    "messages": Frame(
        "tag or active-message send joined to its receive",
        {
            "send_op": Column("int64", "`op_id` of the send."),
            "recv_op": Column("int64", "`op_id` of the receive."),
            "sender": Column("int32", "Sending process."),
            "receiver": Column("int32", "Receiving process."),
            "op": Column("category", "tag or am."),
            "nbytes": Column("Int64", "Payload sent."),
            "tag": Column("UInt64", "Tag, or active-message id."),
            "protocol": _PROTOCOL,
            "protocol_derived": _DERIVED,
            "transport": _CARRIER,
            "fragments": Column("int32", "Transfers that carried payload, at either end."),
            "segments": Column("int32", "rkey_ptr segments."),
            "start_ns": Column("int64", "When the send began."),
            "end_ns": Column("Int64", "When both ends had completed."),
            "total_ns": Column("Int64", "From `start_ns` to `end_ns`: the sum of the five phases."),
            "setup_ns": Column("Int64", "Phase 1: waiting for the connection to carry its first packet."),
            "queued_ns": Column("Int64", "Phase 2: at the sender, until the message's first packet left."),
            "receiver_wait_ns": Column("Int64", "Phase 3: from then until the receive was posted."),
            "transfer_ns": Column("Int64", "Phase 4: from then until the receive completed."),
            "ack_ns": Column("Int64", "Phase 5: from then until the send completed."),
            "send_call": Column("Int64", "The row of `calls` that posted the send."),
            "recv_call": Column("Int64", "The one that posted the receive."),
            "mpi_tag": _MPI_TAG,
            "internal": _INTERNAL,
        },
    ),
    "unexpected": Frame(
        "change in a worker's queue of tag messages that arrived before their receive",
        {
            "process": _PROCESS,
            "worker": _WORKER,
            "time_ns": Column("int64", "When a message joined or left the queue."),
            "depth": Column("int64", "Messages waiting afterwards."),
            "nbytes": Column("int64", "Their payload, also where a rendezvous keeps it at the sender."),
        },
    ),
    "workers": Frame(
        "UCP worker",
        {
            "worker": Column("int32", "Number of the worker."),
            "process": _PROCESS,
            "polls": Column("int64", "Calls of ucp_worker_progress."),
            "empty_polls": Column("int64", "Those that found nothing to do."),
        },
    ),
    "polling": Frame(
        "stretch that a thread spent in ucp_worker_progress and ucp_worker_wait, outside MPI",
        {
            "process": _PROCESS,
            "thread": Column("int32", "Kernel id of the calling thread."),
            "start_ns": Column("int64", "When its first call began."),
            "end_ns": Column("Int64", "When its last call ended; null if ucp_worker_wait never returned."),
        },
    ),
    "gaps": Frame(
        "pause of a millisecond or more between calls of ucp_worker_progress",
        {
            "process": _PROCESS,
            "worker": _WORKER,
            "start_ns": Column("int64", "The last call before the pause."),
            "end_ns": Column("int64", "The next call."),
            "armed": Column("bool", "Whether the worker had asked to be woken by events."),
        },
    ),
    "clocks": Frame(
        "process",
        {
            "process": _PROCESS,
            "offset_ns": Column("Int64", "Added to its host's wall clock; estimated from the messages."),
            "error_ns": Column(
                "Int64", "Bound on the remaining error against process 0; 0 on the same host."
            ),
        },
    ),
}
