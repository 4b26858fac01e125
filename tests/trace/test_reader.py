"""Stored traces open whole, and damaged ones give an error or a warning."""

import functools
import itertools
import json
import re
import shutil
import tempfile
import warnings
from pathlib import Path

import cffi
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import ROOT, run_cli
from support.programs import rows, tally, totals
from support.ucx_pair import connected

import ucxlab
from ucxlab.trace.format import vocabulary
from ucxlab.trace.format.v1 import layout
from ucxlab.trace.format.v1.file import File
from ucxlab.trace.format.v2 import layout as v2_layout
from ucxlab.trace.schema import FRAMES

STORED = Path(__file__).with_name("stored-v1")


@pytest.fixture
def copy(tmp_path):
    folder = shutil.copytree(STORED, tmp_path / "copy")
    return folder, sorted(folder.glob("*.ucxtrace"))


def patch(file, field, value):
    content = np.fromfile(file, "u1")
    content[: layout.FILE_HEADER.itemsize].view(layout.FILE_HEADER)[field] = value
    content.tofile(file)


def test_format_1_opens_whole():
    """Recorded from `traffic 2 tag 3 8 20000 1048576` on posix,cma, and `traffic 1 tag 1 1048576` on self."""
    trace = ucxlab.load(STORED)
    assert tally(trace.processes, "ucx_version", "ended", "dropped") == {("1.22.0", "clean", 0): 3}
    assert totals(trace.counts, "transport", "op", "method")["cma", "get", "zcopy"] == (
        6,
        3 * (20000 + 2**20),
    )
    assert tally(trace.messages, "sender", "receiver", "nbytes", "protocol", "transport") == {
        (1, 0, 8, "egr/short", "posix"): 3,
        (1, 0, 20000, "rndv/get/zcopy", "cma"): 3,
        (1, 0, 2**20, "rndv/get/zcopy", "cma"): 3,
        (2, 2, 2**20, "rndv/rkey_ptr", "self"): 1,
    }
    assert rows(trace.segments, "offset", "nbytes") == [(0, 2**19), (2**19, 2**19)]
    assert trace.messages.total_ns.sum() == 12372591


@pytest.mark.parametrize(("name", "dtypes"), json.loads((STORED / "frames/dtypes.json").read_text()).items())
def test_format_1_gives_the_frames_that_the_first_release_gave(name, dtypes):
    frame = ucxlab.load(STORED).frame(name)[list(dtypes)]
    assert frame.dtypes.astype(str).to_dict() == dtypes
    assert frame.to_csv(index=False) == (STORED / f"frames/{name}.csv").read_text()


def as_dtype(ffi, ctype):
    if ctype.kind == "struct":
        names, fields = zip(*ctype.fields, strict=True)
        formats, offsets = [as_dtype(ffi, each.type) for each in fields], [each.offset for each in fields]
        return np.dtype(
            {"names": names, "formats": formats, "offsets": offsets, "itemsize": ffi.sizeof(ctype)}
        )
    if ctype.kind != "array":
        return np.dtype(f"<{'u' if ctype.cname.startswith('u') else 'i'}{ffi.sizeof(ctype)}")
    if ctype.item.cname == "char":
        return np.dtype(f"S{ctype.length}")
    item = as_dtype(ffi, ctype.item)
    return np.dtype((item.base, (ctype.length, *item.shape)))


def test_the_probe_writes_the_structs_and_codes_of_format_2():
    ffi = cffi.FFI()
    ffi.cdef(re.sub(r"(?m)^#.*", "", (ROOT / "ucxlab/trace/probe/core/records.h").read_text()))
    structs = {name.upper(): as_dtype(ffi, ffi.typeof(f"struct {name}")) for name in ffi.list_types()[1]}
    assert structs == {name: value for name, value in vars(v2_layout).items() if isinstance(value, np.dtype)}

    known = {name: value for name, value in vars(v2_layout).items() if isinstance(value, int)}
    prefixes = {"OpFlag": "OP", "UctOp": "UOP", "ObjectFlag": "OBJECT", "CallFlag": "CALL"}
    for group, codes in vars(vocabulary).items():
        if isinstance(codes, type):
            prefix = prefixes.get(group, group.upper())
            known |= {f"{prefix}_{name}": code for name, code in vars(codes).items() if name.isupper()}
    header = ffi.dlopen(None)
    assert {name: getattr(header, name) for name in dir(header) if not name.endswith("_COUNT")} == known


def test_a_newer_folder_is_refused(copy):
    folder, _ = copy
    manifest = json.loads((folder / "trace.json").read_text())
    (folder / "trace.json").write_text(json.dumps(manifest | {"version": 2}))
    with pytest.raises(ucxlab.Error, match=r"format 2.*Upgrade ucxlab"):
        ucxlab.load(folder)


@pytest.mark.parametrize(
    "text", ["", "[]", "{", '{"format": "other"}', '{"format": "ucxlab-trace", "version": 1}']
)
def test_a_damaged_manifest(copy, text):
    (copy[0] / "trace.json").write_text(text)
    done = run_cli("show", copy[0], check=False)
    assert done.returncode == 1
    assert done.stderr.startswith("Error: ")
    assert "trace.json" in done.stderr


@pytest.mark.parametrize(
    ("spoil", "complaint"),
    [
        (lambda file: file.write_text("hello"), "not a ucxlab trace file"),
        (lambda file: file.write_bytes(b""), "is empty"),
        (lambda file: file.write_bytes(file.read_bytes()[:100]), "cut off inside its header"),
        (lambda file: patch(file, "version", 3), "Upgrade ucxlab"),
    ],
)
def test_an_unreadable_file_is_left_out_and_named(copy, spoil, complaint):
    folder, files = copy
    spoil(files[0])
    with pytest.warns(ucxlab.TraceWarning, match=complaint):
        assert len(ucxlab.load(folder).processes) == 2
    for file in files[1:]:
        spoil(file)
    with pytest.raises(ucxlab.Error, match=complaint):
        ucxlab.load(folder)


