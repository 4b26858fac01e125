"""Two sets of interleaved runs: the first picks candidates, and only the second may prove a gain."""

import random
import shlex
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ucxlab.errors import Error
from ucxlab.experiments.results import stats
from ucxlab.experiments.tune.advice import speed
from ucxlab.experiments.tune.program.candidates import Candidate
from ucxlab.experiments.tune.program.running import Changes, Program, RunFailed

LEAST_REPEATS = 3
_LEAST_GAIN = 1.03
_AS_IT_IS = "as it is"


@dataclass(frozen=True, repr=False)
class CommandTuning:
    """What makes one command faster.

    Attributes:
        settings: What to change, without the `UCX_` prefix; None means to unset it. Empty without a gain.
        gain: The speed-up in the fresh runs, with its interval. None with no settings.
        candidates: A row per `stage` (exploration or confirmation) and `change`: its `reason`, `runs`,
            `median`, `speedup`, `speedup_low` and `speedup_high`, or the `problem` that ruled it out.
        runs: A row per run: `stage`, `change`, `repeat` and `time`, in seconds or in the pattern's unit.
        caveats: What else bears on the advice.
    """

    settings: dict[str, str | None]
    gain: stats.Interval | None
    candidates: pd.DataFrame
    runs: pd.DataFrame
    caveats: list[str]

    def exports(self) -> str:
        """The settings as lines for a shell."""
        return "".join(
            f"unset {shlex.quote('UCX_' + name)}\n"
            if value is None
            else f"export UCX_{name}={shlex.quote(value)}\n"
            for name, value in self.settings.items()
        )

    def __repr__(self) -> str:
        lines = []
        for stage, rows in self.candidates.groupby("stage", sort=False):
            lines.append("First runs:" if stage == "exploration" else "Fresh runs:")
            width = rows["change"].str.len().max()
            for row in rows.to_dict("records"):
                if pd.notna(row["problem"]):
                    outcome = f"ruled out: the command {row['problem'].splitlines()[0]}"
                    outcome = outcome.removesuffix(" Its output ends:")
                elif row["change"] == _AS_IT_IS:
                    outcome = f"{row['median']:<8.4g}  median of {row['runs']} runs"
                else:
                    interval = f"({row['speedup_low']:.2f} to {row['speedup_high']:.2f})"
                    outcome = f"{row['median']:<8.4g}  {row['speedup']:.2f}x {interval}  {row['reason']}"
                lines.append(f"  {row['change']:<{width}}  {outcome}")
        if self.gain:
            verdict = f"Recommended: {describe(self.settings)}\nGain in fresh runs: {speed(self.gain)}."
        elif self.runs.empty:
            verdict = "There is nothing to try: the trace suggests no setting that reaches the program."
        else:
            verdict = "No setting made the command faster beyond noise. Keep it as it is."
        return "\n".join([*lines, *([""] if lines else []), verdict, *self.caveats])


def describe(changes: Changes) -> str:
    said = [
        f"unset UCX_{name}" if value is None else f"UCX_{name}={value}" for name, value in changes.items()
    ]
    return ", ".join(said) or _AS_IT_IS


@dataclass
class _Trial:
    stage: str
    candidate: Candidate
    problem: str | None = None
    times: list[float] = field(default_factory=list)
    gain: stats.Interval | None = None

    @property
    def values(self) -> NDArray[np.float64]:
        return np.array(self.times)

    @property
    def speedup(self) -> float:
        return self.gain.estimate if self.gain else 0.0


