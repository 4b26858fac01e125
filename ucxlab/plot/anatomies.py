"""One message taken apart: every call that either end made for it."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.patches import Patch

from ucxlab.errors import Error
from ucxlab.plot import bars, colors, style
from ucxlab.plot.columns import Floats, floats, labels
from ucxlab.plot.shares import PHASES
from ucxlab.trace.frames import TraceFrames
from ucxlab.units import format_size, format_time

_MOST_BARS = 2000


class _Step(NamedTuple):
    """A row of the plot: one call, or many of one kind."""

    label: str
    color: str
    start: Floats
    end: Floats
    nbytes: float
    timed: bool  # False if the probe could not see one of them end.
    is_op: bool = False

    @property
    def height(self) -> float:
        return 1.0 if len(self.start) == 1 else min(1 + len(self.start) / 8, 3.5)


def typical_op(trace: TraceFrames) -> int | None:
    """Of the largest messages, or else operations, the one that took the median time."""
    for frame, key in ((trace.messages, "send_op"), (trace.ops, "op_id")):
        if len(frame):
            sizes = np.nan_to_num(floats(frame["nbytes"]), nan=-1)
            largest = frame[sizes == sizes.max()]
            ranked = np.argsort(floats(largest["end_ns"]) - floats(largest["start_ns"]), kind="stable")
            return int(largest[key].iloc[ranked[(len(ranked) - 1) // 2]])
    return None


def anatomy(trace: TraceFrames, op_id: int | None = None, *, ax: style.Where = None) -> Axes:
    """The steps of the message that `op_id` sent or received, or of a put or get, over its phases.

    The default is the largest message; of several, the one that took the median time.
    """
    op_id = typical_op(trace) if op_id is None else op_id
    if op_id is None:
        return style.empty(ax, "No operations to show.")
    messages = trace.messages
    joined = messages[(messages["send_op"] == op_id) | (messages["recv_op"] == op_id)]
    message = joined.iloc[0] if len(joined) else None
    ids = [op_id] if message is None else [message["send_op"], message["recv_op"]]
    ops = trace.ops[trace.ops["op_id"].isin(ids)]
    if ops.empty:
        raise Error(f"The trace has no operation {op_id!r}. Take an op_id from trace.ops or trace.messages.")
    ops = ops.assign(op=labels(ops["op"])).sort_values("op_id", key=lambda column: column.map(ids.index))
    origin = float(ops["start_ns"].iloc[0] if message is None else message["start_ns"])
    steps = [step for op in ops.to_dict("records") for step in _steps(trace, op, origin)]

    latest = max(max(np.fmax(step.start, step.end).max() for step in steps), 10)
    unfinished = any(np.isnan(step.end).any() for step in steps)
    first, last = -0.04 * latest, latest * (1.25 if unfinished else 1.02)
    ax = style.axes_for(ax, style.rows_height(sum(step.height for step in steps) + 2))
    places, top = [], 0.0
    for step in steps:
        if step.is_op and top:
            ax.axhline(top + 0.15, color=colors.MUTED, lw=0.5)
            top += 0.3
        _draw(ax, step, top, last)
        places.append(top + step.height / 2)
        style.row_note(ax, places[-1], _note(step, first))
        top += step.height
    style.row_labels(ax, [step.label for step in steps], places)
    for label, step in zip(ax.get_yticklabels(), steps, strict=True):
        label.set_fontweight("bold" if step.is_op else "normal")
    ax.set_ylim(top + 0.1, -0.1)
    style.clock_axis(ax, f"Time since the {'call' if message is None else 'send'} began", first, last)
    if message is not None and (keys := _phases(ax, message)):
        style.legend_below(ax, keys)
    style.title(ax, _heading(ops.iloc[0] if message is None else message))
    return ax


def _steps(trace: TraceFrames, op: dict[Any, Any], origin: float) -> list[_Step]:
    def step(label: str, color: str, rows: pd.DataFrame) -> _Step:
        rows = rows.sort_values("start_ns")
        start, end = floats(rows["start_ns"]) - origin, floats(rows["end_ns"]) - origin
        pending = rows["status"].isin(["pending"]).to_numpy() if "status" in rows else np.isnan(end)
        unseen = np.isnan(end) & ~pending
        nbytes = floats(rows["nbytes"]).sum()
        return _Step(
            style.plain(label, 44), color, start, np.where(unseen, start, end), nbytes, not unseen.any()
        )

    def caused(frame: pd.DataFrame) -> pd.DataFrame:
        return frame[frame["op_id"].isin([op["op_id"]])]

    carrier = colors.color(op["transport"])
    transfers = caused(trace.transfers)
    # A copy to or from a GPU goes by its direction, which says more than its kind.
    role = (
        labels(transfers["kind"]).astype(object).mask(transfers["direction"].notna(), transfers["direction"])
    )
    keys = [role, *(labels(transfers[name]) for name in ("transport", "op", "method"))]
    found = []
    for (kind, transport, *call), rows in transfers.groupby(keys, observed=True):
        name = str(kind).upper() if kind in ("rts", "rtr", "ats", "atp") else kind
        found.append(step(f"{name}: {transport} {' '.join(map(str, call))}", colors.color(transport), rows))
    if len(rows := caused(trace.segments)):
        found.append(step("rkey_ptr copy", carrier, rows))
    if len(rows := caused(trace.registrations)):
        found.append(step("registration", colors.MUTED, rows))
    status = "" if pd.isna(op["status"]) or op["status"] in ("ok", "pending") else f" ({op['status']})"
    whole = step(f"process {op['process']} {op['op']}{status}", carrier, caused(trace.ops))
    return [whole._replace(is_op=True), *_in_order(found)]


def _in_order(steps: list[_Step]) -> list[_Step]:
    """As the data goes: a packet is filled from the GPU inside the call that sends it."""
    steps = sorted(steps, key=lambda each: each.start[0])
    for place in range(1, len(steps)):
        call, copy = steps[place - 1 : place + 1]
        if (
            copy.label.startswith("device to host")
            and call.label.endswith("bcopy")
            and copy.end[0] <= call.end[0]
        ):
            steps[place - 1 : place + 1] = copy, call
    return steps


def _draw(ax: Axes, step: _Step, top: float, last: float) -> None:
    """Calls of one kind go down their row as a staircase, so that overlaps and gaps both show."""
    start, end = step.start, np.where(np.isnan(step.end), last, step.end)
    if len(start) > _MOST_BARS:
        firsts = np.linspace(0, len(start), _MOST_BARS, endpoint=False).astype(int)
        start, end = start[firsts], np.maximum.reduceat(end, firsts)
    room = step.height - 0.4
    height = max(room / len(start), 0.12)
    tops = top + 0.2 + np.linspace(0, room - height, len(start))
    look: dict[str, Any] = {"fc": colors.tint(step.color, 0.55) if step.is_op else step.color}
    if np.isnan(step.end).all():
        look = {"fc": "white", "hatch": "/////"}
    width = 1.2 if len(start) == 1 and not step.is_op else 0.6
    bars.draw(ax, start, end, tops, height, ec=step.color, zorder=3, linewidths=width, **look)


def _note(step: _Step, first: float) -> str:
    took = "unfinished" if np.isnan(step.end).any() else format_time(step.end.max() - step.start[0])
    took = took if step.timed else "end not observed"
    if step.is_op:
        return f"{took}, begun\n{format_time(-step.start[0])} earlier" if step.start[0] < first else took
    size = "" if np.isnan(step.nbytes) else f", {format_size(step.nbytes)}"
    return f"{took}{size}" + (f"\nin {len(step.start):,} pieces" if len(step.start) > 1 else "")


def _phases(ax: Axes, message: pd.Series) -> list[Patch]:
    keys, left = [], 0.0
    for column, (name, fill) in PHASES.items():
        if pd.isna(message[column]):
            break
        if length := float(message[column]):
            ax.axvspan(left, left + length, color=fill, alpha=0.55, lw=0)
            keys.append(Patch(color=fill, alpha=0.55, lw=0, label=f"{name}\n{format_time(length)}"))
            left += length
    return keys


def _heading(row: pd.Series) -> str:
    size = "" if pd.isna(row["nbytes"]) else f"{format_size(row['nbytes'])} "
    words = size + ("" if pd.isna(row["op"]) else row["op"]) + (" message" if "send_op" in row else "")
    words += "" if pd.isna(row["protocol"]) else f" by {row['protocol']}"
    words += "" if pd.isna(row["transport"]) else f" on {row['transport']}"
    words += "" if pd.isna(row["end_ns"]) else f" in {format_time(row['end_ns'] - row['start_ns'])}"
    return style.plain(words, 80)
