"""Traffic whose other end was not recorded is shown as such."""

import shutil

import pandas as pd
import pytest
from matplotlib.figure import Figure
from support import ROOT

import ucxlab
from ucxlab import plot
from ucxlab.analysis.summary import traffic_matrix

STORED = ROOT / "tests/trace/stored-v1"
SENT = 3 * (8 + 20000 + 2**20)


def test_known_peers_make_a_square():
    assert ucxlab.load(STORED).traffic_matrix().to_numpy().tolist() == [
        [0, 0, 0],
        [SENT, 0, 0],
        [0, 0, 2**20],
    ]


def test_a_receiver_whose_file_is_missing(tmp_path):
    folder = shutil.copytree(STORED, tmp_path / "trace")
    (receiver,) = folder.glob(f"*-{ucxlab.load(STORED).processes.pid[0]}-0.ucxtrace")
    receiver.unlink()
    matrix = ucxlab.load(folder).traffic_matrix()
    assert matrix.to_dict("index") == {0: {0: 0, 1: 0, "unknown": SENT}, 1: {0: 0, 1: 2**20, "unknown": 0}}


@pytest.mark.parametrize("count", [2, 40])
def test_a_get_from_an_unknown_peer(count):
    ops = pd.DataFrame(
        {
            "process": 1,
            "op": ["get", "put"],
            "status": "ok",
            "nbytes": [5, 7],
            "peer": pd.array([None, 0], "Int32"),
        }
    )
    matrix = traffic_matrix(ops, pd.DataFrame({"process": range(count)}))
    assert matrix.shape == (count + 1, count)
    assert (matrix.loc["unknown", 1], matrix.loc[1, 0], matrix.to_numpy().sum()) == (5, 7, 12)
    last = plot.traffic(matrix, ax=Figure()).get_yticklabels()[-1]
    assert (last.get_text(), last.get_position()[1]) == ("unknown", count)
