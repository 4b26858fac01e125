"""Interface: one transport on one device, with a memory domain and a UCT worker of its own."""

from collections.abc import Callable, Mapping
from typing import Any

from ucxlab.native import UcxError, Unsupported, buffers, inventory, packing, progress, settings, ucx
from ucxlab.native.failures import function, integer
from ucxlab.native.regions import Bounds, allocation
from ucxlab.native.resource import lease
from ucxlab.native.ucx import ffi, lib, lock
from ucxlab.uct import capabilities
from ucxlab.uct.base import BaseInterface
from ucxlab.uct.domain import Domain, roomy
from ucxlab.uct.endpoint import Endpoint
from ucxlab.uct.memory import Memory, RemoteMemory


class Interface(BaseInterface):
    """A transport, such as `posix` or `rc_verbs`, on a device: by default, the first that the settings allow.

    `capabilities` is its row of `ucxlab.transports()`. Peers pass `address` to `connect`.
    """

    def __init__(
        self, transport: str, device: str | None = None, config: Mapping[str, Any] | None = None
    ) -> None:
        ucx.start()
        checked = settings.check_config(config)
        self._identity = packing.identity()
        self._am_targets: dict[int, int] = {}
        self._am_handlers: dict[int, Callable[[bytearray], object]] = {}
        self._tag_handler: Callable[[int, bytearray], object] | None = None
        self._fragments: dict[int, bytearray] = {}
        with settings.applied(checked):
            settings.apply_process_wide(checked)
            self._domain = Domain(_choose(str(transport).lower(), device))
            handle = self._open()
            attr = roomy("uct_iface_attr_t")
            ucx.call(lib.uct_iface_query, handle, attr, doing="Querying the interface")
            self.capabilities = capabilities.describe(self._domain, attr[0])
            self._ep_address_nbytes = attr[0].ep_addr_len
            self._location = self._locate(handle, attr[0])
            self.address = self._pack("interface address", self, self._location)
            lib.uct_iface_progress_enable(handle, lib.UCT_PROGRESS_SEND | lib.UCT_PROGRESS_RECV)

    @property
    def worker_handle(self) -> int:
        """The `uct_worker_h`, for C code."""
        self._hold()
        return self._worker_handle

    @property
    def progress_function(self) -> int:
        """The address of a C function `unsigned (uct_worker_h)` that polls a worker on any release of UCX."""
        return ucx.address(ffi.addressof(lib, "ucxlab_uct_progress"))

    def connect(self, peer: "bytes | Interface") -> "Endpoint[Interface]":
        """An endpoint to a peer's `address`, or to an interface of this process, however it connects."""
        with lock:
            if isinstance(peer, Interface) and not self.capabilities["connect_to_iface"]:
                self._unpack("interface address", peer.address)
                near, far = self.endpoint(), peer.endpoint()
                near.connect(far.address)
                far.connect(near.address)
                return near
            self._require("connect_to_iface")
            address = peer.address if isinstance(peer, Interface) else peer
            return Endpoint(self, self._unpack("interface address", address))

    def endpoint(self) -> "Endpoint[Interface]":
        """An endpoint that is yet to be connected to one of the peer's, with `Endpoint.connect`."""
        with lock:
            self._require("connect_to_ep")
            return Endpoint(self, None)

    def register(self, buffer: Any) -> Memory:
        """Register a buffer. Where the transport needs it, a zcopy call registers any other for itself."""
        span = buffers.span(buffer)
        buffers.require_in_place(span)
        with lock:
            self._hold()
            return Memory(self, Bounds(*span[:4]), self._domain.register(span))

    def allocate(self, nbytes: int, memory_type: str = "host") -> Memory:
        """Registered memory, from the domain's own allocator where it has one."""
        nbytes, kind = allocation(nbytes, memory_type)
        with lock:
            self._hold()
            registration = self._domain.allocate(nbytes, kind)
            return Memory(self, Bounds(registration.address, nbytes, kind, True), registration)

    def unpack(self, key: bytes) -> RemoteMemory:
        """Open a peer's memory, given the bytes of its `Memory.pack()`."""
        with lock:
            return RemoteMemory(self, self._unpack("UCT memory key", key))

    def am_handler(self, id: int, handler: Callable[[bytearray], object]) -> None:
        """Call `handler(data)` for each active message sent to `id`, from a wait or `progress`."""
        id, handler = integer(id, "An active-message id", lib.UCT_AM_ID_MAX - 1), function(handler, "handler")

        def arrived(event: Any) -> None:
            data = bytearray(ffi.buffer(event.bytes, event.nbytes))
            progress.schedule(lambda: self.closed or self._am_handlers[id](data))

        with lock:
            handle = ucx.pointer(self.handle)
            if not any(op == "am" for op, _ in capabilities.offered(self.capabilities)):
                raise Unsupported(
                    f"{self.capabilities['transport']} has no active messages. Use put and get."
                )
            self._am_handlers[id] = handler
            if id not in self._am_targets:
                self._am_targets[id] = target = progress.expect(arrived)
                ucx.call(lib.ucxlab_uct_am_handler, handle, id, target, doing="Setting a handler")

    def tag_handler(self, handler: Callable[[int, bytearray], object]) -> None:
        """Call `handler(tag, data)` for each message that `tag_eager_zcopy` sends here."""
        self._hold()
        if self.capabilities["tag_zcopy_max_bytes"] is None:
            raise Unsupported(f"{self._describe()} has no tag offload. On mlx5, set RC_TM_ENABLE=y.")
        self._tag_handler = function(handler, "handler")

    def _open(self) -> Any:
        domain, doing = self._domain, f"Opening {self._describe()}"
        names = domain.device.transport.encode(), domain.device.device.encode()
        mode = lib.UCS_ASYNC_MODE_THREAD_SPINLOCK
        thread = ucx.create(lib.ucs_async_context_create, "ucs_async_context_t *", mode, doing=doing)
        held = lease(lambda: lib.ucs_async_context_destroy(thread), domain.held)
        worker = ucx.create(
            lib.uct_worker_create, "uct_worker_h", thread, lib.UCS_THREAD_MODE_SERIALIZED, doing=doing
        )
        held = lease(lambda: lib.uct_worker_destroy(worker), held)
        args = domain.md, names[0], ffi.NULL, ffi.NULL
        config = ucx.create(lib.uct_md_iface_config_read, "uct_iface_config_t *", *args, doing=doing)
        self._target = progress.expect(self._event)
        try:
            handle = ucx.create(
                lib.ucxlab_uct_open,
                "uct_iface_h",
                domain.md,
                worker,
                *names,
                config,
                self._target,
                doing=doing,
            )
        except UcxError:
            progress.forget(self._target)
            raise
        finally:
            lib.uct_config_release(config)
        self._start(handle, worker, lambda: lib.uct_iface_close(handle), held, None)
        return handle

    def _event(self, event: Any) -> None:
        if event.kind == lib.UCXLAB_EVENT_ERROR:
            for child in self._children:
                if isinstance(child, Endpoint) and child._handle == event.handle:
                    child._failed(event.status)
            return
        tag = event.handle
        self._fragments.setdefault(event.message, bytearray()).extend(ffi.buffer(event.bytes, event.nbytes))
        if event.status != lib.UCS_INPROGRESS:
            data = self._fragments.pop(event.message)
            if handler := self._tag_handler:
                progress.schedule(lambda: self.closed or handler(tag, data))
            else:
                ucx.logger.warning("A message with tag %d was dropped, because no tag_handler is set.", tag)

    def _shut(self) -> None:
        for target in (self._target, *self._am_targets.values()):
            progress.forget(target)
        self._am_handlers.clear()
        self._tag_handler = None
        del self._domain.held
        super()._shut()


def _choose(transport: str, device: str | None) -> inventory.Device:
    present = inventory.devices()
    matching = [each for each in present if each.transport == transport]
    if not matching:
        raise settings.absent("transport", transport, sorted({each.transport for each in present}))
    for each in matching:
        if each.device == device or (device is None and inventory.allowed(each)):
            return each
    wanted = "that NET_DEVICES allows" if device is None else device
    raise settings.absent(f"{transport} device", str(wanted), [each.device for each in matching])
