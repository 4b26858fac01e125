"""The vectorised joins against plain loops."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from ucxlab.trace.joins.keys import latest, line_up

ROWS = st.lists(st.tuples(st.integers(0, 4), st.integers(0, 9)), max_size=30)


def columns(rows):
    return np.array(rows, np.int64).reshape(-1, 2).T


@given(ROWS, ROWS)
def test_latest(wanted, known):
    expected = [
        max(
            ((at, row) for row, (other, at) in enumerate(known) if other == key and at <= time),
            default=(0, -1),
        )[1]
        for key, time in wanted
    ]
    assert latest(*columns(wanted), *columns(known)).tolist() == expected


@given(ROWS, ROWS)
def test_line_up(left, right):
    waiting = {key: [row for row, (other, _) in enumerate(right) if other == key] for key, _ in left}
    expected = {row: waiting[key].pop(0) if waiting[key] else -1 for row, (key, _) in enumerate(left)}
    queues = line_up(columns(left)[0], columns(right)[0])
    assert dict(zip(queues.left.tolist(), queues.right.tolist(), strict=True)) == expected


def test_line_up_with_more_keys_than_16_bits_hold():
    keys = np.random.default_rng(0).permutation(200_000) // 2
    queues = line_up(keys, keys[::-1])
    assert (keys[queues.left] == keys[::-1][queues.right]).all()
    assert sorted(queues.right) == list(range(200_000))
