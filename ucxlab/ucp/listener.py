"""Listener: accepts connections to a socket address."""

from collections import deque
from collections.abc import Callable
from typing import ClassVar, Generic

from ucxlab.native import Timeout, UcxError, progress, ucx
from ucxlab.native.resource import Resource, lease
from ucxlab.native.ucx import ffi, lib, lock
from ucxlab.ucp import sockets
from ucxlab.ucp.bases import WorkerT
from ucxlab.ucp.endpoint import Endpoint


class Listener(Resource, Generic[WorkerT]):
    """From `Worker.listen`. `address` is the (host, port) that peers pass to `Worker.connect`."""

    _by_port: ClassVar[dict[int, "Listener"]] = {}
    _has_local_peers = False

    def __init__(self, worker: WorkerT, host: str, port: int) -> None:
        self.worker = worker
        self._waiting: deque[int] = deque()
        params = ffi.new("ucp_listener_params_t *")
        params.field_mask = lib.UCP_LISTENER_PARAM_FIELD_SOCK_ADDR | lib.UCP_LISTENER_PARAM_FIELD_CONN_HANDLER
        _kept = sockets.fill(params.sockaddr, host, port)
        with lock:
            home = ucx.pointer(worker.handle)
            self._target = progress.expect(lambda event: self._waiting.append(event.handle))
            params.conn_handler = [ffi.addressof(lib, "ucxlab_on_connection"), ucx.pointer(self._target)]
            try:
                handle = ucx.create(
                    lib.ucp_listener_create,
                    "ucp_listener_h",
                    home,
                    params,
                    doing=f"Listening on {host}:{port}",
                    remedy="Use an address of this machine, and a free port or 0.",
                )
            except UcxError:
                progress.forget(self._target)
                raise
            self._adopt(
                ucx.address(handle), lease(lambda: lib.ucp_listener_destroy(handle), worker._hold()), worker
            )
            attr = ffi.new("ucp_listener_attr_t *", {"field_mask": lib.UCP_LISTENER_ATTR_FIELD_SOCKADDR})
            ucx.call(lib.ucp_listener_query, handle, attr, doing="Querying the listener")
            self.address = sockets.read(attr.sockaddr)
            self._by_port[self.address[1]] = self

    @classmethod
    def _expect(cls, port: int) -> bool:
        """Note that this process connects to `port`, and say whether it may be its own listener's."""
        if listener := cls._by_port.get(port):
            listener._has_local_peers = True
        return listener is not None

    def accept(
        self, timeout: float | None = None, *, on_error: Callable[[UcxError], object] | None = None
    ) -> Endpoint[WorkerT]:
        """Wait for a peer, and return the endpoint to it. The peer chooses whether errors are handled."""
        accepted: list[Endpoint[WorkerT]] = []

        def take() -> bool:
            with lock:
                self._hold()
                if self._waiting:
                    params = ffi.new("ucp_ep_params_t *", {"field_mask": lib.UCP_EP_PARAM_FIELD_CONN_REQUEST})
                    params.conn_request = ucx.pointer(self._waiting.popleft())
                    accepted.append(
                        Endpoint(self.worker, params, on_error, maybe_local=self._has_local_peers)
                    )
            return bool(accepted)

        progress.block(progress.pauses(take, timeout))
        if not accepted:
            raise Timeout(
                f"Nobody connected to {self._describe()} within {timeout} s. Accept again to wait on."
            )
        return accepted[0]

    def _shut(self) -> None:
        progress.poll(only=self.worker._polled)
        progress.forget(self._target)
        self._by_port.pop(self.address[1], None)
        while self._waiting:
            lib.ucp_listener_reject(ucx.pointer(self._handle), ucx.pointer(self._waiting.popleft()))

    def _describe(self) -> str:
        return "{}:{}".format(*self.address)
