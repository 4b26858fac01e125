"""Intervals, comparisons, crossovers and fits, on times whose truth is known."""

import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from support.sweeps import made_up

import ucxlab
from ucxlab.experiments import SweepWarning
from ucxlab.experiments.results import stats
from ucxlab.experiments.run.sweep import warn_about
from ucxlab.notebook import results_page

JITTER = [1.0, 0.99, 1.01, 0.98, 1.02]


@pytest.mark.parametrize(
    ("n", "low", "high", "confidence"),
    [(5, 1, 5, 0.9375), (6, 1, 6, 0.96875), (10, 2, 9, 0.9785), (20, 6, 15, 0.9586)],
)
def test_the_medians_interval_matches_the_sign_tests_table(n, low, high, confidence):
    interval = stats.median_interval(np.arange(n, 0.0, -1))
    assert interval == pytest.approx(((n + 1) / 2, low, high, confidence), abs=1e-4)


@pytest.mark.parametrize(("n", "trim", "confidence"), [(3, 0, 0.9), (5, 2, 0.9683), (10, 23, 0.9567)])
def test_the_ratios_interval_matches_mann_and_whitneys_table(n, trim, confidence):
    assert stats._rank_trim(n, n) == pytest.approx((trim, confidence), abs=1e-4)


def test_intervals_cover_the_truth_as_often_as_they_claim():
    chance = np.random.default_rng(1)
    medians = [stats.median_interval(chance.lognormal(0, 1, 5)) for _ in range(2000)]
    ratios = [
        stats.ratio_interval(3 * chance.lognormal(0, 1, 5), chance.lognormal(0, 1, 5)) for _ in range(2000)
    ]
    assert np.mean([each.low <= 1 <= each.high for each in medians]) == pytest.approx(0.9375, abs=0.015)
    assert np.mean([each.low <= 3 <= each.high for each in ratios]) == pytest.approx(0.968, abs=0.015)


def test_summary_has_medians_of_the_good_repeats_and_owns_up_to_the_bad():
    times = {
        8: [100, 101, 102, 103, 900],
        16: [100, 200, 300, 400, 500],
        32: [None, 7, 8, 9, 10],
        64: [None] * 5,
    }
    summary = made_up(lambda p, r: times[p["nbytes"]][r], transports="tcp", sizes="8..64").summary()
    assert summary["ns_per_op"].tolist()[:3] == [102, 300, 8.5]
    assert summary.loc[0, ["ns_per_op_low", "ns_per_op_high"]].tolist() == [100, 900]
    assert summary.loc[0, "bytes_per_s_high"] == pytest.approx(8e7)
    assert summary["unstable"].tolist() == [False, True, False, False]
    assert summary["repeats"].tolist() == [5, 5, 4, 0]
    assert summary["status"].tolist() == ["ok", "ok", "crashed", "crashed"]
    assert summary.loc[3, ["ns_per_op", "bytes_per_s", "ns_per_op_low", "am_zcopy"]].isna().all()


@pytest.mark.parametrize(
    ("is_slow", "words"),
    [
        (lambda point, repeat: repeat < 8, "machine changed speed.* 3.0 times"),
        (lambda point, repeat: (repeat + point["nbytes"]) % 20 < 8, "raise `duration`"),
    ],
)
def test_two_speeds_stay_unstable_however_many_repeats_and_slow_rounds_are_named(is_slow, words):
    results = made_up(
        lambda p, r: 300 if is_slow(p, r) else 100, transports="tcp", sizes=range(20), repeats=20
    )
    with pytest.warns(SweepWarning, match=f"20 of 20 points are unstable.*{words}"):
        warn_about(results)


def three_transports(repeats=5, scale=1):
    speed = {"posix": 100, "sysv": 100.5, "tcp": 400}
    return made_up(
        lambda p, r: scale * speed[p["transport"]] * JITTER[r] * (0.5 if p["RNDV_THRESH"] == "4k" else 1),
        transports=list(speed),
        sizes=8,
        config={"RNDV_THRESH": ["auto", "4k"]},
        repeats=repeats,
    )


def test_compare_tells_a_difference_from_noise():
    table = three_transports().compare("posix")
    assert table["verdict"].tolist() == ["within noise"] * 2 + ["slower"] * 2
    assert table["ratio"].tolist() == pytest.approx([1.005, 1.005, 4, 4])
    assert ((table["ratio_low"] < table["ratio"]) & (table["ratio"] < table["ratio_high"])).all()