def read_all(change):
    """Every frame of the stored trace with one file changed, and the warnings; None if it is refused."""
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always", ucxlab.TraceWarning)
        shutil.copytree(STORED, folder, dirs_exist_ok=True)
        change(sorted(Path(folder).glob("*.ucxtrace")))
        trace = ucxlab.load(folder)
        return {name: trace.frame(name) for name in FRAMES} | {"findings": trace.findings()}, warned


@functools.cache
def whole_frames():
    return read_all(lambda files: None)[0]


def pairs_of(frames):
    """Messages, with each end named by its pid and its turn, which outlast the loss of other rows."""
    ops = frames["ops"].merge(frames["processes"][["process", "pid"]])
    name = dict(zip(ops.op_id, zip(ops.pid, ops.groupby("pid").cumcount(), strict=True), strict=True))
    return {(name[send], name[recv]) for send, recv in rows(frames["messages"], "send_op", "recv_op")}


@settings(max_examples=25)
@given(st.integers(0, 2), st.floats(0, 1, exclude_max=True))
def test_a_truncated_file_loads_in_part_with_a_warning(which, share):
    def cut(files):
        content = files[which].read_bytes()
        files[which].write_bytes(content[: int(len(content) * share)])

    frames, warned = read_all(cut)
    assert any(issubclass(each.category, ucxlab.TraceWarning) for each in warned)
    assert pairs_of(frames) <= pairs_of(whole_frames())
    assert "damaged" in set(frames["losses"].kind) or len(frames["processes"]) == 2


@settings(max_examples=60)
@given(
    st.integers(0, 2),
    st.integers(0, 2**32),
    st.sampled_from([1, 3, 30, 300]),
    st.sampled_from([0, 255, None]),
)
def test_corrupt_bytes_change_nothing_of_the_other_processes(which, seed, count, value):
    def corrupt(files):
        random = np.random.default_rng(seed)
        content = np.fromfile(files[which], "u1")
        # Most of the file is unused room, and text: aim at and beside the bytes that are neither.
        used = np.flatnonzero((content > 0) & ((content < 32) | (content > 126)))
        places = np.minimum(random.choice(used, count) + random.integers(0, 8, count), len(content) - 1)
        content[places] = random.integers(0, 256, count) if value is None else value
        content.tofile(files[which])

    frames, _ = read_all(corrupt)
    whole = whole_frames()
    spared = [int(file.name.split("-")[2]) for file in sorted(STORED.glob("*.ucxtrace"))]
    del spared[which]
    own_facts = {
        "processes": ["command", "ended", "dropped"],
        "counts": ["transport", "op", "method", "count", "nbytes"],
        "ops": ["thread", "op", "tag", "status"],
        "transfers": ["transport", "op", "method", "nbytes"],
    }
    for pid, (name, columns) in itertools.product(spared, own_facts.items()):
        got, expected = (
            each[name][each[name].process.isin(each["processes"].process[each["processes"].pid == pid])]
            for each in (frames, whole)
        )
        assert rows(got, *columns) == rows(expected, *columns) != []


def test_zeros_among_the_records_of_format_1_are_damage(copy):
    folder, files = copy
    first = File(files[0]).chunks[layout.STREAM_TEXT][0].offset
    content = np.fromfile(files[0], "u1")
    content[first + 1024 : first + 1536] = 0
    content.tofile(files[0])
    with pytest.warns(ucxlab.TraceWarning, match="zeros"):
        assert ucxlab.load(folder).losses.kind.tolist() == ["damaged"]


def test_a_selection_of_processes_keeps_their_numbers():
    whole, part = ucxlab.load(STORED), ucxlab.load(STORED, processes=[1, 2])
    columns = ["op_id", "process", "op", "nbytes", "start_ns", "end_ns"]
    assert rows(part.ops, *columns) == rows(whole.ops[whole.ops.process > 0], *columns)
    assert part.processes.process.tolist() == [1, 2]
    assert rows(part.messages, "sender", "receiver") == [(2, 2)]
    assert set(part.transfers.peer[part.transfers.process == 1]) == {0}
    with pytest.raises(ucxlab.Error, match="no process 7"):
        ucxlab.load(STORED, processes=[7])


def test_spans_of_time_divide_a_trace_of_many_chunks(tmp_path):
    with connected("self") as pair, ucxlab.record(tmp_path) as whole:
        for turn in range(20_000):
            received = pair.receiver.tag_recv(bytearray(8), tag=turn % 3)
            pair.ep.tag_send(bytes(8), tag=turn % 3).wait()
            received.wait()
    cuts = [None, *whole.ops.start_ns[[9_000, 31_001]], None]
    parts = [ucxlab.load(tmp_path, start_ns=start, end_ns=end) for start, end in itertools.pairwise(cuts)]
    columns = ["op_id", "op", "nbytes", "tag", "start_ns", "end_ns", "status"]
    assert rows(pd.concat(part.ops for part in parts), *columns) == rows(whole.ops, *columns)
    pairs = rows(pd.concat(part.messages for part in parts), "send_op", "recv_op")
    # The second cut falls between a receive and its send.
    assert len(set(rows(whole.messages, "send_op", "recv_op")) ^ set(pairs)) == 1
    with pytest.raises(ucxlab.Error, match="in order"):
        ucxlab.load(tmp_path, start_ns=5, end_ns=1)
