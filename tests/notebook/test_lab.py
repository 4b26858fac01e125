"""The widgets in real JupyterLab, in headless Chromium."""

import functools
import re

import nbformat
import psutil
import pytest
from playwright.sync_api import expect
from support.browser import browser_page, jupyter_lab
from support.legibility import faults, pointed_at
from support.recorded import self_trace, small_sweep

from ucxlab.units import format_rate

expect.set_options(timeout=90_000)


WIDE, NARROW = {"width": 1150, "height": 1500}, {"width": 460, "height": 1500}
QUICK = "transports=['posix', 'tcp'], sizes='8, 64', repeats=1, duration=0.001, trace=False"


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    """One notebook, whose kernel all tests share."""
    folder = tmp_path_factory.mktemp("notebooks")
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
    first = nbformat.v4.new_code_cell()
    nbformat.write(nbformat.v4.new_notebook(cells=[first], metadata=kernel), folder / "lab.ipynb")
    with jupyter_lab(folder, tmp_path_factory.mktemp("jupyter")) as address, browser_page() as page:
        page.goto(address("lab.ipynb"))
        page.wait_for_function(
            "window.jupyterapp?.shell.currentWidget?.sessionContext?.kernelDisplayStatus == 'idle'"
        )
        page.evaluate("jupyterapp.shell.collapseLeft()")
        run_in(page, "%load_ext ucxlab\nimport ucxlab")
        yield page


def run_in(page, code, index=None):
    """Runs the code in a new last cell, or in the one at `index`, and gives that cell."""
    index = page.evaluate(
        """async ([source, index]) => {
            const notebook = jupyterapp.shell.currentWidget.content, cells = notebook.model.sharedModel;
            if (index == null) cells.addCell({cell_type: "code", metadata: {trusted: true}});
            index ??= cells.cells.length - 1;
            cells.getCell(index).setSource(source);
            notebook.activeCellIndex = index;
            await jupyterapp.commands.execute("notebook:run-cell");
            return index;
        }""",
        [code, index],
    )
    return page.locator(f'.jp-CodeCell[data-windowed-list-index="{index}"] .jp-OutputArea').first


@pytest.fixture
def run(page):
    """`run_in`, on a notebook with only its first cell."""
    page.set_viewport_size(WIDE)
    page.evaluate("""() => {
        const cells = jupyterapp.shell.currentWidget.content.model.sharedModel;
        cells.deleteCellRange(1, cells.cells.length);
    }""")
    return functools.partial(run_in, page)


def press(cell, name, clicks=1):
    cell.get_by_role("button", name=name).click(click_count=clicks)


def status(cell):
    return expect(cell.locator(".ucxlab-status"))


def picture(cell, index=0):
    """Waits for the picture, and gives its pixels."""
    image = cell.locator("img.widget-image").nth(index)
    expect(image).to_be_visible()
    return image.evaluate("""async image => {
        await image.decode();
        const canvas = Object.assign(document.createElement("canvas"), {width: 400, height: 200});
        canvas.getContext("2d").drawImage(image, 0, 0, 400, 200);
        return canvas.toDataURL();
    }""")


def choose(cell, control, option, index=0):
    """Changes a control, and asserts that the picture follows."""
    image = cell.locator("img.widget-image").nth(index)
    before, address = picture(cell, index), image.get_attribute("src")
    cell.locator(f".ucxlab-{control} select").select_option(label=option)
    expect(image).not_to_have_attribute("src", address)
    assert picture(cell, index) != before


def test_the_trace_explorer(run):
    cell = run(f"run = ucxlab.load('{self_trace().path}')\nrun.explore()")
    choose(cell, "protocol", "rndv/rkey_ptr")
    choose(cell, "plot", "phases")
    cell.locator(".ucxlab-message select").select_option(index=1)
    assert picture(cell, 1)
    cell.get_by_text("Python for this view").click()
    expect(cell.locator(".widget-html pre")).to_contain_text("run.plot('phases', protocol='rndv/rkey_ptr')")
    expect(cell.locator(".widget-html pre")).to_contain_text("run.plot('anatomy', op_id=")


def test_the_results_explorer_shows_its_numbers(run):
    cell = run(f"ucxlab.load_results('{small_sweep().path}').explore()")
    choose(cell, "metric", "bandwidth")
    choose(cell, "transport", "tcp")
    choose(cell, "nbytes", "1 MiB")
    (row,) = small_sweep().fastest(workload="tag_latency", transport="tcp", nbytes="1M").to_dict("records")
    expect(cell.locator("tbody tr")).to_have_count(1)
    expect(cell.locator("tbody tr")).to_contain_text(f"{row['speedup_low']:.2f} to {row['speedup_high']:.2f}")
    expect(cell.locator(".ucxlab-point")).to_have_count(2)
    (last,) = (
        small_sweep().summary().query("transport == 'tcp' and workload == 'tag_latency'")["bytes_per_s"][-1:]
    )
    assert f"RNDV_THRESH=inf: {format_rate(last)} (75%: " in pointed_at(cell.locator(".ucxlab-point").last)
    cell.locator(".ucxlab-transport select").select_option([])
    expect(cell.locator(".ucxlab-point")).to_have_count(4)
    choose(cell, "baseline", "transport = tcp")


