import itertools

import pandas as pd
import pytest
from support import run_cli, run_python
from support.browser import browser_page
from support.drawn import trace_of
from support.legibility import faults, pointed_at
from support.recorded import self_trace, small_sweep

import ucxlab
from ucxlab.notebook import results_page
from ucxlab.units import format_time

MARKUP = "<script>alert(1)</script><img src=x> =1+1 {{ 7 }} $x$"

FIRST_HEADINGS = ("Where the time went", "Time in communication", "Findings")


@pytest.fixture(scope="module")
def page():
    with browser_page() as page:
        yield page


def opened(page, path):
    """Asserts that the page needs nothing else, and that every picture decodes."""
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(path.as_uri())
    assert [url for url in requests if not url.startswith("data:")] == [path.as_uri()]
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    assert page.locator("h2").first.inner_text().startswith(FIRST_HEADINGS)
    return page.locator("body").text_content()


def assert_legible(page):
    for scheme, width in itertools.product(("dark", "light"), (360, 1150)):
        page.emulate_media(color_scheme=scheme)
        page.set_viewport_size({"width": width, "height": 1500})
        assert faults(page.locator("html")) == [], (scheme, width)


def test_the_report_of_a_trace(page, tmp_path):
    run_cli("report", self_trace().path, "-o", tmp_path / "new" / "trace.html")
    text = opened(page, tmp_path / "new" / "trace.html")
    assert "8 operations" in text and "rndv/rkey_ptr" in text
    captions = " ".join(page.locator("figcaption").all_inner_texts())
    assert all(
        kind in captions for kind in ("time_split", "timeline", "anatomy", "phases", "queue", "segments")
    )
    assert "throughput" in captions and "in_flight" in captions
    assert_legible(page)


def test_the_report_of_a_sweep(page, tmp_path):
    run_cli("report", small_sweep().path, "-o", tmp_path / "sweep.html")
    text = opened(page, tmp_path / "sweep.html")
    assert "12 points failed or could not run here" in text
    assert "labelled cma went over posix" in text
    assert page.locator("figure").count() == 4
    assert page.locator("details").first.locator("tbody tr").count() == 36
    assert_legible(page)
    leads = page.locator("h2:text('Fastest at each size') + div tbody tr").all_inner_texts()
    for line, row in zip(leads, small_sweep().fastest().to_dict("records"), strict=True):
        assert all(words in line for words in (row["fastest"], f"{row['speedup_high']:.2f}", *row["tied"]))
    last = small_sweep().summary().query("workload == 'tag_latency' and transport == 'tcp'").iloc[-1]
    median, low, high = (format_time(last[f"ns_per_op{end}"]) for end in ("", "_low", "_high"))
    said = pointed_at(page.locator("figure").first.locator(".ucxlab-point").last)
    assert said.startswith(
        f"1 MiB\ntcp, RNDV_THRESH=inf: {median} (75%: {low} to {high}), {last['protocol']}"
    )


@pytest.mark.parametrize("make", [self_trace, small_sweep])
def test_an_exports_description_comes_before_its_figures(make, tmp_path):
    dataset = ucxlab.export(make(), tmp_path / "dataset", description="**Emulated** times.\n\nMore.")
    assert "<p>Emulated times.</p>" in ucxlab.report(dataset, tmp_path / "report.html").read_text()
    assert "<p>Emulated times.</p>" in ucxlab.datasets.load_any(dataset)._repr_html_()


def test_markup_stays_text(page, tmp_path):
    process = {
        "host": MARKUP,
        "command": MARKUP,
        "ucx_version": MARKUP,
        "unobserved": MARKUP,
        "level": "events",
    }
    counts = {"transport": MARKUP, "device": MARKUP, "op": "am", "method": "short", "count": 1}
    trace = trace_of([process], counts=[counts])
    assert opened(page, ucxlab.report(trace, tmp_path / "report.html")).count(MARKUP) >= 6
    assert page.locator("script").count() == 0
    page.set_content(trace._repr_html_())
    assert page.locator("body").text_content().count(MARKUP) >= 4


