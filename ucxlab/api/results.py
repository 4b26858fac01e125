"""`Results`: a sweep's rows, and the questions that can be put to them."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from ucxlab.api.trace import Trace
from ucxlab.errors import Error
from ucxlab.experiments.results import comparison, curves, paper, ranks, runs, samples, store, tables
from ucxlab.experiments.results.view import Baseline, ResultsView
from ucxlab.experiments.spec.settings import meaning, settings_of
from ucxlab.formats.dataset import manifest
from ucxlab.paths import user_path

if TYPE_CHECKING:
    import numpy as np
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from numpy.typing import NDArray

    from ucxlab.notebook.results_explorer import ResultsExplorer


class Results:
    """What a sweep measured.

    Attributes:
        frame: A row per point and repeat.
        meta: The spec, the seed, the machine, and each UCX's version and settings.
        path: The sweep's folder, if it has one.
    """

    def __init__(self, frame: pd.DataFrame, meta: dict[str, Any], path: Path | None = None) -> None:
        self.frame = frame
        self.meta = meta
        self.path = path
        self._keep_alive: object = None  # owns a temporary folder
        self._runs: dict[str, Results] = {}  # what `concat` made this of

    @property
    def axes(self) -> list[str]:
        """The columns that tell points apart."""
        return list(self.meta["axes"])

    @property
    def complete(self) -> bool:
        """False if the sweep was stopped early."""
        return len(self.frame) >= runs.planned(self.meta)

    def summary(self) -> pd.DataFrame:
        """A row per point: medians over its repeats, with confidence intervals."""
        return tables.summarize(self.frame, self.axes)

    def compare(self, baseline: Baseline) -> pd.DataFrame:
        """Each point's time over its baseline's, with an interval and a verdict.

        The baseline is an axis value (`"posix"`), a table of them (`{"RNDV_THRESH": "auto"}`), or the
        `Results` of another sweep.
        """
        if isinstance(baseline, ResultsView):
            return comparison.against_sweep(self.frame, self.axes, baseline.frame, baseline.axes)
        return comparison.against_points(self.frame, self.axes, baseline)

    def fastest(self, by: str | Iterable[str] | None = None, **where: object) -> pd.DataFrame:
        """A row per workload and size: the choice with the lowest median, and its lead with an interval.

        Points compete along `by`; by default along the transport, the settings and the other ways to do
        one job. `tied` names those that `compare` does not call slower. `where` is that of `plot`.
        """
        summary = tables.select(self.summary(), self.frame, self.axes, where)
        return ranks.fastest(summary, self.frame, self.axes, ranks.choices(self.axes, by))

    def crossovers(self, by: str | None = None) -> pd.DataFrame:
        """Where one value of an axis overtakes another: along `by`, or along every axis but workload."""
        along = [tables.axis_name(by, self.axes)] if by else [a for a in self.axes if a != "workload"]
        return curves.crossovers(self.frame, self.axes, [axis for axis in along if axis != "nbytes"])

    def fit(self) -> pd.DataFrame:
        """Latency and bandwidth fitted to each range of sizes that one protocol served."""
        return curves.fit(self.summary(), self.axes)

    def samples(self, **where: object) -> pd.DataFrame:
        """A row per operation that was timed singly. `where` keeps the points with those axis values."""
        passes = tables.select(self.frame, self.frame, self.axes, where).query("status == 'ok'")
        times = []
        for point, repeat in zip(passes["point"], passes["repeat"], strict=True):
            own, index = self._origin(point)
            times.append(samples.read(own.path, store.number(own.meta, index), repeat))
        return samples.frame_of(passes, self.axes, times)

    def to_markdown(self, *, fastest: bool = False, **where: object) -> str:
        """A table for a paper: medians with their intervals, a row per size and a column per choice.

        With `fastest`, the winners of `fastest()` and their ties are bold, and a last column has the lead.
        """
        return paper.markdown(self._table(fastest, where))

    def to_latex(self, *, fastest: bool = False, **where: object) -> str:
        """The table of `to_markdown`, for a document that uses the booktabs package."""
        return paper.latex(self._table(fastest, where))

    def _table(self, fastest: bool, where: dict[str, Any]) -> paper.Table:
        summary = tables.select(self.summary(), self.frame, self.axes, where)
        job = [axis for axis in self.axes if axis not in ranks.choices(self.axes)]
        return paper.table(summary, self.axes, ranks.contests(summary, self.frame, job) if fastest else ())

    def _origin(self, point: int) -> tuple["Results", int]:
        """The results whose folder has a point's files, and its number there."""
        run, _, index = runs.origin(self.meta, point)
        return (self._runs[run], index) if run in self._runs else (self, point)

    def trace(self, point: int | None = None, **where: object) -> Trace:
        """The traced pass of one point, chosen by its number or by enough of its axis values."""
        own, index = self._origin(self._one(point, where))
        folder = store.trace_folder(own.path, own.meta, index) if own.path else None
        if folder is None or not folder.is_dir():
            raise Error(
                "That point has no trace here. One is kept in the sweep's own folder for each point that "
                "ran with trace=True and did not fail."
            )
        return Trace.of_folder(folder).keeping(self)

    def settings(self, point: int | None = None, **where: object) -> dict[str, str]:
        """UCX's effective settings for one point, chosen as for `trace`."""
        _, meta, index = runs.origin(self.meta, self._one(point, where))
        values, builds = meta["points"][index], meta["builds"]
        build = builds[values["ucx"]] if "ucx" in values else next(iter(builds.values()))
        own = settings_of(values, bool(meta["spec"]["launcher"]), meta["environment"])
        return build["settings"] | own

    def _one(self, point: int | None, where: dict[str, Any]) -> int:
        if point is not None:
            if where or point not in range(len(self.meta["points"])):
                raise Error("Give either a number from the `point` column, or axis values such as nbytes=8.")
            return int(point)
        found = self.frame[tables.matching(self.frame, self.axes, where)].drop_duplicates("point")
        if len(found) == 1:
            return int(found["point"].iloc[0])
        if found.empty:
            raise Error(f"No point has {where}. See .summary() for those there are.")
        open_axes = [axis for axis in self.axes if found[axis].nunique(dropna=False) > 1]
        raise Error(f"{len(found)} points match. Choose one by also giving {', '.join(open_axes)}.")

    def plot(
        self,
        kind: str | None = None,
        *,
        x: str = "nbytes",
        y: str | None = None,
        baseline: Baseline | None = None,
        mark_protocols: bool = True,
        ax: "Axes | None" = None,
        figure: "Figure | None" = None,
        **where: object,
    ) -> "Axes | NDArray[np.object_]":
        """Draw the results: see `ucxlab.plot.results`. `where` keeps the points with those axis values."""
        from ucxlab.plot.result_views import results

        return results(
            self,
            kind,
            x=x,
            y=y,
            baseline=baseline,
            mark_protocols=mark_protocols,
            ax=ax,
            figure=figure,
            **where,
        )

    def explore(self) -> "ResultsExplorer":
        """A widget for choosing the axes, the metric and the baseline."""
        from ucxlab.notebook.results_explorer import ResultsExplorer

        return ResultsExplorer(self)

    def _repr_html_(self) -> str:
        from ucxlab.notebook.summaries import results_html

        return results_html(self)

    def __repr__(self) -> str:
        shape = " x ".join(f"{len(values)} {axis}" for axis, values in self.meta["axes"].items())
        return f"<Results: {shape}; {len(self.frame)} rows{'' if self.complete else ', incomplete'}>"


