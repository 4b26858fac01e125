"""The names that are kept beside a trace, so that it reads the same once the program is rebuilt or far away.

Ranks that end together may each write some. A file is named after its contents, so equal ones are one.
"""

import contextlib
import hashlib
import json
import os
import sys
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ucxlab.trace.format.places import symbols
from ucxlab.trace.format.places.noted import Address, Line, Module, Places
from ucxlab.trace.record import manifest


class Names:
    """Those of the run that `file` belongs to. Without `stored` it starts empty, and lists no folder."""

    def __init__(self, file: Path, stored: bool = True) -> None:
        self._folder, self._run = file.parent, file.name.partition("-")[0]
        self._lines: dict[tuple[str, int], list[Line]] = {}
        self._cells: dict[str, str] = {}
        for path in manifest.files(self._folder, f"{self._run}-", manifest.NAMES_SUFFIX) if stored else ():
            # What a damaged one held is looked up again, or stays a module and an offset.
            with contextlib.suppress(
                OSError, ValueError, TypeError, KeyError, AttributeError, RecursionError
            ):
                self._take(json.loads(path.read_bytes()) if path.is_file() else None)

    def _take(self, stored: Any) -> None:
        self._lines |= {
            (identity, int(offset)): [_checked(*line) for line in lines]
            for identity, offsets in stored["modules"].items()
            for offset, lines in offsets.items()
        }
        self._cells |= {file: str(name) for file, name in stored["cells"].items()}

    def complete(self, places: Iterable[Places]) -> None:
        """Look up what is still lacking, and keep it if the folder can be written to."""
        lacking: dict[Module, set[int]] = defaultdict(set)
        files = set()
        for frame in {frame for each in places for stack in each.sites.values() for frame in stack}:
            if isinstance(frame, Line):
                files.add(frame.file)
            elif (frame.module.identity, frame.offset) not in self._lines:
                lacking[frame.module].add(frame.offset)
        modules: dict[str, dict[int, list[Line]]] = defaultdict(dict)
        for module, offsets in lacking.items():
            if lines := symbols.look_up(module, offsets):
                modules[module.identity] |= lines
        cells = {file: name for file in files - self._cells.keys() if file and (name := _cell_name(file))}
        if modules or cells:
            found = {"modules": modules, "cells": cells}
            self._take(found)
            self._write(json.dumps(found, sort_keys=True).encode())

    def _write(self, text: bytes) -> None:
        name = f"{self._run}-{hashlib.sha256(text).hexdigest()[:16]}{manifest.NAMES_SUFFIX}"
        if os.path.isfile(self._folder / name):
            return
        draft = self._folder / f".{manifest.new_run()}.tmp"
        with contextlib.suppress(OSError):
            try:
                draft.write_bytes(text)
                os.replace(draft, self._folder / name)
            finally:
                draft.unlink(missing_ok=True)

    def lines(self, frame: Address | Line) -> list[Line]:
        """At least one, and more where functions were inlined: innermost first."""
        if isinstance(frame, Line):
            return [frame._replace(file=self._cells.get(frame.file or "", frame.file))]
        return self._lines.get((frame.module.identity, frame.offset)) or [Line(None, None, None)]


def _checked(function: Any, file: Any, line: Any) -> Line:
    for text in (function, file):
        if text is not None:
            text.encode()
    if line is not None and not (isinstance(line, int) and 0 < line < 1 << 31):
        raise ValueError(line)
    return Line(function, file, line)


def _cell_name(file: str) -> str | None:
    """Such as In[3], if this process ran that file as a notebook's cell."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    named = shell and shell.compile.format_code_name(file)
    return named[1] if named else None
