"""`Results.fastest()`, on times that are made up."""

import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from support.sweeps import made_up

import ucxlab

RIVALS = ["posix", "sysv", "cma", "tcp"]
REPEATS = st.lists(st.sampled_from([None, *range(100, 110)]), min_size=5, max_size=5)


def crossing(**more):
    """posix wins at 8 B, and cma ties with tcp at 1 KiB. self is quicker than any."""
    times = {"self": (10, 10), "posix": (100, 900), "cma": (200, 400), "tcp": (800, 401)}

    def time_of(point, repeat):
        slowed = 2 if point.get("RNDV_THRESH") == "0" else 1
        return (times[point["transport"]][point["nbytes"] > 8] + repeat) * slowed

    return made_up(time_of, transports=list(times), sizes=["1k", 8], **more)


def test_the_winner_its_lead_and_its_ties():
    small, large = crossing().fastest().to_dict("records")
    names = ("nbytes", "transport", "fastest", "ns_per_op", "runner_up", "runner_up_ns", "verdict", "tied")
    assert [small[name] for name in names] == [8, "posix", "posix", 102, "cma", 202, "faster", []]
    assert [large[name] for name in names] == [1024, "cma", "cma", 402, "tcp", 403, "within noise", ["tcp"]]
    # Of the 25 ratios between repeats, the third from each end.
    interval = [small[f"speedup{end}"] for end in ("_low", "", "_high")]
    assert interval == pytest.approx([200 / 103, 202 / 102, 202 / 100])


def test_by_and_axis_values_choose_the_rivals():
    results = crossing(config={"RNDV_THRESH": ["0", "inf"]})
    assert results.fastest(size=8)["fastest"].tolist() == ["posix, RNDV_THRESH=inf"]
    each = results.fastest("rndv_thresh", nbytes=8)
    assert each["transport"].tolist() == ["self", "posix", "cma", "tcp"]
    assert set(each["fastest"]) == {"RNDV_THRESH=inf"} and set(each["speedup"]) == {2}
    lone = results.fastest(transport="tcp", RNDV_THRESH=0)
    assert len(lone) == 2 and lone[["runner_up", "speedup", "verdict"]].isna().all(axis=None)
    assert list(ucxlab.Results(results.frame[:0], results.meta).fastest()) == list(lone)
    for wrong in ("size", "transprot", [], 3):
        with pytest.raises(ucxlab.Error, match="axis"):
            results.fastest(wrong)


def test_an_axis_that_changes_the_job_is_no_choice():
    one = crossing()
    larger = one.frame.assign(cells=20, ns_per_op=one.frame["ns_per_op"] * 2, point=one.frame["point"] + 8)
    frame = pd.concat([one.frame.assign(cells=10), larger], ignore_index=True)
    results = ucxlab.Results(frame, {"axes": one.meta["axes"] | {"cells": [10, 20]}})
    assert "| posix, cells=10: 1.98 [1.94, 2.02]; posix, cells=20: 1.98" in results.to_markdown(fastest=True)
    found = results.fastest(nbytes=8)
    assert found[["cells", "fastest", "ns_per_op"]].values.tolist() == [
        [10, "posix", 102],
        [20, "posix", 204],
    ]


@settings(max_examples=25)
@given(st.lists(st.tuples(st.integers(0, 12), REPEATS), min_size=2, max_size=len(RIVALS)))
# The runner-up is slower, and yet the third may not be.
@example([(0, [100, 101, 102, 103, 104]), (5, [100, 101, 102, 103, 104]), (0, [90, 91, 150, 151, 152])])
def test_it_agrees_with_compare(drawn):
    times = {n: [ns and ns + shift for ns in each] for n, (shift, each) in zip(RIVALS, drawn, strict=False)}
    results = made_up(lambda p, r: times[p["transport"]][r], transports=list(times), sizes=8)
    found = results.fastest().to_dict("records")
    assert len(found) == any(map(any, times.values()))
    for row in found:
        compared = results.compare(row["transport"]).set_index("transport")
        assert set(row["tied"]) == set(compared.index[compared["verdict"] != "slower"])
        if len(compared):
            assert (row["verdict"] == "faster") == (not row["tied"])
            assert row["speedup"] == compared["ratio"].min() >= 1
            interval = compared.loc[row["runner_up"], ["ratio_low", "ratio_high"]].tolist()
            assert [row["speedup_low"], row["speedup_high"]] == pytest.approx(interval, nan_ok=True)


def test_a_papers_table_marks_the_fastest():
    small, large = crossing().to_markdown(fastest=True).splitlines()[2:4]
    assert small.count("**") == 2 and "| **0.102 [0.100, 0.104]** |" in small
    assert small.endswith("| 1.98 [1.94, 2.02] |") and large.count("**") == 4
    latex = crossing().to_latex(fastest=True, transport=["cma", "tcp"])
    assert r"8 B & \textbf{0.202 [0.200, 0.204]} & 0.802" in latex and r"96.8\% interval" in latex
