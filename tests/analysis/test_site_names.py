"""Sites in words."""

import pandas as pd

from ucxlab.analysis.sites import name_sites
from ucxlab.trace.frames import empty_frame


def test_a_site_reads_as_much_as_is_known_of_it():
    none = empty_frame("sites")
    rows = [
        (0, "solve", "/src/cg.c", 88, "cg", None, None),
        (1, "Comm::forward", None, None, "libmd.so.0", 0x1A2B, None),
        (2, None, None, None, "hpcc", 0x40, 0),
        (5, None, None, None, None, None, None),
    ]
    sites = pd.DataFrame(rows, columns=none.columns).astype(none.dtypes)
    column = pd.Series([5, 2, None, 1, 0], dtype="Int32")
    assert name_sites(column, sites).tolist() == [
        "site 5",
        "hpcc+0x40",
        pd.NA,
        "Comm::forward in libmd.so.0+0x1a2b",
        "solve at cg.c:88",
    ]
    assert name_sites(column, none).isna().all()
