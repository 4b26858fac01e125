"""The changes that a program's trace suggests. Each is only worth a try: the runs decide."""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

import pandas as pd

from ucxlab.analysis.findings import findings
from ucxlab.experiments.tune import conditions, proposals
from ucxlab.experiments.tune.program.running import Changes
from ucxlab.trace.frames import TraceFrames
from ucxlab.units import format_size, plural

_NAMED_SETTING = re.compile(r"\bUCX_([A-Z0-9_]+)=([\w^,:]*\w)")
_LEAST_SHARE = 0.1  # of the bytes, for a kind of message to be worth a candidate
_LARGE = 8 << 10  # below this, neither a handshake nor zero copy pays on any transport
_SEGMENTS = {
    "tcp": {"TCP_TX_SEG_SIZE": "256k", "TCP_RX_SEG_SIZE": "256k"},
    "posix": {"MM_SEG_SIZE": "64k"},
    "sysv": {"MM_SEG_SIZE": "64k"},
}


class Candidate(NamedTuple):
    changes: Changes
    reason: str


def candidates(trace: TraceFrames, is_set: Callable[[str], bool]) -> list[Candidate]:
    """`is_set` says whether the command, as it is run now, has that setting."""
    given = trace.settings[trace.settings["source"] == "environment"].dropna()
    environment = {
        name[4:]: value for name, value in given[["name", "value"]].to_numpy() if name.startswith("UCX_")
    }
    distinct: dict[frozenset[tuple[str, str | None]], Candidate] = {}
    for each in (*_unsetting(environment, is_set), *_advised(trace), *_protocols(trace.ops)):
        if not each.changes.items() <= environment.items():
            distinct.setdefault(frozenset(each.changes.items()), each)
    return list(distinct.values())


def _unsetting(environment: dict[str, str], is_set: Callable[[str], bool]) -> Iterator[Candidate]:
    for name, value in environment.items():
        if is_set(name) and not conditions.is_local(f"UCX_{name}", value):
            yield Candidate({name: None}, f"it is {value} in the environment")


def _advised(trace: TraceFrames) -> Iterator[Candidate]:
    for kind, advice in findings(trace)[["kind", "advice"]].dropna().to_numpy():
        for name, value in _NAMED_SETTING.findall(advice):
            # Segment sizes come in pairs, and are tried below.
            if not conditions.is_local(f"UCX_{name}", value) and not name.endswith("X_SEG_SIZE"):
                yield Candidate({name: value}, f"the finding {kind} advises it")


def _protocols(ops: pd.DataFrame) -> Iterator[Candidate]:
    moves = ops["op"].isin(["tag_send", "am_send", "stream_send", "put", "get"])
    sent = ops[moves & (ops["nbytes"] > 0).fillna(False) & (ops["transport"] != "self")]
    protocol = sent["protocol"].astype("string").fillna("")
    two_sided, large = sent["op"].isin(["tag_send", "am_send"]), sent["nbytes"] >= _LARGE
    handshake = protocol.str.contains("rndv")

    def weighty(chosen: pd.Series) -> pd.Series | None:
        sizes = sent["nbytes"][chosen]
        return sizes if sizes.sum() > _LEAST_SHARE * sent["nbytes"].sum() else None

    if (sizes := weighty(handshake)) is not None:
        reason = f"{_described(sizes)} go by rendezvous"
        for top in (sizes.quantile(0.5, "higher"), sizes.max()):
            yield Candidate({"RNDV_THRESH": proposals.threshold([int(top)], 1)}, reason)
        usual = protocol[handshake].mode()[0]
        for scheme in ("get_zcopy", "put_zcopy", "am"):
            if scheme.partition("_")[0] not in usual.split("/"):
                yield Candidate({"RNDV_SCHEME": scheme}, reason)
    if (sizes := weighty(two_sided & large & ~handshake)) is not None:
        lowest = 1 << (int(sizes.quantile(0.1, "lower")).bit_length() - 1)
        yield Candidate({"RNDV_THRESH": proposals.threshold([lowest], 0)}, f"{_described(sizes)} go eagerly")
    if (sizes := weighty(~handshake & protocol.str.contains("zcopy"))) is not None:
        yield Candidate({"ZCOPY_THRESH": "inf"}, f"{_described(sizes)} go without a copy")
    for transport, larger in _SEGMENTS.items():
        if (sizes := weighty(large & (sent["transport"] == transport))) is not None:
            yield Candidate(larger, f"{_described(sizes)} go over {transport} in fragments")


def _described(sizes: pd.Series) -> str:
    ends = dict.fromkeys([format_size(sizes.min()), format_size(sizes.max())])
    return f"{plural(len(sizes), 'message')} of {' to '.join(ends)}"
