"""UCX's settings: checked first, since UCX only warns of a misspelt one, and applied as its environment."""

import contextlib
import functools
import os
import re
from collections.abc import Iterator, Mapping
from typing import Any

from ucxlab.errors import Error, suggest
from ucxlab.native import inventory, ucx
from ucxlab.native.failures import Unsupported
from ucxlab.native.loader import library, symbol
from ucxlab.native.ucx import lib

# The names that TLS accepts for a family of transports, each with a pattern for its members.
_FAMILIES = {
    **dict.fromkeys(("sm", "shm"), "posix|sysv|xpmem|cma|knem"),
    "mm": "posix|sysv|xpmem",
    "ib": "(rc|ud|dc)_.*|srd",
    **{name: f"{name}_.*" for name in ("rc", "ud", "dc", "cuda", "rocm", "ze", "ugni", "gaudi")},
    **{f"{name}_x": f"{name}_mlx5" for name in ("rc", "ud", "dc")},
    **{f"{name}_v": f"{name}_verbs" for name in ("rc", "ud")},
    "gga": "gga_mlx5",
    "all": ".*",
}
_ZERO = re.compile(r"(^|[:,])\s*[+-]?(0x)?0+(\.\d*)?\s*[kmgt]?b?\s*(,|$)", re.IGNORECASE)


def check_config(config: Mapping[str, Any] | None) -> dict[str, str]:
    """The settings as UCX spells them, without `UCX_`. Raises for any that UCX would not honour."""
    if config is not None and not isinstance(config, Mapping):
        raise Error(f"Settings are a dict, such as {{'TLS': 'posix,cma'}}, not {config!r}.")
    checked: dict[str, str] = {}
    for key, value in (config or {}).items():
        name = str(key).strip().upper().removeprefix("UCX_")
        if name not in _sections():
            raise Error(f"UCX {library().version} has no setting {key!r}.{suggest(name, _sections())}")
        if name in checked:
            raise Error(f"The setting {name} is given twice. Keep one.")
        checked[name] = _spell(name, value)
    for name, value in {**_from_environment(), **checked}.items():
        if name.endswith(("SEG_SIZE", "FRAG_SIZE")) and _ZERO.search(value):
            raise Error(
                f"{name}={value}: UCX never finishes a transfer in empty pieces. Use a size such as 64k."
            )
    if checked:
        _check_values(checked)
        check_hardware(checked)
    return checked


@contextlib.contextmanager
def applied(config: Mapping[str, str | None]) -> Iterator[None]:
    """Put checked settings in C's environment, the one way to reach every transport in every release.

    `os.environ` is left alone, since another thread may be copying it for a child process.
    """
    inventory.components()  # what UCX reads as it loads must come from the user's own environment
    with ucx.lock:
        before = {name: ucx.getenv(f"UCX_{name}") for name in config}
        try:
            _export(config)
            yield
        finally:
            _export(before)


def _export(config: Mapping[str, str | None]) -> None:
    for name, value in config.items():
        if value is None:
            os.unsetenv(f"UCX_{name}")
        else:
            os.putenv(f"UCX_{name}", value)


def apply_process_wide(config: Mapping[str, str]) -> None:
    """Set those settings that UCX read when it was loaded, such as LOG_LEVEL."""
    for name, value in config.items():
        section = _sections()[name]
        if not section.startswith(("UCS global", "UCM")) or os.environ.get(f"UCX_{name}") == value:
            continue
        if section != "UCS global":
            raise Error(f"UCX reads {name} once, as it loads. Set UCX_{name}={value} before Python starts.")
        ucx.call(lib.ucs_global_opts_set_value, name.encode(), value.encode(), doing=f"Setting {name}")


def effective(config: Mapping[str, str]) -> dict[str, str]:
    """Every setting's value, given these settings, the environment and UCX's files."""
    with applied(config):
        return dict(re.findall(r"^UCX_(\w+)=(.*)$", _listing(with_docs=False), re.MULTILINE))


def _from_environment() -> dict[str, str]:
    return {name[4:]: value for name, value in os.environ.items() if name.startswith("UCX_")}


def _listing(with_docs: bool) -> str:
    return ucx.take_text(lib.ucxlab_describe_settings(symbol("ucs_config_global_list"), with_docs))


@functools.cache
def _sections() -> dict[str, str]:
    """Each setting's name, also those that transports inherit from, and the table that holds it."""
    sections: dict[str, str] = {}
    section = ""
    # UCX leaves out a table that has a bad value, which a setting given later may override.
    with applied(dict.fromkeys(_from_environment())):
        listing = _listing(with_docs=True)
    for line in listing.splitlines():
        if title := re.fullmatch(r"# (.+) configuration", line):
            section = title[1]
        elif line.startswith("# inherits:") or re.match(r"UCX_\w+=", line):
            for name in re.findall(r"\bUCX_(\w+)", line.partition("=")[0]):
                sections.setdefault(name, section)
    return sections


def _spell(name: str, value: Any) -> str:
    if isinstance(value, bool):
        return "y" if value else "n"
    if isinstance(value, list | tuple):
        value = ",".join(map(str, value))
    if value is None or "\0" in str(value):
        raise Error(f"{value!r} is no value for {name}. Give text or a number, or leave the setting out.")
    if name == "TLS":
        return re.sub(r"\s", "", str(value)).lower()
    return str(value).strip()


def _check_values(config: Mapping[str, str]) -> None:
    with ucx.lock:
        ucx.forget_complaints()
        ucx.logger.addFilter(quiet := lambda _record: False)  # the exception will say it, and only once
        try:
            effective(config)
            ucx.forward_log()
        finally:
            ucx.logger.removeFilter(quiet)
        if refused := [line for line in dict.fromkeys(ucx.complaints) if "invalid value" in line.lower()]:
            raise Error("UCX refuses a setting. " + " ".join(refused))


def check_hardware(config: Mapping[str, str]) -> None:
    """Raises for a transport or device that is absent, which UCX would quietly replace."""
    if not config.keys() & {"TLS", "NET_DEVICES"}:
        return
    with applied(config):
        devices = inventory.devices()
    transports = sorted({each.transport for each in devices})
    for word in _wanted(config.get("TLS")):
        name = word.removeprefix("\\").removesuffix(":aux")
        if not any(re.fullmatch(_FAMILIES.get(name, re.escape(name)), each) for each in transports):
            raise absent("transport", name, transports)
    network = sorted({each.device for each in devices if each.device_type == "network"})
    for name in _wanted(config.get("NET_DEVICES")):
        if not any(name in ("all", each, each.partition(":")[0]) for each in network):
            raise absent("network device", name, network)


def _wanted(names: str | None) -> list[str]:
    return [] if not names or names.startswith("^") else names.split(",")


def absent(what: str, name: str, present: list[str]) -> Unsupported:
    return Unsupported(
        f"UCX {library().version} finds no {what} {name!r} on this machine.{suggest(name, present)} "
        f"Present: {', '.join(present)}. UCXLAB_UCX chooses another build of UCX."
    )
