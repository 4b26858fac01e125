"""The table of this machine's transports."""

import warnings
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from ucxlab.native import UcxError, inventory, settings, ucx
from ucxlab.uct.interface import Interface

if TYPE_CHECKING:
    import pandas as pd


def devices(config: Mapping[str, Any] | None = None) -> list[dict[str, Any]]:
    """The rows of `transports()` as dicts, without pandas."""
    ucx.start()
    rows = []
    with settings.applied(settings.check_config(config)):
        for device in filter(inventory.allowed, inventory.devices()):
            try:
                with Interface(device.transport, device.device) as interface:
                    rows.append(interface.capabilities)
            except UcxError as error:
                warnings.warn(f"{device.transport}/{device.device} is left out. {error}", stacklevel=2)
    return rows


def transports(config: Mapping[str, Any] | None = None) -> "pd.DataFrame":
    """A row for each transport and device, with its limits under the given settings.

    A limit is null where the transport lacks the call. `NET_DEVICES` narrows the network devices. Latency,
    overhead and bandwidth are UCX's own estimates, not measurements.
    """
    import pandas as pd

    rows = devices(config)
    columns = {name: [row[name] for row in rows] for name in (rows[0] if rows else ())}
    return pd.DataFrame(
        {name: pd.array(values, dtype=_dtype(name, values)) for name, values in columns.items()}
    )


def _dtype(name: str, values: list[Any]) -> Any:
    if name.endswith(("_bytes", "_iov")):
        return "Int64"
    return "category" if isinstance(values[0], str) else type(values[0])
