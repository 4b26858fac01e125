"""UCX settings as a sweep's axes: their names and values, without loading UCX."""

import numbers
import re
from collections.abc import Container
from typing import Any

from ucxlab.errors import Error
from ucxlab.experiments.spec import transports
from ucxlab.units import parse_size

# Values that UCX reads in any letter case. Others, such as device names, are left as typed.
_ANY_CASE = re.compile(
    r"auto|inf|y|n|yes|no|on|off|try|all|am|rkey_ptr|(get|put)_(zcopy|ppln)", re.IGNORECASE
)
_UCX_READS = re.compile(r"\d+[kmgt]?b?|[\d.]+m?", re.IGNORECASE)


def setting_name(name: object) -> str:
    """`ucx_rndv_thresh` as `RNDV_THRESH`."""
    plain = re.sub(r"[\s-]+", "_", str(name).strip()).upper().removeprefix("UCX_")
    if not re.fullmatch(r"[A-Z][A-Z0-9_]*", plain):
        raise Error(f"{name!r} is not the name of a UCX setting. Names look like 'RNDV_THRESH'.")
    return plain


def setting_value(value: object) -> str | int:
    """A value as it is shown in the results."""
    if isinstance(value, bool):
        return "y" if value else "n"
    if isinstance(value, numbers.Integral):
        return int(value)
    if not isinstance(value, str | numbers.Real) or "\0" in str(value):
        raise Error(f"{value!r} cannot be the value of a setting. Give text, a number, or a list of them.")
    text = str(value).strip()
    return text.lower() if _ANY_CASE.fullmatch(text) else text


def meaning(value: object) -> str:
    """Equal for two spellings of one value, such as `64k` and `65536`."""
    if isinstance(value, float) and value.is_integer():  # as pandas gives a whole number beside a null
        value = int(value)
    try:
        return str(parse_size(value))
    except Error:
        return str(setting_value(value))


def for_ucx(value: str | int) -> str:
    """The text to put in the environment: UCX reads `4k` but not `4 KiB`."""
    return str(value) if _UCX_READS.fullmatch(str(value)) else meaning(value)


def settings_of(point: dict[str, Any], launched: bool, inherited: Container[str]) -> dict[str, str]:
    """What a point sets, on top of the `inherited` environment."""
    settings = {"TLS": transports.ucx_tls(point["transport"], point.get("memory") or "host")}
    if not launched and "UCX_NET_DEVICES" not in inherited and not transports.needs_nic(point["transport"]):
        settings["NET_DEVICES"] = "lo"
    return settings | {name: for_ucx(v) for name, v in point.items() if name.isupper() and v is not None}
