"""Programs that open UCX late, with local scope, under another name, or twice."""

import sys
from pathlib import Path

import pytest
from support.programs import QUICK_START, assert_whole, reports, rows, tally, totals, traced
from support.ucx_builds import PROGRAMS, build, wheel_folder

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
    command = [sys.executable, PROGRAMS / "nixl_transfer.py"]
    with pytest.warns(TraceWarning, match="unknown to the probe"):
        return traced(tmp_path_factory.mktemp("nixl"), *command, env=nixl_env()).trace


def test_nixl_operations_and_counts(nixl):
    assert_whole(nixl, processes=1)
    assert calls(nixl) == NIXL_OPS
    assert cma_counts(nixl) == NIXL_COUNTS
    mappings = tally(nixl.control.dropna(subset="nbytes"), "call", "nbytes", "memory_type", "status")
    assert mappings == {(call, MIB, "host", "ok"): 2 for call in ["mem_map", "mem_unmap"]}


def test_unknown_version_says_what_is_missing_and_derives_protocols(nixl):
    [(version, unobserved)] = rows(nixl.processes, "ucx_version", "unobserved")
    assert version == NIXL_UCX and unobserved
    assert tally(nixl.ops[nixl.ops.op != "flush"], "protocol", "protocol_derived", "transport") == {
        ("put/offload/zcopy", True, "cma"): 10,
        ("get/zcopy", True, "cma"): 10,
    }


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


@pytest.mark.filterwarnings("ignore:.*unknown to the probe")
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
