"""Sites and regions of Python programs."""

import asyncio
import os
import sys
import threading

import cloudpickle
import pytest
from support import TOOLS, need, run_cli, run_python
from support.programs import QUICK_START, rows, tally
from support.sites import environment, library, placed, stack_of
from support.ucx_builds import PROGRAMS
from support.ucx_pair import WAIT, connected

import ucxlab


@pytest.fixture(scope="module")
def pair():
    with connected("self") as pair:
        yield pair


def here():
    return sys._getframe(1).f_lineno


def message(pair, tag=0):
    receive = pair.receiver.tag_recv(bytearray(8), tag)
    pair.ep.tag_send(bytes(8), tag).wait(WAIT)
    receive.wait(WAIT)


def regions_by_tag(trace):
    return dict(rows(trace.ops, "tag", "region"))


@pytest.mark.parametrize("version", ["this", "3.12", "3.13", "3.14", "3.15"])
def test_each_version_of_python(tmp_path, version):
    python = sys.executable if version == "this" else TOOLS / f"python-{version}" / "bin" / "python"
    need(os.path.exists(python), f"Python {version} (.ci/setup.d/30-pythons.sh)")
    run_cli(
        "record", "-o", tmp_path, "--stacks", 2, python, PROGRAMS / "sites.py", library(), env=environment()
    )
    trace = ucxlab.load(tmp_path)
    sends = placed(trace).query("op == 'tag_send'")
    assert (sends.tag == sends.line).all() and sends.line.notna().all()
    source = str(PROGRAMS / "sites.py")
    assert tally(sends, "function", "file") == {
        **{("Solver.step", source): 200, ("pieces", source): 1, ("später", source): 1},
        **{("main.<locals>.<lambda>", source): 1, ("<module>", "<string>"): 20},
    }
    assert stack_of(trace, sends.site.iloc[0]) == ("Solver.step", "main", "<module>")


def test_the_site_is_the_line_that_called_our_bindings(pair):
    for _ in range(2):
        with ucxlab.record() as trace:
            receive = pair.receiver.tag_recv(bytearray(8), here(), mask=0)
            pair.ep.tag_send(bytes(8), line := here()).wait(WAIT)
            receive.wait(WAIT)
        name = test_the_site_is_the_line_that_called_our_bindings.__name__
        assert rows(placed(trace), "op", "function", "file", "line", "module", "caller") == [
            ("tag_recv", name, __file__, line - 1, "python", None),
            ("tag_send", name, __file__, line, "python", None),
        ]


def test_stacks_last_for_one_recording(pair):
    for depth in [1, 0]:
        with ucxlab.record(stacks=depth) as trace:
            message(pair)
        expected = ("message", test_stacks_last_for_one_recording.__name__)[: 1 + depth]
        assert [stack_of(trace, site) for site in trace.ops.site] == [expected] * 2


@pytest.mark.parametrize(
    "options", [{"stacks": -1}, {"stacks": 65}, {"stacks": "8"}, {"stacks": 1, "level": "counts"}]
)
def test_bad_stacks_are_refused(options):
    with pytest.raises(ucxlab.Error, match="stacks"), ucxlab.record(**options):
        pass


def test_regions_nest_and_decorate(pair):
    @ucxlab.region("descend")
    def descend(depth):
        """Its own words."""
        return descend(depth - 1) if depth else message(pair, 3)

    with ucxlab.region("earlier"), ucxlab.record() as trace:
        message(pair, 1)
        with pytest.raises(KeyError), ucxlab.region("fails\twith 'odd' text\n"):
            message(pair, 2)
            raise KeyError
        cloudpickle.loads(cloudpickle.dumps(ucxlab.region("sent")(lambda: None)))()
        descend(1)
        message(pair, 4)
    assert regions_by_tag(trace) == {1: "earlier", 2: "fails\twith 'odd' text\n", 3: "descend", 4: "earlier"}
    assert rows(trace.regions[2:], "name", "depth") == [("sent", 1), ("descend", 1), ("descend", 2)]
    assert trace.regions.end_ns.isna().tolist() == [True, False, False, False, False]
    assert descend.__doc__ == "Its own words."


