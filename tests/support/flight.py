"""Recording tests/programs/flight.c, with no launcher in between."""

import os
import warnings

import numpy as np

import ucxlab
from support import run
from support.programs import QUICK_START
from support.ucx_builds import build
from ucxlab.native import probe
from ucxlab.trace.record import launch, manifest

NEVER_MATCHED = 99


def environment(folder, tls="self", max_bytes=1 << 30, keep="first"):
    prefix = manifest.claim(folder, manifest.new_run(), overwrite=True)
    recorded = launch.environment_for(folder / prefix, "events", max_bytes, probe.PATH, keep)
    return os.environ | build().env | QUICK_START | {"UCX_TLS": tls, "UCX_RNDV_THRESH": "1k"} | recorded


def command(ranks=1, count=10**12, nbytes=8, window=1, receives="early"):
    return [str(word) for word in (build().compile("flight.c"), ranks, count, nbytes, window, receives)]


def fly(folder, *arguments, **options):
    run(*command(*arguments), env=environment(folder, **options))
    return load(folder)


def load(folder, **part):
    with warnings.catch_warnings(action="ignore", category=ucxlab.TraceWarning):
        return ucxlab.load(folder, **part)


def turns(trace, op, from_end=False):
    """By op_id, each op's place among those of its tag, which is the same for a send and its receive."""
    ops = trace.ops[(trace.ops.op == op) & (trace.ops.tag != NEVER_MATCHED)].sort_values("op_id")
    return ops.set_index("op_id").groupby("tag").cumcount(ascending=not from_end)


def assert_true_pairs(trace, from_end=False):
    messages = trace.messages
    sent, received = (turns(trace, op, from_end) for op in ("tag_send", "tag_recv"))
    assert np.array_equal(sent[messages.send_op], received[messages.recv_op])
