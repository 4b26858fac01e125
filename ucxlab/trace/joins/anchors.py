"""Where queues can be lined up although their beginnings were not seen, as in a flight recorder's window."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from ucxlab.trace.format.events import Events
from ucxlab.trace.format.table import NEVER, is_any, pick
from ucxlab.trace.format.vocabulary import ObjectFlag
from ucxlab.trace.joins import packets
from ucxlab.trace.joins.keys import combine, latest, line_up
from ucxlab.trace.joins.links import Links

# How much earlier than its send's the counter of an arrival may be read.
_EARLY_NS = 100
_NO_ROWS = np.zeros(0, np.intp)


@dataclass(frozen=True)
class PacketAnchors:
    exact: (
        np.ndarray
    )  # by interface: whether what remains of its sends and arrivals begins with the same packets
    sent: np.ndarray  # by transfer: whether it remains
    came: np.ndarray  # by arrival


def anchor_packets(
    events: Events, links: Links, endpoint: np.ndarray, sent_keys: np.ndarray, came_keys: np.ndarray
) -> PacketAnchors:
    """Uses the probe's counts of packets. `endpoint` and `sent_keys` are by transfer, `came_keys` by arrival."""
    transfers, arrivals = events.transfers, events.arrivals
    anchors = PacketAnchors(
        np.zeros(len(events.ifaces), bool), np.ones(len(transfers), bool), np.ones(len(arrivals), bool)
    )
    sends = _rows_by(pick(links.to_iface, endpoint), transfers.sequence != 0)
    senders = _rows_by(links.to_iface, events.endpoints.sent != 0)
    for iface, came in _rows_by(arrivals.iface, arrivals.sequence != 0).items():
        sent, sources = sends.get(iface, _NO_ROWS), senders.get(iface, _NO_ROWS)
        if not len(sent) or not len(sources):
            continue
        sent = sent[np.argsort(transfers.start[sent], kind="stable")]
        missing = _less(events.endpoints.sent[sources].sum(), arrivals.sequence[came[-1]])
        earlier = (events.endpoints.flags[sources] & ObjectFlag.EARLIER).any()
        earlier |= pick(events.workers.flags, arrivals.worker[came[:1]], 0)[0] & ObjectFlag.EARLIER != 0
        # Counts that began with a recording, and not with the connection, may have missed some.
        if missing < 0 or (missing and earlier):
            continue
        if len(sources) == 1:
            kept = _by_number(transfers.sequence[sent], arrivals.sequence[came])
        else:
            kept = _after_a_lull(events, endpoint, sources, sent, came)
        if kept is None and not missing:
            kept = _from_the_end(events, sources, sent, came, sent_keys, came_keys)
        if kept is not None:
            anchors.exact[iface] = True
            anchors.sent[sent], anchors.came[came] = kept
    return anchors


def _rows_by(column: np.ndarray, wanted: np.ndarray) -> dict[int, np.ndarray]:
    rows = np.flatnonzero(wanted & (column >= 0))
    groups = pd.Series(rows).groupby(column[rows]).indices
    return {
        key: rows[places]
        for key, places in zip(np.array(list(groups)).tolist(), groups.values(), strict=True)
    }