@dataclass
class Trials:
    """`patience_s` limits a run with changed settings, `timeout_s` one without. `tick` follows each run."""

    program: Program
    repeats: int
    timeout_s: float
    patience_s: float
    tick: Callable[[str], object]

    def run(self, candidates: list[Candidate], unreached: set[str]) -> CommandTuning:
        first = [_Trial("exploration", each) for each in candidates]
        for trial in first:
            if lost := sorted(unreached & trial.candidate.changes.keys()):
                trial.problem = f"does not pass UCX_{lost[0]} on to every process, or sets it itself."
        trials = self._stage(first, self.repeats)
        second = [_Trial("confirmation", each) for each in _finalists(first)]
        trials += self._stage(second, 2 * self.repeats)
        best = _proven(second)
        caveats = []
        if not best and any(trial.speedup >= _LEAST_GAIN for trial in second):
            caveats.append("The noise is large. Quieten the machine or raise the repeats, and tune again.")
        settings = dict(best.candidate.changes) if best else {}
        caveats += [
            f"The command line sets UCX_{name} itself. Take it out there."
            for name in settings
            if self.program.sets(name)
        ]
        return CommandTuning(settings, best.gain if best else None, *_frames(trials), caveats)

    def _stage(self, trials: list[_Trial], repeats: int) -> list[_Trial]:
        if all(trial.problem for trial in trials):
            return trials
        baseline = _Trial(trials[0].stage, Candidate({}, ""))
        for _ in range(repeats):
            alive = [baseline, *(trial for trial in trials if not trial.problem)]
            for trial in random.sample(alive, len(alive)):
                changes = trial.candidate.changes
                try:
                    limit = self.patience_s if changes else self.timeout_s
                    trial.times.append(self.program.measure(changes, limit)[1])
                except RunFailed as failure:
                    if not changes:
                        raise Error(f"The command ran at first, but then, unchanged, it {failure}") from None
                    trial.problem = str(failure)
                self.tick(trial.stage)
        for trial in trials:
            if not trial.problem:
                trial.gain = stats.ratio_interval(baseline.values, trial.values)
        return [baseline, *trials]


def _finalists(trials: list[_Trial]) -> list[Candidate]:
    """The best, and it with the clear gains of other settings. More would give luck more chances."""
    ranked = sorted((each for each in trials if each.speedup >= _LEAST_GAIN), key=lambda each: -each.speedup)
    if not ranked:
        return []
    # A setting that does harm is better removed than replaced, unless the replacement is clearly faster.
    best = next(
        (
            each
            for each in ranked
            if None in each.candidate.changes.values()
            and each.candidate.changes.keys() == ranked[0].candidate.changes.keys()
            and not _beats(ranked[0], each)
        ),
        ranked[0],
    ).candidate
    together = dict(best.changes)
    for trial in ranked:
        if trial.gain and trial.gain.low > 1 and not together.keys() & trial.candidate.changes.keys():
            together |= trial.candidate.changes
    return [best] if together == best.changes else [best, Candidate(together, "each gained on its own")]


def _beats(trial: _Trial, other: _Trial) -> bool:
    return _is_gain(stats.ratio_interval(other.values, trial.values))


def _is_gain(gain: stats.Interval) -> bool:
    return gain.low > 1 and gain.estimate >= _LEAST_GAIN


def _proven(finalists: list[_Trial]) -> _Trial | None:
    """They come fewest settings first, and a later one must beat the earlier choice too."""
    chosen = None
    for trial in finalists:
        if trial.gain and _is_gain(trial.gain) and (chosen is None or _beats(trial, chosen)):
            chosen = trial
    return chosen


def _frames(trials: list[_Trial]) -> tuple[pd.DataFrame, pd.DataFrame]:
    summaries, runs = [], []
    for trial in trials:
        label = (trial.stage, describe(trial.candidate.changes))
        median = np.nan if trial.problem else np.median(trial.times)
        gain = trial.gain[:3] if trial.gain else [np.nan] * 3
        summaries.append((*label, trial.candidate.reason, len(trial.times), median, *gain, trial.problem))
        runs += [(*label, repeat, time) for repeat, time in enumerate(trial.times)]
    figures = ["runs", "median", "speedup", "speedup_low", "speedup_high"]
    return (
        pd.DataFrame(summaries, columns=["stage", "change", "reason", *figures, "problem"]),
        pd.DataFrame(runs, columns=["stage", "change", "repeat", "time"]),
    )
