"""Points at a timeline in a browser, as a reader would."""

import nbformat
from playwright.sync_api import expect

GUTTER, AXIS = 84, 30
_SCAN = """(canvas, [x, top, words]) => {
    const box = canvas.getBoundingClientRect(), tip = canvas.closest(".ucxlab-frame").querySelector(".ucxlab-tip");
    const found = [];
    for (let y = top; y < box.height; y++) {
        canvas.dispatchEvent(new PointerEvent("pointermove", {clientX: box.left + x, clientY: box.top + y}));
        if (!tip.hidden && tip.firstChild.textContent.includes(words)) found.push(y);
        else if (found.length) break;
    }
    return found[found.length >> 1];
}"""


def open_notebook(page, address, path, *cells):
    """Gives a function that runs a cell, and gives that."""
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
    cells = [nbformat.v4.new_code_cell(cell) for cell in cells]
    nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata=kernel), path)
    page.goto(address(path.name))
    page.wait_for_function(
        "() => window.jupyterapp?.shell.currentWidget?.sessionContext?.kernelDisplayStatus == 'idle'"
    )

    def run(index):
        cell = page.locator(".jp-NotebookPanel:not(.lm-mod-hidden) .jp-CodeCell").nth(index)
        cell.locator(".cm-content").click()
        page.keyboard.press("Control+Enter")
        return cell

    return run


class Driver:
    def __init__(self, within):
        self.root = within.locator(".ucxlab-timeline")
        self.page, self.canvas = self.root.page, self.root.locator("canvas")
        self.tip, self.panel, self.legend, self.status = (
            self.root.locator(f".ucxlab-{name}").first for name in ("tip", "anatomy", "legend", "window")
        )
        self.drawn()

    def drawn(self):
        expect(self.root).to_have_attribute("aria-busy", "false", timeout=90_000)

    def pixels(self):
        self.drawn()
        return self.canvas.evaluate("canvas => canvas.toDataURL()")

    def place(self, share, y=AXIS + 40):
        """On the page, the point at that share of the time shown."""
        self.canvas.scroll_into_view_if_needed()
        box = self.canvas.bounding_box()
        return box["x"] + GUTTER + share * (box["width"] - GUTTER), box["y"] + y

    def hover(self, share, words):
        """Moves the mouse to the first thing at that time whose title has the words, and gives all that is said."""
        self.drawn()
        y = self.canvas.evaluate(
            _SCAN, [GUTTER + share * (self.canvas.bounding_box()["width"] - GUTTER), AXIS, words]
        )
        assert y is not None, f"no {words!r} at {share}"
        self.page.mouse.move(*self.place(share, y))
        expect(self.tip).to_contain_text(words)
        return self.tip.inner_text()

    def click(self, share, words):
        self.hover(share, words)
        self.page.mouse.down()
        self.page.mouse.up()
        expect(self.panel.locator("b").first).to_contain_text(words)
        expect(self.panel).not_to_contain_text("Taking it apart")
        return self.panel.inner_text()

    def drag(self, first, last):
        self.page.mouse.move(*self.place(first))
        self.page.mouse.down()
        self.page.mouse.move(*self.place(last), steps=3)
        self.page.mouse.up()
        self.drawn()

    def mark(self, first, last):
        self.page.keyboard.down("Shift")
        self.drag(first, last)
        self.page.keyboard.up("Shift")

    def wheel(self, share, turn):
        self.page.mouse.move(*self.place(share))
        self.page.keyboard.down("Control")
        self.page.mouse.wheel(0, turn)
        self.page.keyboard.up("Control")

    def press(self, *keys):
        self.canvas.focus()
        for key in keys:
            self.page.keyboard.press(key)
            self.drawn()
