"""Memory that is registered with one transport, and a peer's key to it."""

from ucxlab.errors import Error
from ucxlab.native import Unsupported, packing, progress, ucx
from ucxlab.native.regions import Bounds, LocalRegion, RemoteRegion, Sender
from ucxlab.native.resource import lease
from ucxlab.native.ucx import lib, lock
from ucxlab.uct.base import BaseInterface
from ucxlab.uct.domain import Registration, roomy


class Memory(LocalRegion):
    """From `Interface.register` or `allocate`. Its `handle` is the `uct_mem_h`, or 0 where none is needed."""

    def __init__(self, interface: BaseInterface, bounds: Bounds, registration: Registration) -> None:
        self._interface, self._bounds = interface, bounds
        key = interface._domain.pack_key(registration, bounds.nbytes)
        self._packed = interface._pack("UCT memory key", self, bounds.pack(key))
        self._adopt(registration.memh, registration.held, interface)

    def pack(self) -> bytes:
        """The key that a peer passes to `Interface.unpack`. It carries the bounds and a checksum."""
        self._hold()
        self._key_given = True
        return self._packed


class RemoteMemory(RemoteRegion):
    """A peer's registered memory, from `Interface.unpack`. Its `handle` is the `uct_rkey_t`."""

    def __init__(self, interface: BaseInterface, unpacked: packing.Unpacked) -> None:
        self._interface, self._home, self._local = interface, unpacked.home, unpacked.local
        self._bounds, key = Bounds.unpack(unpacked.body)
        if self._local:
            self._local._key_used_here = True
        elif interface.capabilities["device_type"] == "loopback":
            raise Error("This key is from another process, which self cannot reach. Use posix or sysv.")
        self._writers: set[Sender] = set()
        component, keyed = interface._domain.device.component, interface._domain.needs_key
        self._bundle = bundle = roomy("uct_rkey_bundle_t")
        if keyed:
            remedy = "The peer must be within this transport's reach, and keep the memory open."
            ucx.call(lib.uct_rkey_unpack, component, key, bundle, doing="Unpacking a key", remedy=remedy)
        held = lease(
            lambda: keyed and lib.uct_rkey_release(component, bundle), self._local and self._local._hold()
        )
        self._adopt(bundle[0].rkey, held, interface, self._local)

    def _mapped_address(self) -> int:
        with lock:
            self._hold()
            domain = self._interface._domain
            if not domain.maps_remote:
                raise Unsupported(f"{domain.device.transport} has no rkey_ptr. Use put and get instead.")
            args = domain.device.component, self._bundle, self.address
            return ucx.address(ucx.create(lib.uct_rkey_ptr, "void *", *args, doing="rkey_ptr"))

    def _shut(self) -> None:
        # A put that has finished here may still be on its way, to memory that is about to be freed.
        for endpoint in self._writers if self._local else ():
            if not (endpoint.closed or endpoint.error):
                progress.settle(endpoint._flush(self._hold()))
