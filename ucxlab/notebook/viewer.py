"""What the widgets share: a picture, and the Python that reproduces it."""

import base64
import html
from collections.abc import Iterable, Sequence
from typing import Any

import ipywidgets as widgets
from IPython.core.getipython import get_ipython

from ucxlab.errors import Error
from ucxlab.notebook.calls import DPI, Plot

ALL = "all"


def name_of(subject: object, default: str) -> str:
    """What the notebook calls this object."""
    shell = get_ipython()
    names = [name for name, value in list(shell.user_ns.items()) if value is subject] if shell else []
    return next((name for name in names if not name.startswith("_")), default)


def problem(error: object) -> str:
    return f'<div style="color:#B3261E;line-height:1.4">{html.escape(str(error))}</div>'


def field(label: str, control: widgets.Widget, width: str = "150px") -> widgets.VBox:
    """A control under its label. The class lets a style sheet or a browser test find it."""
    control.layout.width = width
    box = widgets.VBox([widgets.Label(label, layout={"height": "22px", "margin": "0 2px"}), control])
    return box.add_class(f"ucxlab-{label.split()[0].lower()}")


def row(*children: widgets.Widget) -> widgets.HBox:
    return widgets.HBox(
        children, layout={"flex_flow": "row wrap", "grid_gap": "0 6px", "align_items": "flex-end"}
    )


def several(values: Iterable[Any], wording: Any = str) -> widgets.SelectMultiple:
    options = [(ALL, None), *((wording(value), value) for value in values)]
    return widgets.SelectMultiple(options=options, index=(0,), rows=5)


def chosen(control: widgets.SelectMultiple) -> Any:
    """None for all, a lone value as itself, and several as a list."""
    values = list(control.value)
    return None if not values or None in values else values[0] if len(values) == 1 else values


class Picture(widgets.VBox):
    def __init__(self) -> None:
        self.image = widgets.Image(format="png", layout={"max_width": "100%", "display": "none"})
        self.error = widgets.HTML()
        super().__init__([self.error, self.image])

    def show(self, plot: Plot | None, subject: object = None) -> None:
        """An exception in a widget's callback reaches only the log, so a user's error is shown instead."""
        png, self.error.value = b"", ""
        try:
            png = plot.image(subject) if plot else b""
        except Error as error:
            self.error.value = problem(error)
        if png:
            self.image.layout.width = f"{int.from_bytes(png[16:20]) * 100 // DPI}px"
        self.image.value, self.image.layout.display = png, None if png else "none"


class Viewer(widgets.VBox):
    """Controls above `picture`. `code` is the Python that reproduces the view."""

    def __init__(self) -> None:
        super().__init__()
        self.picture = Picture()
        self.code = ""
        self._listing = widgets.HTML()
        self._drawer = widgets.Accordion([self._listing], titles=["Python for this view"])

    def _arrange(self, children: Sequence[widgets.Widget]) -> None:
        self.children = [*children, self._drawer]

    def _show_code(self, *lines: str) -> None:
        self.code = "\n".join(lines)
        self._listing.value = f'<pre style="line-height:1.4;margin:0">{html.escape(self.code)}</pre>'

    def _repr_mimebundle_(self, **kwargs: Any) -> dict[str, Any]:
        """Adds the picture, for readers of the saved notebook who have no kernel."""
        bundle = {**super()._repr_mimebundle_(**kwargs), "text/plain": self.code}
        if self.picture.image.value:
            bundle["image/png"] = base64.b64encode(self.picture.image.value).decode()
        return bundle
