"""The parts of a context and a worker that the objects made from them use."""

from typing import Any, TypeVar

from ucxlab.errors import Error
from ucxlab.native import ucx
from ucxlab.native.poller import Poller
from ucxlab.native.resource import Resource
from ucxlab.native.ucx import ffi, lib, lock


class BaseContext(Resource):
    features: frozenset[str]
    memory_types: tuple[str, ...]
    _settings: dict[str, str]
    _config: dict[str, str]
    _identity: bytes
    _last_workers: list[int]  # closed, and to be destroyed once all memory is unmapped


class BaseWorker(Poller):
    _context: BaseContext
    _features: frozenset[str]

    def _query(self, field: int) -> Any:
        attr = ffi.new("ucp_worker_attr_t *", {"field_mask": field})
        with lock:
            ucx.call(lib.ucp_worker_query, ucx.pointer(self.handle), attr, doing="Querying the worker")
        return attr

    def _require(self, feature: str) -> None:
        self._hold()
        if feature not in self._features:
            raise Error(
                f"The context was made without the {feature!r} feature. Add it to Context(features=...)."
            )


WorkerT = TypeVar("WorkerT", bound=BaseWorker)
