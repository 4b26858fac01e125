"""Reads saved terminal output as the program wrote it, whatever launchers and editors did to it since."""

import codecs
import gzip
import io
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from ucxlab.errors import Error

_LONGEST_LINE = 4096  # No table is this wide; a longer line is read in pieces, so that memory stays bounded.
_ESCAPE = re.compile(r"(?:\x1b|\^\[)(?:\[[0-9;?]*[A-Za-z]|\(B)|\x1b\][^\x07\x1b]*(?:\x07|\x1b\\)")
_INVISIBLE = dict.fromkeys([0, 0x1A, 0x200B, 0x202F, 0xFEFF], "") | {0xA0: " "}
_CLOCK = r"(?:\d{4}-\d\d-\d\d[T ])?\d\d:\d\d:\d\d(?:[.,]\d+)?Z?"
_PREFIX = re.compile(
    rf"""[\s>]*                                # indentation, or a quoted reply
    (?:(?:\[{_CLOCK}\]|{_CLOCK})\s+)?          # CI services and ts(1)
    (?:(?:\w{{3}}\ \w{{3}}\ [ \d]\d\ {_CLOCK}\ \d{{4}})?
       (?P<mpirun>\[[^\]\s]*,\d+\])?<std(?:out|err)>:
      |(?P<label>\d+:|\[\d+\])(?=\s|$))?       # srun --label, mpiexec -prepend-rank
    """,
    re.VERBOSE,
)
# UCX does not wait for the end of another writer's line.
_UCX_LOG_START = re.compile(r"(?<=.)(?=\[\d{9,}\.\d{6}\] \[)")
PERFTEST_BANNER = re.compile(r"\|\s*(API|Test|Message size|Window size):\s*(.*?)\s*\|")
_SIGNS = {
    r"^\|\s*Message size:": (
        "ucx_perftest's banner but no result: this is the server's side, or the run failed. "
        "The client prints the results, so save its output"
    ),
    r"^Final:|^\[thread \d+\]|^\d+ +\d+\.\d\d\b": (
        "rows of numbers. Benchmark results open with ucxlab.read_benchmark, OSU's only with their # headings"
    ),
    r"# iterations|overall_lat": "the heading of a ucx_perftest table",
    r"^# OSU": "the heading of an OSU benchmark",
    r"\|.*cfg[#\[]\d": "UCX_PROTO_INFO tables, which open with ucxlab.read_protocols",
}
_MAGIC = {
    b"PAR1": "a Parquet file",
    b"PK\x03\x04": "a zip archive or an office document",
    b"%PDF": "a PDF document",
    b"\x89PNG": "a picture",
    b"\x7fELF": "a program",
}


class Line(NamedTuple):
    number: int
    writer: str
    """The launcher's label for the process that wrote it, or nothing."""
    text: str


def read_lines(path: Path) -> Iterator[Line]:
    """The lines that are not blank, without colours, indentation or a launcher's prefix."""
    try:
        with _open_text(path) as text:
            for number, raw in enumerate(iter(lambda: text.readline(_LONGEST_LINE), ""), 1):
                line = _ESCAPE.sub("", raw).translate(_INVISIBLE)
                prefix = _PREFIX.match(line)
                assert prefix
                for piece in _UCX_LOG_START.split(line[prefix.end() :]):
                    if piece.strip():
                        yield Line(number, prefix["mpirun"] or prefix["label"] or "", piece.strip())
    except (OSError, EOFError, zlib.error) as error:
        reason = getattr(error, "strerror", None) or error
        raise Error(f"Cannot read {path}: {reason}. Give one file of saved output.") from None


def describe(path: Path) -> str:
    """What a file holds, to follow the words "it holds" in an error."""
    with path.open("rb") as file:
        start = file.read(8)
    for magic, kind in _MAGIC.items():
        if start.startswith(magic):
            return kind
    first = failure = None
    seen = set()
    banner: dict[str, str] = {}
    for line in read_lines(path):
        first = first or line
        if failure is None and re.search(r"UCX +(ERROR|FATAL)", line.text):
            failure = line
        if entry := PERFTEST_BANNER.match(line.text):
            banner[entry[1]] = entry[2][:60]
        seen |= {sign for sign in _SIGNS if re.search(sign, line.text)}
    if first is None:
        return "nothing"
    if not seen and not "".join(first.text.split()).isprintable():
        return "binary data"
    found = next((_SIGNS[sign] for sign in _SIGNS if sign in seen), f"text that begins {first.text[:60]!r}")
    if {"Test", "Message size"} <= banner.keys():
        found += (
            f". The last test announced is {banner['Test']!r}, with message size {banner['Message size']!r}"
        )
    if failure:
        found += f". Line {failure.number} reports {failure.text[failure.text.index('UCX ') :][:200]!r}"
    return found


def _open_text(path: Path) -> io.TextIOWrapper:
    with path.open("rb") as file:
        compressed = file.read(2) == b"\x1f\x8b"
    stream = gzip.GzipFile(path) if compressed else path.open("rb")
    return io.TextIOWrapper(stream, _encoding(stream.peek(4)[:4]), errors="replace")


def _encoding(start: bytes) -> str:
    """PowerShell's redirection and Notepad write UTF-16."""
    if start[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):
        return "utf-16"
    if len(start) == 4 and start.count(0) == 2:
        return "utf-16-le" if start[0] else "utf-16-be"
    return "utf-8"
