import gc
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
from support import need, run, run_python
from support.programs import rows, tally, totals
from support.ucx_builds import build
from support.ucx_pair import TLS, WAIT, connected, pattern

import ucxlab
from ucxlab.trace.schema import FRAMES


def exchange(pair, nbytes=8, count=1, tag=7):
    data, inbox = pattern(nbytes), np.zeros(nbytes, "u1")
    for _ in range(count):
        received = pair.receiver.tag_recv(inbox, tag=tag)
        pair.ep.tag_send(data, tag=tag).wait(WAIT)
        received.wait(WAIT)
    assert (inbox == data).all()


def test_the_first_example_gives_32_segments():
    data, inbox = np.ones(1 << 21, "u1"), np.empty(1 << 21, "u1")
    with ucxlab.Context({"TLS": "self", "RKEY_PTR_SEG_SIZE": "64k"}) as ctx:
        worker = ctx.worker()
        ep = worker.connect(worker.address)
        with ucxlab.record() as trace:
            recv = worker.tag_recv(inbox, tag=7)
            ep.tag_send(data, tag=7).wait()
            recv.wait()
    segments = trace.segments
    assert rows(segments, "offset", "nbytes") == [(place << 16, 1 << 16) for place in range(32)]
    assert (segments.start_ns < segments.end_ns).all()
    assert rows(trace.messages, "protocol", "transport", "segments") == [("rndv/rkey_ptr", "self", 32)]
    assert rows(trace.registrations, "domain", "nbytes") == [("self", 1 << 21)]


def test_segments_of_several_receives_in_flight():
    sizes = [100_000, 65_536, 300_001]
    with connected("self", {"RKEY_PTR_SEG_SIZE": "64k"}) as pair, ucxlab.record() as trace:
        requests = [pair.receiver.tag_recv(bytearray(400_000), tag=tag) for tag in (0, 1)]
        requests += [pair.ep.tag_send(pattern(nbytes), tag=tag) for tag, nbytes in enumerate(sizes)]
        requests.append(pair.receiver.tag_recv(bytearray(400_000), tag=2))
        for request in requests:
            request.wait(WAIT)
    pieces = trace.segments.merge(trace.ops[["op_id", "tag"]]).groupby("tag").nbytes.agg(list)
    assert pieces.tolist() == [[65_536, 34_464], [65_536], [65_536] * 4 + [37_857]]


def test_segments_of_a_copy_that_began_earlier_are_not_guessed():
    with connected("self", {"RKEY_PTR_SEG_SIZE": "64k"}) as pair:
        received, sent = pair.receiver.tag_recv(bytearray(1 << 20)), pair.ep.tag_send(pattern(1 << 20))
        with ucxlab.record() as trace:
            received.wait(WAIT)
            sent.wait(WAIT)
            exchange(pair, 1 << 17)
    assert tally(trace.segments, "nbytes") == {(65_536,): 2, (None,): 16}


@pytest.mark.parametrize("tls", TLS)
def test_recordings_around_earlier_objects_hold_only_their_own_traffic(tls):
    with connected(tls) as pair:
        exchange(pair)
        for count in (1, 2, 3):
            with ucxlab.record() as trace:
                exchange(pair, count=count)
            exchange(pair)
            assert totals(trace.counts, "op") == {("am",): (count, 16 * count)}
            assert tally(trace.ops, "op", "peer") == {("tag_send", 0): count, ("tag_recv", 0): count}
            assert len(trace.messages) == count


def test_an_operation_that_outlives_its_recording_stays_pending_and_spoils_no_other():
    with connected("self") as pair:
        with ucxlab.record() as first:
            early = pair.receiver.tag_recv(bytearray(8), tag=1)
        with ucxlab.record() as second:
            pair.ep.tag_send(bytes(8), tag=1).wait(WAIT)
            early.wait(WAIT)
            pair.ep.tag_send(bytes(8), tag=1).wait(WAIT)
            pair.receiver.tag_recv(bytearray(8), tag=1).wait(WAIT)
    assert rows(first.ops, "op", "status", "end_ns") == [("tag_recv", "pending", None)]
    assert tally(second.ops, "op", "status") == {("tag_send", "ok"): 2, ("tag_recv", "ok"): 1}
    # Counting alone would give this receive the first send.
    assert second.messages.empty


