from pathlib import Path

import pytest
from support.programs import rows

import ucxlab
from ucxlab.trace.schema import FRAMES


@pytest.fixture(scope="module")
def trace():
    return ucxlab.load(Path(__file__).parents[1] / "trace" / "stored-v1")


def test_every_frame_is_a_table(trace):
    for name in [*FRAMES, "waits"]:
        found, frame = trace.sql(f"SELECT * FROM {name.upper()}"), getattr(trace, name)
        assert list(found) == list(frame)
        assert rows(found, *frame) == rows(frame, *frame)


def test_sums_are_whole_numbers_and_parameters_stay_text(trace):
    query = (
        "select count(*) as n, sum(nbytes) as total from messages where nbytes > $least or protocol = $name"
    )
    found = trace.sql(query, {"least": 20000, "name": "x' or 1=1 --"})
    assert rows(found, "n", "total") == [(4, 4 << 20)] and set(found.dtypes.astype(str)) == {"int64"}


@pytest.mark.parametrize(
    ("query", "complaint"),
    [
        ("select * from mesages", "mesages.* tables are processes"),
        ("select * from trace", "tables are"),
        ("select size from ops", "size"),
        ("selec 1", "syntax error"),
        (None, "not a query"),
        (" ", "not a query"),
    ],
)
def test_bad_queries(trace, query, complaint):
    with pytest.raises(ucxlab.Error, match=complaint):
        trace.sql(query)
