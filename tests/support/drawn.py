"""Traces written out by hand, whose plots have known geometry, and a check on any drawn figure."""

import itertools

import numpy as np
import pandas as pd
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.text import Text

from ucxlab.api.trace import Trace
from ucxlab.plot.style import SMALL
from ucxlab.trace.schema import FRAMES


def frame(name, rows=()):
    """Rows as dicts or columns as arrays; a column that is left out is null, or 0 where it cannot be."""
    given = pd.DataFrame(rows)
    columns = {}
    for column, (dtype, _) in FRAMES[name].columns.items():
        filler = 0 if dtype in ("int32", "int64", "bool") else None
        values = given.get(column, pd.Series([filler] * len(given), dtype=object))
        columns[column] = values.astype(dtype)
    return pd.DataFrame(columns)


def trace_of(processes=2, **frames):
    if isinstance(processes, int):
        processes = [{"process": n, "level": "events", "ended": "clean"} for n in range(processes)]
    frames["processes"] = processes
    return Trace({name: frame(name, frames.get(name, ())) for name in FRAMES})


def _rows(names, *rows):
    return [dict(zip(names.split(), row, strict=True)) for row in rows]


def exchange():
    """A late-received 1 MiB rendezvous from process 0 to 1, an 8-byte answer, and a receive left open."""
    return trace_of(
        ops=_rows(
            "op_id process peer op nbytes protocol transport start_ns end_ns status",
            (0, 0, 1, "tag_send", 1 << 20, "rndv/get/zcopy", "cma", 1000, 10_000, "ok"),
            (1, 1, 0, "tag_recv", 1 << 20, "rndv/get/zcopy", "cma", 4000, 9000, "ok"),
            (2, 1, 0, "tag_send", 8, "egr/short", "posix", 11_000, 11_200, "ok"),
            (3, 0, 1, "tag_recv", 8, "egr/short", "posix", 10_500, 11_600, "ok"),
            (4, 0, None, "tag_recv", None, None, None, 12_000, None, "pending"),
        ),
        transfers=_rows(
            "op_id process transport device op method kind nbytes start_ns end_ns status",
            (0, 0, "posix", "memory", "am", "short", "rts", 50, 1200, 1300, "ok"),
            (1, 1, "cma", "memory", "get", "zcopy", "data", 1 << 20, 4200, 8700, "ok"),
            (1, 1, "posix", "memory", "am", "short", "ats", 17, 8800, 8900, "ok"),
            (2, 1, "posix", "memory", "am", "short", "eager", 16, 11_050, 11_150, "ok"),
        ),
        counts=_rows(
            "process transport device op method count nbytes",
            (0, "posix", "memory", "am", "short", 1, 50),
            (1, "posix", "memory", "am", "short", 2, 33),
            (1, "cma", "memory", "get", "zcopy", 1, 1 << 20),
        ),
        messages=_rows(
            "send_op recv_op sender receiver op nbytes protocol transport start_ns end_ns total_ns "
            "setup_ns queued_ns receiver_wait_ns transfer_ns ack_ns",
            (
                0,
                1,
                0,
                1,
                "tag",
                1 << 20,
                "rndv/get/zcopy",
                "cma",
                1000,
                10_000,
                9000,
                0,
                200,
                2800,
                5000,
                1000,
            ),
            (2, 3, 1, 0, "tag", 8, "egr/short", "posix", 11_000, 11_600, 600, 0, 50, 0, 550, 0),
        ),
        unexpected=_rows("process worker time_ns depth nbytes", (1, 1, 1500, 1, 1 << 20), (1, 1, 4000, 0, 0)),
    )


def flood(messages, processes=4):
    """Each process sends to the next, one message every microsecond."""
    n = np.arange(messages)
    sender, start = n % processes, n * 1000
    receiver = (sender + 1) % processes
    took = np.random.default_rng(0).lognormal(7, 1, messages).astype(int) + 10
    both = {
        "nbytes": 8 << n % 16,
        "transport": np.array(["posix", "cma", "tcp"])[n % 3],
        "protocol": "egr/short",
    }
    both |= {"start_ns": start, "end_ns": start + took, "status": "ok"}
    sends = pd.DataFrame({"op_id": 2 * n, "process": sender, "peer": receiver, "op": "tag_send", **both})
    receives = sends.assign(op_id=2 * n + 1, process=receiver, peer=sender, op="tag_recv")
    phases = dict.fromkeys(("setup_ns", "queued_ns", "receiver_wait_ns", "ack_ns"), 0)
    joined = {"send_op": 2 * n, "recv_op": 2 * n + 1, "sender": sender, "receiver": receiver, "op": "tag"}
    return trace_of(
        processes,
        ops=pd.concat([sends, receives], ignore_index=True),
        messages={**joined, **both, **phases, "total_ns": took, "transfer_ns": took},
        segments={"op_id": 1, "process": 1, **both},
        unexpected={
            "process": receiver,
            "worker": receiver,
            "time_ns": start,
            "depth": n % 1001,
            "nbytes": n,
        },
    )


def drawn_texts(figure):
    """Each text that drawing the figure really puts on it, with its box."""
    found, draw = {}, Text.draw

    def spy(text, renderer):
        draw(text, renderer)
        if text.get_visible() and text.get_text().strip():
            assert text.get_fontsize() >= SMALL, f"{text.get_text()!r} is too small"
            found[text] = (text.get_text(), text.get_window_extent(renderer))

    canvas = FigureCanvasAgg(figure)
    Text.draw = spy
    try:
        canvas.draw()
    finally:
        Text.draw = draw
    return list(found.values())


def legible(figure):
    """Asserts that no text overlaps another or leaves the figure, and gives the texts."""
    texts = drawn_texts(figure)
    for words, box in texts:
        assert (box.min >= -1).all() and (box.max <= figure.bbox.max + 1).all(), f"{words!r} is cut off"
    for (one, box), (other, other_box) in itertools.combinations(texts, 2):
        assert not box.padded(-1).overlaps(other_box.padded(-1)), f"{one!r} overlaps {other!r}"
    return [words for words, _ in texts]
