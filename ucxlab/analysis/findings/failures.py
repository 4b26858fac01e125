"""Calls that UCX ended with an error."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from ucxlab.analysis.findings.finding import Finding, sentence, who
from ucxlab.analysis.summary import CANCELLED
from ucxlab.analysis.waits.arrays import among, flagged
from ucxlab.trace.frames import TraceFrames
from ucxlab.units import format_tag, plural

_NO_ERROR = ("ok", "pending", CANCELLED)
_TRUNCATED = "Message truncated"
_ADVICE = {
    "Destination is unreachable": "Give both ends a transport in common: compare their UCX_TLS and UCX_NET_DEVICES.",
    _TRUNCATED: "Post a receive that is at least as large as the message.",
}
_ANY_ERROR = "Check that the peer was still alive. UCX_LOG_LEVEL=diag makes UCX say more about each error."


def failed(trace: TraceFrames) -> Iterator[Finding]:
    # Closing and flushing fail in many programs that end well, when the peer has left first.
    for name, calls, harmless in (("op", trace.ops, "flush"), ("call", trace.control, "ep_close")):
        wrong = flagged(calls["status"], ~calls["status"].cat.categories.isin(_NO_ERROR))
        if not wrong.any():
            continue
        errors = calls[wrong & ~among(calls[name], harmless)]
        for (process, call, status), group in errors.groupby(["process", name, "status"], observed=True):
            yield Finding(
                sentence(
                    f"{who(trace, process)}: {plural(len(group), f'{call} call')} failed with “{status}”."
                    f"{_truncated(trace, group) if status == _TRUNCATED else ''}"
                ),
                _ADVICE.get(str(status), _ANY_ERROR),
                group.get("op_id", pd.Series(dtype="int64")),
            )


def _truncated(trace: TraceFrames, receives: pd.DataFrame) -> str:
    if "nbytes" not in receives or receives["nbytes"].isna().all():
        return ""
    op: Any = next(receives.nlargest(1, "nbytes").itertuples())
    tag = op.tag if pd.isna(op.mpi_tag) else op.mpi_tag
    facts = [] if pd.isna(op.peer) else [f" from {who(trace, op.peer)}"]
    facts += [] if pd.isna(tag) else [f" with tag {format_tag(tag)}"]
    return f" A message of {op.nbytes:,} bytes{''.join(facts)} did not fit, and its sender is not told."
