"""Programs written against a release keep working, and a type checker knows what they are given."""

import re
import sys

from support import ROOT, run
from support.surface import surface

REVEALED = {
    "ucxlab.load('run')": "Trace",
    "ucxlab.load('run').messages": "DataFrame",
    "ucxlab.load('run').plot('timeline', process=0)": "Axes",
    "ucxlab.load('run').export('out')": "Path",
    "ucxlab.load('run').coverage()": "Coverage",
    "ucxlab.record().__enter__()": "Trace",
    "ucxlab.plot.narrow(ucxlab.load('run'), op='put')": "Trace",
    "ucxlab.Context().worker()": "Worker",
    "ucxlab.Context().worker().tag_recv(bytearray(8))": "Request",
    "ucxlab.sweep()": "Results",
    "ucxlab.sweep().trace(0)": "Trace",
    "ucxlab.datasets.load('mpi')": "Trace",
    "ucxlab.native.library()": "Library",
}


def test_nothing_public_has_gone_and_all_that_is_new_is_pinned():
    pinned, present = set((ROOT / "tests/surface.txt").read_text().splitlines()), set(surface())
    assert sorted(pinned - present) == [], "users' programs may rely on these"
    assert sorted(present - pinned) == [], "pin these: see tests/support/surface.py"


def test_mypy_knows_the_types(tmp_path):
    program = tmp_path / "program.py"
    program.write_text("import ucxlab\n" + "".join(f"reveal_type({each})\n" for each in REVEALED))
    printed = run(sys.executable, "-m", "mypy", program, cwd=ROOT).stdout
    types = re.findall(r'Revealed type is "(.*)"', printed)
    for (expression, wanted), found in zip(REVEALED.items(), types, strict=True):
        assert re.search(rf"\.{wanted}\]?$", found), f"{expression} is {found}"