def test_starting_and_stopping_while_another_thread_sends():
    stop = threading.Event()

    def send():
        with connected("self") as pair:
            for _ in range(100_000):
                exchange(pair, 20_000, count=5)
                if stop.is_set():
                    return

    sender = threading.Thread(target=send)
    sender.start()
    try:
        traces = []
        for _ in range(30):
            with ucxlab.record() as trace:
                stop.wait(0.005)
            traces.append(trace)
    finally:
        stop.set()
        sender.join()
    assert {size for trace in traces for size in trace.messages.nbytes} == {20_000}


def test_level_counts_takes_constant_space(tmp_path):
    for name, contexts, count in (("little", 1, 1), ("much", 80, 100)):
        with ucxlab.record(tmp_path / name, level="counts") as trace:
            for _ in range(contexts):
                with connected("self") as pair:
                    exchange(pair, count=count)
        assert rows(trace.counts, "count") == [(contexts * count,)]
        assert trace.ops.empty
    assert len({file.stat().st_size for file in tmp_path.glob("*/*.ucxtrace")}) == 1


@pytest.mark.parametrize("level", ["counts", "events"])
def test_frames_follow_the_schema(level):
    with connected("self") as pair, ucxlab.record(level=level) as trace:
        exchange(pair, 1 << 20)
    for name, (_, columns) in FRAMES.items():
        assert {column: str(dtype) for column, dtype in trace.frame(name).dtypes.items()} == {
            column: dtype for column, (dtype, _) in columns.items()
        }


def test_the_size_cap_stops_events_but_not_counts():
    with connected("self") as pair, ucxlab.record(max_bytes=1 << 17) as trace:
        exchange(pair, count=3000)
    with pytest.warns(ucxlab.TraceWarning, match="dropped .* size cap"):
        assert rows(trace.counts, "count") == [(3000,)]
    kept = len(trace.ops)
    assert 0 < kept < 6000
    # A message is two ops and an arrival; the message that was cut may have kept its arrival or not.
    assert abs(trace.processes.dropped[0] - (6000 - kept) * 3 / 2) <= 1
    assert sum(file.stat().st_size for file in trace.path.glob("*.ucxtrace")) <= 1 << 17


def test_a_full_disk_stops_events_but_not_the_program(tmp_path):
    need(run("unshare", "--mount", "true", check=False).returncode == 0, "root, to mount a small disk")
    (tmp_path / "disk").mkdir()
    recorded = '"$0" -m ucxlab record -o disk/trace -- "$@"'
    script = f"mount -t tmpfs -o size=300k none disk && {recorded} && cp -r disk/trace ."
    ucx = build()
    program = [sys.executable, ucx.compile("traffic.c"), 1, "tag", 20_000, 8]
    run("unshare", "--mount", "sh", "-c", script, *program, cwd=tmp_path, env=ucx.env | {"UCX_TLS": "self"})
    with pytest.warns(ucxlab.TraceWarning, match="disk was full; `counts` is still exact"):
        trace = ucxlab.load(tmp_path / "trace")
    assert totals(trace.counts, "method")["short",] == (20_000, 320_000)
    assert rows(trace.processes, "ended") == [("clean",)]
    assert 0 < len(trace.messages) < 20_000


def test_a_limit_on_file_size_does_not_kill_the_program(tmp_path):
    ucx = build()
    command = [sys.executable, "-m", "ucxlab", "record", "-o", tmp_path, "--", "prlimit", "--fsize=200000"]
    run(*command, ucx.compile("traffic.c"), 1, "tag", 20_000, 8, env=ucx.env | {"UCX_TLS": "self"})
    with pytest.warns(ucxlab.TraceWarning, match="dropped"):
        assert totals(ucxlab.load(tmp_path).counts, "method")["short",][0] == 20_000


