"""A call of `.plot(...)`, kept as data: the picture and the Python shown beside it cannot disagree."""

import io
from typing import Any, NamedTuple

from matplotlib.figure import Figure

DPI = 144


def source(function: str, *words: Any, **options: Any) -> str:
    arguments = [*map(repr, words), *(f"{name}={value!r}" for name, value in options.items())]
    line = f"{function}({', '.join(arguments)})"
    return line if len(line) <= 78 else f"{function}(\n" + "".join(f"    {a},\n" for a in arguments) + ")"


class Plot(NamedTuple):
    kind: str | None
    options: dict[str, Any]

    def source(self, name: str) -> str:
        return source(f"{name}.plot", *([self.kind] if self.kind else []), **self.options)

    def image(self, subject: Any, format: str = "png") -> bytes:
        """Drawn without pyplot, which is not safe off the main thread and would keep every figure."""
        figure, image = Figure(), io.BytesIO()
        subject.plot(kind=self.kind, figure=figure, **self.options)
        figure.savefig(image, format=format, dpi=DPI, facecolor="white")
        return image.getvalue()
