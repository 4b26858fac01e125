"""What the widgets share: a picture, and the Python that reproduces it."""

import base64
import contextlib
import html
import itertools
import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import ipywidgets as widgets
from IPython.core.getipython import get_ipython

from ucxlab.errors import Error, TraceWarning
from ucxlab.notebook.calls import Plot
from ucxlab.notebook.pages import Table, part

ALL = "all"


def name_of(subject: object, default: str) -> str:
    """What the notebook calls this object. One without a name, as in `load(...).explore()`, is given one."""
    shell = get_ipython()
    if shell is None:
        return default
    for name, value in list(shell.user_ns.items()):
        if value is subject and not name.startswith("_"):
            return name
    # Not `default` itself, which the user may well assign later.
    numbered = (f"{default}_{number}" for number in itertools.count(1))
    name = next(name for name in numbered if name not in shell.user_ns)
    shell.user_ns[name] = subject
    return name


def problem(error: object) -> str:
    return _remark(str(error), "#E53935")


def _remark(text: str, color: str) -> str:
    """The colour is beside the text, which no one colour would suit in both light and dark themes."""
    style = f"border-left:4px solid {color};background:{color}1F;padding:2px 8px;margin:4px 0;line-height:1.4"
    return f'<div style="{style}">{html.escape(text)}</div>'


def titled(table: Table) -> str:
    return part("titled", table) if table.rows else ""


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
    """`image`, with the `points` that show their values when pointed at, or else an `error`."""

    def __init__(self) -> None:
        self.image = widgets.Image(format="png", layout={"display": "none"})
        self.points = widgets.HTML().add_class("ucxlab-points")
        self.error = widgets.HTML()
        self._sheet = widgets.Box([self.image, self.points], layout={"width": "100%"}).add_class(
            "ucxlab-sheet"
        )
        style = widgets.HTML(part("widget_style"), layout={"display": "none"})
        self._hint = widgets.HTML(layout={"margin": "0"})
        super().__init__(
            [style, self.error, self._hint, widgets.Box([self._sheet]).add_class("ucxlab-scroll")]
        )
        self.add_class("ucxlab-figure")

    def show(self, plot: Plot | None, subject: object = None) -> None:
        """An exception in a widget's callback reaches only the log, so it is shown, and the old picture is not."""
        drawing, self.error.value = None, ""
        try:
            drawing = plot.draw(subject) if plot else None
        except Exception as error:
            self.error.value = problem(error if isinstance(error, Error) else repr(error))
            if not isinstance(error, Error):
                raise
        finally:
            self.points.value = part("points", drawing.spots) if drawing else ""
            self._hint.value = part("hint") if drawing else ""
            self._sheet.layout.min_width = f"{drawing.least_width}px" if drawing else None
            self._sheet.layout.max_width = f"{drawing.width}px" if drawing else None
            self.image.value = drawing.image if drawing else b""
            self.image.layout.display = None if drawing else "none"


class Notes(widgets.HTML):
    """Warnings, which from a widget's callback or thread would reach only the log. `texts` has them."""

    def __init__(self) -> None:
        super().__init__()
        self.texts: list[str] = []
        self._lasting: list[str] = []

    def show(self, texts: Iterable[str]) -> None:
        self.texts = list(dict.fromkeys(texts))
        self.value = "".join(_remark(text, "#E69F00") for text in self.texts)

    @contextlib.contextmanager
    def catching(self) -> Iterator[None]:
        """Show the block's warnings, in place of the last one's. A trace's stay, as it gives each only once."""
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", UserWarning)
            try:
                yield
            finally:
                self._lasting += [str(each.message) for each in caught if each.category is TraceWarning]
                self.show([*self._lasting, *(str(each.message) for each in caught)])


class Viewer(widgets.VBox):
    """Controls above `picture`. `code` is the Python that reproduces the view."""

    def __init__(self) -> None:
        super().__init__()
        self.add_class("ucxlab-viewer")
        self.picture = Picture()
        self.notes = Notes()
        self.code = ""
        self._listing = widgets.HTML()
        self._drawer = widgets.Accordion([self._listing], titles=["Python for this view"])

    def _arrange(self, children: Sequence[widgets.Widget]) -> None:
        place = children.index(self.picture)
        self.children = [*children[:place], self.notes, *children[place:], self._drawer]

    def _show_code(self, *lines: str) -> None:
        self.code = "\n".join(lines)
        self._listing.value = f"<pre>{html.escape(self.code)}</pre>"

    def _repr_mimebundle_(self, **kwargs: Any) -> dict[str, Any]:
        """Adds the picture, for readers of the saved notebook who have no kernel."""
        bundle = {**super()._repr_mimebundle_(**kwargs), "text/plain": self.code}
        if self.picture.image.value:
            bundle["image/png"] = base64.b64encode(self.picture.image.value).decode()
        return bundle
