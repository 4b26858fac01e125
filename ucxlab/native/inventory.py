"""The transports and devices that the loaded UCX finds on this machine."""

import functools
from typing import Any, NamedTuple

from ucxlab.native import ucx
from ucxlab.native.failures import UcxError
from ucxlab.native.loader import library
from ucxlab.native.ucx import ffi, lib

_DEVICE_TYPES = {
    lib.UCT_DEVICE_TYPE_NET: "network",
    lib.UCT_DEVICE_TYPE_SHM: "shared memory",
    lib.UCT_DEVICE_TYPE_ACC: "accelerator",
    lib.UCT_DEVICE_TYPE_SELF: "loopback",
}


class Device(NamedTuple):
    transport: str
    device: str
    device_type: str
    domain: str
    component: Any


@functools.cache
def components() -> list[Any]:
    """UCX's components. Asking loads its modules, and with them their settings."""
    ucx.start()
    found, count = ffi.new("uct_component_h **"), ffi.new("unsigned *")
    ucx.call(lib.uct_query_components, found, count, doing="Listing UCX's components")
    handles = list(found[0][0 : count[0]])
    lib.uct_release_component_list(found[0])
    return handles


def open_domain(component: Any, name: str) -> Any:
    doing = f"Opening the memory domain {name}"
    config = ucx.create(
        lib.uct_md_config_read, "uct_md_config_t *", component, ffi.NULL, ffi.NULL, doing=doing
    )
    try:
        return ucx.create(lib.uct_md_open, "uct_md_h", component, name.encode(), config, doing=doing)
    finally:
        lib.uct_config_release(config)


def close_domain(md: Any, name: str) -> None:
    # Before 1.18, all of cuda_ipc's keys are unpacked through the domain that was opened last, even if closed.
    if name != "cuda_ipc" or library().release[:2] >= (1, 18):
        lib.uct_md_close(md)


def devices() -> list[Device]:
    """Every transport on every device. No interface is opened."""
    with ucx.lock:
        return [
            device
            for component in components()
            for domain in _domains(component)
            for device in _devices_of(component, domain)
        ]


def allowed(device: Device) -> bool:
    """Whether `UCX_NET_DEVICES` lets the device be used."""
    names = ucx.getenv("UCX_NET_DEVICES") or "all"
    listed = {"all", device.device, device.device.partition(":")[0]} & set(names.removeprefix("^").split(","))
    return device.device_type != "network" or bool(listed) != names.startswith("^")


def _domains(component: Any) -> list[str]:
    attr = ffi.new("uct_component_attr_t *", {"field_mask": lib.UCT_COMPONENT_ATTR_FIELD_MD_RESOURCE_COUNT})
    ucx.call(lib.uct_component_query, component, attr, doing="Counting memory domains")
    attr.md_resources = domains = ffi.new("uct_md_resource_desc_t[]", attr.md_resource_count)
    attr.field_mask = lib.UCT_COMPONENT_ATTR_FIELD_MD_RESOURCES
    ucx.call(lib.uct_component_query, component, attr, doing="Listing memory domains")
    return [ucx.text(domain.md_name) for domain in domains]


def _devices_of(component: Any, domain: str) -> list[Device]:
    try:
        md = open_domain(component, domain)
    except UcxError as error:
        ucx.logger.warning("%s", error)
        return []
    found, count = ffi.new("uct_tl_resource_desc_t **"), ffi.new("unsigned *")
    try:
        ucx.call(lib.uct_md_query_tl_resources, md, found, count, doing=f"Listing the devices of {domain}")
        return [
            Device(
                ucx.text(each.tl_name),
                ucx.text(each.dev_name),
                _DEVICE_TYPES[each.dev_type],
                domain,
                component,
            )
            for each in (found[0][index] for index in range(count[0]))
        ]
    finally:
        lib.uct_release_tl_resource_list(found[0])
        close_domain(md, domain)
