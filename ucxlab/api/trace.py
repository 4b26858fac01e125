"""`Trace`: a holder of frames. Its methods import what does the work on first use."""

import os
import shutil
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from ucxlab.errors import Error, checks_keywords
from ucxlab.paths import user_path
from ucxlab.trace.frames import TraceFrames
from ucxlab.trace.record import manifest

if TYPE_CHECKING:
    from concurrent.futures import Executor

    import pandas as pd
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from ucxlab.analysis.coverage import Coverage
    from ucxlab.analysis.prediction import Prediction
    from ucxlab.experiments.results.view import ResultsView
    from ucxlab.notebook.timeline.widget import Timeline
    from ucxlab.notebook.trace_explorer import TraceExplorer
    from ucxlab.plot.filters import Labels, Processes, Sizes, Span
    from ucxlab.trace.format.run import Run
    from ucxlab.trace.record.recording import Recording


class Trace(TraceFrames):
    """What UCX did in one run, as pandas frames. `ucxlab.record`, `run` and `load` make one."""

    returncode: int | None = None  # of the command, if `ucxlab.run` ran one; negative for a signal
    _keep_alive: object = None
    _recording: "Recording | None" = None

    @classmethod
    def of_folder(
        cls,
        folder: Path,
        processes: int | Iterable[int] | None = None,
        start_ns: float | None = None,
        end_ns: float | None = None,
        executor: "Executor | None" = None,
    ) -> Self:
        return cls(_read(folder, processes, start_ns, end_ns, executor), folder)

    @classmethod
    def of_run(cls, run: "Run", path: Path) -> Self:
        from ucxlab.trace.index.opening import frames_of

        return cls(frames_of(run), path)

    @classmethod
    def of_recording(cls, recording: "Recording") -> Self:
        trace = cls({}, recording.path)
        trace._recording = recording
        return trace

    def keeping(self, owner: object) -> Self:
        """Hold on to what owns a temporary folder, which must outlive the frames that are read lazily."""
        self._keep_alive = owner
        return self

    @property
    def source(self) -> Mapping[str, "pd.DataFrame"]:
        if self._recording and not self._source:
            frames = _read(self._recording.path)
            if self._recording.running:
                return frames
            self._source = frames
        return self._source

    def frame(self, name: str) -> "pd.DataFrame":
        if self._recording and self._recording.running:
            return TraceFrames(self.source).frame(name)
        return super().frame(name)

    def _way_to(self, analysis: Callable[..., Any]) -> Callable[..., Any]:
        if not self.large:
            return analysis
        from ucxlab.analysis.large.ways import by_spans

        return by_spans(self, analysis)

    def sql(self, query: str, parameters: Sequence[Any] | Mapping[str, Any] | None = None) -> "pd.DataFrame":
        """A query in DuckDB's SQL, in which each frame is a table. `parameters` fill its `?` or `$name`."""
        from ucxlab.api.sql import tables
        from ucxlab.trace.index import sql

        return sql.query(query, parameters, tables(self))

    def coverage(self) -> "Coverage":
        """How much of the run was seen: ranks, paired sends, lost events, and each blind spot."""
        from ucxlab.analysis.coverage import coverage

        return coverage(self)

    def profile(self, by: str = "site") -> "pd.DataFrame":
        """Time in MPI and UCX by "site", "name", "region" or "process", costliest first.

        With its share of the run, calls, bytes, the main protocol and transport, and the time in each state.
        """
        from ucxlab.analysis.profile import profile

        return profile(self, by)

    @property
    def waits(self) -> "pd.DataFrame":
        """One row per stretch that a thread spent in MPI or UCX for one reason, with who caused it."""
        from ucxlab.analysis.waits import waits

        return waits(self)

    def time_split(
        self, by: str = "process", *, start_ns: int | None = None, end_ns: int | None = None
    ) -> "pd.DataFrame":
        """Each process's, or "thread"'s, `total_ns` as the sum of `outside_ns` and a column per state.

        `start_ns` and `end_ns` count only the time between them, such as that of a region.
        """
        from ucxlab.analysis.waits.split import Span, time_split
        from ucxlab.trace.format.run import check_window

        window = check_window(start_ns, end_ns)
        return time_split(self, by, Span(*window) if window else None)

    def critical_path(self) -> "pd.DataFrame":
        """The chain of work and transfers that set the length of the run, a row per step."""
        from ucxlab.analysis.waits import critical_path

        return critical_path(self)

    def critical_sites(self) -> "pd.DataFrame":
        """Each site's share of the critical path, the greatest first."""
        from ucxlab.analysis.waits import critical_sites

        return critical_sites(self)

    def efficiency(self) -> "pd.DataFrame":
        """One row: load balance, serialisation and transfer efficiency, as the POP method defines them."""
        from ucxlab.analysis.waits import efficiency

        return efficiency(self)

    def predict(
        self, network: "ResultsView | str | None" = None, *, extra_latency_ns: float = 0, **where: object
    ) -> "Prediction":
        """How long this run would take on a sweep's curves, on an "ideal" network, or with more latency.

        `where` picks the curves by the sweep's axes, as in `transport="tcp"`.
        """
        from ucxlab.analysis.prediction import predict
        from ucxlab.experiments.results.network import network_of

        return predict(self, network_of(network, where), extra_latency_ns)

    def findings(self) -> "pd.DataFrame":
        """What is worth attention, costliest first: `kind`, `detail`, `advice`, `op_ids`, `cost_ns` and `site`."""
        from ucxlab.analysis.findings import findings

        return findings(self)

    def summary(self, by: str | Sequence[str] = ("op", "protocol", "transport")) -> "pd.DataFrame":
        """Count, bytes and completion times of `ops`, by any of its columns or by "size" class.

        At level profile it comes from `totals`, and its percentiles are `estimated` from `histograms`.
        """
        from ucxlab.analysis.totals import operation_times

        return operation_times(self, by)

    def traffic_matrix(self, value: str = "nbytes") -> "pd.DataFrame":
        """Payload bytes, or the "count" of operations, from each process (rows) to each (columns)."""
        from ucxlab.analysis.summary import traffic_of

        return traffic_of(self, value)

    @checks_keywords
    def plot(
        self,
        kind: str = "timeline",
        *,
        ax: "Axes | None" = None,
        figure: "Figure | None" = None,
        process: "Processes" = None,
        transport: "Labels" = None,
        op: "Labels" = None,
        protocol: "Labels" = None,
        nbytes: "Sizes" = None,
        time_ns: "Span" = None,
        value: str | None = None,
        op_id: int | None = None,
    ) -> "Axes":
        """Draw a picture and return the Axes: see `ucxlab.plot.trace`."""
        from ucxlab import plot

        return plot.trace(
            self,
            kind,
            ax=ax,
            figure=figure,
            process=process,
            transport=transport,
            op=op,
            protocol=protocol,
            nbytes=nbytes,
            time_ns=time_ns,
            value=value,
            op_id=op_id,
        )

    @checks_keywords
    def timeline(self, *, process: "Processes" = None, time_ns: "Span" = None) -> "Timeline":
        """A widget that pans and zooms from the whole run down to one packet. A click takes an item apart.

        It opens on `time_ns`, and has a row for each `process` that is given, or else for all.
        """
        from ucxlab.notebook.timeline.widget import Timeline

        return Timeline(self, process, time_ns)

    def explore(self) -> "TraceExplorer":
        """A widget that filters the trace and draws it."""
        from ucxlab import notebook

        return notebook.explore_trace(self)

    @checks_keywords
    def export(
        self,
        out: str | os.PathLike[str],
        to: str = "parquet",
        *,
        anonymize: bool = False,
        overwrite: bool = False,
        description: str = "",
    ) -> Path:
        """`ucxlab.export` of this trace."""
        from ucxlab.formats.export import write

        return write(self, out, to, anonymize=anonymize, overwrite=overwrite, description=description)

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> Path:
        """Copy the whole recording to a folder that `ucxlab.load` opens."""
        if self.path is None or not manifest.is_trace(self.path):
            raise Error("This trace has no recorded files. Use `trace.export` to store it.")
        folder, prefix = user_path(path).absolute(), manifest.read_run(self.path) + "-"
        if folder.resolve() != self.path.resolve():
            renamed = manifest.claim(folder, manifest.new_run(), overwrite=overwrite)
            try:
                for file in manifest.files(self.path, prefix, (manifest.SUFFIX, manifest.NAMES_SUFFIX)):
                    shutil.copyfile(file, folder / (renamed + file.name.removeprefix(prefix)))
            except OSError as error:
                raise Error(f"Cannot save the trace to {folder}: {error.strerror}.") from None
        return folder

    def __repr__(self) -> str:
        count, nbytes = self.counts[["count", "nbytes"]].sum()
        return f"<Trace: {len(self.processes)} process(es), {count:,} transfers, {nbytes:,} bytes>"

    def _repr_html_(self) -> str:
        from ucxlab import notebook

        return notebook.trace_html(self)


def _read(
    folder: Path,
    processes: int | Iterable[int] | None = None,
    start_ns: float | None = None,
    end_ns: float | None = None,
    executor: "Executor | None" = None,
) -> Mapping[str, "pd.DataFrame"]:
    from ucxlab.trace.format.run import Run
    from ucxlab.trace.index.opening import frames_of

    return frames_of(Run(folder, processes, start_ns, end_ns), executor)
