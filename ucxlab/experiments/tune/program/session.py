"""From a command line to advice: check that it runs, trace it, and try what the trace suggests."""

import contextlib
import os
import re
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, Field

from ucxlab.errors import Error, TraceWarning
from ucxlab.experiments.run.sweep import progress_bar
from ucxlab.experiments.spec import values
from ucxlab.experiments.tune.program.candidates import Candidate, candidates
from ucxlab.experiments.tune.program.running import Program, RunFailed
from ucxlab.experiments.tune.program.trials import LEAST_REPEATS, CommandTuning, Trials
from ucxlab.paths import user_path
from ucxlab.trace.frames import TraceFrames
from ucxlab.trace.record import manifest

# A setting can make a program hang. One that makes it this much slower is no use either.
_PATIENCE, _LEAST_PATIENCE_S = 5, 30.0

Load = Callable[[Path], TraceFrames]


def _file(path: Path) -> Path:
    if not user_path(path).is_file():
        raise Error(f"{path} is not a file. Give one, which every run will read from its start.")
    return user_path(path)


class Request(values.Table):
    command: values.Command = Field(description="a command line, or a list of its words")
    repeats: Annotated[int, Field(ge=LEAST_REPEATS, le=1000), values.Whole] = Field(
        5, description=f"a whole number from {LEAST_REPEATS} up, since fewer runs prove nothing"
    )
    pattern: re.Pattern[str] | None = Field(None, description="a regular expression that captures a time")
    input: Annotated[Path, AfterValidator(_file)] | None = Field(None, description="the path of a file")
    timeout: values.Seconds = Field(3600, description="seconds, up to a day, or text such as '10min'")


def tune(request: Request, trace: TraceFrames | None, load: Load, progress: bool | None) -> CommandTuning:
    program = Program(request.command, request.input, request.pattern)
    with tempfile.TemporaryDirectory(prefix="ucxlab-tune-") as scratch, progress_bar(0, 2, progress) as bar:
        try:
            # It also fills the caches, which would otherwise count against whatever ran first.
            wall_s, _ = program.measure({}, request.timeout)
            bar.update()
            # A long run outgrows its trace, whose beginning says enough about its messages.
            with warnings.catch_warnings(action="ignore", category=TraceWarning):
                if trace is None:
                    trace = _traced(program, Path(scratch, "events"), request.timeout, load)
                found = candidates(trace, lambda name: f"UCX_{name}" in os.environ or program.sets(name))
        except RunFailed as failure:
            raise Error(f"Nothing was tuned, because the command {failure}") from None
        patience_s = min(max(_PATIENCE * wall_s, _LEAST_PATIENCE_S), request.timeout)
        unreached = _unreached(program, found, Path(scratch, "counts"), patience_s, load)
        bar.total = 2 + ((len(found) + 1) * request.repeats + 3 * 2 * request.repeats if found else 0)
        bar.update()

        def tick(stage: str) -> None:
            bar.set_description(stage, refresh=False)
            bar.update()

        tuning = Trials(program, request.repeats, request.timeout, patience_s, tick).run(found, unreached)
        bar.total = bar.n
    return tuning


def _traced(program: Program, folder: Path, timeout_s: float, load: Load) -> TraceFrames:
    program.record(folder, "events", {}, timeout_s)
    if not manifest.is_trace(folder) or (trace := load(folder)).counts.empty:
        raise Error(
            "The command sent nothing through UCX on this host, so there is nothing to tune. Open MPI needs "
            "`--mca pml ucx`. If its ranks run elsewhere, record them, and give that trace."
        )
    return trace


def _unreached(
    program: Program, found: list[Candidate], folder: Path, timeout_s: float, load: Load
) -> set[str]:
    """The settings that a script, or the program, overrides or does not pass on. Trying those would show noise."""
    changes = {name: value for each in found for name, value in each.changes.items()}
    if not changes:
        return set()
    # Even a run that these settings break has shown what it was given.
    with contextlib.suppress(RunFailed):
        program.record(folder, "counts", changes, timeout_s)
    if not manifest.is_trace(folder):
        return set()
    with warnings.catch_warnings(action="ignore", category=TraceWarning):
        trace = load(folder)
        given = trace.settings[trace.settings["source"] == "environment"]
    seen = [given[given["name"] == f"UCX_{name}"]["value"].tolist() for name in changes]
    return {
        name
        for (name, value), each in zip(changes.items(), seen, strict=True)
        if each != ([] if value is None else [value] * len(trace.processes))
    }
