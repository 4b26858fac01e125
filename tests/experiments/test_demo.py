import re

import pandas as pd
from support.sweeps import call_cli

import ucxlab
from ucxlab.notebook import results_page


def test_the_demo_shows_each_transport_and_kind_of_zero_copy_and_runs_twice(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    done = call_cli("demo")
    assert done.exit_code == 0
    folder = tmp_path / "ucxlab-demo"
    frame = ucxlab.load_results(folder).frame
    assert set(frame["status"]) == {"ok"} and frame["protocol"].notna().all()
    most = frame.groupby("transport", observed=True)[
        ["am_zcopy", "put_zcopy", "get_zcopy", "rkey_ptr_segments"]
    ].max()
    assert {name: list(row[row > 0].index) for name, row in most.iterrows()} == {
        "self": ["rkey_ptr_segments"],
        "posix": [],
        "sysv": [],
        "cma": ["put_zcopy", "get_zcopy"],
        "tcp": ["am_zcopy", "put_zcopy"],
    }
    assert "rkey_ptr_segments" in done.stdout and "rndv/rkey_ptr" in done.stdout and "100%" in done.stderr
    assert (folder / "plot.png").read_bytes().startswith(b"\x89PNG")
    assert "tag_latency" in (folder / "report.html").read_text()

    verdict = " ".join(done.stdout.split("Verdict")[1].split())
    assert re.search(r"8 B arrives soonest over (posix|sysv|cma), .* 2 MiB arrives soonest", verdict)
    line = re.search(
        r"process 0 waited [\d.]+ m?s at line (\d+) for messages that process 1 had not", verdict
    )[1]
    assert "tag_recv" in (folder / "uneven.py").read_text().splitlines()[int(line) - 1]
    assert ucxlab.load(folder / "uneven").coverage().whole

    # The report's pictures take longer than all the rest of a resumed demo, and have been drawn once.
    monkeypatch.setattr(results_page, "plots", lambda results: [])
    assert call_cli("demo", "-o", folder).exit_code == 0
    pd.testing.assert_frame_equal(ucxlab.load_results(folder).frame, frame)
