"""Samples, several sweeps as one, and tables for a paper."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from support.sweeps import made_up, quick

import ucxlab
from ucxlab.experiments import SweepWarning

STORED = Path(__file__).parent / "stored-v1"


@pytest.fixture(scope="module")
def measured(tmp_path_factory):
    def idle(side):
        for _ in side.loop(operations=2):
            pass

    out = tmp_path_factory.mktemp("publishing") / "sweep"
    workloads = ["tag_latency", "tag_bandwidth", idle]
    return quick(workloads=workloads, sizes=[8, 64], duration=None, iterations=50, trace=True, out=out)


def test_samples_are_the_times_behind_the_percentiles(measured):
    samples = ucxlab.load_results(measured.path).samples()
    assert list(samples) == [*measured.axes, "point", "repeat", "iteration", "ns_per_op"]
    timed = measured.frame.query("workload != 'tag_bandwidth'")
    assert len(timed) == 4 and set(samples["point"]) == set(timed["point"])
    for row in timed.itertuples():
        own = samples[samples["point"] == row.point]
        assert own["iteration"].tolist() == list(range(50)) and (own["nbytes"] == row.nbytes).all()
        assert np.sort(own["ns_per_op"])[[24, 44, 49]].tolist() == [row.p50_ns, row.p90_ns, row.p99_ns]
    assert len(measured.samples(nbytes=64, workload=["idle"])) == 50


def test_samples_that_are_absent_or_damaged_are_named(measured, tmp_path):
    with pytest.raises(ucxlab.Error, match="have no samples"):
        measured.samples(workload="tag_bandwidth")
    with pytest.raises(ucxlab.Error, match="have no samples"):
        ucxlab.load_results(STORED).samples()
    copy = ucxlab.load_results(shutil.copytree(measured.path, tmp_path / "copy"))
    file = next((copy.path / "samples").iterdir())
    file.write_bytes(file.read_bytes()[:50])
    with pytest.raises(ucxlab.Error, match="is damaged"):
        copy.samples()
    file.unlink()
    with pytest.warns(SweepWarning, match="1 of 6 repeats are left out"):
        assert len(copy.samples()) == 150


def test_runs_compare_though_a_setting_and_the_repeats_differ():
    same = {"transports": "posix", "sizes": [8, 64]}
    before = made_up(lambda point, repeat: 100 * point["nbytes"] + repeat, repeats=5, **same)
    after = made_up(
        lambda point, repeat: 50 * point["nbytes"] + repeat / 2 - 0.5,
        repeats=7,
        config={"RNDV_THRESH": "inf"},
        **same,
    )
    both = ucxlab.concat({"before": before, "after": after})
    assert both.complete and both.summary()["repeats"].tolist() == [5, 5, 7, 7]
    assert both.summary()["RNDV_THRESH"].isna().tolist() == [True, True, False, False]
    compared = both.compare("before")
    assert compared["speedup"].tolist() == pytest.approx([2, 2], rel=0.01)
    assert set(compared["verdict"]) == {"faster"} and set(compared["run"]) == {"after"}


def test_each_run_keeps_its_own_files_and_settings_and_the_whole_is_published(measured, tmp_path):
    old = ucxlab.load_results(STORED)
    both = ucxlab.concat({"old": STORED, "new": measured})
    assert len(both.frame) == len(old.frame) + len(measured.frame)
    where = {"workload": "tag_latency", "nbytes": 64}
    assert both.samples(run="new")["ns_per_op"].equals(measured.samples()["ns_per_op"])
    trace = both.trace(run="new", **where)
    assert trace.path == measured.trace(**where).path and len(trace.time_split()) == 2
    again = ucxlab.load_results(ucxlab.export(both, tmp_path / "dataset"))
    assert again.to_markdown() == both.to_markdown()
    assert again.settings(run="new", **where) == measured.settings(**where)
    assert again.settings(0) == old.settings(0)
    with pytest.raises(ucxlab.Error, match="Export each with anonymize"):
        ucxlab.export(both, tmp_path / "anonymous", anonymize=True)
    for wrong in ([old], {}, {1: old}, {"a": old, "A": old}, {"a": old.frame}, {"a": both}):
        with pytest.raises(ucxlab.Error):
            ucxlab.concat(wrong)


def test_a_table_has_medians_intervals_and_doubts():
    def time_of(point, repeat):
        if point["transport"] == "tcp":
            return None if point["nbytes"] > 8 else [10_000, 20_000, 30_000, None][repeat]
        return [1000, 1010, 1020, 1030][repeat]

    results = made_up(time_of, transports=["posix", "tcp"], sizes=[8, 1500], repeats=4)
    assert results.to_markdown().splitlines()[:4] == [
        "| Size | posix | tcp |",
        "| :-- | --: | --: |",
        "| 8 B | 1.01 [1.00, 1.03] | 20.0 [10.0, 30.0]<sup>ad</sup> |",
        "| 1500 B | 1.01 [1.00, 1.03] | crashed |",
    ]
    latex = results.to_latex(nbytes=8)
    assert r"8 B & 1.01 [1.00, 1.03] & 20.0 [10.0, 30.0]$^{ad}$ \\" in latex and "1500" not in latex
    assert r"tag\_latency (\textmu{}s). Medians of 3 to 4 repeats" in latex
    assert r"75.0\% to 87.5\% confidence" in latex and "(d) Some repeats failed." in latex


def test_names_stay_text_in_a_table():
    results = made_up(lambda *_: 500, workloads="put_bandwidth", transports="posix", sizes="1k", repeats=1)
    both = ucxlab.concat({"a|<b>\n*c*": results, r"\input{x} & 5%": results})
    assert r"| a\|\<b\> \*c\* |" in both.to_markdown()
    assert "| 1 KiB | 2.05 | 2.05 |" in both.to_markdown()
    assert r"& \textbackslash{}input\{x\} \& 5\% \\" in both.to_latex()
