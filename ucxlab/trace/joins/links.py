"""Where each UCT endpoint leads. This needs the objects of the whole run, and none of its events."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from ucxlab.trace.format.events import Endpoints, Ifaces
from ucxlab.trace.format.table import NONE, Table, filled, pick
from ucxlab.trace.format.vocabulary import (
    ObjectFlag,
)
from ucxlab.trace.joins.keys import combine, look_up, nearest


@dataclass(frozen=True)
class Links(Table):
    """By endpoint."""

    worker: np.ndarray  # its own
    to_iface: np.ndarray
    to_worker: np.ndarray
    peer: np.ndarray


def link_endpoints(ifaces: Ifaces, endpoints: Endpoints) -> Links:
    # UCP asks only one of a device's interfaces for the device's address.
    device = combine(ifaces.process, ifaces.worker, ifaces.device)
    asked = np.flatnonzero(ifaces.device_address)
    sibling = pick(asked, nearest(device, ifaces.start, device[asked], ifaces.start[asked]))
    device_address = np.where(
        ifaces.device_address, ifaces.device_address, pick(ifaces.device_address, sibling, 0)
    )

    transport = pick(ifaces.transport, endpoints.iface)
    wanted = combine(transport, endpoints.peer_device_address, endpoints.peer_address)
    offered = combine(ifaces.transport, device_address, ifaces.address)
    to_iface = nearest(wanted, endpoints.start, offered, ifaces.start)
    to_other_end = _other_ends(endpoints, transport, pick(device_address, endpoints.iface, 0))
    paired = (endpoints.flags & ObjectFlag.PEER_IS_EP) != 0
    to_iface = np.where(paired, to_other_end, to_iface)
    to_iface[endpoints.peer_address == 0] = NONE
    # cma's address is a process, whichever of its workers is meant.
    shared = (
        pick(pd.Index(combine(offered, ifaces.process)).duplicated(keep=False), to_iface, False) & ~paired
    )
    return Links(
        worker=pick(ifaces.worker, endpoints.iface),
        to_iface=to_iface,
        to_worker=np.where(shared, NONE, pick(ifaces.worker, to_iface)),
        peer=pick(ifaces.process, to_iface),
    )


def _other_ends(endpoints: Endpoints, transport: np.ndarray, device_address: np.ndarray) -> np.ndarray:
    """The interface of each endpoint's other end. Two that are connected name each other; either may be older."""
    wanted = combine(transport, endpoints.peer_address, endpoints.address)
    offered = combine(transport, endpoints.address, endpoints.peer_address)
    start = endpoints.start
    found = nearest(
        combine(wanted, endpoints.peer_device_address),
        start,
        combine(offered, device_address),
        start,
        closest=True,
    )
    # A listener gives a device's address in a form of its own. The two names serve alone if all who bear them are
    # on one interface: where a worker connects to itself, both ends have the same.
    return filled(pick(endpoints.iface, found), look_up(wanted, offered, endpoints.iface))
