"""The frames `sites` and `regions`, and the columns that name them."""

from typing import Any

import numpy as np
import pandas as pd

from ucxlab.trace.format.places.numbering import Site
from ucxlab.trace.format.run import Run
from ucxlab.trace.format.table import filled, pick
from ucxlab.trace.joins.columns import frame, labels
from ucxlab.trace.joins.join import Joined


def sites(run: Run) -> pd.DataFrame:
    known = run.places
    columns = {name: [getattr(site, name) for site in known.sites] for name in Site._fields}
    return frame("sites", {**columns, "site": np.arange(len(known.sites)), "caller": known.callers})


def regions(joined: Joined) -> pd.DataFrame:
    table = joined.events.regions
    name = labels(table.name, joined.events.names.region)
    return frame("regions", {**vars(table), "name": name, "start_ns": table.start, "end_ns": table.end})


def of_ops(joined: Joined, rows: np.ndarray | slice) -> dict[str, Any]:
    events, call = joined.events, joined.calls.call[rows]
    site, region = (
        filled(getattr(events.ops, name)[rows], pick(getattr(events.calls, name), call))
        for name in ("site", "region")
    )
    return {"site": site, "region": labels(region, events.names.region)}
