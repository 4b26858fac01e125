"""What the tables of UCX_PROTO_INFO say about a message. They describe protocols; UCX's source names them."""

import pandas as pd

import ucxlab

_TITLES = {
    "tag": "tagged message by ucp_tag_send* from host memory",
    "am": "active message by ucp_am_send* from host memory",
    "put": "remote memory write by ucp_put* from host memory to host",
    "get": "remote memory read by ucp_get* into host memory from host",
    "fetch": "rendezvous data fetch into host memory from host",
    "deliver": "rendezvous data send from host memory to host",
}
# The `desc` and `name` of each ucp_proto_t in UCX's src/ucp.
_NAMES = {
    "tag": {
        "eager short": "egr/short",
        "eager copy-in copy-out": "egr/single/bcopy",
        "eager zero-copy copy-out": "egr/single/zcopy",
        "multi-frag eager copy-in copy-out": "egr/multi/bcopy",
        "multi-frag eager zero-copy copy-out": "egr/multi/zcopy",
    },
    "am": {
        "short": "am/egr/short",
        "copy-in": "am/egr/single/bcopy",
        "zero-copy": "am/egr/single/zcopy",
        "multi-frag copy-in": "am/egr/multi/bcopy",
        "multi-frag zero-copy": "am/egr/multi/zcopy",
    },
    "put": {
        "short": "put/offload/short",
        "copy-in": "put/offload/bcopy",
        "zero-copy": "put/offload/zcopy",
        "software emulation": "put/am/bcopy",
    },
    "get": {"copy-out": "get/bcopy", "zero-copy": "get/zcopy", "software emulation": "get/am/bcopy"},
    "fetch": {
        "copy from mapped remote memory": "rndv/rkey_ptr",
        "zero-copy read from remote": "rndv/get/zcopy",
    },
    "deliver": {
        "fragmented copy-in copy-out": "rndv/am/bcopy",
        "zero-copy": "rndv/am/zcopy",
        "zero-copy write to remote": "rndv/put/zcopy",
        "zero-copy fenced write to remote": "rndv/put/zcopy",
        "zero-copy flushed write to remote": "rndv/put/zcopy",
    },
}


class ProtocolTables:
    def __init__(self, folder, output):
        (folder / "tables.log").write_text(output)
        self._ranges = ucxlab.read_protocols(folder / "tables.log")

    def edges(self, largest):
        """The first and last size of every range in every table."""
        sizes = pd.concat([self._ranges.first_byte, self._ranges.last_byte]).dropna()
        return {int(size) for size in sizes if 0 < size < largest}

    def _range(self, pid, table, size):
        ranges = self._ranges.query(f"process == {pid} and operation == {_TITLES[table]!r}")
        covering = ranges[(ranges.first_byte <= size) & (ranges.last_byte.fillna(size) >= size)]
        [(description, lanes)] = set(zip(covering.protocol, covering.lanes, strict=True))
        return description.removeprefix("(?) "), lanes.split("/")[0]

    def route(self, op, size, origin, target):
        """Protocol and transport. In a rendezvous the receiver chooses, and may leave it to the sender."""
        description, transport = self._range(origin, op, size)
        if description.startswith("rendezvous") and _TITLES["fetch"] not in set(self._ranges.operation):
            # Before 1.22, UCX prints only the sender's forecast.
            return (_NAMES["fetch"] | _NAMES["deliver"])[description.removeprefix("rendezvous ")], transport
        for pid, table in [(origin, op), (target, "fetch"), (origin, "deliver")]:
            description, transport = self._range(pid, table, size)
            if description in _NAMES[table]:
                return _NAMES[table][description], transport
        raise AssertionError(f"no name for {description!r}")
