"""A sweep's results, read-only: all that plots, pages and the tuner know of `Results`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Protocol, TypeAlias, runtime_checkable

import pandas as pd


@runtime_checkable
class ResultsView(Protocol):
    @property
    def frame(self) -> pd.DataFrame: ...
    @property
    def meta(self) -> dict[str, Any]: ...
    @property
    def path(self) -> Path | None: ...
    @property
    def axes(self) -> list[str]: ...
    @property
    def complete(self) -> bool: ...
    def summary(self) -> pd.DataFrame: ...
    def compare(self, baseline: "Baseline") -> pd.DataFrame: ...


# An axis value, a table of them, or another sweep.
Baseline: TypeAlias = str | int | Mapping[str, object] | ResultsView
