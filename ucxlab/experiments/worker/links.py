"""A connection to the other sides on UCP or UCT, made with the bindings and driven by the C loops."""

import functools
from collections.abc import Callable, Iterable
from typing import Any

from ucxlab.experiments.spec.workloads import Builtin
from ucxlab.experiments.worker._loops import ffi, lib
from ucxlab.experiments.worker.channel import Failure
from ucxlab.experiments.worker.communicator import Communicator, Refusal
from ucxlab.native import UcxError, Unsupported, settings, symbol, ucx
from ucxlab.ucp import Context


@ffi.callback("lab_resolver")
def _resolve(name: Any) -> Any:
    return ffi.cast("void *", symbol(ffi.string(name).decode()))


@functools.cache
def _check_transports(tls: str) -> None:
    """Once per worker: listing the devices takes a quarter of the time that a short point does."""
    ucx.start()
    settings.check_hardware({"TLS": tls})


class Link:
    """What the two layers share. `owner` allocates memory, and `native` is the C loops' side of the link.

    Each layer also has `register`, `unpack`, and `copy`, which moves bytes between host and device.
    """

    owner: Any
    ep: Any

    def __init__(self, comm: Communicator) -> None:
        self.comm = comm
        self.native = ffi.gc(lib.lab_new_link(), lib.lab_free_link)
        if not self.native:
            raise MemoryError
        # UCX may call back into it until the layer has closed.
        comm.opened.callback(ffi.release, self.native)

    def _start(self, attach: Callable[..., int], worker: int, *more: object) -> None:
        handles = (ffi.cast("void *", handle) for handle in (worker, self.ep.handle))
        self.check(attach(self.native, _resolve, *handles, *more))
        self.exchange()

    def check(self, status: int) -> None:
        if status:
            error = ucx.failure(status, "The traffic")
            raise Failure("unsupported" if isinstance(error, Unsupported) else "error", str(error))

    def gather(self, value: Any = None) -> list[Any]:
        """Every side's value, making progress for them meanwhile. Also a barrier."""
        ucx.forward_log()
        return self.comm.gather(value, lambda fd: self.check(lib.lab_serve(self.native, fd)))

    def exchange(self, value: Any = None) -> Any:
        """The next side's value."""
        return self.gather(value)[self.comm.next]

    def _swap(self, address: bytes) -> bytes:
        return bytes.fromhex(self.comm.exchange(address.hex()))


class UcpLink(Link):
    def __init__(
        self, comm: Communicator, features: tuple[str, ...] | None, peers: Iterable[int] | None = None
    ) -> None:
        """With no `features` the link is a user's, with all of them and none of our handlers.

        It connects to the next rank and to `peers`, by default all the others.
        """
        super().__init__(comm)
        _check_transports(comm.job["environment"]["UCX_TLS"])
        self.owner = comm.opened.enter_context(Context(features=features) if features else Context())
        self.worker = self.owner.worker()
        addresses = comm.gather(self.worker.address.hex())
        ranks = {comm.next, *(set(range(comm.size)) - {comm.rank} if peers is None else peers)}
        self.eps = {rank: self.worker.connect(bytes.fromhex(addresses[rank])) for rank in sorted(ranks)}
        self.ep = self.eps[comm.next]
        self.register, self.unpack = self.owner.map, self.ep.unpack
        self._start(lib.lab_attach_ucp, self.worker.handle, features is not None)

    def copy(self, source: Any, target: Any) -> None:
        with self.worker.connect(self.worker.address) as loop:
            arrival = self.worker.tag_recv(target, tag=0)
            loop.tag_send(source, tag=0).wait()
            arrival.wait()


class UctLink(Link):
    def __init__(self, comm: Communicator) -> None:
        from ucxlab.uct import Interface

        super().__init__(comm)
        self.owner = comm.opened.enter_context(Interface(comm.job["transport"]))
        self.capabilities = self.owner.capabilities
        if comm.alone:
            self.ep = self.owner.connect(self.owner)
        elif self.capabilities["connect_to_iface"]:
            self.ep = self.owner.connect(self._swap(self.owner.address))
        else:
            self.ep = self.owner.endpoint()
            self.ep.connect(self._swap(self.ep.address))
        self.register, self.unpack = self.owner.register, self.owner.unpack
        messages = self.capabilities["am_bcopy_max_bytes"] is not None
        progress = ffi.cast("lab_progress", self.owner.progress_function)
        self._start(lib.lab_attach_uct, self.owner.worker_handle, messages, progress)

    def copy(self, source: Any, target: Any) -> None:
        """Only on an interface that is its own peer, as those of the GPU copy transports are."""
        call, host, device = (
            (self.ep.put, source, target) if hasattr(target, "pack") else (self.ep.get, target, source)
        )
        with self.unpack(device.pack()) as remote:
            call("zcopy", host, remote).wait()
            self.ep.flush().wait()


def connect(comm: Communicator, workload: Builtin | None, peers: Iterable[int] | None = None) -> Any:
    """A new link for each point: one that has carried other sizes is faster or slower for it, on tcp by 15%."""
    try:
        if workload is None:
            return UcpLink(comm, None)
        if workload.layer == "uct":
            return UctLink(comm)
        # Only the workload's features, since they steer UCX's choice of lanes.
        feature = workload.op if workload.two_sided else "atomic" if workload.atomic else "rma"
        staging = ["tag"] if comm.job["memory"] != "host" else []
        return UcpLink(comm, (feature, "am", *staging), peers)
    except Unsupported:
        raise
    except UcxError as error:
        raise Refusal("error", f"Cannot connect. {error}") from None
