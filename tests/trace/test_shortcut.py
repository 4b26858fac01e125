"""The probe's shortcut for plain tag operations records what its general steps do."""

from pathlib import Path

import pytest
from support.programs import QUICK_START, reports, rows, story, tally, traced, untraced
from support.ucx_builds import VERSIONS, build


def timeless(frame):
    """Of a time, only whether it is known."""
    times = [name for name in frame if name.endswith("_ns")]
    frame = frame.assign(**{name: frame[name].isna() for name in times})
    return rows(frame, *(name for name in frame if name != "thread" and not name.endswith(("_id", "_op"))))


@pytest.mark.parametrize(
    ("version", "kind"), [(VERSIONS[0], "plain"), (VERSIONS[-1], "plain"), (VERSIONS[-1], "serialized")]
)
def test_both_ways_record_the_same(tmp_path, version, kind):
    ucx = build(version)
    program = ucx.compile(Path(__file__).with_name("shortcut.c"))
    env = ucx.env | QUICK_START | {"UCX_TLS": "self"}
    quick, general = (traced(tmp_path / mode, program, mode, env=env) for mode in (kind, "typed"))
    assert story(quick.output) == story(general.output) == story(untraced(program, kind, env=env))
    assert tally(reports(quick.output, "callback"), "data") == {("kept",): 12}
    assert tally(quick.trace.ops, "op") == {("tag_send",): 84, ("tag_recv",): 96}
    for name in ("ops", "transfers", "messages"):
        assert timeless(getattr(quick.trace, name)) == timeless(getattr(general.trace, name))
