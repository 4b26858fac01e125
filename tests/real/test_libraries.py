"""Programs that open UCX late, with local scope, under another name, or twice."""

import json
import linecache
import sys
from pathlib import Path

import pytest
from support import run_python
from support.programs import QUICK_START, assert_whole, reports, rows, tally, totals, traced
from support.sites import placed
from support.ucx_builds import PROGRAMS, build, nixl_libraries, wheel_folder

from ucxlab.errors import TraceWarning

MIB = 1 << 20
NIXL_UCX = "1.23.0"
NIXL_OPS = {("put", MIB, "ok"): 10, ("get", MIB, "ok"): 10}
NIXL_COUNTS = {("cma", op, "zcopy"): (10, 10 * MIB) for op in ["put", "get"]}


def calls(trace):
    return tally(trace.ops[trace.ops.op != "flush"], "op", "nbytes", "status")


def cma_counts(trace):
    return totals(trace.counts.query("transport == 'cma'"), "transport", "op", "method")


@pytest.fixture(scope="module")
def ucxx(tmp_path_factory):
    env = {"PYTHONPATH": f"{wheel_folder('ucxx')}:{build('1.19').prefix.parent}", "UCX_TLS": "posix,cma"}
    return traced(
        tmp_path_factory.mktemp("ucxx"), sys.executable, PROGRAMS / "ucxx_messages.py", env=env
    ).trace


def test_ucxx_operations_and_counts(ucxx):
    assert_whole(ucxx, processes=1)
    assert ucxx.processes.ucx_version.tolist() == ["1.19.0"]
    assert calls(ucxx) == {(op, size, "ok"): 10 for op in ["tag_send", "tag_recv"] for size in [64, MIB]}
    assert cma_counts(ucxx) == {("cma", "get", "zcopy"): (10, 10 * MIB)}


def source_lines(trace):
    ops = placed(trace).drop_duplicates("site")
    return [(each.function, linecache.getline(each.file, each.line).strip()) for each in ops.itertuples()]


def test_the_site_is_the_line_that_called_ucxx(ucxx):
    [(function, line)] = source_lines(ucxx)
    assert function == "main" and "receiver.tag_recv(" in line and "ep.tag_send(" in line


def test_ucxx_messages(ucxx):
    assert rows(ucxx.messages.sort_values("start_ns"), "tag", "nbytes", "protocol", "transport") == [
        (turn, *route)
        for route in [(64, "egr/short", "posix"), (MIB, "rndv/get/zcopy", "cma")]
        for turn in range(10)
    ]


def nixl_env():
    # With its verbs module loaded, the wheel crashes at exit in its own libnl, also untraced.
    return {"PYTHONPATH": str(wheel_folder("nixl")), "UCX_MODULES": "cma", "UCX_TLS": "self,posix,cma,tcp"}


@pytest.fixture(scope="module")
def nixl(tmp_path_factory):
    command = [sys.executable, PROGRAMS / "nixl_transfer.py", 10, 1, MIB, "thread"]
    return traced(tmp_path_factory.mktemp("nixl"), *command, env=nixl_env()).trace


def test_nixl_operations_and_counts(nixl):
    assert_whole(nixl, processes=1)
    assert calls(nixl) == NIXL_OPS
    assert cma_counts(nixl) == NIXL_COUNTS
    mappings = tally(nixl.control.dropna(subset="nbytes"), "call", "nbytes", "memory_type", "status")
    assert mappings == {(call, MIB, "host", "ok"): 2 for call in ["mem_map", "mem_unmap"]}


def test_the_site_is_the_line_that_called_nixl(nixl):
    assert source_lines(nixl) == [("Agents._transfer", 'status = self.initiator.postXferReq(request, b"")')]


def test_a_release_that_was_not_verified_passes_every_check(nixl):
    [(version, unobserved)] = rows(nixl.processes, "ucx_version", "unobserved")
    assert (version, unobserved) == (NIXL_UCX, None)
    assert tally(nixl.ops[nixl.ops.op != "flush"], "protocol", "protocol_derived", "transport") == {
        ("put/offload/zcopy", False, "cma"): 10,
        ("get/zcopy", False, "cma"): 10,
    }


@pytest.mark.parametrize(("pieces", "progress"), [(300, "thread"), (8000, "thread"), (8000, "polled")])
def test_every_write_and_read_of_nixl_over_tcp_has_its_route(tmp_path, pieces, progress):
    command = [sys.executable, PROGRAMS / "nixl_transfer.py", 1, pieces, 4096, progress]
    trace = traced(tmp_path, *command, env=nixl_env() | QUICK_START | {"UCX_TLS": "tcp"}).trace
    assert_whole(trace, processes=1)
    moved = trace.ops[trace.ops.op != "flush"]
    assert tally(moved, "op", "protocol", "protocol_derived", "transport", "peer", "status") == {
        ("put", "put/offload/zcopy", False, "tcp", 0, "ok"): pieces,
        ("get", "get/am/bcopy", False, "tcp", 0, "ok"): pieces,
    }
    [counted] = trace.findings().query("kind == 'tcp_on_one_host'").op_ids
    assert sorted(counted) == sorted(moved.op_id)
    if progress == "polled":
        # The target reads nothing while the request is posted, so the socket fills.
        assert trace.counts.no_resource.sum() > 0


