import shutil

import numpy as np
import pytest
from support import need, run_cli
from support.mpi import open_mpi_4
from support.programs import QUICK_START, rows, traced
from support.ucx_builds import build

import ucxlab
from ucxlab.analysis.selection import select
from ucxlab.trace.format.v2 import layout

PHASES = ["setup_ns", "queued_ns", "receiver_wait_ns", "transfer_ns", "ack_ns"]


def record(folder, *arguments, version="1.22", **settings):
    ucx = build(version)
    env = ucx.env | (QUICK_START if version == "1.22" else {}) | {"UCX_TLS": "posix,cma"} | settings
    return traced(folder, ucx.compile("traffic.c"), 2, *arguments, env=env).trace


@pytest.fixture(scope="module")
def trace(tmp_path_factory):
    return record(tmp_path_factory.mktemp("base"), "tag", 20, 8, 100_000)


def test_phases_add_up(trace):
    messages = trace.messages
    assert (messages[PHASES] >= 0).all().all()
    assert (messages[PHASES].sum(axis=1) == messages.total_ns).all()
    ends = trace.ops.set_index("op_id").end_ns
    assert (
        messages.end_ns == np.maximum(ends[messages.send_op].to_numpy(), ends[messages.recv_op].to_numpy())
    ).all()


def test_summary(trace):
    summary = trace.summary(by=["op", "size"])
    assert rows(summary[summary.op == "tag_send"], "size", "count", "nbytes") == [
        ("≤ 8 B", 20, 160),
        ("≤ 128 KiB", 20, 2_000_000),
    ]
    sends = trace.ops[trace.ops.op == "tag_send"]
    assert trace.summary("op").set_index("op").max_ns["tag_send"] == (sends.end_ns - sends.start_ns).max()
    with pytest.raises(ucxlab.Error, match="Did you mean 'protocol'"):
        trace.summary("protocl")


def test_a_get_moves_bytes_towards_its_caller(trace, tmp_path):
    (sender,) = set(trace.messages.sender)
    assert trace.traffic_matrix("count").loc[sender, 1 - sender] == 40
    got = record(tmp_path, "get", 3, 100_000)
    (caller,) = set(got.ops.process[got.ops.op == "get"])
    assert got.traffic_matrix().loc[1 - caller, caller] == got.traffic_matrix().to_numpy().sum() == 300_000


def test_diff_of_a_setting(trace, tmp_path):
    changed = record(tmp_path, "tag", 20, 8, 100_000, UCX_RNDV_THRESH="inf")
    changes = rows(ucxlab.diff(trace, changed), "kind", "item", "a", "b")
    assert [change[1::2] for change in changes if change[0] == "setting"] == [
        ("UCX_RNDV_THRESH", "intra:inf,inter:inf")
    ]
    assert ("protocol", "tag_send ≤ 128 KiB", "rndv/get/zcopy", "egr/multi/bcopy") in changes
    assert ("transport", "tag_send ≤ 128 KiB", "cma", "posix") in changes
    assert ("traffic", "cma get zcopy", "20 calls, 1.91 MiB", "0 calls, 0 B") in changes
    assert not [change for change in changes if change[0] != "time" and change[1].endswith("8 B")]


def test_diff_of_counts_and_of_a_long_value(trace, tmp_path):
    priority = ",".join(["md:sysv", "md:posix", "huge", "thp", "md:*", "mmap"] * 2 + ["heap"])
    changed = record(tmp_path, "tag", 10, 8, 100_000, UCX_ALLOC_PRIO=priority)
    assert ("count", "tag_send ≤ 8 B", "20", "10") in rows(
        ucxlab.diff(trace, changed), "kind", "item", "a", "b"
    )
    assert priority in run_cli("diff", trace.path, changed.path).stdout


MELT = """
units lj
lattice fcc 0.8442
region box block 0 6 0 6 0 6
create_box 1 box
create_atoms 1 box
mass 1 1.0
velocity all create 3.0 1
pair_style lj/cut 2.5
pair_coeff 1 1 1.0 1.0
fix 1 all nve
run 60
"""


def test_diff_of_lammps_lists_only_what_changed(tmp_path):
    need(shutil.which("lmp"), "Debian's lammps")
    mpi = open_mpi_4()

    def melt(name, **settings):
        env = mpi.env | {"UCX_TLS": "sm,self", "UCX_LOG_FILE": str(tmp_path / f"{name}.log")} | settings
        command = [*mpi.mpirun(2), "lmp", "-in", tmp_path / "in.melt", "-log", "none"]
        return traced(tmp_path / name, *command, env=env).trace

    (tmp_path / "in.melt").write_text(MELT)
    first = melt("first")
    assert len(first.messages) > 500
    exchanges = first.profile().nlargest(4, "nbytes")
    assert exchanges.function.str.contains("CommBrick::").all()
    assert rows(ucxlab.diff(first, melt("second")), "kind", "item", "a", "b") == []

    changes = ucxlab.diff(first, melt("rendezvous", UCX_RNDV_THRESH="1024"))
    assert rows(changes[changes.kind == "setting"], "item", "a", "b") == [("UCX_RNDV_THRESH", "auto", "1K")]
    assert set(changes.b[changes.kind == "protocol"]) == {"rndv/get/zcopy"}

    changes = ucxlab.diff(first, melt("tcp", UCX_TLS="tcp,self"))
    slower = changes[changes.kind == "time"]
    assert len(slower) and (slower.ratio >= 4).all() and slower["item"].str.startswith("tag_send").all()


def test_diff_of_versions(trace, tmp_path):
    older = record(tmp_path, "tag", 20, 8, 100_000, version="1.13")
    assert ("version", build().version, "1.13.1") in rows(
        ucxlab.diff(trace.path, older.path), "kind", "a", "b"
    )
    assert ucxlab.diff(trace, trace).empty


def test_selections(trace):
    assert select(trace, processes=0).messages.empty
    assert len(select(trace, start_ns=trace.messages.start_ns[30]).messages) == 10


@pytest.mark.parametrize("skew_ns", [7 * 10**9, -(10**6)])
def test_another_hosts_clock_is_found_from_the_messages(trace, tmp_path, skew_ns):
    """One process is relabelled as another host's, whose wall clock is wrong. The true times are known."""
    folder = shutil.copytree(trace.path, tmp_path / "trace")
    (file,) = folder.glob(f"*-{trace.processes.pid[1]}-0.ucxtrace")
    content, kind = np.fromfile(file, "u1"), layout.FILE_HEADER
    header = content[: kind.itemsize].view(kind)
    header["boot"], header["host"], header["wall_ns"] = (
        b"another",
        b"far",
        int(header["wall_ns"][0]) + skew_ns,
    )
    header["sum"] = 0
    content.tofile(file)

    moved = ucxlab.load(folder)
    assert len(moved.messages) == 40
    error = moved.clocks.error_ns.max()
    assert moved.clocks.error_ns[0] == 0 < error

    def flights(each):
        ends = each.ops.set_index("op_id").end_ns
        return ends[each.messages.recv_op].to_numpy() - each.messages.start_ns.to_numpy()

    # Each host's counter is now calibrated alone, which is good to well within a microsecond.
    assert np.abs(flights(moved) - flights(trace)).max() <= error + 1000
