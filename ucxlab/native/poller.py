"""What a UCP worker and a UCT interface have in common: both are polled, and own pending operations."""

from collections.abc import Callable
from typing import Any

from ucxlab.native import progress, request, ucx
from ucxlab.native.resource import Lease, Resource, lease

_never_destroyed: list[object] = []


class Poller(Resource):
    error = None  # only an endpoint has a peer that can fail

    @property
    def _poller(self) -> "Poller":
        return self

    def _start(
        self, handle: Any, worker: Any, destroy: Callable[[], object], needs: Lease, parent: Resource | None
    ) -> None:
        """`worker` is what to poll: a UCP worker is its own, and an interface has a UCT worker."""
        is_uct = worker != handle

        def release() -> None:
            destroy()
            request.abandon(self)

        self._worker_handle = ucx.address(worker)
        self._polled = ucx.ffi.new("ucxlab_poller[]", [(is_uct, worker)])
        self._adopt(ucx.address(handle), lease(release, needs), parent)
        progress.set_polled(self._worker_handle, True, is_uct=is_uct)

    def progress(self) -> int:
        """Poll this object once and run the handlers that are due. Returns 0 if nothing happened."""
        with ucx.lock:
            self._hold()
            activity = progress.poll(only=self._polled)
        progress.run_handlers()
        return activity

    def _shut(self) -> None:
        # cma aborts the process if it is closed with a copy queued.
        if not progress.drain(lambda: request.pending_on(self)):
            _never_destroyed.extend([self._lease, *(each._lease for each in request.pending_on(self))])
        progress.set_polled(self._worker_handle, False)

    def _closed(self) -> None:
        ucx.operations.reap()
        # Nothing will advance these operations again, so they must not put off the worker's end.
        for pending in request.pending_on(self):
            pending._lease = None
