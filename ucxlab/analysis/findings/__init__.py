"""Things in a trace that are worth attention. Each rule reads only the public frames."""

import pandas as pd

from ucxlab.analysis.findings import failures, hangs, queues, routes, waits
from ucxlab.trace.frames import TraceFrames

_RULES = (
    hangs.unfinished,
    failures.failed,
    routes.tcp_on_one_host,
    routes.emulated_rma,
    waits.late_receiver,
    waits.progress_gap,
    queues.unexpected_backlog,
    queues.backpressure,
    waits.slow_registration,
    waits.connection_setup,
)


def findings(trace: TraceFrames) -> pd.DataFrame:
    rows = [(rule.__name__, *finding) for rule in _RULES for finding in rule(trace)]
    return pd.DataFrame(
        {
            "kind": pd.Categorical(
                [row[0] for row in rows], pd.Index(dict.fromkeys(row[0] for row in rows), dtype=str)
            ),
            "detail": pd.array([row[1] for row in rows], dtype="string"),
            "advice": pd.array([row[2] for row in rows], dtype="string"),
            "op_ids": pd.Series([row[3].to_numpy(dtype="int64").tolist() for row in rows], dtype=object),
        }
    )
