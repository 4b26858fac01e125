"""OTF2 exports, read back by OTF2's own reader and by Debian's `otf2-print`."""

import shutil
from collections import Counter

import otf2
import pytest
from support import need, run, run_cli
from support.datasets import made_up_trace
from support.mpi import compile_mpi, open_mpi_4
from support.programs import traced

import ucxlab


def read(folder):
    """Each event with its location. Checks that enters and leaves nest."""
    with otf2.reader.open(str(folder / "traces.otf2")) as archive:
        events = list(archive.events)
    stacks = {}
    for location, event in events:
        if isinstance(event, otf2.events.Enter):
            stacks.setdefault(location, []).append(event.region)
        elif isinstance(event, otf2.events.Leave):
            assert stacks[location].pop() == event.region
    assert not any(stacks.values())
    return events


def of(events, *kinds):
    return [(location, event) for location, event in events if type(event).__name__ in kinds]


def attributes(event):
    return {key.name: value for key, value in (event.attributes or {}).items()}


def envelopes(events):
    """Sends and receives, each as (sender, receiver, communicator, tag, length)."""
    sent, received = Counter(), Counter()
    for location, event in of(events, "MpiSend", "MpiIsend", "MpiRecv", "MpiIrecv"):
        rest = event.communicator.name, event.msg_tag, event.msg_length
        if hasattr(event, "receiver"):
            sent[location.group.name, peer(event, event.receiver), *rest] += 1
        else:
            received[peer(event, event.sender), location.group.name, *rest] += 1
    return sent, received


def peer(event, rank):
    return event.communicator.group.members[rank].group.name


def test_every_message_of_a_ring_is_sent_and_received(ring, tmp_path):
    events = read(ring.export(tmp_path / "out", "otf2"))
    sent, received = envelopes(events)
    assert sent == received
    assert sent.total() == len(ring.messages)
    own = Counter(key[:2] for key in sent.elements() if key[2] == "MPI_COMM_WORLD")
    assert own == {
        (f"process {n}, rank {n}", f"process {(n + 1) % 3}, rank {(n + 1) % 3}"): 10 for n in range(3)
    }
    protocols = Counter(attributes(event)["protocol"] for _, event in of(events, "MpiRecv", "MpiIrecv"))
    assert protocols == Counter(ring.messages["protocol"])
    assert Counter(event.region.name for _, event in of(events, "Enter")) >= Counter(ring.calls["name"])


def test_otf2_print_has_no_complaint_about_any_kind_of_call(tmp_path):
    need(shutil.which("otf2-print"), "Debian's otf2-tools")
    mpi = open_mpi_4()
    trace = traced(tmp_path, *mpi.mpirun(2), compile_mpi("mpi_calls.c"), env=mpi.env).trace
    run_cli("export", trace.path, "--to", "otf2", "-o", tmp_path / "out")
    assert run("otf2-print", "-Werror", "-A", tmp_path / "out" / "traces.otf2").stderr == ""
    events = read(tmp_path / "out")
    sent, received = envelopes(events)
    assert sent == received
    assert sent.total() == len(trace.messages)
    ended = Counter(str(event.collective_op) for _, event in of(events, "MpiCollectiveEnd"))
    for name in ("Barrier", "Bcast", "Allreduce"):
        assert ended[f"CollectiveOp.{name.upper()}"] == (trace.calls["name"] == f"MPI_{name}").sum() > 0


def test_a_part_keeps_its_peers_ranks(ring, tmp_path):
    sent, _ = envelopes(read(ucxlab.load(ring.path, processes=1).export(tmp_path / "out", "otf2")))
    assert {key[:2] for key in sent if key[2] == "MPI_COMM_WORLD"} == {("process 1, rank 1", "not recorded")}


def test_spans_nest_even_if_they_overlap_or_never_end(tmp_path):
    trace = made_up_trace(
        processes={"process": [0], "host": ["a"], "level": ["events"], "ended": ["unclean"], "end_ns": [90]},
        regions={"name": ["outer", "inner"], "start_ns": [10, 10], "end_ns": [None, 30]},
        calls={
            "call_id": [0, 1],
            "name": ["MPI_Test", "MPI_Recv"],
            "start_ns": [20, 40],
            "end_ns": [40, None],
        },
    )
    events = [event for _, event in read(trace.export(tmp_path / "out", "otf2"))]
    assert [(event.time, event.region.name) for event in events] == [
        *[(10, "outer"), (10, "inner"), (20, "MPI_Test"), (30, "MPI_Test"), (30, "inner")],
        *[(40, "MPI_Recv"), (90, "MPI_Recv"), (90, "outer")],
    ]
    assert attributes(events[5]) == {"unfinished": "yes"}


def test_a_trace_without_calls_has_its_messages(tmp_path):
    trace = ucxlab.datasets.load("rkey_ptr")
    sent, received = envelopes(read(ucxlab.export(trace, tmp_path / "out", "otf2")))
    assert sent == received
    assert (len(sent), sum(key[-1] for key in sent)) == (len(trace.messages), trace.messages["nbytes"].sum())


def test_only_an_earlier_export_is_replaced(ring, results, tmp_path):
    out = ring.export(tmp_path / "out", "otf2")
    ring.export(out, "otf2", overwrite=True, anonymize=True)
    assert ring.processes["host"][0].encode() + b"\0" not in (out / "traces.def").read_bytes()
    (out / "notes.txt").touch()
    with pytest.raises(ucxlab.Error, match=r"holds notes\.txt"):
        ring.export(out, "otf2", overwrite=True)
    with pytest.raises(ucxlab.Error, match="no timeline"):
        ucxlab.export(results, tmp_path / "sweep", "otf2")