def _less(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """The difference of counts that go round at 32 bits."""
    return (left.astype(np.int64) - right.astype(np.int64)).astype(np.int32)


def _by_number(sent: np.ndarray, came: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """With one sender, a packet has the same number at both ends."""
    if (np.diff(sent) != 1).any() or (np.diff(came) != 1).any():
        return None
    return _less(sent, came[0]) >= 0, (_less(came, sent[0]) >= 0) & (_less(came, sent[-1]) <= 0)


def _after_a_lull(
    events: Events, endpoint: np.ndarray, sources: np.ndarray, sent: np.ndarray, came: np.ndarray
) -> tuple[np.ndarray, np.ndarray] | None:
    """Finds the first moment when as many packets had arrived as had been sent. That needs one clock."""
    transfers, arrivals, processes = events.transfers, events.arrivals, events.processes
    senders = events.endpoints.process[sources]
    if (processes.clock[senders] != processes.clock[arrivals.process[came[0]]]).any():
        return None
    seen, first = np.unique(endpoint[sent], return_index=True)
    # Too high a count hides lulls, and makes none.
    unseen = events.endpoints.sent[np.setdiff1d(sources, seen)].sum()
    before = (transfers.sequence[sent[first]] - np.uint32(1)).sum() + unseen
    times = arrivals.start[came]
    left = np.searchsorted(transfers.start[sent], times + _EARLY_NS, "right")
    under_way = _less(left + np.int64(before), arrivals.sequence[came])
    known = (times >= processes.start[senders].max()) & (times + _EARLY_NS < processes.end[senders].min())
    lulls = np.flatnonzero(known & (under_way == 0))
    if not len(lulls) or (under_way[known] < 0).any():
        return None
    return np.arange(len(sent)) >= left[lulls[0]], np.arange(len(came)) > lulls[0]


def _from_the_end(
    events: Events,
    sources: np.ndarray,
    sent: np.ndarray,
    came: np.ndarray,
    sent_keys: np.ndarray,
    came_keys: np.ndarray,
) -> tuple[np.ndarray, np.ndarray] | None:
    """If all that was sent has arrived, and tags name their senders, the last packets of each tag are the same."""
    arrivals = events.arrivals
    involved = np.append(events.endpoints.process[sources], arrivals.process[came[0]])
    named = pick(events.workers.tag_sender_mask, arrivals.worker[came[:1]], 0)[0]
    if not named or not events.processes.whole[involved].all():
        return None
    queues = line_up(sent_keys[sent[::-1]], came_keys[came[::-1]])
    paired = (queues.right >= 0) & is_any(events.transfers.packet[sent[::-1]], *packets.TAG_FIRST)[
        queues.left
    ]
    kept_sent, kept_came = np.zeros(len(sent), bool), np.zeros(len(came), bool)
    kept_sent[queues.left[paired]] = kept_came[queues.right[paired]] = True
    return kept_sent[::-1], kept_came[::-1]


def anchor_tags(
    events: Events, keys: np.ndarray, start: np.ndarray, posted: np.ndarray, end: np.ndarray
) -> pd.Series:
    """By worker and tag, a time: the messages that came after it went to the receives that were posted after it.

    The arguments describe the receives, which may have begun before the window.
    """
    arrivals = events.arrivals
    came = np.flatnonzero(
        is_any(arrivals.packet, *packets.TAG_FIRST) & events.processes.cut[arrivals.process]
    )
    if not arrivals.alone[came].any():
        return pd.Series([], np.zeros(0, np.uint64), np.int64)
    tag, time = combine(arrivals.worker[came], arrivals.label[came]), arrivals.start[came]
    last = latest(tag, time, keys, start)
    by_tag = pd.DataFrame({"posted": posted, "end": np.where(end < 0, NEVER, end)}).groupby(keys).cummax()
    all_posted, all_ended = (pick(by_tag[name].to_numpy(), last) for name in ("posted", "end"))
    following = pd.Series(time).groupby(tag).shift(-1, fill_value=0).to_numpy()
    waits = arrivals.waits[came]
    # The first to wait goes to the next receive. After one that did not, the earlier receives must end in time.
    unseen = pick(events.workers.flags, arrivals.worker[came], ObjectFlag.EARLIER) & ObjectFlag.EARLIER != 0
    settled = events.processes.knows_open[arrivals.process[came]] & ~unseen & (following > 0)
    found = arrivals.alone[came] & np.where(waits, all_posted < time, settled & (all_ended < following))
    # Arrivals that have the same nanosecond cannot be told apart by time.
    found &= ~pd.DataFrame({"tag": tag, "time": time}).duplicated(keep=False).to_numpy()
    return pd.Series((time - waits)[found]).groupby(tag[found]).first()
