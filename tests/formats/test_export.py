"""Parquet and CSV: what comes back, what other tools see, and the card."""

import csv
import json
import os
import shutil
from pathlib import Path

import duckdb
import pandas as pd
import pyarrow.parquet
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import run_cli, run_python
from support.datasets import assert_same_trace, made_up_trace
from support.ucx_builds import build

import ucxlab
from ucxlab.analysis.selection import select
from ucxlab.trace.schema import FRAMES

BOTH = pytest.mark.parametrize("to", ["parquet", "csv"])
TAGS = [2**64 - 1, None, 2**53 + 1, 0]


@pytest.fixture
def awkward():
    return made_up_trace(
        processes={
            "process": [0, 1, 2, 3],
            "host": ["=1+1", "<b>*x*|y</b>", "'quoted", "@sum"],
            "command": ["-cmd|' /C calc'!A0", 'a "b",\r\nc <script>', "", None],
        },
        settings={"name": ["UCX_A", "UCX_B", "UCX_C"], "value": ["-1", " =2", "NA"]},
        ops={"op_id": [0, 1, 2, 3], "process": [0, 0, 1, 3], "tag": TAGS, "op": ["put", None, "get", "get"]},
    )


@BOTH
def test_a_real_trace_comes_back_equal(ring, tmp_path, to):
    run_cli("export", ring.path, "--to", to, "-o", tmp_path / "out")
    assert len(ring.messages) >= 30
    assert_same_trace(ucxlab.load(tmp_path / "out"), ring)


@BOTH
def test_a_selection_is_the_same_from_the_trace_and_from_its_export(ring, tmp_path, to):
    start, end = (int(ring.ops.start_ns.quantile(share)) for share in (0.3, 0.8))
    whole = ucxlab.export(ring, tmp_path / "whole", to)
    expected = ucxlab.load(ring.path, [0, 1], start, end)
    assert 0 < len(expected.ops) < len(ring.ops.query("process < 2"))
    assert list(ucxlab.load(whole, [0, 1], start, end).ops.op_id) == list(expected.ops.op_id)
    assert_same_trace(ucxlab.load(whole, [0, 1], start, end), select(ring, [0, 1], start, end))
    options = ["--process", 0, "--process", 1, "--start-ns", start, "--end-ns", end]
    run_cli("export", ring.path, "--to", to, "-o", tmp_path / "part", *options)
    assert_same_trace(ucxlab.load(tmp_path / "part"), expected)


@BOTH
def test_large_tags_nulls_and_odd_text_come_back_equal(awkward, tmp_path, to):
    assert_same_trace(ucxlab.load(ucxlab.export(awkward, tmp_path / "out", to)), awkward)


@BOTH
@settings(max_examples=15)
@given(st.lists(st.none() | st.text(st.sampled_from("=+-@'\"\\,\r\n\t 1aé")), min_size=1, max_size=8))
def test_any_text_comes_back_equal(tmp_path_factory, to, texts):
    trace = made_up_trace(processes={"process": range(len(texts)), "host": texts, "command": texts})
    assert_same_trace(ucxlab.load(ucxlab.export(trace, tmp_path_factory.mktemp("text"), to)), trace)


@BOTH
def test_a_sweep_comes_back_equal(results, tmp_path, to):
    run_cli("export", results.path, "--to", to, "-o", tmp_path / "out")
    back = ucxlab.load_results(tmp_path / "out")
    pd.testing.assert_frame_equal(back.frame, results.frame, check_exact=True)
    assert len(back.summary()) == 8
    assert back.settings(0) == results.settings(0)


def test_duckdb_sums_to_the_same_counts(ring, tmp_path):
    out = ucxlab.export(ring, tmp_path / "out")
    assert len(list((out / "transfers").iterdir())) == 3
    key = "process, transport, device, op, method"
    summed = duckdb.sql(f"select {key}, count(*), sum(nbytes) from '{out}/transfers/*.parquet' group by all")
    counted = duckdb.sql(f"select {key}, count, nbytes from '{out}/counts/*.parquet' where count > 0")
    expected = ring.counts.query("count > 0")[[*key.split(", "), "count", "nbytes"]]
    assert set(summed.fetchall()) == set(counted.fetchall()) == set(expected.itertuples(index=False))
    sent = f"select sender, sum(nbytes) from '{out}/messages/*.parquet' where nbytes % 100 = 0 group by all"
    assert dict(duckdb.sql(sent).fetchall()) == {rank: 5 * (rank + 1) * 100_100 for rank in range(3)}


def test_pandas_and_duckdb_keep_every_digit_with_no_ucxlab(awkward, tmp_path):
    out = ucxlab.export(awkward, tmp_path / "out")
    code = f"""
        import pandas, sys
        frames = {{name: pandas.read_parquet(f"{out}/{{name}}") for name in {list(FRAMES)}}}
        print(frames["ops"].tag.tolist(), "ucxlab" in sys.modules)
    """
    assert run_python(code).stdout == f"[{2**64 - 1}, <NA>, {2**53 + 1}, 0] False\n"
    assert duckdb.sql(f"select list(tag order by op_id) from '{out}/ops/*.parquet'").fetchall() == [(TAGS,)]


def test_each_parquet_file_has_its_version_units_and_provenance(ring, tmp_path):
    schema = pyarrow.parquet.read_schema(next(ucxlab.export(ring, tmp_path / "out").glob("ops/*")))
    about = json.loads(schema.metadata[b"ucxlab"])
    assert (about["version"], about["ucx"], about["ucxlab"]) == (1, ["1.13.1"], ucxlab.__version__)
    assert [schema.field(name).metadata[b"unit"] for name in ("end_ns", "nbytes")] == [b"ns", b"bytes"]


