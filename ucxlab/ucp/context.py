"""Context: one configuration of UCX."""

import functools
import re
from collections.abc import Iterable, Mapping
from typing import Any

from ucxlab.errors import Error
from ucxlab.native import buffers, library, packing, settings, ucx
from ucxlab.native.failures import choice
from ucxlab.native.regions import allocation
from ucxlab.native.resource import lease
from ucxlab.native.ucx import ffi, lib, lock
from ucxlab.ucp.bases import BaseContext
from ucxlab.ucp.memory import Memory
from ucxlab.ucp.worker import Worker

_FEATURES = {
    "tag": lib.UCP_FEATURE_TAG,
    "am": lib.UCP_FEATURE_AM,
    "stream": lib.UCP_FEATURE_STREAM,
    "rma": lib.UCP_FEATURE_RMA,
    "atomic": lib.UCP_FEATURE_AMO32 | lib.UCP_FEATURE_AMO64,
    "wakeup": lib.UCP_FEATURE_WAKEUP,
}


class Context(BaseContext):
    """UCX with the given settings, which override the `UCX_*` environment.

    UCX chooses transports that offer all the `features`. The bindings poll, so `wakeup` serves only to get
    the choice that a program which sleeps would get.
    """

    def __init__(
        self,
        config: Mapping[str, Any] | None = None,
        features: Iterable[str] = ("tag", "am", "stream", "rma", "atomic"),
    ) -> None:
        names = features if isinstance(features, Iterable) and not isinstance(features, str) else [features]
        self.features = frozenset(choice(name, "feature", _FEATURES) for name in names)
        if not self.features:
            raise Error(f"A context needs at least one feature of {', '.join(_FEATURES)}.")
        ucx.start()
        self._settings = settings.check_config(config)
        self._identity = packing.identity()
        self._last_workers = []
        with lock:
            settings.apply_process_wide(self._settings)
            handle = self._initialise()
            self._adopt(ucx.address(handle), lease(self._destroy))
            attr = ffi.new("ucp_context_attr_t *", {"field_mask": lib.UCP_ATTR_FIELD_MEMORY_TYPES})
            ucx.call(lib.ucp_context_query, handle, attr, doing="Querying the context")
            self.memory_types = buffers.memory_type_names(attr.memory_types | 1)
            self._config = settings.effective(self._settings)

    def _initialise(self) -> Any:
        features = sum(_FEATURES[name] for name in self.features)
        params = ffi.new("ucp_params_t *", {"field_mask": lib.UCP_PARAM_FIELD_FEATURES, "features": features})
        with settings.applied(self._settings):
            config = ucx.create(
                lib.ucp_config_read,
                "ucp_config_t *",
                ffi.NULL,
                ffi.NULL,
                doing="Reading UCX's settings",
                remedy="Correct the UCX_* variables in the environment.",
            )
            try:
                # Only what every supported release has is used, so the API asked for is the library's own.
                return ucx.create(
                    lib.ucp_init_version,
                    "ucp_context_h",
                    *library().release[:2],
                    params,
                    config,
                    doing="Starting UCX",
                    remedy="Check TLS and NET_DEVICES against `ucxlab info`.",
                )
            finally:
                lib.ucp_config_release(config)

    @property
    def config(self) -> dict[str, str]:
        """The value of every UCX setting, as it was when the context was made."""
        return dict(self._config)

    @functools.cached_property
    def transports(self) -> list[tuple[str, str]]:
        """The (transport, device) pairs that UCX may choose from."""
        with lock:
            listing = ucx.take_text(lib.ucxlab_describe_context(ucx.pointer(self.handle)))
        return re.findall(r"resource .* flags \S+ (\w+)/(\S+)", listing)

    def worker(self) -> Worker:
        return Worker(self)

    def map(self, buffer: Any) -> Memory:
        """Register a buffer, so that peers can put to it and get from it."""
        return Memory(self, buffers.span(buffer))

    def allocate(self, nbytes: int, memory_type: str = "host") -> Memory:
        """Have UCX allocate and register memory, which shared-memory transports can then reach directly."""
        nbytes, kind = allocation(nbytes, memory_type)
        return Memory(self, buffers.Span(0, nbytes, kind, True, None))

    def _destroy(self) -> None:
        for worker in self._last_workers:
            lib.ucp_worker_destroy(ucx.pointer(worker))
        lib.ucp_cleanup(ucx.pointer(self._handle))

    def _describe(self) -> str:
        return f"UCX {library().version}: {', '.join(dict.fromkeys(name for name, _ in self.transports))}"
