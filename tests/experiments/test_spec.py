"""Specs are read as people write them, and refused with the cause before anything runs."""

import codecs
import inspect
import json
import os

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.sweeps import call_cli, quick

import ucxlab
from ucxlab.experiments.spec import plan
from ucxlab.experiments.spec.arguments import KEYS, make_spec
from ucxlab.experiments.spec.file import read_spec
from ucxlab.experiments.spec.settings import for_ucx
from ucxlab.experiments.spec.sizes import parse_sizes
from ucxlab.units import parse_size

SPEC = """\
workloads = ["tag_latency", "put_bandwidth"]
transports = ["posix", "tcp"]
sizes = "8..64"
window = [1, 16]
repeats = 2

[config]
RNDV_THRESH = ["auto", "4k"]
"""


def points(**arguments):
    return plan.points_of(make_spec(arguments))


@pytest.mark.parametrize(
    "text", ["4k", "4K", "4 KiB", "4KB", " 4 kb ", "4096", "4096 B", 4096, np.int64(4096)]
)
def test_spellings_of_a_size(text):
    assert parse_size(text) == 4096


@pytest.mark.parametrize(
    ("text", "sizes"),
    [
        ("8..64", [8, 16, 32, 64]),
        ("1M .. 3 MiB", [1 << 20, 2 << 20, 3 << 20]),
        ("0..4", [0, 1, 2, 4]),
        ("8..512 x8", [8, 64, 512]),
        ("1.5k, 8", [8, 1536]),
        ("64,128,256", [64, 128, 256]),
        (["1k..2k", 8, "2048"], [8, 1024, 2048]),
        (range(1, 3), [1, 2]),
    ],
)
def test_lists_and_ranges_of_sizes(text, sizes):
    assert parse_sizes(text) == sizes


@pytest.mark.parametrize(
    "text",
    [
        "",
        [],
        "4x",
        -1,
        1.5,
        "0.3k",
        True,
        "64..8",
        "8..64 x1",
        "1..1T",
        "65,536",
        "1,024",
        "1,5k",
        range(10**12),
    ],
)
def test_bad_sizes(text):
    with pytest.raises(ucxlab.Error):
        parse_sizes(text)


@given(st.text("0123456789kKmMiBx.,* -", max_size=12))
def test_any_text_gives_sizes_or_an_error(text):
    try:
        sizes = parse_sizes(text)
    except ucxlab.Error:
        return
    assert sizes == sorted(set(sizes)) and sizes[0] >= 0


def test_values_reach_ucx_in_a_form_that_it_reads():
    typed = ["4 KiB", "1.5k", "64k", "1m", "auto", "mlx5_0:1", 7, "0.5"]
    assert list(map(for_ucx, typed)) == ["4096", "1536", "64k", "1m", "auto", "mlx5_0:1", "7", "0.5"]


