"""The timeline: its sums against the frames, and its picture in a report and in real JupyterLab."""

import gc
import os
import re
import shutil

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect
from support import ROOT
from support.browser import browser_page, jupyter_lab
from support.drawn import exchange, trace_of
from support.indexes import begin_in_even_spans, too_little_for
from support.mpi import compile_mpi, open_mpi_4
from support.programs import QUICK_START, traced
from support.timeline import Driver, open_notebook

import ucxlab
from ucxlab.analysis.time_spent import outline
from ucxlab.notebook import trace_page
from ucxlab.notebook.timeline import blocks, embedded, store
from ucxlab.notebook.timeline.layers import FROM_FRAMES
from ucxlab.notebook.timeline.sources import Sites
from ucxlab.notebook.timeline.sums import as_sums, summed
from ucxlab.units import format_time

expect.set_options(timeout=90_000)
MARKUP = "</script><img src=x onerror=alert(1)> {{ 7 }}"


def record(folder, source, ranks):
    mpi = open_mpi_4()
    return traced(folder, *mpi.mpirun(ranks), compile_mpi(source), env=mpi.env | QUICK_START).trace


@pytest.fixture(scope="module")
def late(tmp_path_factory):
    """Rank 0 sends 1 MiB, and rank 1 comes 0.3 s late to receive it."""
    return record(tmp_path_factory.mktemp("late"), "mpi_late.c", 2)


@pytest.fixture(scope="module")
def page():
    with browser_page() as page:
        errors = []
        page.on(
            "pageerror", lambda error: errors.append(error) if "Timeline" in (error.stack or "") else None
        )
        yield page
        assert not errors


def covered(table, edges):
    """The time under way in each slice, found the slow way."""
    start, end = table["start"][:, None], table["end"][:, None]
    overlap = np.clip(np.minimum(end, edges[1:]) - np.maximum(start, edges[:-1]), 0, None)
    return (overlap * (table["ns"][:, None] / np.maximum(end - start, 1))).sum(axis=0).round()


