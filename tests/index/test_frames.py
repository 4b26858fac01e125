"""A trace's frames are the same in memory and from its index, wherever it is cut."""

import functools
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.indexes import assert_same_frames, too_little_for
from support.ucx_pair import connected

import ucxlab
from ucxlab.analysis.selection import select
from ucxlab.trace.format.run import Run
from ucxlab.trace.index import memory, plan, span, store
from ucxlab.trace.index.frames import IndexedFrames

STORED = Path(__file__).parents[1] / "trace" / "stored-v1"
in_memory = functools.cache(ucxlab.load)


def cut_at(folder, shares):
    """Cuts fall on the very times of events, which is where a mistake would show."""
    whole = in_memory(folder)
    times = np.sort(np.concatenate([whole.frame(name).start_ns for name in ("ops", "transfers", "calls")]))
    shutil.rmtree(folder / store.FOLDER, ignore_errors=True)
    frames = IndexedFrames(Run(folder))
    frames.build(cuts=sorted({0, *(int(times[len(times) * share // 1000]) for share in shares), plan.END_NS}))
    return ucxlab.Trace(frames)


@pytest.mark.parametrize("program", ["shared memory", "tcp", "every call", "straggler"])
def test_any_partition(copy_of, program):
    folder = copy_of(program)

    @settings(max_examples=2)
    @given(st.randoms(use_true_random=True))
    def check(random):
        shares = random.sample(range(1000), 6)
        assert_same_frames(cut_at(folder, shares), in_memory(folder))

    check()
    assert len(in_memory(folder).messages) > 50


def test_format_1(tmp_path):
    folder = shutil.copytree(STORED, tmp_path / "trace")
    assert_same_frames(cut_at(folder, range(100, 1000, 150)), in_memory(folder))


def test_a_recording_that_began_after_its_workers(tmp_path):
    with connected("self") as pair, ucxlab.record(tmp_path / "trace") as trace:
        never = pair.receiver.tag_recv(bytearray(8), tag=99)
        with ucxlab.region("all"):
            for number in range(200):
                pair.ep.tag_send(bytes(8), tag=number % 3).wait()
                pair.receiver.tag_recv(bytearray(8), tag=number % 3).wait()
        never.cancel()
    assert len(trace.messages) == 200
    assert_same_frames(cut_at(trace.path, range(100, 1000, 200)), trace)


def test_a_large_part_is_a_selection_of_the_whole(copy_of, monkeypatch):
    folder = copy_of("straggler")
    whole = ucxlab.load(folder)
    part = {"processes": [0, 1], "start_ns": int(whole.messages.start_ns.quantile(0.1))}
    monkeypatch.setenv(memory.VARIABLE, too_little_for(folder)[memory.VARIABLE])
    monkeypatch.setattr(memory, "is_small", lambda _: False)
    large, expected = ucxlab.load(folder, **part), select(whole, **part)
    assert large.large
    assert large.messages.send_op.tolist() == expected.messages.send_op.tolist()
    assert large.sql("select count(*) as n from ops").n[0] == large.count("ops") == len(expected.ops)


def test_small_traces_and_small_parts_get_no_index(copy_of, monkeypatch):
    folder = copy_of("straggler")
    assert len(ucxlab.load(folder).messages)
    monkeypatch.setenv(memory.VARIABLE, too_little_for(folder)[memory.VARIABLE])
    assert len(ucxlab.load(folder, processes=[2]).ops)
    assert not (folder / store.FOLDER).exists()


def test_a_trace_that_cannot_be_divided_is_joined_in_memory_or_refused(copy_of, monkeypatch):
    folder = copy_of("straggler")
    whole = ucxlab.load(folder)
    monkeypatch.setenv(memory.VARIABLE, too_little_for(folder)[memory.VARIABLE])
    monkeypatch.setattr(span, "_MOST_CARRIED", 0)
    monkeypatch.setattr(memory, "budget", lambda: 1000)
    trace = ucxlab.load(folder)
    assert_same_frames(trace, whole)
    assert not trace.large

    monkeypatch.setattr(memory, "_TRIFLE", 0)
    monkeypatch.setattr(memory, "available", lambda: (1000, "of this cgroup"))
    with pytest.raises(ucxlab.Error, match=r"events are open at .* of this cgroup is free.* start_ns="):
        ucxlab.load(folder).summary()