def test_no_cell_is_a_formula(awkward, tmp_path):
    out = ucxlab.export(awkward, tmp_path / "out", "csv")
    with (out / "processes.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["host"] for row in rows] == ["'=1+1", "<b>*x*|y</b>", "''quoted", "'@sum"]
    assert rows[0]["command"].startswith("'-cmd")
    assert list(pd.read_csv(out / "settings.csv", keep_default_na=False).value) == ["-1", "' =2", "NA"]


def test_the_card_describes_every_column_and_keeps_text_as_text(awkward, results, tmp_path):
    card = (ucxlab.export(awkward, tmp_path / "trace", description="**Mine**") / "README.md").read_text()
    assert "\n**Mine**\n" in card and "<script>" not in card and r"&lt;b&gt;\*x\*\|y" in card
    for name, frame in FRAMES.items():
        section = card.split(f"### {name}\n")[1].split("###")[0]
        assert all(f"| {key} |" in section and each.meaning in section for key, each in frame.columns.items())
    card = (ucxlab.export(results, tmp_path / "sweep") / "README.md").read_text()
    for column in {*results.frame, *results.summary()}:
        assert next(line for line in card.splitlines() if line.startswith(f"| {column} |")).endswith(". |")


def test_a_copy_keeps_the_description(awkward, tmp_path):
    ucxlab.export(awkward, tmp_path / "first", description="Emulated.")
    assert (
        "Emulated." in (ucxlab.export(tmp_path / "first", tmp_path / "copy", "csv") / "README.md").read_text()
    )


@BOTH
@pytest.mark.parametrize("harm", ["remove", "cut", "swap"])
def test_a_damaged_file_is_named(awkward, tmp_path, to, harm):
    out = ucxlab.export(awkward, tmp_path / "out", to)
    victim, other = (min(out.glob(f"{name}*" if to == "csv" else f"{name}/*")) for name in ("ops", "counts"))
    if harm == "remove":
        victim.unlink()
    else:
        victim.write_bytes(victim.read_bytes()[:-1] if harm == "cut" else other.read_bytes())
    with pytest.raises(ucxlab.Error, match=f"{victim.name} is damaged"):
        ucxlab.load(out).frame("ops")


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        (lambda text: text.replace('"version": 1', '"version": 2'), "version 2, newer than 1"),
        (lambda text: text.replace("ucxlab-dataset", "other"), "another program's"),
        (lambda text: text.replace('"ops/', '"../'), "outside"),
        (lambda text: text.replace('"ops"', '"oops"'), "damaged"),
        (lambda text: text[:100], "damaged"),
        (lambda text: "[]", "damaged"),
    ],
)
def test_a_manifest_that_cannot_be_trusted(awkward, tmp_path, change, problem):
    manifest = ucxlab.export(awkward, tmp_path / "out") / "dataset.json"
    manifest.write_text(change(manifest.read_text()))
    with pytest.raises(ucxlab.Error, match=problem):
        ucxlab.load(tmp_path / "out")


def test_load_says_what_it_was_given_instead(awkward, results, tmp_path):
    out = ucxlab.export(awkward, tmp_path / "runs" / "out")
    for name in ("empty", "logs"):
        (tmp_path / name).mkdir()
    log = Path(shutil.copy(Path(__file__).with_name("fixtures") / "osu-job.txt", tmp_path / "logs"))
    for path, problem in [
        (tmp_path / "absent", "does not exist"),
        (tmp_path / "empty", "holds nothing"),
        (log.parent, "holds osu-job.txt"),
        (log, "read_benchmark"),
        (out / "ops", f"part of {out}"),
        (out.parent, f"such as {out}"),
        (results.path, "load_results"),
        (ucxlab.export(results, tmp_path / "sweep"), "load_results"),
        (None, "not a path"),
    ]:
        with pytest.raises(ucxlab.Error, match=problem):
            ucxlab.load(path)
    with pytest.raises(ucxlab.Error, match="holds a trace"):
        ucxlab.load_results(out)


def test_bad_requests(awkward, results, tmp_path):
    for arguments, problem in [
        ((awkward, tmp_path / "out", "parket"), "Did you mean 'parquet'"),
        ((awkward, ""), "not a path"),
        ((awkward.ops, tmp_path / "out"), "Cannot export a DataFrame"),
        ((results, tmp_path / "out", "perfetto"), "no timeline"),
        ((made_up_trace(processes={"process": [0]}), tmp_path / "out", "perfetto"), "no events"),
    ]:
        with pytest.raises(ucxlab.Error, match=problem):
            ucxlab.export(*arguments)
    assert not list(tmp_path.iterdir())


@BOTH
def test_a_trace_of_counts_whose_command_is_not_utf_8(tmp_path, to):
    ucx = build()
    command = [ucx.tool("ucx_perftest"), "-l", "-t", "tag_bw", "-n", 10, "-f", "-d", os.fsdecode(b"caf\xe9")]
    options = {"env": ucx.env | {"UCX_TLS": "self"}, "errors": "replace"}
    run_cli("record", "-o", tmp_path / "trace", "--level", "counts", "--", *command, **options)
    trace = ucxlab.load(tmp_path / "trace")
    assert trace.ops.empty and trace.counts["count"].sum() >= 10 and "caf" in trace.processes.command[0]
    assert_same_trace(ucxlab.load(trace.export(tmp_path / "out", to)), trace)
