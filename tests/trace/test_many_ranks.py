"""Jobs of many ranks: a generated trace with planted outliers, and what each rank does to the shared folder."""

import runpy
from pathlib import Path

import pandas as pd
import pytest
from matplotlib.figure import Figure
from support.programs import QUICK_START
from support.ucx_builds import build

import ucxlab
from ucxlab.analysis.summary import traffic_of
from ucxlab.trace.format.run import Run, store_names
from ucxlab.trace.joins.frames import Frames
from ucxlab.trace.record import launch, manifest

pytestmark = pytest.mark.filterwarnings("ignore:.*This trace was generated")
GENERATOR = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "many_ranks.py"))
RANKS = 128
SLOW = GENERATOR["slow_ranks"](RANKS)


@pytest.fixture(scope="module")
def trace(tmp_path_factory):
    folder = tmp_path_factory.mktemp("generated")
    GENERATOR["generate"](folder, RANKS)
    return ucxlab.load(folder)


def test_the_report_is_short_says_what_it_is_and_names_the_outliers(trace, tmp_path):
    page = ucxlab.report(trace, tmp_path / "report.html").read_text()
    assert len(page) < 3_000_000
    assert page.count("<tr>") < RANKS / 2
    assert "This trace was generated" in page
    assert f"{RANKS * 46:,} of {RANKS * 46:,} sends paired" in page
    named = page.partition("Far from that:")[2].partition("</")[0]
    assert [int(each.split()[0]) for each in named.split("process ")[1:]] == SLOW


def test_pictures_lead_with_the_outliers(trace):
    rows = [label.get_text() for label in trace.plot("time_split", figure=Figure()).get_yticklabels()]
    assert rows[:5] == [*map(str, SLOW), "0-7", "8-15"]
    assert trace.plot("culprits", figure=Figure()).get_xticklabels()[0].get_text() == str(SLOW[0])


def test_grouped_traffic_is_the_sum_of_its_members(trace):
    whole = trace.traffic_matrix().to_numpy()
    assert (traffic_of(trace, group=4).to_numpy() == whole.reshape(32, 4, 32, 4).sum(axis=(1, 3))).all()


def test_events_read_once_equal_those_read_again_on_aligned_clocks(trace):
    assert trace.clocks["offset_ns"].any()
    again = Frames(Run(trace.path, start_ns=0))
    for name in ("ops", "calls", "transfers", "requests"):
        pd.testing.assert_frame_equal(trace.frame(name), again[name])


def test_a_rank_leaves_one_file_lists_no_folder_and_does_not_come_twice(tmp_path, monkeypatch):
    ucx = build()
    program = [str(ucx.compile("traffic.c")), "1", "tag", "1", "8"]
    for name, value in (ucx.env | QUICK_START | {"OMPI_COMM_WORLD_SIZE": "2"}).items():
        monkeypatch.setenv(name, str(value))

    def record(rank, **how):
        monkeypatch.setenv("OMPI_COMM_WORLD_RANK", str(rank))
        store_names(launch.run(program, tmp_path, **how).files)

    record(0)
    with monkeypatch.context() as patch:
        for lister in ("files", "_remove"):
            patch.setattr(manifest, lister, lambda *args: pytest.fail("listed the folder"))
        record(1)
        with pytest.raises(ucxlab.Error, match="already holds a trace"):
            record(1)
        record(1, overwrite=True)
    suffixes = sorted(path.suffix for path in tmp_path.iterdir() if path.suffix != ".names")
    assert suffixes == [".json", ".ucxtrace", ".ucxtrace"]
    assert ucxlab.load(tmp_path).processes["rank"].tolist() == [0, 1]


def test_a_rank_without_a_file_or_of_an_earlier_release_is_known_by_its_marker(tmp_path):
    manifest.claim(tmp_path, "job", rank=1)
    earlier, other = tmp_path / "job-r1-host-7-0.ucxtrace", tmp_path / "job-r10-host-8-0.ucxtrace"
    earlier.touch()
    other.touch()
    with pytest.raises(ucxlab.Error, match="already holds a trace"):
        manifest.claim(tmp_path, "job", rank=1)
    manifest.claim(tmp_path, "job", rank=1, overwrite=True)
    assert (earlier.exists(), other.exists()) == (False, True)
