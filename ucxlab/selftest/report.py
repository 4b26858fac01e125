"""The results as one file that a machine's owner can pass on."""

import json
import platform
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from ucxlab.errors import Error
from ucxlab.formats.dataset.anonymize import anonymous_checks
from ucxlab.native import library
from ucxlab.selftest.outcome import Outcome
from ucxlab.version import __version__

HOLDS = (
    "the versions of ucxlab and UCX, the processor's architecture, and each check's transport, device, result "
    "and detail. Names of hosts and users, paths and addresses are removed"
)


def write(path: Path, outcomes: Sequence[Outcome]) -> None:
    checks = pd.DataFrame(outcomes, columns=list(Outcome._fields), dtype="string")
    report = {
        "holds": HOLDS,
        "ucxlab": __version__,
        "ucx": library().version,
        "architecture": platform.machine(),
        "checks": anonymous_checks(checks, platform.node()).to_dict("records"),
    }
    try:
        path.write_text(json.dumps(report, indent=1) + "\n")
    except OSError as error:
        raise Error(f"Cannot write {path}: {error.strerror}. Name another file with -o.") from None