def test_each_thread_has_its_own_regions(pair):
    shared = ucxlab.region("shared")

    def aside():
        message(pair, 1)
        with shared:
            message(pair, 2)
        message(pair, 3)

    with ucxlab.record() as trace, shared:
        thread = threading.Thread(target=aside)
        thread.start()
        thread.join()
        message(pair, 4)
    assert regions_by_tag(trace) == {1: None, 2: "shared", 3: None, 4: "shared"}
    assert rows(trace.regions, "thread", "depth") == [(threading.get_native_id(), 0), (thread.native_id, 0)]


def test_generators_and_coroutines_may_end_in_any_order(pair):
    @ucxlab.region("generator")
    def generator():
        yield message(pair, 1)

    @ucxlab.region("coroutine")
    async def coroutine(started):
        next(started, None)
        await asyncio.sleep(0)
        message(pair, 2)

    with ucxlab.record() as trace:
        next(started := generator())
        asyncio.run(coroutine(started))
        message(pair, 3)
    assert regions_by_tag(trace) == {1: "generator", 2: "coroutine", 3: None}
    assert trace.regions.end_ns.is_monotonic_increasing


@pytest.mark.parametrize("name", ["", None, 3, b"halo", "a\0b", message])
def test_a_bad_name_is_refused(name):
    with pytest.raises(ucxlab.Error, match="name"):
        ucxlab.region(name)


def test_regions_need_no_probe():
    code = "import ucxlab\nwith ucxlab.region('halo'): print('ran')"
    assert run_python(code, env={"UCXLAB_PROBE": "off"}).stdout == "ran\n"


def test_too_many_regions_are_left_out_and_said_to_be(tmp_path):
    code = """
        import contextlib, sys, ucxlab
        with ucxlab.Context({"TLS": "self"}) as context, ucxlab.record(sys.argv[1]):
            worker = context.worker()
            with contextlib.ExitStack() as stack:
                for _ in range(300):
                    stack.enter_context(ucxlab.region("deep"))
            for step in range(25_000):
                with ucxlab.region(f"step {step}"):
                    pass
            with ucxlab.region("one more"):
                worker.tag_recv(bytearray(8), 1)
            with ucxlab.region("deep"):
                worker.tag_recv(bytearray(8), 2)
    """
    run_python(code, tmp_path, env=QUICK_START)
    with pytest.warns(ucxlab.TraceWarning, match="more than 256 regions.*more names"):
        trace = ucxlab.load(tmp_path)
    assert [region for (region,) in rows(trace.ops, "region")] == [None, "deep"]
    assert len(trace.regions) == 256 + 25_002 and trace.regions.name.nunique() == 24_576


def test_notebook_cells_and_nvtx(tmp_path):
    code = """
        import os, sys
        from IPython.core.interactiveshell import InteractiveShell
        cells = [
            "import nvtx, ucxlab\\nworker = ucxlab.Context({'TLS': 'self'}).worker()",
            "def post():\\n    worker.tag_recv(bytearray(8), 1)",
            "with ucxlab.record(folder), nvtx.annotate('epoch', domain='model'):\\n"
            "    post()\\n    worker.tag_recv(bytearray(8), 2)",
            "%load_ext ucxlab",
            "%%ucxtrace -q\\nworker.tag_recv(bytearray(8), 3)",
            "assert trace.sites[['file', 'line']].values.tolist() == [['In[5]', 2]]",
        ]
        shell = InteractiveShell.instance(user_ns={"folder": sys.argv[1]})
        for cell in cells:
            shell.run_cell(cell, store_history=True).raise_error()
        assert "NVTX_INJECTION64_PATH" not in os.environ
    """
    run_python(code, tmp_path / "trace", env=QUICK_START | {"IPYTHONDIR": str(tmp_path)})
    assert rows(placed(ucxlab.load(tmp_path / "trace")), "function", "file", "line", "region") == [
        ("post", "In[2]", 2, "epoch"),
        ("<module>", "In[3]", 3, "epoch"),
    ]
