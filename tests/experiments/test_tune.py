"""The tuner's reasoning on times that follow a known model, and its plumbing on real UCX."""

import re

import pytest
from support.sweeps import call_cli, made_up, record_sends

import ucxlab
from ucxlab.api import tune
from ucxlab.experiments.tune import proposals
from ucxlab.units import parse_size

JITTER = [1.0, 0.99, 1.01, 0.98, 1.02]


pytestmark = pytest.mark.filterwarnings("ignore::ucxlab.experiments.SweepWarning")


@pytest.fixture
def model(monkeypatch):
    """Replaces the tuner's sweeps by a UCX whose protocols take `latency + nbytes * per_byte`."""

    def install(lines, default_threshold, lucky=False, favoured=None, jitter=JITTER):
        def protocol_of(point):
            threshold = point.get("RNDV_THRESH") or default_threshold
            if threshold == "inf" or point["nbytes"] < parse_size(threshold):
                return "eager"
            return "rndv/put" if point.get("RNDV_SCHEME") == "put_zcopy" else "rndv/get"

        def run(spec, out, progress):
            exploring = "0" in spec.axes["RNDV_THRESH"] if "RNDV_THRESH" in spec.axes else False

            def time_of(point, repeat):
                line = lines["rndv/get" if lucky and not exploring else protocol_of(point)]
                luck = 0.7 if exploring and point.items() & (favoured or {}).items() else 1
                return line and (line[0] + line[1] * point["nbytes"]) * jitter[repeat] * luck

            return made_up(
                time_of, protocol_of, transports="tcp", sizes=spec.axes["nbytes"], config=spec.grids
            )

        monkeypatch.setattr(tune, "run", run)

    return install


LINES = {"eager": (100, 1), "rndv/get": (20_000, 0.5), "rndv/put": (21_000, 0.5)}


def test_the_threshold_moves_to_the_real_crossover(model):
    model(LINES, "4k")
    tuning = ucxlab.tune("tcp", sizes="1k..256k")
    assert tuning.exports() == "export UCX_RNDV_THRESH=48k\n" and tuning.worst_loss == 0
    assert 1 < tuning.gain.low < tuning.gain.estimate < tuning.gain.high
    assert tuning.crossovers.to_numpy().tolist() == [
        ["UCX", "eager", "rndv/get", 2048, 4096],
        ["measured", "eager", "rndv/get", 32768, 65536],
    ]
    assert "Recommended: UCX_RNDV_THRESH=48k" in str(tuning)


def test_a_threshold_stays_near_the_sizes_measured(model):
    model(LINES, "4k")
    assert ucxlab.tune("tcp", sizes="4k..16k").settings == {"RNDV_THRESH": "24k"}


def test_a_better_scheme_needs_no_threshold(model):
    model(LINES | {"rndv/put": (21_000, 0.1)}, "4k")
    assert ucxlab.tune("tcp", sizes="1M..4M").settings == {"RNDV_SCHEME": "put_zcopy"}


def test_good_defaults_are_left_alone_and_a_failing_protocol_is_never_chosen(model):
    model(LINES | {"rndv/put": None}, "48k")
    tuning = ucxlab.tune("tcp", sizes="1k..256k")
    assert (tuning.settings, tuning.exports(), tuning.gain) == ({}, "", None)
    assert "Nothing beats UCX's defaults" in str(tuning)


def test_luck_does_not_add_a_setting_that_changes_no_protocol(model):
    model(LINES, "4k", favoured={"RNDV_SCHEME": "am", "ZCOPY_THRESH": "inf"})
    assert ucxlab.tune("tcp", sizes="1k..256k").settings == {"RNDV_THRESH": "48k"}


def test_a_gain_that_fresh_runs_do_not_repeat_is_dropped(model):
    model(LINES, "4k", lucky=True)
    tuning = ucxlab.tune("tcp", sizes="4k..16k")
    assert tuning.confirmation is not None and tuning.settings == {}


def test_a_gain_that_drowns_in_noise_is_named_but_not_recommended(model):
    model(LINES, "4k", jitter=[1, 1, 1, 30, 0.03])
    tuning = ucxlab.tune("tcp", sizes="4k..16k")
    assert tuning.exports() == "" and "noise is large: UCX_RNDV_THRESH=24k looks" in str(tuning)


def test_a_trace_decides_which_sizes_matter(model, tmp_path):
    model(LINES, "4k")
    small = ucxlab.tune("tcp", trace=record_sends(tmp_path / "a", {5000: 100, 5001: 2, 4_000_000: 1}))
    assert small.sizes["nbytes"].tolist() == [5000, 4_000_000] and set(small.settings) == {"RNDV_THRESH"}
    assert small.sizes["weight"][0] == pytest.approx(102 * 22_500 / (102 * 22_500 + 2_020_000))
    assert ucxlab.tune("tcp", trace=record_sends(tmp_path / "b", {5000: 1, 4_000_000: 10})).settings == {}
    with pytest.raises(ucxlab.Error, match="no put operations"):
        ucxlab.tune("tcp", "put_latency", trace=tmp_path / "b")


@pytest.mark.parametrize("sizes", [[0, 1, 2], [8, 9], [1000, 1001, 5_000_000], [1 << 20]])
def test_a_threshold_divides_the_sizes_where_asked(sizes):
    for first in range(len(sizes) + 1):
        nbytes = parse_size(proposals.threshold(sizes, first))
        assert [size >= nbytes for size in sizes] == [i >= first for i in range(len(sizes))]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({}, "Name the transport"),
        ({"transport": "tcp", "workload": "atomic_latency"}, "no protocols to choose"),
        ({"transport": "tcp", "repeats": 2}, "3 or more repeats"),
        ({"transport": "tcp", "buffers": ["malloc", "ucx"]}, "one value of each axis"),
        ({"transport": "tcp", "config": {"rndv_thresh": 1}}, "UCX_RNDV_THRESH is set already"),
    ],
)
def test_bad_requests(arguments, words):
    with pytest.raises(ucxlab.Error, match=words):
        ucxlab.tune(**arguments)


def test_the_command_forces_real_protocols_and_prints_only_exports(tmp_path):
    options = ["--transport", "cma", "--sizes", "32k", "--repeats", "3", "--duration", "1ms"]
    done = call_cli("tune", *options, "-o", tmp_path)
    assert done.exit_code == 0 and re.fullmatch(r"(export UCX_\w+=\w+\n)*", done.stdout)
    assert ("Recommended" if done.stdout else "Nothing beats") in done.stderr
    forced = set(ucxlab.load_results(tmp_path / "exploration").frame["protocol"])
    assert {"egr/multi/bcopy", "rndv/get/zcopy", "rndv/put/zcopy", "rndv/am/bcopy"} <= forced
