"""The stages of the joins, each on its own, on the stored trace: see test_reader.py for what it holds."""

import dataclasses
import shutil
from pathlib import Path

import numpy as np
import pytest
from support.programs import rows

import ucxlab
from ucxlab.trace.format.run import Run
from ucxlab.trace.format.table import NONE, pick
from ucxlab.trace.format.v1 import layout
from ucxlab.trace.format.vocabulary import Op, Packet
from ucxlab.trace.joins import clocks, packets
from ucxlab.trace.joins.causes import follow_requests
from ucxlab.trace.joins.join import join_process, join_receiver
from ucxlab.trace.joins.links import link_endpoints
from ucxlab.trace.joins.matching import match_receives
from ucxlab.trace.joins.routes import route_transfers
from ucxlab.trace.joins.wire import pair_packets

STORED = Path(__file__).with_name("stored-v1")
SIZES = [*[8] * 3, *[20000] * 3, *[2**20] * 4]


def frozen(value):
    """Makes any later write to one of its arrays an error."""
    if isinstance(value, np.ndarray):
        value.flags.writeable = False
    elif dataclasses.is_dataclass(value):
        for field in vars(value).values():
            frozen(field)
    return value


@pytest.fixture(scope="module")
def events():
    return frozen(Run(STORED).events())


@pytest.fixture(scope="module")
def links(events):
    return frozen(link_endpoints(events.ifaces, events.endpoints))


@pytest.fixture(scope="module")
def routes(events, links):
    return frozen(route_transfers(events, links))


def test_links_lead_to_the_peer_and_nowhere_without_its_address(events, links):
    assert {(1, 0), (0, 1), (2, 2)} <= set(
        zip(events.endpoints.process.tolist(), links.peer.tolist(), strict=True)
    )
    ifaces = dataclasses.replace(
        events.ifaces, address=np.where(events.ifaces.process == 0, 1, events.ifaces.address)
    )
    assert (
        link_endpoints(ifaces, events.endpoints).peer.tolist()
        == np.where(links.peer == 0, NONE, links.peer).tolist()
    )


def test_transfers_go_to_the_peer(events, routes):
    assert routes.peer.tolist() == [{0: 1, 1: 0, 2: 2}[each] for each in events.transfers.process]


def test_each_request_to_send_serves_a_send_of_its_size(events, routes):
    served = follow_requests(events, routes).transfers.op[events.transfers.packet == Packet.RTS]
    assert events.ops.kind[served].tolist() == [Op.TAG_SEND] * 7
    assert events.ops.nbytes[served].tolist() == SIZES[3:]


def test_packets_arrive_after_they_left(events, links, routes):
    pairs = pair_packets(events, links, routes, packets.FIRST)
    assert sorted(events.transfers.size[pairs.sent]) == sorted(events.arrivals.size[pairs.came]) == SIZES
    assert (events.transfers.start[pairs.sent] < events.arrivals.start[pairs.came]).all()


def test_receives_take_the_arrivals_in_turn(events, routes):
    matches = match_receives(events, routes, frozen(follow_requests(events, routes).transfers))
    taken = matches.arrival[events.ops.kind == Op.TAG_RECV]
    assert events.arrivals.size[taken].tolist() == SIZES
    assert (np.diff(taken) > 0).all()


def test_no_stage_writes_to_what_it_is_given(events, links):
    names = dataclasses.asdict(events.names)
    assert len(join_receiver(events, links, frozen(join_process(events, links))).messages) == 10
    assert dataclasses.asdict(events.names) == names


@pytest.mark.parametrize("process", range(3))
def test_a_process_alone_gives_what_it_does_among_all(events, links, process):
    def told(events):
        local = join_process(events, links)
        sent, called = events.transfers.process == process, events.ops.process == process
        tables = [local.routes.take(sent), local.op_routes.take(called)]
        served = pick(events.ops.op_id, local.causes.transfers.op[sent])
        return [served.tolist(), *(column.tolist() for table in tables for column in vars(table).values())]

    part = Run(STORED).events([process])
    assert set(part.ops.process) == set(part.transfers.process) == {process}
    assert told(part) == told(events)


def test_offsets_follow_the_path_of_least_error():
    # Clock 1 is 100 ahead and clock 2 is 300 behind; 3 only receives, and 4 is silent.
    flights = {(0, 1): 110, (1, 0): -90, (1, 2): -380, (2, 1): 420, (0, 2): 700, (2, 0): 800, (2, 3): -50}
    offsets, errors = clocks.spread(flights, 5)
    assert offsets.tolist() == [0, -100, 300, 350, 0]
    assert errors.tolist() == [0, 11, 32, NONE, NONE]


@pytest.mark.parametrize("skew_ns", [-5 * 10**9, 5 * 10**9])
def test_a_hosts_offset_reaches_processes_windows_and_selections(tmp_path, skew_ns):
    folder, truth = shutil.copytree(STORED, tmp_path / "trace"), ucxlab.load(STORED)
    (file,) = folder.glob(f"*-{truth.processes.pid[1]}-0.ucxtrace")
    content = np.fromfile(file, "u1")
    header = content[: layout.FILE_HEADER.itemsize].view(layout.FILE_HEADER)
    header["boot"], header["wall_ns"] = "another host", int(header["wall_ns"][0]) + skew_ns
    content.tofile(file)

    trace = ucxlab.load(folder)
    both = truth.processes.pid[:2]
    times, true_times = (
        each.processes.set_index("pid").loc[both, ["start_ns", "end_ns"]] for each in (trace, truth)
    )
    moved = (times - true_times).to_numpy()
    assert np.ptp(moved) < 100_000
    ops = trace.ops.merge(trace.processes, on="process", suffixes=("", "_process"))
    assert ops.start_ns.between(ops.start_ns_process, ops.end_ns_process).all()

    start, end = trace.messages.start_ns[trace.messages.nbytes == 20000].iloc[[0, -1]]
    inside = trace.ops[trace.ops.start_ns.between(start, end, inclusive="left")]
    assert inside.process.nunique() == 2
    window = ucxlab.load(folder, start_ns=start, end_ns=end)
    assert rows(window.ops, "op_id", "start_ns") == rows(inside, "op_id", "start_ns")
    for process, own in trace.ops.groupby("process"):
        assert ucxlab.load(folder, processes=[process]).ops.start_ns.tolist() == own.start_ns.tolist()