def test_the_code_of_an_explorer_draws_its_picture_when_pasted(run):
    cell = run(f"(explorer := ucxlab.load_results('{small_sweep().path}').explore())")
    choose(cell, "metric", "bandwidth")
    cell.get_by_text("Python for this view").click()
    expect(listing := cell.locator(".widget-html pre")).to_contain_text("'bandwidth'")
    keep = "import io, matplotlib.pyplot as plt\nplt.savefig(pasted := io.BytesIO(), dpi=144)"
    pasted = run(
        f"{listing.text_content()}\n{keep}\nprint('same:', pasted.getvalue() == explorer.picture.image.value)"
    )
    expect(pasted).to_contain_text("same: True")
    expect(pasted.locator("img")).to_have_count(1)


def test_the_panel_plots_live_leaves_the_kernel_free_and_stops(run):
    cell = run("panel = ucxlab.sweep_panel(repeats=500)\npanel")
    cell.locator(".ucxlab-transports select").select_option(label="self")
    cell.locator(".ucxlab-sizes input").fill("8..1k")
    press(cell, "Run", clicks=2)
    first = picture(cell)
    expect(run("print('running:', panel.running)")).to_contain_text("running: True")
    for _ in range(20):
        image = cell.locator("img.widget-image")
        expect(image).not_to_have_attribute("src", image.get_attribute("src"))
        if picture(cell) != first:
            break
    assert picture(cell) != first
    status(cell).to_have_text(re.compile(r"Running: \d+ of"))
    press(cell, "Stop", clicks=2)
    status(cell).to_contain_text("Stopped")
    kept = run("print('kept:', set(panel.results.frame['transport']), panel.results.complete, panel.running)")
    expect(kept).to_contain_text("kept: {'self'} False False")


def test_a_sweep_whose_cell_is_run_again_can_be_stopped(run):
    code = "panel = ucxlab.sweep_panel(transports='self', sizes=8, repeats=1000, trace=False)\npanel"
    press(cell := run(code), "Run")
    status(cell).to_contain_text("Running")
    expect(run(f"earlier = panel\n{code}", 1)).to_contain_text("An earlier panel's sweep is still running")
    press(cell, "Run")
    status(cell).to_contain_text("Two at once")
    press(cell, "Stop")
    expect(cell).not_to_contain_text("still running")
    ended = run("print('ended:', earlier.wait(80).complete, earlier.running, panel.results)")
    expect(ended).to_contain_text("ended: False False None")


def test_the_panel_shows_warnings_and_keeps_its_results_after_a_slip(run):
    cell = run(
        f"ucxlab.sweep_panel(workloads=['tag_latency', {{'name': 'fails', 'command': 'false'}}], {QUICK})"
    )
    press(cell, "Run")
    status(cell).to_contain_text("Finished")
    expect(cell).to_contain_text("4 of 8 points: error")
    before = picture(cell)
    cell.locator(".ucxlab-sizes input").fill(str(psutil.virtual_memory().total // 2))
    press(cell, "Run")
    status(cell).to_contain_text("sizes:")
    cell.locator(".ucxlab-transports select").select_option([])
    press(cell, "Run")
    status(cell).to_contain_text("transports")
    assert picture(cell) == before
    expect(cell).to_contain_text("4 of 8 points: error")
    expect(cell.locator("tbody tr")).to_have_count(2)
    assert re.match(r"64 B\ntcp: [\d.]+ \S?s", pointed_at(cell.locator(".ucxlab-point").last))


def test_the_magic_takes_the_overwrite_that_it_advises(run):
    code = "%%ucxtrace -o kept {}\nucxlab.Context({{'TLS': 'self'}}).close()"
    expect(run(code.format(""))).to_contain_text("1 process")
    expect(run(code.format(""), 1)).to_contain_text("--overwrite")
    expect(run(code.format("--overwrite"), 1)).to_contain_text("1 process")


def test_every_screen_can_be_read_in_both_themes_at_any_width(run, page):
    cell = run(f"""trace, results = ucxlab.load('{self_trace().path}'), ucxlab.load_results('{small_sweep().path}')
screens = [trace.explore(), results.explore(), ucxlab.sweep_panel()]
screens[1].controls['workload'].value = ()
screens[2].controls['sizes'].value = 'big'
screens[2].notes.show(['A warning'])
for each in screens:
    each._drawer.selected_index = 0
display(trace, results, *screens)""")
    expect(cell.get_by_text("A warning")).to_be_visible()
    screens = cell.locator(".jp-OutputArea-output").all()
    assert len(screens) == 5
    found = {}
    for theme in ("Dark", "Light"):
        page.evaluate(
            "theme => jupyterapp.commands.execute('apputils:change-theme', {theme})", f"JupyterLab {theme}"
        )
        expect(page.locator("body")).to_have_attribute("data-jp-theme-name", f"JupyterLab {theme}")
        expect(page.locator("#jupyterlab-splash")).to_have_count(0)
        for size in (WIDE, NARROW):
            page.set_viewport_size(size)
            page.wait_for_function("jupyterapp.shell.currentWidget.node.clientWidth - innerWidth > -100")
            page.wait_for_function("jupyterapp.shell.currentWidget.node.clientWidth <= innerWidth")
            found |= {(theme, size["width"], n): faults(screen) for n, screen in enumerate(screens)}
    assert not {screen: each for screen, each in found.items() if each}