@pytest.mark.parametrize(
    "data",
    [
        SPEC.replace("\n", "\r\n").encode(),
        SPEC.replace("\n", "\r").encode(),
        codecs.BOM_UTF8 + SPEC.encode(),
        SPEC.encode("utf-16"),
        SPEC.upper().replace("4K", "4k").encode(),
        SPEC.lower().encode(),
        SPEC.replace("RNDV", "UCX_RNDV").replace("_bandwidth", "-bw").encode(),
        SPEC.replace(" = ", "\t=  ").replace("\n", "  \n\n  ").replace('"posix"', '" posix "').encode(),
    ],
)
def test_variations_of_a_file_give_the_same_plan(tmp_path, data):
    (tmp_path / "plain.toml").write_text(SPEC)
    (tmp_path / "varied.toml").write_bytes(data)
    plain = points(**read_spec(tmp_path / "plain.toml"))
    assert len(plain) == 2 * 4 * 2 * (1 + 2)
    assert points(**read_spec(tmp_path / "varied.toml")) == plain


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"size": 8}, "'size'.*Did you mean 'sizes'"),
        ({"workloads": "tag_latncy"}, "workloads: .*Did you mean 'tag_latency'"),
        ({"transports": "posx"}, "transports: .*Did you mean 'posix'"),
        ({"transports": "posix, tcp"}, "to compare these transports"),
        ({"config": {"RNDV_TRESH": "1"}}, "config: .*Did you mean 'RNDV_THRESH'"),
        ({"config": {"RNDV_THRESH": ["auto", "banana"]}}, "config: .*banana"),
        ({"config": {"RKEY_PTR_SEG_SIZE": 0}}, "RKEY_PTR_SEG_SIZE"),
        ({"config": {"repeats": 3}}, r"above \[config\]"),
        ({"config": {"UCX_TLS": "tcp"}}, "transports"),
        ({"config": {"rndv_thresh": 1, "UCX_RNDV_THRESH": 2}}, "twice"),
        ({"buffers": "maloc"}, "buffers: .*Did you mean 'malloc'"),
        ({"window": 4}, "window: .*means nothing to tag_latency"),
        ({"repeats": 0}, "repeats: 0 is refused.*greater than or equal to 1"),
        ({"repeats": float("nan")}, "repeats: .*nan"),
        ({"repeats": True}, "repeats: 'True' is refused.*valid integer.*Give a whole number from 1 to 1,000"),
        ({"trace": "no"}, "trace: 'no' is refused.*Give true or false"),
        ({"seed": 1, "SEED": 2}, "twice"),
        ({"workloads": {"command": "true", "pattern": "(", "unit": "s"}}, "pattern: .*regular expression"),
        ({"duration": "soon"}, "duration: 'soon'"),
        ({"sizes": range(1, 5000), "iov": range(1, 1000)}, "4,994,001 points"),
        ({"sizes": "64G"}, "sizes: .*memory"),
        ({"cpus": [60000, 60001]}, "cpus: CPU 60000"),
        ({"cpus": [min(os.sched_getaffinity(0)), 60001]}, "cpus: CPU 60001"),
        ({"cpus": [0, 0], "workloads": "ring"}, "cpus: .*is not 4 CPU numbers"),
        ({"processes": 4}, "processes: .*means nothing to tag_latency"),
        ({"processes": 4, "workloads": {"command": "true"}}, "processes: .*means nothing to true"),
        ({"processes": 1, "workloads": "ring"}, "processes: 1 is refused"),
        ({"processes": 10**6, "workloads": "ring"}, "from 2 to 128"),
        ({"params": {"depth": 1}}, "params: No workload takes 'depth'"),
        ({"params": {"dept": 1}, "workloads": lambda side, depth=1: None}, "Did you mean 'depth'"),
        ({"workloads": lambda side, depth: None}, "needs 'depth'"),
        ({"params": {"N": 1}}, "params: 'N' cannot name a parameter"),
        ({"params": {"repeats": 3}}, r"above \[params\]"),
        ({"params": {"n": [1, float("nan")]}}, "params: n: nan cannot be the value"),
        ({"params": {"n": ["1k", 1024]}}, "only in spelling"),
        ({"params": {"n": []}}, "params: .* is refused"),
        ({"params": {"status": 1}, "workloads": {"command": "echo {status}"}}, "Rename the parameter"),
        ({"on_point": 5}, "on_point: 5"),
        ({"stop": True}, "stop: True"),
        ({"workloads": {"command": "echo {size}"}}, "workloads: .*{size}.*Did you mean 'nbytes'"),
        ({"ucx": "/no/such/prefix"}, "/no/such/prefix"),
        ({"launcher": "no-such-launcher -n 2"}, "launcher: 'no-such-launcher'"),
        ({"workloads": {"command": "no-such-program"}}, "'no-such-program' was not found"),
        ({"workloads": {"comand": "true"}}, "Did you mean 'command'"),
    ],
)
def test_a_bad_spec_is_refused_and_leaves_nothing(tmp_path, arguments, words):
    with pytest.raises(ucxlab.Error, match=words):
        quick(**arguments, out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_an_axis_is_null_where_it_means_nothing():
    found = points(workloads=["tag_latency", "uct_am_bandwidth"], transports="tcp", sizes=8, window=[1, 2])
    assert [(point["window"], point["method"]) for point in found] == [
        (None, None),
        *((window, method) for window in (1, 2) for method in ("short", "bcopy", "zcopy")),
    ]


def test_a_list_of_tables_gives_those_combinations_only():
    config = [{}, {"RNDV_THRESH": ["1k", 1024], "RNDV_SCHEME": ["am", "auto"]}]
    found = points(transports="tcp", sizes=8, config=config)
    assert [(p["RNDV_THRESH"], p["RNDV_SCHEME"]) for p in found] == [
        (None, None),
        ("1k", "am"),
        ("1k", "auto"),
    ]


def test_the_order_is_shuffled_by_the_seed_and_covers_each_pass_once():
    spec = make_spec({"sizes": "8..1k", "repeats": 3})
    grid = plan.points_of(spec)
    jobs = plan.jobs_of(spec, grid, 1, set())
    assert jobs == plan.jobs_of(spec, grid, 1, set()) != plan.jobs_of(spec, grid, 2, set())
    passes = [(index, job.repeat) for job in jobs for index in job.points]
    assert sorted(passes) == [(index, repeat) for index in range(40) for repeat in range(-1, 3)]
    resumed = plan.jobs_of(spec, grid, 1, set(passes[:50]))
    assert [(index, job.repeat) for job in resumed for index in job.points] == passes[50:]


def test_keywords_may_be_in_any_letter_case_and_each_call_takes_every_key():
    assert quick(Iterations=77).frame["iterations"].tolist() == [77]
    for function, renamed in (
        (ucxlab.sweep, set()),
        (ucxlab.sweep_panel, set()),
        (ucxlab.tune, {"workloads", "transports"}),
    ):
        assert set(KEYS) - set(inspect.signature(function).parameters) == renamed


@pytest.mark.parametrize("value", [3, 3.0, " 3", np.int64(3), np.float32(3)])
def test_spellings_of_a_count(value):
    spec = make_spec({"repeats": value, "workloads": "tag_bw", "window": [value, 3]})
    assert json.dumps([spec.repeats, spec.axes["window"]]) == "[3, [3]]"


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text("8k.,s'{} ", max_size=5),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["command", "pattern", "unit", "name", "A", 1]), inner, max_size=3)
    ),
    max_leaves=4,
)