def test_a_trace_of_nothing_and_a_sweep_of_nothing_say_so(tmp_path):
    assert "No process used UCX" in ucxlab.report(trace_of(0), tmp_path / "a.html").read_text()
    begun = ucxlab.Results(small_sweep().frame.iloc[:0], small_sweep().meta)
    assert "incomplete" in ucxlab.report(begun, tmp_path / "a.html").read_text()
    assert "incomplete" in begun._repr_html_()
    assert begun.explore().picture.image.value


def test_only_an_earlier_report_is_replaced_unasked(tmp_path):
    (thesis := tmp_path / "thesis.html").write_text("mine")
    refused = run_cli("report", self_trace().path, "-o", thesis, check=False)
    assert refused.returncode and "is not a report" in refused.stderr and "Traceback" not in refused.stderr
    assert thesis.read_text() == "mine"
    with pytest.raises(ucxlab.Error, match="not a plain file"):
        ucxlab.report(trace_of(), tmp_path)
    with pytest.raises(ucxlab.Error, match="Cannot write"):
        ucxlab.report(trace_of(), thesis / "below.html")
    with pytest.raises(ucxlab.Error, match="does not exist"):
        ucxlab.report(tmp_path / "absent", tmp_path / "a.html")
    ucxlab.report(trace_of(), thesis, overwrite=True)
    assert "3 processes" in ucxlab.report(trace_of(3), thesis).read_text()
    assert list(tmp_path.iterdir()) == [thesis]


def test_a_report_loads_no_ucx_no_widgets_and_no_pyplot(tmp_path):
    code = """
        import sys, ucxlab
        ucxlab.report(sys.argv[1], sys.argv[3]), ucxlab.report(sys.argv[2], sys.argv[3])
        assert not {"ipywidgets", "matplotlib.pyplot"} & sys.modules.keys()
        assert "libucp" not in open("/proc/self/maps").read()
    """
    run_python(code, self_trace().path, small_sweep().path, tmp_path / "report.html")


def test_a_summary_says_what_limits_its_figures():
    processes = [{"process": 0, "host": "a", "dropped": 7}, {"process": 1, "host": "b", "ended": "unclean"}]
    processes = [{"dropped": 0, "level": "events"} | process for process in processes]
    text = trace_of(processes, clocks={"process": [0, 1], "error_ns": [0, 2500]})._repr_html_()
    assert all(words in text for words in ("7 events went unrecorded", "killed or crashed", "within 2.5 µs"))


def test_a_narrowed_trace_has_a_summary():
    text = ucxlab.plot.narrow(self_trace(), op="tag_recv", nbytes="2M")._repr_html_()
    assert "1 operation " in text and "egr/short" not in text


def test_the_summaries_show_the_figures():
    assert all(
        word in self_trace()._repr_html_() for word in ("1 process", "rndv/rkey_ptr", "2 MiB", "egr/short")
    )
    assert all(word in small_sweep()._repr_html_() for word in ("36 points", "rndv/get/zcopy", "unsupported"))


@pytest.mark.parametrize(
    ("times", "jumps"), [((1000, 1900), False), ((1000, 5000), True), ((1000, 500), True)]
)
def test_a_jump_at_a_protocol_switch_is_found(times, jumps):
    sweep = small_sweep()
    rows = sweep.frame.query(
        "workload == 'tag_latency' and transport == 'tcp' and RNDV_THRESH == 'auto' and nbytes > 8"
    )
    small = rows["nbytes"] == 4096
    rows = rows.assign(
        nbytes=small.map({True: 4096, False: 8192}),
        ns_per_op=small.map({True: times[0], False: times[1]}).astype(float),
        protocol=pd.Categorical(small.map({True: "eager", False: "rendezvous"})),
    )
    kinds = [finding.kind for finding in results_page.findings(ucxlab.Results(rows, sweep.meta))]
    assert kinds == ["jump at a protocol switch"] * jumps
