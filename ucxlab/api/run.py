"""`ucxlab.run`."""

import numbers
import os
import shlex
import signal
import warnings
from collections.abc import Iterable, Mapping

from ucxlab.api.trace import Trace
from ucxlab.errors import Error, TraceWarning, checks_keywords, naming
from ucxlab.paths import user_path
from ucxlab.trace.format.run import store_names
from ucxlab.trace.record import folders, foreground, launch, options


@checks_keywords
def run(
    command: str | Iterable[str | int | os.PathLike[str]],
    path: str | os.PathLike[str] | None = None,
    level: str = "events",
    *,
    max_bytes: int = options.DEFAULT_MAX_BYTES,
    keep: str = "first",
    stacks: int = 0,
    overwrite: bool = False,
    env: Mapping[str, object] | None = None,
    cwd: str | os.PathLike[str] | None = None,
    timeout: float | None = None,
) -> Trace:
    """Trace a command and its children, show their output as it comes, and give the `Trace`.

    A command that fails, is interrupted or outlasts `timeout` seconds gives its trace too, with a warning;
    `trace.returncode` is its exit status. `env` adds to the environment. The rest is as for `record`.
    """
    words = _words(command)
    if timeout is not None and not (isinstance(timeout, numbers.Real) and timeout > 0):
        raise Error(f"The timeout is a number of seconds above zero, not {timeout!r}.")
    with naming("cwd"):
        place = None if cwd is None else user_path(cwd)
        if place and not place.is_dir():
            raise Error(f"{place} is not a folder. Give the one in which the command should start.")
    temporary = folders.Temporary() if path is None else None
    folder = temporary.path if temporary else user_path(path).absolute()
    ending, outcome = launch.run_attended(
        words, folder, level, max_bytes, overwrite, keep, stacks, _variables(env), place, timeout
    )
    trouble = _trouble(words[0], ending)
    if outcome.remark:
        if ending.interrupted:
            raise KeyboardInterrupt
        raise Error(f"{trouble or f'{words[0]} has ended'}, and {outcome.remark}")
    if level != "counts":
        store_names(outcome.files)
    if trouble:
        warnings.warn(f"{trouble}. The trace holds what it did until then.", TraceWarning, stacklevel=3)
    trace = Trace.of_folder(folder).keeping(temporary)
    trace.returncode = ending.returncode
    return trace


def _words(command: object) -> list[str]:
    remedy = 'Give its words, as in ["mpirun", "-n", "4", "./app"].'
    try:
        given = shlex.split(command) if isinstance(command, str) else command
    except ValueError as error:
        raise Error(f"Cannot read the command {command!r}: {error}. {remedy}") from None
    parts = [given] if isinstance(given, os.PathLike) else list(given) if isinstance(given, Iterable) else []
    words = [os.fsdecode(part) if isinstance(part, os.PathLike) else str(part) for part in parts]
    plain = all(isinstance(part, str | numbers.Real | os.PathLike) for part in parts)
    if not words or not plain or isinstance(command, bytes) or "\0" in "".join(words):
        raise Error(f"{command!r:.80} is not a command. {remedy}")
    return words


def _variables(env: object) -> dict[str, str]:
    if env is None:
        return {}
    if not isinstance(env, Mapping) or any(
        not isinstance(name, str) or not name or "=" in name or value is None or "\0" in f"{name}{value}"
        for name, value in env.items()
    ):
        raise Error("env is a table of variables' names and values, as in {'UCX_TLS': 'tcp'}.")
    return {name: str(value) for name, value in env.items()}


def _trouble(program: str, ending: foreground.Ending) -> str | None:
    if ending.interrupted or ending.timed_out:
        return f"{program} was {'interrupted' if ending.interrupted else 'stopped at the timeout'}"
    if ending.returncode < 0:
        return f"{program} died of signal {-ending.returncode} ({signal.strsignal(-ending.returncode)})"
    return f"{program} exited with status {ending.returncode}" if ending.returncode else None