@settings(max_examples=300)
@given(st.sampled_from(KEYS), VALUES)
def test_any_value_gives_a_spec_that_can_be_stored_or_an_error_that_names_its_key(key, value):
    try:
        spec = make_spec({"workloads": "uct_am_bw", key: value})
    except ucxlab.Error as error:
        assert str(error).startswith(f"{key}: ")
    else:
        assert json.loads(json.dumps(spec.describe())) == spec.describe()


def test_dry_run_prints_the_plan_and_writes_nothing(tmp_path):
    (tmp_path / "spec.toml").write_text(SPEC)
    done = call_cli("sweep", tmp_path / "spec.toml", "-o", tmp_path / "out", "--dry-run")
    assert "48 points" in done.stdout and "RNDV_THRESH: auto, 4096" in done.stdout
    assert [path.name for path in tmp_path.iterdir()] == ["spec.toml"]


@pytest.mark.parametrize(
    ("text", "words"),
    [("sizes = 8..64", "line 1"), ("", "no keys"), ("repeat = 2", "Did you mean 'repeats'")],
)
def test_a_bad_file_gets_a_message(tmp_path, text, words):
    (tmp_path / "spec.toml").write_text(text)
    done = call_cli("sweep", tmp_path / "spec.toml", "-o", tmp_path / "out")
    assert done.exit_code == 1 and words in done.stderr