def lines(table, group=1):
    keys = pd.DataFrame({"process": table["process"] // group * group, "label": table["label"]})
    return {
        key: {name: table[name][rows] for name in table}
        for key, rows in keys.groupby(list(keys)).indices.items()
    }


def assert_same_sums(got, items, edges, group):
    got, wanted = lines(got) if got else {}, lines(items, group)
    for key in got.keys() | wanted.keys():
        ours, theirs = (covered(each[key], edges) if key in each else 0 for each in (got, wanted))
        assert np.all(ours == theirs)
        starts = wanted[key]["start"]
        assert (
            got.get(key, {"count": np.zeros(1)})["count"].sum()
            == ((starts >= edges[0]) & (starts < edges[-1])).sum()
        )


@pytest.mark.parametrize("seed", range(8))
def test_sums_of_sums_are_exact(seed):
    random = np.random.default_rng(seed)
    start = random.integers(0, 1 << 14, 400) + (seed % 2 << 44)
    length = random.integers(0, 1 << random.integers(0, 13, 400))
    labels = {"process": random.integers(0, 9, 400), "state": random.integers(-1, 3, 400)}
    sums = items = as_sums("waits", {"start": start, "end": start + length} | labels)
    for bits, group in ((4, 1), (6, 1), (9, 4), (16, 4)):
        sums = summed(sums, bits, group)
        assert_same_sums(
            sums, items, np.arange(0, max(1 << 15, 1 << bits) + 1, 1 << bits) + (seed % 2 << 44), group
        )


@pytest.mark.parametrize("large", [False, True])
def test_any_window_has_what_the_frames_have(large, tmp_path, monkeypatch):
    trace = whole = record(tmp_path / "first", "mpi_straggler.c", 3) if large else ucxlab.datasets.load("mpi")
    if large:
        folder = shutil.copytree(whole.path, tmp_path / "copy")
        begin_in_even_spans(whole, folder)
        monkeypatch.setattr(os, "environ", os.environ | too_little_for(folder))
        trace = ucxlab.load(folder)
    assert trace.large == large
    monkeypatch.setattr(blocks, "ROWS", 16)
    monkeypatch.setattr(store, "ROWS", 16)
    monkeypatch.setattr(store, "_FEW_ROWS", 2)
    kept, random = store.Store(trace), np.random.default_rng(0)
    frames = {
        layer: whole.frame(layer) for layer in FROM_FRAMES if layer != "messages" and whole.count(layer)
    }
    frames["waits"] = trace.waits.assign(end_ns=lambda rows: rows["start_ns"] + rows["wait_ns"])
    assert any(part.levels for part in kept._parts["waits"])
    for _ in range(12):
        bits, group = int(random.integers(8, 26)), int(random.choice([1, 1, 4]))
        edges = max((int(random.choice(whole.ops["start_ns"])) >> bits) - 20, 0) + np.arange(41) << bits
        window = store.Window(int(edges[0]), int(edges[-1]), np.array([0] if group > 1 else [0, 2]), group)
        for layer, frame in frames.items():
            frame = frame[frame["process"].isin(range(4) if group > 1 else [0, 2])]
            table = kept.tables.of_frame(layer, frame)
            assert_same_sums(kept.sums(layer, window, bits), as_sums(layer, table), edges, group)
            seen = frame[
                (frame["start_ns"] <= edges[-1]) & (frame["end_ns"].fillna(frame["start_ns"]) >= edges[0])
            ]
            assert sorted(kept.items(layer, window, 10**6).get("start", [])) == sorted(seen["start_ns"])
    ids = random.choice(whole.ops["op_id"], 9).tolist()
    found, _ = kept.find("transfers", "op_id", ids, 1000)
    assert sorted(found["start"]) == sorted(whole.transfers["start_ns"][whole.transfers["op_id"].isin(ids)])
    if large:
        assert "this is only its last" in embedded.embedded(trace).left_out[0]
        folder = kept._folder
        assert list(folder.iterdir())
        del kept
        gc.collect()
        assert not folder.exists()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"process": 9}, "no process 9"),
        ({"process": "0"}, "no process '0'"),
        ({"process": []}, "no process"),
        ({"time_ns": (5, 1)}, "empty range"),
        ({"time_ns": (1e15, None)}, "outside the trace"),
        ({"time_ns": (float("nan"), 5)}, "outside the trace|not a range"),
        ({"rank": 1}, "rank"),
    ],
)
def test_a_slip_is_named(options, words):
    with pytest.raises(ucxlab.Error, match=words):
        ucxlab.datasets.load("mpi").timeline(**options)


def test_a_trace_without_events_says_so():
    with pytest.raises(ucxlab.Error, match="level 'events'"):
        trace_of([{"level": "profile"}]).timeline()
    assert embedded.embedded(trace_of()) is None


def test_a_part_opens_on_what_it_holds_and_says_that_it_is_one(late):
    (message,) = late.messages.query("nbytes > 1000").itertuples()
    part = ucxlab.load(late.path, start_ns=message.start_ns, end_ns=message.end_ns).timeline()
    assert part.time_ns[0] >= message.start_ns
    assert b"only a part" in part._opening and b"only a part" not in late.timeline()._opening


def test_the_explorer_offers_it():
    explorer = ucxlab.datasets.load("mpi").explore()
    explorer.controls["process"].value = (2,)
    explorer.controls["pan"].value = True
    assert (
        explorer.timeline
        and explorer.code == "trace.timeline(process=2)"
        and explorer.controls["op"].disabled
    )
    explorer.controls["kind"].value = "phases"
    assert explorer.timeline is None and explorer.picture.image.value and not explorer.controls["op"].disabled


def test_only_unchanged_source_files_are_read(late, tmp_path):
    files = [tmp_path / name for name in ("a.c", "key", "link.c", "pipe.c", "newer.c", "absent.c")]
    for file in files[:2]:
        file.write_text("one\n  two\n")
        os.utime(file, (0, 0))
    files[2].symlink_to(files[1])
    os.mkfifo(files[3])
    files[4].write_text("one\ntwo\n")
    trace = trace_of(sites={"site": range(6), "file": list(map(str, files)), "line": 2})
    trace.path = late.path
    assert [each.get("text") for each in Sites(trace).described(list(range(6))).values()] == [
        "two",
        *[None] * 5,
    ]
    anonymous = ucxlab.load(late.export(tmp_path / "out", anonymize=True))
    for trace, has_text in ((late, True), (anonymous, False)):
        sites = Sites(trace).described(trace.sites["site"].tolist())
        assert ("MPI_Send(buffer" in str(sites)) == ("mpi_late" in str(sites)) == has_text


