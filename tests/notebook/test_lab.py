"""The widgets in real JupyterLab, in headless Chromium."""

import re

import nbformat
import pytest
from playwright.sync_api import expect
from support.browser import browser_page, jupyter_lab
from support.recorded import self_trace, small_sweep

expect.set_options(timeout=90_000)


@pytest.fixture(scope="module")
def notebook(tmp_path_factory):
    """A function that opens a new notebook of these cells, and gives a function that runs one of them."""
    folder = tmp_path_factory.mktemp("notebooks")
    with jupyter_lab(folder, tmp_path_factory.mktemp("jupyter")) as address, browser_page() as page:

        def open_notebook(name, *cells):
            kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
            cells = [nbformat.v4.new_code_cell(cell) for cell in cells]
            nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata=kernel), folder / name)
            page.goto(address(name))
            page.wait_for_function(
                "name => { const context = window.jupyterapp?.shell.currentWidget?.sessionContext;"
                "return context?.name == name && context.kernelDisplayStatus == 'idle' }",
                arg=name,
            )

            def run(index):
                cell = page.locator(".jp-NotebookPanel:not(.lm-mod-hidden) .jp-CodeCell").nth(index)
                cell.locator(".cm-content").click()
                page.keyboard.press("Control+Enter")
                return cell

            return run

        yield open_notebook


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


def test_the_trace_explorer(notebook):
    cell = notebook("trace.ipynb", f"import ucxlab\nrun = ucxlab.load('{self_trace().path}')\nrun.explore()")(
        0
    )
    choose(cell, "protocol", "rndv/rkey_ptr")
    choose(cell, "plot", "phases")
    cell.locator(".ucxlab-message select").select_option(index=1)
    assert picture(cell, 1)
    cell.get_by_text("Python for this view").click()
    expect(cell.locator(".widget-html pre")).to_contain_text("run.plot('phases', protocol='rndv/rkey_ptr')")
    expect(cell.locator(".widget-html pre")).to_contain_text("run.plot('anatomy', op_id=")


def test_the_results_explorer(notebook):
    cell = notebook("sweep.ipynb", f"import ucxlab\nucxlab.load_results('{small_sweep().path}').explore()")(0)
    choose(cell, "metric", "bandwidth")
    choose(cell, "baseline", "transport = tcp")


def test_the_panel_plots_live_leaves_the_kernel_free_and_stops(notebook):
    run = notebook(
        "panel.ipynb",
        "import ucxlab\npanel = ucxlab.sweep_panel(repeats=500)\npanel",
        "print('running:', panel.running)",
        "print('kept:', set(panel.results.frame['transport']), panel.results.complete, panel.running)",
    )
    cell = run(0)
    cell.locator(".ucxlab-transports select").select_option(label="self")
    cell.locator(".ucxlab-sizes input").fill("8..1k")
    cell.get_by_role("button", name="Run").click()
    first = picture(cell)
    expect(run(1).locator(".jp-OutputArea")).to_contain_text("running: True")
    for _ in range(20):
        image = cell.locator("img.widget-image")
        expect(image).not_to_have_attribute("src", image.get_attribute("src"))
        if picture(cell) != first:
            break
    assert picture(cell) != first
    expect(cell.locator(".ucxlab-status")).to_have_text(re.compile(r"Running: \d+ of"))
    cell.get_by_role("button", name="Stop").click()
    expect(cell.locator(".ucxlab-status")).to_contain_text("Stopped")
    expect(run(2).locator(".jp-OutputArea")).to_contain_text("kept: {'self'} False False")
