"""Parameters of a user's workload are axes like any other."""

import numpy as np
import pandas as pd
import pytest
from support.sweeps import call_cli, quick

import ucxlab
from ucxlab.experiments.results import columns

PARAMS = {"burst": np.array([1, 3]), "hushhush": ["topsecret", 7], "flag": True, "share": 0.5}


def bursts(side, burst, hushhush, flag=False, **more):
    assert hushhush in ("topsecret", 7) and flag is True and more == {"share": 0.5}
    for _ in side.loop():
        for _ in range(burst):
            (side.worker.tag_recv(bytearray(8)) if side.rank else side.ep.tag_send(bytes(8))).wait()


@pytest.fixture(scope="module")
def results():
    return quick(workloads=[bursts, "tag_latency"], params=PARAMS, iterations=2, trace=True)


def test_a_function_gets_its_values_and_other_workloads_have_nulls(results):
    rows = ucxlab.load_results(results.path).summary()
    assert rows["status"].tolist() == ["ok"] * 5
    assert rows["burst"].tolist()[:4] == rows["am_short"].tolist()[:4] == [1, 1, 3, 3]
    assert rows["hushhush"].tolist()[:2] == ["topsecret", "7"]
    assert rows.loc[4, list(PARAMS)].isna().all()


def test_they_select_compare_and_plot(results):
    assert len(results.trace(burst=3, hushhush=7, flag=True, share=0.5).messages) == 30
    compared = results.compare({"burst": 1})
    assert compared["burst"].tolist() == [3, 3]
    ax = results.plot(x="burst", workload="bursts")
    assert [label.get_text() for label in ax.get_xticklabels()] == ["1", "3"]
    assert {"hushhush=topsecret", "hushhush=7"} <= {line.get_label() for line in ax.lines}
    assert "burst=3" in results.to_markdown()
    made = [
        results.summary(),
        compared,
        results.fit(),
        results.crossovers(),
        results.samples(),
        results.fastest(),
    ]
    assert {name for table in made for name in table} - set(PARAMS) <= columns.TAKEN


@pytest.mark.parametrize("storage", ["parquet", "csv"])
def test_they_are_exported_and_anonymized(results, tmp_path, storage):
    plain = ucxlab.load_results(ucxlab.export(results, tmp_path / "plain", to=storage))
    pd.testing.assert_frame_equal(plain.frame, results.frame)
    hidden = ucxlab.load_results(ucxlab.export(results, tmp_path / "hidden", to=storage, anonymize=True))
    assert hidden.frame["param0"].tolist()[:4] == [1, 1, 3, 3] and hidden.frame["param1"].nunique() == 2
    stored = b"".join(path.read_bytes() for path in hidden.path.rglob("*") if path.is_file())
    assert b"topsecret" not in stored and b"hushhush" not in stored


def test_other_values_are_another_sweep(results):
    arguments = {"workloads": [bursts, "tag_latency"], "iterations": 2, "trace": True, "out": results.path}
    pd.testing.assert_frame_equal(quick(**arguments, params=PARAMS).frame, results.frame)
    with pytest.raises(ucxlab.Error, match="its params"):
        quick(**arguments, params=PARAMS | {"flag": 1})


def test_a_command_gets_them_from_a_spec_file(tmp_path):
    (tmp_path / "spec.toml").write_text(
        'workloads = {command = "echo ns_per_op = {processes}{digits}"}\nprocesses = [2, 100]\n'
        'transports = "tcp"\nsizes = 8\nrepeats = 1\ntrace = false\n[params]\ndigits = [0, 55]'
    )
    assert call_cli("sweep", tmp_path / "spec.toml", "-o", tmp_path / "out").exit_code == 0
    frame = ucxlab.load_results(tmp_path / "out").summary()
    assert frame["messages_per_s"].isna().all()
    assert frame["ns_per_op"].tolist() == [20, 255, 1000, 10055] and frame["processes_per_core"].isna().all()