def test_messages_and_abilities_on_the_ucx_of_nixl():
    script = """
        import ctypes, json, sys, ucxlab
        from ucxlab.cli import info
        ctypes.CDLL(sys.argv[1])
        with ucxlab.record() as trace, ucxlab.Context({"TLS": "tcp"}, features="tag") as context:
            near, far = context.worker(), context.worker()
            ep = near.connect(far.address)
            for tag, size in enumerate([8, 1 << 22]):
                receive = far.tag_recv(bytearray(size), tag)
                ep.tag_send(bytes(size), tag).wait(60), receive.wait(60)
        facts = info.gather()
        messages = trace.messages[["tag", "nbytes", "transport"]].to_numpy().tolist()
        print(json.dumps([facts["ucx"]["version"], facts["abilities"], messages]))
    """
    done = run_python(script, nixl_libraries()[-1], env=nixl_env() | QUICK_START)
    version, abilities, messages = json.loads(done.stdout.splitlines()[-1])
    assert (version, set(abilities.values())) == (NIXL_UCX, {True})
    assert messages == [[0, 8, "tcp"], [1, 4 * MIB, "tcp"]]


def plugin_for(ucx):
    return ucx.compile("plugin.c", "-shared", "-fPIC")


def assert_plugin_kept_its_ucx(run, ucx, messages):
    assert {Path(library).parent for library in reports(run.output, "caller").library} == {ucx.lib}
    # 1.13 alone has no rkey_ptr on self.
    assert len(run.trace.segments) == (0 if ucx.name == "1.13" else 4 * messages)


@pytest.mark.parametrize("version", ["1.13", "1.22"])
def test_opened_late_with_local_scope(tmp_path, version):
    ucx = build(version)
    host = """if True:
        import ctypes, sys
        plugin = ctypes.CDLL(sys.argv[1], ctypes.RTLD_LOCAL)
        plugin.plugin_open(), plugin.plugin_message(1 << 21, 5), plugin.plugin_close()
    """
    env = ucx.env | QUICK_START | {"UCX_TLS": "self"}
    run = traced(tmp_path, sys.executable, "-c", host, plugin_for(ucx), env=env)
    assert_whole(run.trace, processes=1)
    assert run.trace.processes.ucx_version.tolist() == [ucx.version]
    assert calls(run.trace) == {("tag_send", 2 * MIB, "ok"): 1, ("tag_recv", 2 * MIB, "ok"): 1}
    assert_plugin_kept_its_ucx(run, ucx, messages=1)


@pytest.mark.parametrize("order", ["first", "second"])
@pytest.mark.parametrize("version", ["1.13", "1.17", "1.22"])
def test_two_copies_are_not_cross_wired(tmp_path, version, order):
    ucx = build(version)
    command = [sys.executable, PROGRAMS / "two_copies.py", plugin_for(ucx), order]
    run = traced(tmp_path, *command, env=ucx.env | nixl_env())
    assert_whole(run.trace, processes=1)
    [versions] = run.trace.processes.ucx_version
    assert {word.strip() for word in versions.split(",")} == {ucx.version, NIXL_UCX}
    assert calls(run.trace) == NIXL_OPS | {("tag_send", 2 * MIB, "ok"): 10, ("tag_recv", 2 * MIB, "ok"): 10}
    # Lacking rkey_ptr, 1.13 fetches the plugin's messages over cma.
    fetched = {("cma", "get", "zcopy"): (20, 30 * MIB)} if version == "1.13" else {}
    assert cma_counts(run.trace) == NIXL_COUNTS | fetched
    assert_plugin_kept_its_ucx(run, ucx, messages=10)


def test_twenty_copies(tmp_path):
    ucx, copies = build(), "ABCDEFGHIJKLMNOPQRST"
    for letter in copies:
        files = {f"{part}.so.{letter}": ucx.lib / f"{part}.so.0" for part in ("libucp", "libuct")}
        for name, original in {**files, f"plugin.{letter}": plugin_for(ucx)}.items():
            data = original.read_bytes()
            for part in (b"libucp.so.", b"libuct.so."):
                data = data.replace(part + b"0", part + letter.encode())
            (tmp_path / name).write_bytes(data)
    host = """if True:
        import ctypes, sys
        plugins = [ctypes.CDLL(f"plugin.{letter}") for letter in sys.argv[1]]
        for plugin in plugins:
            plugin.plugin_open()
        for tag, plugin in enumerate(plugins):
            plugin.plugin_message(1 << 21, tag), plugin.plugin_close()
    """
    env = QUICK_START | {"UCX_TLS": "self", "UCX_MODULES": "none", "LD_LIBRARY_PATH": f"{tmp_path}:{ucx.lib}"}
    with pytest.warns(TraceWarning, match="too many copies of UCX"):
        run = traced(tmp_path, sys.executable, "-c", host, copies, env=env)
    assert_whole(run.trace, processes=1)
    assert rows(run.trace.messages, "tag", "protocol") == [
        (tag, "rndv/rkey_ptr") for tag in range(len(copies))
    ]
    callers = [each for each in reports(run.output, "caller").library if "libucp" in each]
    assert "".join(dict.fromkeys(each[-1] for each in callers)) == copies


def test_a_program_without_ucx_that_finds_the_hooks_is_refused_as_by_ucx():
    script = """
        import ctypes, ucxlab
        hooks = ctypes.CDLL(None)
        print(*(ctypes.c_int8(call(0, 0, 0, 0, 0)).value for call in [hooks.ucp_init_version, hooks.uct_md_open]))
    """
    unsupported = "-22"
    assert run_python(script).stdout.split() == [unsupported] * 2
