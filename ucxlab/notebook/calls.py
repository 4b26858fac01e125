"""A call of `.plot(...)`, kept as data: the picture and the Python shown beside it cannot disagree."""

import io
import os
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure

from ucxlab.plot.readings import Spot, spots

DPI = 144
_PIXELS_PER_INCH, _LEAST_PIXELS_PER_INCH = 100, 92  # on screen, where the least text is then over 10 pixels


class Drawing(NamedTuple):
    image: bytes
    width: int  # on screen
    least_width: int
    spots: list[Spot]


class Variable(str):
    """A name that `source` writes without quotes."""

    def __repr__(self) -> str:
        return str(self)


def _literal(value: Any) -> Any:
    """The same value in types whose `repr` needs no import."""
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, dict):
        return {_literal(key): _literal(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(_literal, value))
    return value


def source(function: str, /, *words: Any, **options: Any) -> str:
    arguments = [*map(repr, words), *(f"{name}={_literal(value)!r}" for name, value in options.items())]
    line = f"{function}({', '.join(arguments)})"
    return line if len(line) <= 78 else f"{function}(\n" + "".join(f"    {a},\n" for a in arguments) + ")"


class Plot(NamedTuple):
    kind: str | None
    options: dict[str, Any]

    def source(self, name: str) -> str:
        return source(f"{name}.plot", *([self.kind] if self.kind else []), **self.options)

    def draw(self, subject: Any, format: str = "png") -> Drawing:
        """Without pyplot, which is not safe off the main thread and would keep every figure."""
        figure, image = Figure(), io.BytesIO()
        subject.plot(kind=self.kind, figure=figure, **self.options)
        figure.savefig(image, format=format, dpi=DPI, facecolor="white")
        width, least = (round(figure.get_figwidth() * n) for n in (_PIXELS_PER_INCH, _LEAST_PIXELS_PER_INCH))
        return Drawing(image.getvalue(), width, least, list(spots(figure)))

    def image(self, subject: Any, format: str = "png") -> bytes:
        return self.draw(subject, format).image
