"""The size and contrast of text, as a browser has drawn it."""

import base64
import re

from ucxlab.notebook.calls import DPI
from ucxlab.plot.style import SMALL

LEAST_PIXELS, LEAST_CONTRAST = 10, 4.5

# Colours are mixed on a canvas, which understands every way to write one.
_TEXTS = """root => {
    const canvas = new OffscreenCanvas(1, 1).getContext("2d", {willReadFrequently: true});
    const luminance = layers => {
        for (const [color, alpha] of layers) {
            Object.assign(canvas, {fillStyle: color, globalAlpha: alpha}).fillRect(0, 0, 1, 1);
        }
        const [r, g, b] = [...canvas.getImageData(0, 0, 1, 1).data]
            .map(c => (c /= 255) <= 0.04045 ? c / 12.92 : ((c + 0.055) / 1.055) ** 2.4);
        return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
    };
    const found = [];
    for (const element of root.querySelectorAll("*")) {
        const own = [...element.childNodes].filter(node => node.nodeType == 3).map(node => node.data).join("");
        const field = element.matches("input, select:not([multiple])");
        const text = (field ? element.value || element.placeholder || "" : own).trim();
        if (!text || !element.checkVisibility() || element.closest(":disabled, select:not([multiple]) *")) continue;
        const style = getComputedStyle(element, field && !element.value ? "::placeholder" : null);
        const layers = [];
        let opacity = Number(style.opacity);
        for (let each = element; each; each = each.parentElement) {
            layers.unshift([getComputedStyle(each).backgroundColor, 1]);
            if (each != element) opacity *= getComputedStyle(each).opacity;
        }
        const paper = luminance([["white", 1], ...layers]), ink = luminance([[style.color, opacity]]);
        found.push([text.slice(0, 40), parseFloat(style.fontSize), Math.max(ink / paper, paper / ink)]);
    }
    return found;
}"""
_IMAGES = """root => Promise.all([...root.querySelectorAll("img")].filter(image => image.checkVisibility()).map(
    async image => { await image.decode(); return [image.src, image.clientWidth, image.naturalWidth] }))"""


def _smallest_in(address, width, natural_width):
    if not address.startswith("data:image/svg"):
        # `drawn.legible` holds each plot's text to that size.
        return SMALL / 72 * DPI * width / natural_width
    svg = base64.b64decode(address.partition(",")[2]).decode()
    points = min(100 * float(scale) for scale in re.findall(r"scale\((0\.\d+) -\1\)", svg))
    return points * width / float(re.search(r'width="([\d.]+)pt"', svg)[1])


def faults(root):
    """What cannot be read within an element, or sticks out of it with no way to scroll to it."""
    texts = root.evaluate(_TEXTS)
    assert texts
    found = [f"{text!r} is {size} px" for text, size, _ in texts if size < LEAST_PIXELS]
    found += [f"{text!r} has contrast {ratio:.1f}" for text, _, ratio in texts if ratio < LEAST_CONTRAST]
    sizes = [_smallest_in(*image) for image in root.evaluate(_IMAGES)]
    found += [f"a plot has text of {size:.1f} px" for size in sizes if size < LEAST_PIXELS]
    if (extra := root.evaluate("root => root.scrollWidth - root.clientWidth")) > 1:
        found.append(f"{extra} px too wide")
    return found


def pointed_at(point):
    """The text that appears when the mouse is on a plot's point."""
    shown = "point => getComputedStyle(point, '::after').content"
    assert point.evaluate(shown) == "none"
    point.hover()
    return point.evaluate(shown).strip('"').replace("\\a ", "\n")
