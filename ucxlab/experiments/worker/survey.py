"""Asks a UCX what it is and what it has, and whether it takes the spec's settings."""

from typing import Any

from ucxlab.errors import naming
from ucxlab.experiments.worker import host
from ucxlab.native import inventory, library, settings


def survey(job: dict[str, Any]) -> dict[str, Any]:
    with naming("config"):
        for name, values in job["config"].items():
            for value in values:
                settings.check_config({name: value})
    return {
        "host": host.describe(),
        "version": library().version,
        "path": str(library().path),
        "transports": sorted({device.transport for device in inventory.devices()}),
        "settings": settings.effective({}),
    }