def concat(sweeps: Mapping[str, Results | str | os.PathLike[str]]) -> Results:
    """Several sweeps, or their folders, as one `Results` whose `run` axis has the names given."""
    remedy = 'Name each sweep, as in concat({"before": a, "after": b}).'
    if not isinstance(sweeps, Mapping) or not sweeps:
        raise Error(f"Cannot concatenate {sweeps!r:.60}. {remedy}")
    if not all(isinstance(name, str) and name.strip() for name in sweeps):
        raise Error(f"A run's name is text. {remedy}")
    if len({meaning(name).lower() for name in sweeps}) < len(sweeps):
        raise Error(f"Two of the names {list(sweeps)} differ only in spelling. Rename one.")
    parts = {}
    for name, given in sweeps.items():
        part = load_results(given) if isinstance(given, str | os.PathLike) else given
        if not isinstance(part, Results):
            raise Error(f"{name!r} is a {type(part).__name__}. Give a sweep's Results, or its folder.")
        if "runs" in part.meta:
            raise Error(f"{name!r} is concatenated already. Give all of its sweeps in this one call.")
        parts[name] = part
    whole = Results(*runs.concat(parts))
    whole._runs = parts
    return whole


def load_results(path: str | os.PathLike[str]) -> Results:
    """Open a sweep's folder, also while the sweep is running or after it was killed."""
    folder = user_path(path).absolute()
    if manifest.is_dataset(folder):
        from ucxlab.formats.dataset.reader import read_sweep

        return Results(*read_sweep(folder), folder)
    meta = store.read_meta(folder)
    try:
        frame = tables.frame_of(meta, store.read_passes(folder, meta))
    except (KeyError, TypeError, ValueError) as error:
        raise Error(f"The sweep in {folder} is damaged ({error!r}). Restore it, or run it anew.") from None
    return Results(frame, meta, folder)
