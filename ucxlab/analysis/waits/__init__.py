"""Where the time went: who waited, for whom and why. Each function reads only the public frames."""

import pandas as pd

from ucxlab.analysis.waits.account import account
from ucxlab.analysis.waits.arrays import LOST, STATES
from ucxlab.analysis.waits.path import critical_path, critical_sites
from ucxlab.analysis.waits.places import places
from ucxlab.analysis.waits.pop import efficiency
from ucxlab.analysis.waits.split import time_split
from ucxlab.trace.frames import TraceFrames

__all__ = ["LOST", "STATES", "critical_path", "critical_sites", "efficiency", "places", "time_split", "waits"]


def waits(trace: TraceFrames) -> pd.DataFrame:
    """A row per stretch in which a thread was in MPI or UCX for one reason."""
    return (trace.remembered(all_waits) if trace.large else all_waits(trace)).copy(deep=False)


def all_waits(trace: TraceFrames) -> pd.DataFrame:
    return account(trace).waits
