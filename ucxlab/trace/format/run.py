"""The files of one run, and the part of them that was asked for."""

import numbers
import warnings
from collections.abc import Iterable
from pathlib import Path

from ucxlab.errors import Error, TraceWarning
from ucxlab.trace.format import timeline
from ucxlab.trace.format.file import ProcessFile, Unwritten
from ucxlab.trace.format.layout import C
from ucxlab.trace.record import manifest


class Run:
    def __init__(
        self,
        folder: Path,
        processes: int | Iterable[int] | None = None,
        start_ns: float | None = None,
        end_ns: float | None = None,
    ) -> None:
        self.window = check_window(start_ns, end_ns)
        files, problems = [], []
        for path in manifest.files(folder, manifest.read_run(folder) + "-"):
            try:
                files.append(ProcessFile(path))
            except Unwritten:
                problems.append(f"{path} is empty.")
            except Error as error:
                problems.append(str(error))
        if not files:
            raise Error(problems[0] if problems else f"{folder} holds no trace: {manifest.NO_UCX}")
        self.files = sorted(files, key=lambda file: (file.rank is None, file.rank, file.header["wall_ns"]))
        self.clocks = timeline.clocks_of(self.files)
        self.selected = check_processes(processes, range(len(files)))
        _warn([f"{problem} That process is left out." for problem in problems])
        self._warn_of_losses()

    def _warn_of_losses(self) -> None:
        files = {number: self.files[number] for number in sorted(self.selected)}
        _warn([f"{file.path} {file.damage}." for file in files.values() if file.damage])
        _warn(
            [
                f"Process {number} dropped {file.header['dropped']:,} events because "
                + (
                    "the disk was full"
                    if file.header["flags"] & C.FILE_DISK_FULL
                    else "it reached the size cap"
                )
                + ("." if file.header["flags"] & C.FILE_COUNTS_INCOMPLETE else "; `counts` is still exact.")
                for number, file in files.items()
                if file.header["dropped"]
            ]
        )
        _warn([f"Process {number}: {what}." for number, file in files.items() for what in unobserved(file)])


def unobserved(file: ProcessFile) -> list[str]:
    lacking = file.header["flags"] & C.FILE_COUNTS_INCOMPLETE
    return file.texts[C.TEXT_UNOBSERVED] + (
        ["`counts` lacks interfaces: the disk was full"] if lacking else []
    )


def _warn(lines: list[str]) -> None:
    if lines:
        more = f" ({len(lines) - 3} more like these.)" if len(lines) > 3 else ""
        warnings.warn(" ".join(lines[:3]) + more, TraceWarning, stacklevel=2)


def check_processes(wanted: int | Iterable[int] | None, present: Iterable[int]) -> set[int]:
    known = set(present)
    if wanted is None:
        return known
    chosen = list(wanted) if isinstance(wanted, Iterable) else [wanted]
    for each in chosen:
        if not isinstance(each, numbers.Integral) or each not in known:
            raise Error(
                f"The trace has no process {each!r}. Its processes are numbered {min(known)} to {max(known)}."
            )
    return {int(each) for each in chosen}


def check_window(start_ns: float | None, end_ns: float | None) -> tuple[int, int] | None:
    if start_ns is None and end_ns is None:
        return None
    start, end = 0 if start_ns is None else start_ns, float("inf") if end_ns is None else end_ns
    if not (isinstance(start, numbers.Real) and isinstance(end, numbers.Real) and start <= end):
        raise Error(
            f"start_ns and end_ns are nanoseconds since the trace began, in order; got {start_ns!r}, {end_ns!r}."
        )
    first, last = (int(min(max(bound, 0), 1 << 62)) for bound in (start, end))
    return first, last