@pytest.mark.parametrize("tls", TLS)
def test_no_payload_and_no_foreign_variable_is_recorded(tls, monkeypatch):
    monkeypatch.setenv("API_TOKEN", "SECRETSECRET")
    with connected(tls) as pair, ucxlab.record() as trace:
        pair.receiver.am_handler(1, lambda message: None)
        for times in (2, 200, 3000, 100_000):
            secret = b"SECRET" * times
            received = pair.receiver.tag_recv(bytearray(len(secret)))
            pair.ep.am_send(1, secret, header=b"SECRETSECRET").wait(WAIT)
            pair.ep.tag_send(secret).wait(WAIT)
            received.wait(WAIT)
    (file,) = trace.path.glob("*.ucxtrace")
    assert len(trace.messages) == 8
    assert not any(b"SECRETSECRET"[place : place + 4] in file.read_bytes() for place in range(6))


def test_a_trace_reads_inside_its_block():
    with connected("self") as pair, ucxlab.record() as trace:
        exchange(pair)
        assert (len(trace.ops), trace.processes.ended[0]) == (2, "running")
        exchange(pair)
    assert (len(trace.ops), trace.processes.ended[0]) == (4, "clean")


def test_temporary_files_go_with_the_trace_unless_saved(tmp_path):
    with connected("self") as pair, ucxlab.record() as trace:
        exchange(pair)
    temporary, saved = trace.path, trace.save(tmp_path / "kept")
    del trace
    gc.collect()
    assert not temporary.exists()
    assert len(ucxlab.load(saved).messages) == 1


def test_a_trace_is_replaced_only_when_asked(tmp_path):
    with connected("self") as pair:
        with ucxlab.record(tmp_path):
            exchange(pair)
        with pytest.raises(ucxlab.Error, match="already holds a trace"), ucxlab.record(tmp_path):
            pass
        with ucxlab.record(tmp_path, overwrite=True):
            exchange(pair, count=2)
    assert len(ucxlab.load(tmp_path).messages) == 2
    assert len(list(tmp_path.glob("*.ucxtrace"))) == 1


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"level": "event"}, "Did you mean 'events'"),
        ({"max_bytes": 5}, "size cap"),
        ({"path": __file__}, "is a file"),
    ],
)
def test_bad_options(options, complaint):
    with pytest.raises(ucxlab.Error, match=complaint), ucxlab.record(**options):
        pass


def test_recordings_do_not_nest():
    with connected("self") as pair, ucxlab.record() as trace:
        with pytest.raises(ucxlab.Error, match="being recorded already"), ucxlab.record():
            pass
        exchange(pair)
    assert len(trace.messages) == 1


def test_ucx_loaded_first_is_refused_with_the_way_out():
    done = run_python(
        "import libucx; libucx.load_library(); import ucxlab; ucxlab.record().__enter__()", check=False
    )
    assert "before ucxlab could hook it" in done.stderr
    assert "ucxlab record -o DIR" in done.stderr


def test_a_recording_without_ucx_says_so():
    assert "The trace is empty" in run_python("import ucxlab\nwith ucxlab.record(): pass").stderr


def test_the_probe_links_neither_python_nor_ucx():
    needed = run("ldd", ucxlab.native.probe.PATH).stdout
    assert "libc.so" in needed
    assert "libuc" not in needed.replace("libucxlab", "")
    assert "python" not in "".join(line.split()[0] for line in needed.splitlines())


def test_a_thousand_recordings_leak_nothing():
    script = """
        import gc, os, ucxlab
        from support.ucx_pair import connected

        def cycles(count):
            for _ in range(count):
                with ucxlab.record():
                    received = pair.receiver.tag_recv(inbox)
                    pair.ep.tag_send(data).wait()
                    received.wait()
            gc.collect()
            resident = int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGE_SIZE")
            print(len(os.listdir("/proc/self/fd")), len(open("/proc/self/maps").readlines()), resident)

        data, inbox = bytes(1 << 16), bytearray(1 << 16)
        with connected("self") as pair:
            for _ in range(5):
                cycles(250)
    """
    printed = run_python(script, cwd=Path(__file__).parents[1]).stdout.split()
    descriptors, mappings, resident = np.diff(np.array(printed, int).reshape(5, 3), axis=0).T
    assert (descriptors.sum(), mappings.sum()) == (0, 0)
    # The allocator grows in rare steps, and a leak in every batch.
    assert resident.min() < 32 << 10
