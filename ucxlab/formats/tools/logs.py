"""Reads saved terminal output as the program wrote it, whatever launchers and editors did to it since."""

import re
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import webencodings
from xopen import xopen

from ucxlab.errors import Error

_LONGEST_LINE = 4096  # No table is this wide; a longer line is read in pieces, so that memory stays bounded.
_IN_MEMORY = 1 << 26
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
# mpirun tags each piece that it reads, whether or not the piece starts a line.
_TAG = re.compile(r"(\[[^\[\]\s]*,\d+\])<std(?:out|err)>:")
_LOST_NEWLINE = re.compile(
    r"""(?<=.)(?=\[\d{9,}\.\d{6}\]\ \[)        # UCX does not wait for the end of another writer's line
    |(?<=.)(?=\#\ (?:OSU\ |Size\ \ |Datatype:))
    |(?<=--\+)(?=Final:|\[thread\ |\s+\d)
    """,
    re.VERBOSE,
)
PERFTEST_BANNER = re.compile(r"\|\s*(API|Test|Message size|Window size):\s*(.*?)\s*\|")
_SIGNS = {
    r"^\|\s*Message size:": (
        "ucx_perftest's banner but no result: this is the server's side, or the run failed. "
        "The client prints the results, so save its output"
    ),
    r"^Final:|^\[thread \d+\]|^\d+ +\d+\.\d\d\b": (
        "rows of numbers. Benchmark results open with ucxlab.read_benchmark, if their # headings are kept"
    ),
    r"# iterations|overall_lat": "the heading of a ucx_perftest table",
    r"^# Benchmarking |#repetitions": "the heading of an Intel MPI Benchmark",
    r"^Block Size \(B\)|^NIXLBench Configuration": "the heading of nixlbench, whose initiator prints the results",
    r"^#bytes .*#iterations|^Dual-port": "the heading of an ib_*_bw or ib_*_lat test",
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
    for number, raw in enumerate(_text_lines(path), 1):
        line = _ESCAPE.sub("", raw)
        prefix = _PREFIX.match(line)
        assert prefix
        for writer, text in _by_writer(prefix["mpirun"] or prefix["label"] or "", line[prefix.end() :]):
            for piece in _LOST_NEWLINE.split(text):
                if piece.strip():
                    yield Line(number, writer, piece.strip())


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


def _text_lines(path: Path) -> Iterator[str]:
    with tempfile.SpooledTemporaryFile(_IN_MEMORY, "w+", encoding="utf-8") as text:
        try:
            with (
                path.open("rb") as named,
                # Given no name, xopen goes by the contents: a browser may unpack a file and leave its .gz.
                open(named.fileno(), "rb", closefd=False) as nameless,
                xopen(nameless, "rb", threads=0) as file,
            ):
                pieces, _ = webencodings.iter_decode(iter(lambda: file.read(1 << 16), b""), "utf-8")
                for piece in pieces:
                    text.write(piece.translate(_INVISIBLE))
        except Exception as error:  # Each decompressor has errors of its own, with no common base.
            reason = getattr(error, "strerror", None) or error
            raise Error(f"Cannot read {path}: {reason}. Give one file of saved output.") from None
        text.seek(0)
        yield from iter(lambda: text.readline(_LONGEST_LINE), "")


def _by_writer(writer: str, line: str) -> Iterator[tuple[str, str]]:
    text, *rest = _TAG.split(line)
    for tagged, piece in zip(rest[::2], rest[1::2], strict=True):
        next_row = re.search(r"\d\.\d\d$", text) and re.match(r"\s*#|\d+\s\s+\d", piece)
        if tagged != writer or next_row or piece.startswith("# "):
            yield writer, text
            writer, text = tagged, ""
        text += piece
    yield writer, text
