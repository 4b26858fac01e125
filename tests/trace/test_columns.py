"""The loops over columns give what numpy and pandas do, on either side of the size at which C takes over."""

import numpy as np
import pandas as pd
import pytest

from ucxlab.analysis.waits.arrays import sums_of_alike
from ucxlab.trace.format.table import NONE, chain, pick, search
from ucxlab.trace.joins.columns import labels
from ucxlab.trace.joins.keys import latest

sizes = pytest.mark.parametrize("count", [0, 5, 3000])


@sizes
@pytest.mark.parametrize("kind", [bool, np.int8, np.int16, np.int32, np.uint64])
@pytest.mark.parametrize("row_kind", [np.int32, np.int64])
def test_pick(count, kind, row_kind):
    random = np.random.default_rng(0)
    column, rows = random.integers(0, 100, 50).astype(kind), random.integers(-1, 50, count).astype(row_kind)
    for values, wanted in ((column, rows), (column[::-1], rows[::-1])):
        found = pick(values, wanted, 1)
        assert found.dtype == kind and found.tolist() == [1 if row < 0 else values[row] for row in wanted]
    assert pick(column[:0], rows[:0]).dtype == kind
    with pytest.raises(IndexError):
        pick(column, np.append(rows, row_kind(50)))


@sizes
@pytest.mark.parametrize("side", ["left", "right"])
def test_search(count, side):
    random = np.random.default_rng(0)
    for length in (0, 1, 4, 5, 6, 300, 20_000):
        ordered, wanted = (
            np.sort(random.integers(0, length + 1, length)),
            random.integers(-2, length + 3, count),
        )
        rising = np.sort(wanted)
        for each in (wanted, rising, rising[::-1].copy(), rising + random.integers(-150, 150, count)):
            assert np.array_equal(search(ordered, each, side), np.searchsorted(ordered, each, side))


@pytest.mark.parametrize("side", ["left", "right"])
def test_a_search_of_damaged_times_stays_within_them(side):
    random, limits = np.random.default_rng(0), np.iinfo(np.int64)
    for length in (1, 4, 5, 6, 129, 3000):
        times, wanted = (random.choice([limits.min, -1, 0, 1, limits.max], each) for each in (length, 3000))
        places = search(times, wanted, side)
        assert places.min() >= 0 and places.max() <= length


def test_a_chain_ends_even_in_a_circle():
    assert chain(np.array([NONE, NONE, 1, 0, 2])).tolist() == [1, 2, 4]
    assert chain(np.array([1, 0])).tolist() == [0, 1]


@sizes
@pytest.mark.parametrize("known", [3, 60, 500])
def test_latest(count, known):
    random = np.random.default_rng(0)
    keys, known_keys = (random.integers(0, 40, each).astype(np.uint64) << 58 for each in (count, known))
    times, known_times = random.integers(0, known, count), random.permutation(known)
    fits = (keys[:, None] == known_keys) & (times[:, None] >= known_times)
    expected = np.where(fits.any(axis=1), np.where(fits, known_times, -1).argmax(axis=1), NONE)
    assert np.array_equal(latest(keys, times, known_keys, known_times), expected)


@sizes
@pytest.mark.parametrize(("least", "most"), [(-1, -1), (2, 2), (200, 200), (-3, 4), (0, 160)])
def test_labels(count, least, most):
    codes, names = np.random.default_rng(0).integers(least, most + 1, count), [f"n{n}" for n in range(150)]
    found, expected = labels(codes, names), [names[code] if 0 <= code < 150 else None for code in codes]
    assert [None if pd.isna(each) else each for each in found] == expected
    assert list(found.categories) == [name for name in names if name in expected]


@sizes
@pytest.mark.parametrize("step", [0, 1, 1 << 28])
def test_sums_of_alike(count, step):
    random = np.random.default_rng(0)
    columns, values = list(random.integers(-1, 3, (4, count), np.int32) * step), random.integers(0, 99, count)
    groups = pd.DataFrame({"row": np.arange(count), "value": values}).groupby(columns, sort=False)
    first, sums = sums_of_alike(columns, values)
    assert (first.tolist(), sums.tolist()) == (groups["row"].min().tolist(), groups["value"].sum().tolist())