def report(page, trace, folder):
    """Without the still pictures, which take most of the time."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(trace_page, "plots", lambda trace: [])
        page.goto(ucxlab.report(trace, folder / "report.html").as_uri())
    return Driver(page)


def take_the_late_message_apart(timeline, trace, shown):
    (message,) = trace.messages.query("nbytes > 1000").itertuples()
    share = (message.start_ns + message.total_ns / 4 - shown[0]) / (shown[1] - shown[0])
    assert "mpi_late.c:18" in timeline.hover(share, "MPI_Send 1 MiB")
    assert "because of process 1 coming late to main at mpi_late.c:21" in timeline.hover(
        share, "late_receiver"
    )
    call = timeline.click(share, "MPI_Send")
    assert "18  MPI_Send(buffer, sizeof buffer" in call and "late_receiver · process 1" in call
    anatomy = timeline.click(share, "1 MiB message, process 0 → 1")
    assert "21  MPI_Recv(buffer, sizeof buffer" in anatomy and "left out" not in anatomy
    assert (
        format_time(message.total_ns) in anatomy and f"transfer {format_time(message.transfer_ns)}" in anatomy
    )
    timeline.panel.get_by_role("button", name=re.compile("^RTS")).click()
    timeline.panel.get_by_role("button", name="Zoom to it").click()
    (rts,) = trace.transfers.query("kind == 'rts' and op_id == @message.send_op").itertuples()
    assert f"{rts.nbytes} B with headers" in timeline.hover(0.5, "RTS")


def test_in_a_report(page, late, tmp_path):
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    timeline = report(page, late, tmp_path)
    assert requests == [page.url] and not page.locator(".left-out").count()
    expect(timeline.legend).to_contain_text(re.compile("critical path.*late_receiver"))
    take_the_late_message_apart(timeline, late, outline(late).span)

    timeline.press("0")
    whole, status = timeline.pixels(), timeline.status.inner_text()
    timeline.wheel(0.5, -240)
    expect(timeline.status).not_to_have_text(status)
    zoomed = timeline.pixels()
    timeline.drag(0.6, 0.4)
    assert len({whole, zoomed, timeline.pixels()}) == 3
    timeline.press("Escape", "0", "j", "j", *"pppppppp", "n", "Enter")
    expect(timeline.panel.locator("b").first).to_have_text("MPI_Barrier")
    expect(timeline.panel).to_contain_text("15  MPI_Barrier(MPI_COMM_WORLD);")

    light = timeline.pixels()
    page.evaluate("document.body.style.color = '#eee'")
    expect(timeline.root).to_have_class(re.compile("ucxlab-dark"))
    assert timeline.pixels() != light


def test_a_report_without_scripts_shows_no_empty_timeline(page, late, tmp_path):
    report(page, late, tmp_path)
    plain = page.context.browser.new_page(java_script_enabled=False)
    plain.goto(page.url)
    assert "Findings" in (text := plain.locator("body").inner_text()) and "Timeline" not in text
    plain.close()


def test_a_report_says_what_it_left_out_and_its_sums_are_the_frames(page, tmp_path, monkeypatch):
    monkeypatch.setattr(embedded, "MOST_ITEMS", 400)
    trace = ucxlab.datasets.load("mpi")
    timeline = report(page, trace, tmp_path)
    expect(page.locator(".left-out")).to_contain_text("Single items are here only for")
    said = timeline.hover(0.1, "waits of process 0")
    length, start = re.search(r"(\d+) µs from ([\d.]+) ms", said).groups()
    length, start = 1 << round(np.log2(float(length) * 1e3)), round(float(start) * 1e6)
    waits = trace.waits.query("process == 0")
    inside = (waits["start_ns"] + waits["wait_ns"]).clip(start, start + length) - waits["start_ns"].clip(
        start, start + length
    )
    shares = inside.groupby(waits["state"], observed=True).sum() * 100 / length
    assert {state: float(share) for state, share in re.findall(r"(\w+): ([\d.]+)%", said)} == pytest.approx(
        shares[shares > 0].to_dict(), rel=0.01
    )
    timeline.root.get_by_role("button", name="Single items").click()
    assert timeline.hover(0.5, "MPI_")


def test_markup_stays_text_and_what_never_ended_says_so(page, tmp_path):
    known = exchange()
    frames = {name: known.frame(name) for name in ("ops", "transfers", "messages")}
    trace = trace_of(
        known.processes.assign(end_ns=16_000),
        regions=[{"name": MARKUP, "start_ns": 0, "end_ns": 16_000}],
        sites=[{"function": MARKUP, "file": MARKUP, "line": 1}],
        **frames | {"ops": known.ops.assign(site=0, transport=MARKUP)},
    )
    timeline = report(page, trace, tmp_path)
    assert MARKUP in timeline.hover(0.5, "region") and MARKUP in timeline.legend.inner_text()
    assert "unfinished" in timeline.hover(0.9, "tag_recv")
    assert MARKUP in timeline.click(0.1, "tag_send 1 MiB")
    assert page.locator("img").count() == 0 and page.locator("script").count() == 1


CROWD = """
import sys, warnings, pathlib
sys.path.insert(0, {benchmarks!r})
import many_ranks
many_ranks.generate(pathlib.Path("crowd"), 64)
warnings.simplefilter("ignore")
ucxlab.load("crowd").timeline()
"""


def test_in_jupyterlab(page, late, tmp_path):
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    first = int(late.processes["start_ns"].min())
    length = int(late.processes["end_ns"].max()) - first
    with jupyter_lab(tmp_path, tmp_path / "home") as address:
        run = open_notebook(
            page,
            address,
            tmp_path / "timeline.ipynb",
            f"import ucxlab\nview = ucxlab.load('{late.path}').timeline()\nview",
            f"print(view.time_ns[0] > {first + length // 5})\nview.time_ns = {first}, {first + 2000}",
            CROWD.format(benchmarks=str(ROOT / "benchmarks")),
        )
        timeline = Driver(run(0))
        take_the_late_message_apart(timeline, late, outline(late).span)
        # To JupyterLab itself, these would mean to restart the kernel.
        timeline.press("Escape", "0", "0")
        assert not page.locator(".jp-Dialog").count()
        timeline.mark(0.25, 0.75)
        number, unit = timeline.status.inner_text().split()[:2]
        assert float(number) * {"ms": 1e6, "s": 1e9}[unit] == pytest.approx(length / 2, rel=0.02)
        page.evaluate(
            "window.jupyterapp.commands.execute('apputils:change-theme', {theme: 'JupyterLab Dark'})"
        )
        expect(timeline.root).to_have_class(re.compile("ucxlab-dark"))
        # The view tells the kernel where it is once it has rested, and a later timer fires after that one.
        page.evaluate("new Promise((done) => setTimeout(done, 1000))")
        expect(run(1).locator(".jp-OutputArea")).to_contain_text("True")
        expect(timeline.status).to_contain_text("2 µs from")

        crowd = Driver(run(2))
        assert re.search(r"collective: [\d.]+%", crowd.hover(0.97, "waits of processes 0\N{EN DASH}3"))
        crowd.root.get_by_role("button", name=f"Go to process {64 * 5 // 7}").click()
        assert f"process {64 * 5 // 7} " in crowd.hover(0.4, "critical path")
        crowd.root.get_by_label("Rows", exact=True).select_option(label="Waits only")
        crowd.press("PageUp", "PageUp")
        expect(crowd.root.locator(".ucxlab-scroller")).to_have_js_property("scrollTop", 0)
        assert "process 0 " in crowd.click(0.97, "collective")
    assert all(re.match(r"(blob:)?http://127\.0\.0\.1:|data:", url) for url in requests)
