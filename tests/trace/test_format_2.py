"""The stored sample of format 2, and what damage does to such a file."""

import os
import shutil
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import flight
from support.programs import rows, tally

import ucxlab
from ucxlab.trace.format.v2 import chunks, layout
from ucxlab.trace.format.v2.file import File
from ucxlab.trace.format.v2.span import Span

STORED = Path(__file__).with_name("stored-v2")
CASES = int(os.environ.get("UCXLAB_TEST_FUZZ", 30))
FRAMES = ("processes", "settings", "counts", "ops", "transfers", "messages")
pytestmark = pytest.mark.filterwarnings("ignore:Process . dropped")


def test_format_2_opens_whole():
    """Recorded from `flight 1 4000 8 4 late` on self."""
    trace = ucxlab.load(STORED)
    assert trace.losses.empty and len(File(*STORED.glob("*.ucxtrace")).blocks) > 1
    assert tally(trace.ops, "op", "status") == {
        ("tag_send", "ok"): 4000,
        ("tag_recv", "ok"): 4000,
        ("tag_recv", "pending"): 1,
    }
    assert tally(trace.messages, "nbytes", "protocol", "transport") == {(8, "egr/short", "self"): 4000}
    assert trace.messages.total_ns.sum() == 3712298
    flight.assert_true_pairs(trace)


@pytest.fixture(scope="module", params=["first", "last"])
def whole(request, tmp_path_factory):
    if request.param == "first":
        return ucxlab.load(STORED)
    return flight.fly(
        tmp_path_factory.mktemp("last"), 1, 16_000, 8, 4, "late", max_bytes=192 << 10, keep="last"
    )


def spoil(content, random):
    at, length = random.integers(len(content)), random.choice([1, 8, 512, 4096, 20_000])
    span = content[at : at + length]
    match random.integers(6):
        case 0:
            return content[:at]
        case 1:
            span[:] = 0
        case 2:
            span[:] = random.integers(0, 256, len(span))
        case 3:
            span[:] = np.roll(content, layout.BLOCK_BYTES)[at : at + length]
        case 4:
            content[random.choice(np.flatnonzero(content))] ^= 1 << random.integers(8)
        case 5:
            content[at - at % layout.PAGE_BYTES + random.integers(layout.CHUNK_HEADER.itemsize)] ^= 0xFF
    return content


def forge(content, random):
    """Changes a block, and gives it the checksums that it then needs."""
    header = layout.CHUNK_HEADER
    offset = int(random.choice(File(*STORED.glob("*.ucxtrace")).blocks["offset"]))
    block = content[offset : offset + header.itemsize].view(header)
    packed = content[offset + header.itemsize :][: block["used"][0]]
    count = random.choice([1, 5, 200])
    packed[random.integers(random.choice([32, len(packed)]), size=count)] = random.integers(0, 256, count)
    block["sum"], block["check"] = chunks.sum_of(int(block["number"][0]), packed.tobytes()), 0
    block["check"] = chunks.sum_of(offset, block.tobytes())
    return content


def read_changed(source, folder, change, seed):
    """Its frames, or None if it is refused; and whether it was said to be damaged."""
    (path,) = shutil.copytree(source, folder, dirs_exist_ok=True).glob("*.ucxtrace")
    change(np.fromfile(path, "u1"), np.random.default_rng(seed)).tofile(path)
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        try:
            trace = ucxlab.load(folder)
            frames = {name: trace.frame(name) for name in FRAMES}
        except ucxlab.Error:
            return None, True
    assert {each.category for each in warned} <= {ucxlab.TraceWarning}
    return frames, any(path.name in str(each.message) for each in warned)


def test_damage_is_told_or_changes_nothing_and_makes_no_false_row(whole, tmp_path):
    pairs, ops = set(rows(whole.messages, "send_op", "recv_op")), whole.ops.set_index("op_id")
    for seed in range(CASES):
        frames, told = read_changed(whole.path, tmp_path, spoil, seed)
        if not told:
            for name in FRAMES:
                pd.testing.assert_frame_equal(frames[name], whole.frame(name), obj=f"{name}, seed {seed}")
        elif frames:
            assert set(rows(frames["messages"], "send_op", "recv_op")) <= pairs, seed
            columns = "op", "tag", "status"
            assert rows(frames["ops"], *columns) == rows(ops.loc[frames["ops"].op_id], *columns), seed


def test_malformed_blocks_with_good_checksums_are_read_within_bounds(tmp_path):
    results = [read_changed(STORED, tmp_path, forge, seed) for seed in range(CASES)]
    assert all(len(frames["ops"]) < 20_000 for frames, _ in results)
    assert any(told for _, told in results)


def test_a_cut_file_keeps_the_messages_before_the_cut(tmp_path):
    frames, told = read_changed(STORED, tmp_path, lambda content, _: content[: -layout.BLOCK_BYTES], 0)
    assert told and 1000 < len(frames["messages"]) < 4000


def test_a_stream_of_a_later_release_is_passed_over(monkeypatch):
    monkeypatch.delitem(layout.RECORDS, layout.STREAM_ARRIVAL)
    file = File(*STORED.glob("*.ucxtrace"))
    assert (len(Span(file).read(layout.STREAM_OP)), file.damage) == (8001, None)
