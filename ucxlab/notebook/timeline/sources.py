"""A site in words, with its line of source where that can be shown."""

import functools
import os
import re
import stat
from pathlib import Path
from typing import Any

import pandas as pd

from ucxlab.analysis.sites import site_names
from ucxlab.trace.frames import TraceFrames
from ucxlab.trace.record import manifest

# A trace may come from anyone, and must not have a key or a password file read into a report.
_SOURCE = re.compile(r"\.([ch](c|h|pp|xx|\+\+)?|inl|tcc|cuh?|hip|f(or|\d\d)?|pyx?|rs|jl)", re.IGNORECASE)
_MOST_BYTES, _MOST_CHARACTERS = 8 << 20, 200


class Sites:
    def __init__(self, trace: TraceFrames) -> None:
        self._sites = trace.sites.set_index("site", drop=False)
        self._recorded = _when_recorded(trace.path)
        self._known: dict[int, dict[str, Any]] = {}

    def described(self, numbers: list[int]) -> dict[int, dict[str, Any]]:
        if new := [each for each in numbers if each not in self._known]:
            sites = self._sites[self._sites.index.isin(new)]
            lines = functools.cache(self._lines)
            for (site, where), file, line in zip(
                site_names(sites).items(), sites["file"], sites["line"], strict=True
            ):
                known = {"where": where, "file": None if pd.isna(file) else file}
                if pd.notna(file) and pd.notna(line):
                    known["line"] = int(line)
                    if 0 < line <= len(text := lines(file)):
                        known["text"] = text[line - 1].decode(errors="replace").strip()[:_MOST_CHARACTERS]
                self._known[int(site)] = known  # type: ignore[call-overload]
        return {each: self._known[each] for each in numbers if each in self._known}

    def _lines(self, file: str) -> list[bytes]:
        """None of a file that has changed since the run: its lines may be others now."""
        try:
            path = Path(file).resolve()
            found = path.stat()
            is_source = os.path.isabs(file) and _SOURCE.fullmatch(path.suffix) and stat.S_ISREG(found.st_mode)
            if is_source and found.st_size <= _MOST_BYTES and found.st_mtime <= self._recorded:
                return path.read_bytes().splitlines()
        except (OSError, ValueError, RuntimeError):
            pass
        return []


def _when_recorded(folder: Path | None) -> float:
    """Of an export, nobody knows."""
    try:
        return (folder / manifest.NAME).stat().st_mtime if folder else -1
    except OSError:
        return -1
