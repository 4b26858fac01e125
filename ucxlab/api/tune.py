"""`ucxlab.tune` and `ucxlab.tune_command`."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from ucxlab.api.opening import load
from ucxlab.api.results import Results
from ucxlab.api.sweep import Builds, Command, Folder, Numbers, Workload, run, spec_arguments
from ucxlab.api.trace import Trace
from ucxlab.errors import Error, checks_keywords
from ucxlab.experiments.run.sweep import warn_about
from ucxlab.experiments.tune.advice import Advice
from ucxlab.experiments.tune.program import session
from ucxlab.experiments.tune.program.trials import CommandTuning
from ucxlab.experiments.tune.search import search
from ucxlab.paths import user_path


@dataclass(frozen=True, repr=False)
class Tuning(Advice):
    """The tuner's `Advice`, with its evidence.

    Attributes:
        exploration: The sweep that forced each protocol.
        confirmation: The fresh sweep of the most promising settings, if there were any.
    """

    exploration: Results
    confirmation: Results | None


@checks_keywords
def tune(
    transport: str | None = None,
    workload: Workload = "tag_latency",
    sizes: Numbers | None = None,
    *,
    trace: Trace | Folder | None = None,
    config: Mapping[str, object] | None = None,
    out: Folder | None = None,
    progress: bool | None = None,
    repeats: int | None = None,
    params: Mapping[str, object] | None = None,
    processes: int | None = None,
    window: int | None = None,
    buffers: str | None = None,
    iov: int | None = None,
    method: str | None = None,
    memory: str | None = None,
    ucx: Builds | None = None,
    duration: float | str | None = None,
    iterations: int | None = None,
    timeout: float | str | None = None,
    seed: int | None = None,
    cpus: Iterable[int] | None = None,
    launcher: Command | None = None,
    address: str | None = None,
) -> Tuning:
    """Find settings under which one workload is faster on one transport.

    Args:
        transport: As in a sweep. With a trace it defaults to the one that carried most of its bytes.
        sizes: The sizes that matter, equally unless there is a trace.
        trace: A `Trace`, or its folder or export. It gives the sizes, how often each is sent, the UCX to
            measure, and the settings to start from.
        config: Settings to hold fixed.
        out: A folder in which to keep, or resume, the two sweeps.

    The other arguments are `sweep()`'s, with one value each.
    """
    ours = {"workloads": [workload], "transports": [transport] if transport else None, "trace": None}
    arguments = spec_arguments(locals() | ours)
    advice, exploration, confirmation = search(
        arguments,
        _opened(trace),
        lambda spec, name: run(spec, user_path(out) / name if out else None, progress=progress),
    )
    warn_about(confirmation or exploration)
    return Tuning(**vars(advice), exploration=exploration, confirmation=confirmation)


@checks_keywords
def tune_command(
    command: Command,
    *,
    repeats: int | None = None,
    pattern: str | None = None,
    trace: Trace | Folder | None = None,
    input: Folder | None = None,
    timeout: float | str | None = None,
    progress: bool | None = None,
) -> CommandTuning:
    """Find settings under which a whole program is faster, by running it again and again.

    Args:
        repeats: Runs of each candidate. The best then gets twice as many fresh ones.
        pattern: Captures a time in the program's output, to be minimised in place of the wall time.
        trace: A recording of the command to take candidates from. Otherwise one is made.
        input: A file for the standard input of each run.
        timeout: The longest that a run may take.
    """
    request = session.Request.model_validate(
        {"command": command or [], "repeats": repeats, "pattern": pattern, "input": input, "timeout": timeout}
    )
    return session.tune(request, _opened(trace), load, progress)


def _opened(trace: object) -> Trace | None:
    if isinstance(trace, str | os.PathLike):
        return load(trace)
    if not isinstance(trace, Trace | None):
        raise Error(f"trace: {trace!r:.80} is neither a Trace nor the folder of one.")
    return trace
