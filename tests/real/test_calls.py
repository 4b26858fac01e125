"""Each way of calling UCP is recorded once, and behaves as it does untraced."""

import pytest
from support.programs import QUICK_START, assert_whole, reports, rows, story, traced, untraced
from support.ucx_builds import build

SCENARIOS = [
    "older-tag",
    "older-rma",
    "older-stream",
    "older-am",
    "blocking",
    "own-requests",
    "freed",
    "from-callbacks",
    "iov",
    "generic",
    "failures",
    "unexpected",
    "streams",
    "atomics",
    "active-messages",
]
UNSAID = -1


@pytest.mark.parametrize("scenario", SCENARIOS)
@pytest.mark.parametrize("version", ["1.13", "1.17", "1.22"])
def test_each_call_once(tmp_path, version, scenario):
    ucx = build(version)
    command, env = [ucx.compile("calls.c"), scenario], ucx.env | QUICK_START | {"UCX_TLS": "posix,cma"}
    run = traced(tmp_path, *command, env=env)
    assert story(run.output) == story(untraced(*command, env=env))
    assert_whole(run.trace, processes=1)

    columns = ["op", "nbytes", "tag", "status"]
    made = rows(reports(run.output, "call"), *columns)
    ops = run.trace.ops.sort_values("start_ns", kind="stable")
    assert ops.op.tolist() == [call[0] for call in made]
    recorded = [
        tuple(UNSAID if said == UNSAID else value for said, value in zip(call, op, strict=True))
        for call, op in zip(made, rows(ops, *columns), strict=True)
    ]
    assert recorded == made
    assert ops.end_ns.notna().all()