def test_compare_takes_any_spelling_of_a_baseline():
    table = three_transports().compare({"ucx_rndv_thresh": "4 KiB"})
    assert table["RNDV_THRESH"].tolist() == ["auto"] * 3 and table["speedup"].tolist() == [0.5] * 3
    with pytest.raises(ucxlab.Error, match="That axis has: auto, 4k"):
        three_transports().compare({"RNDV_THRESH": "inf"})
    with pytest.raises(ucxlab.Error, match="not a value of any axis"):
        three_transports().compare("cma")


def test_compare_with_another_sweep_and_with_too_few_repeats():
    assert three_transports().compare(three_transports(scale=2))["verdict"].tolist() == ["faster"] * 6
    assert set(three_transports(repeats=2).compare("posix")["verdict"]) == {"too few repeats"}


RIVALS = ["posix", "sysv", "cma", "tcp", "xpmem"]
REPEATS = st.lists(st.sampled_from([None, *range(100, 110)]), min_size=5, max_size=5)


@settings(max_examples=40)
@given(st.lists(st.tuples(st.integers(0, 12), REPEATS), min_size=2, max_size=len(RIVALS)))
# The ranges overlap, yet the ranks differ; and the ranges lie apart, yet two repeats prove nothing.
@example([(0, [100, 101, 102, 103, 105]), (0, [104, 106, 107, 108, 109])])
@example([(0, [100, 101, None, None, None]), (50, [100, 101, None, None, None])])
def test_the_report_calls_fastest_and_tied_what_compare_does(drawn):
    times = {
        name: [ns and ns + shift for ns in each] for name, (shift, each) in zip(RIVALS, drawn, strict=False)
    }
    results = made_up(lambda p, r: times[p["transport"]][r], transports=list(times), sizes=8)
    said = [text for kind, text, *_ in results_page.findings(results) if kind.startswith("fastest")]
    assert len(said) == (sum(map(any, times.values())) > 1)
    for text in said:
        best, notes = re.fullmatch(r"tag_latency: at 8 B, (\w+) \((.*)\)\.", text).groups()
        wordings = {"not told apart": "within noise", "too few repeats": "too few repeats"}
        reported = {
            name: verdict
            for note in notes.split("; ")
            for wording, verdict in wordings.items()
            if note.startswith(wording)
            for name in note.partition(" from ")[2].split(" or ")
        }
        compared = results.compare(best)
        assert (compared["ratio"] >= 1).all()
        undecided = compared[compared["verdict"] != "slower"]
        assert reported == dict(zip(undecided["transport"], undecided["verdict"], strict=True))


def test_a_crossover_is_found_between_sizes_and_noise_makes_none():
    def time_of(point, repeat):
        wobble = JITTER[(repeat + point["nbytes"].bit_length() * len(point["transport"])) % 5]
        return wobble * (3000 if point["transport"] == "cma" else point["nbytes"])

    found = made_up(time_of, transports=["posix", "sysv", "cma"], sizes="512..16k").crossovers()
    assert found["faster_below"].tolist() == ["posix", "sysv"] and set(found["faster_above"]) == {"cma"}
    assert found.loc[0, ["low_nbytes", "high_nbytes"]].tolist() == [2048, 4096]
    assert found["nbytes"].tolist() == pytest.approx([3000, 3000], abs=2)


def test_fit_recovers_each_protocols_line():
    lines = {"eager": (100, 0.5), "rndv": (2000, 0.1)}

    def protocol_of(point):
        return "eager" if point["nbytes"] <= 4096 else "rndv"

    def time_of(point, repeat):
        latency, per_byte = lines[protocol_of(point)]
        return latency + per_byte * point["nbytes"]

    fit = made_up(time_of, protocol_of, transports="tcp", sizes="8..1M").fit()
    assert fit[["protocol", "first_byte", "last_byte"]].to_numpy().tolist() == [
        ["eager", 8, 4096],
        ["rndv", 8192, 1 << 20],
    ]
    assert fit["latency_ns"].tolist() == pytest.approx([100, 2000])
    assert fit["bytes_per_s"].tolist() == pytest.approx([2e9, 1e10])


def test_a_flat_range_has_no_bandwidth():
    fit = made_up(lambda p, r: 100 + p["nbytes"] / 1000, transports="tcp", sizes="8..64").fit()
    assert fit.loc[0, "latency_ns"] == pytest.approx(100) and pd.isna(fit.loc[0, "bytes_per_s"])


def test_results_with_no_rows_still_answer():
    full = three_transports()
    empty = ucxlab.Results(full.frame.iloc[:0], full.meta)
    assert not empty.complete and list(empty.summary()) == list(full.summary())
    assert empty.crossovers().empty and empty.fit().empty and empty.compare(full).empty
