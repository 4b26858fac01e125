"""The codes in the columns of the events, whichever format they were read from.

They are plain integers because numpy widens a column of bytes to compare it with a member of an enum.
"""

from typing import Final

import numpy as np

#: The `status` of what has not completed. Every other is UCX's own too.
IN_PROGRESS: Final = 1
FULL_MASK: Final = np.uint64(2**64 - 1)


class Op:
    TAG_SEND: Final = 1
    TAG_RECV: Final = 2
    AM_SEND: Final = 3
    AM_RECV: Final = 4
    STREAM_SEND: Final = 5
    STREAM_RECV: Final = 6
    PUT: Final = 7
    GET: Final = 8
    ATOMIC: Final = 9
    FLUSH: Final = 10
    # The kinds of `Control`.
    EP_CREATE: Final = 11
    EP_CLOSE: Final = 12
    FENCE: Final = 13
    MEM_MAP: Final = 14
    MEM_UNMAP: Final = 15


class OpFlag:
    ON_WORKER: Final = 1  # called on a worker, not on an endpoint
    FOLDED: Final = 2  # its one short transfer left within the call
    DELIVERED: Final = 4  # seen to complete on its `arrival`
    FROM_HANDLE: Final = 8  # receives the probed message or active-message descriptor with key `link`
    TAG_KNOWN: Final = 16  # `tag` is the sender's
    SYNC: Final = 32
    UNFOLLOWED: Final = 64  # its completion could not be watched
    WITHDRAWN: Final = 128  # the program cancelled it before it had matched


class UctOp:
    AM: Final = 0
    PUT: Final = 1
    GET: Final = 2
    ATOMIC: Final = 3
    TAG: Final = 4


class Method:
    SHORT: Final = 0
    BCOPY: Final = 1
    ZCOPY: Final = 2


#: The labels of `Op` (from 1), `UctOp` and `Method`.
OPS: Final = (
    *("tag_send", "tag_recv", "am_send", "am_recv", "stream_send", "stream_recv"),
    *("put", "get", "atomic", "flush"),
)
UCT_OPS: Final = ("am", "put", "get", "atomic", "tag")
METHODS: Final = ("short", "bcopy", "zcopy")
#: Those of `OPS` that receive.
RECEIVES: Final = ("tag_recv", "am_recv", "stream_recv")
#: The labels of `Op` from EP_CREATE on.
CONTROL_CALLS: Final = ("ep_create", "ep_close", "fence", "mem_map", "mem_unmap")


class Packet:
    """UCP's active-message ids."""

    NONE: Final = 0
    WIREUP: Final = 1
    EAGER_ONLY: Final = 2
    EAGER_FIRST: Final = 3
    EAGER_MIDDLE: Final = 4
    SYNC_ONLY: Final = 6
    SYNC_FIRST: Final = 7
    SYNC_ACK: Final = 8
    RTS: Final = 9
    ATS: Final = 10
    RTR: Final = 11
    DATA: Final = 12
    OFFLOAD_SYNC_ACK: Final = 14
    STREAM: Final = 15
    ATP: Final = 16
    PUT: Final = 17
    GET_REQUEST: Final = 18
    GET_REPLY: Final = 19
    ATOMIC_REQUEST: Final = 20
    ATOMIC_REPLY: Final = 21
    COMPLETION: Final = 22
    AM_ONLY: Final = 23
    AM_FIRST: Final = 24
    AM_MIDDLE: Final = 25
    AM_ONLY_REPLY: Final = 26
    # Not UCP's: a rendezvous request for an active message, for anything but that or a tag, and in hardware.
    AM_RTS: Final = 64
    OTHER_RTS: Final = 65
    OFFLOAD_RTS: Final = 66


class ObjectFlag:
    """Of workers and endpoints."""

    EARLIER: Final = 1  # made before the recording began
    SHARED: Final = 2  # a worker for many threads
    PEER_IS_EP: Final = 4  # `peer_address` names an endpoint, not an interface
    PEER_ERRORS: Final = 8  # a worker with an endpoint that asked for peer error handling
    BACKLOG: Final = 16  # a worker that held unexpected messages when the recording began
    STAGING: Final = 32  # an endpoint by which a worker copies to and from a device's memory


CALL_KINDS: Final = (
    *("setup", "communicator", "send", "receive", "sendrecv", "isend", "ireceive", "persistent", "start"),
    *("wait", "test", "probe", "iprobe", "request", "collective", "icollective", "persistent_collective"),
    *("one_sided", "synchronization", "io"),
)


class CallFlag:
    FRUITLESS: Final = 1  # polls that found nothing
    FAILED: Final = 2
    RESUMED: Final = 4  # the rest of a call whose callback made calls of its own
    OPAQUE: Final = 8  # its arguments could not be read


class Peer:
    """In place of a rank."""

    NONE: Final = -1
    ANY: Final = -2


class Request:
    """What a call did to a request."""

    RECEIVE: Final = 1  # made it; with no handle, it is the receiving half of a send-receive
    OTHER: Final = 2  # made it
    STARTED: Final = 3
    DONE: Final = 4
    RECEIVED: Final = 5  # done, with what its status says
    FREED: Final = 6


class Origin:
    """What is known of the cause of a piece of work."""

    NONE: Final = 0
    CAUSE: Final = 1  # its `op` or its `arrival`
    REQUEST: Final = 2  # `origin` is the key of a protocol's request
    POINTER: Final = 3  # `origin` is a key inside some request


class Mark:
    BIND: Final = 2  # the request with key `value` serves the mark's cause, with `protocol`
    REQUEST: Final = 3  # `op` returned the request with key `value`
    CLAIM: Final = 4  # a probe took the message with key `origin` and tag `value` off the unexpected queue
    HANDLE: Final = 5  # `arrival` gave the program the descriptor `value`; `detail` if a rendezvous
    CONNECT: Final = 6  # the program made the UCP endpoint with key `value`
    MAPPED: Final = 7  # the cause joined the rkey_ptr queue with `protocol`; `detail` if it was empty
    SEGMENT: Final = 8  # a segment was copied until `end`
    GAP: Final = 9  # no progress until `end`; `detail` if the worker was armed
    SOCKET: Final = (
        10  # the socket `origin` now holds the TCP connection `value`; `detail` if it was accepted
    )
    DIALED: Final = 11  # the UCT endpoint with key `origin` opened the TCP connection `value`
