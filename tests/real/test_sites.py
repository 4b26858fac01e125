"""Sites and regions of compiled programs."""

import importlib.util
import os
import shutil
from collections import Counter
from pathlib import Path

import pytest
from support import need, run, run_cli
from support.programs import reports, rows, tally, traced
from support.sites import environment, library, placed, stack_of
from support.ucx_builds import PROGRAMS, build, compile_c

import ucxlab
from ucxlab.analysis.sites import site_names
from ucxlab.native import probe
from ucxlab.trace.format.places.symbols import function_name
from ucxlab.trace.record import launch, manifest

HEADER = f"-I{ucxlab.get_include()}"
# Operations by function and region.
KNOWN = {
    **{
        ("exported", "step"): 600,
        ("exported", "all"): 2,
        ("hidden", "inner"): 600,
        ("inlined", "inner"): 600,
    },
    **{
        ("step", "step"): 600,
        ("through_library", "all"): 1200,
        ("aside", "left open"): 2,
        ("aside", None): 2,
    },
}


def program(*flags):
    return build().compile("sites.c", HEADER, library(), "-w", *flags)


@pytest.fixture(scope="module")
def done(tmp_path_factory):
    """Its executable is gone before the trace is first read."""
    folder = tmp_path_factory.mktemp("sites")
    copy = shutil.copy(program("-O2"), folder / "secret_solver")
    plugins = [
        compile_c("c++", "sites_plugin.cc", HEADER, "-shared", "-fPIC", f"-DNAME={name}", f"-DLINE={line}")
        for name, line in [("one", 1000), ("two", 2000)]
    ]
    output = run_cli("record", "-o", folder / "trace", "--", copy, *plugins, env=environment()).stdout
    copy.unlink()
    return ucxlab.load(folder / "trace"), output


def test_every_operation_has_its_function_line_and_region(done):
    trace, _ = done
    ops = placed(trace)
    assert (ops.tag == ops.line).all() and ops.line.notna().all()
    assert ops.offset.isna().all() and ops.caller.isna().all()
    own = ops.query("module == 'secret_solver'")
    assert tally(own, "function", "region") == KNOWN and set(own.file) == {str(PROGRAMS / "sites.c")}
    assert len(trace.sites) == ops.line.nunique()


def test_a_library_loaded_in_the_place_of_another_has_its_own_names(done):
    trace, output = done
    assert reports(output, "plugin").address.nunique() == 1
    assert tally(placed(trace).query("region == 'plugin'"), "function", "line") == {
        ("one::send<int>", 1000): 2,
        ("two::send<int>", 2000): 2,
    }


def test_regions_nest_on_their_own_threads(done):
    trace, _ = done
    regions = trace.regions
    assert tally(regions, "name", "depth") == {
        **{("all", 0): 1, ("step", 1): 300, ("inner", 2): 300, ("left open", 0): 1, ("plugin", 0): 2}
    }
    assert regions[regions.end_ns.isna()].name.tolist() == ["left open"] and regions.thread.nunique() == 2
    assert regions.start_ns[0] == trace.processes.start_ns[0]
    starts = trace.ops.start_ns.to_numpy()
    for name, count in [("step", 8), ("inner", 4)]:
        spans = regions[regions.name == name]
        assert set(starts.searchsorted(spans.end_ns) - starts.searchsorted(spans.start_ns)) == {count}


def test_a_part_of_the_trace_has_the_same_sites_and_regions(done):
    trace, _ = done
    part = ucxlab.load(trace.path, start_ns=trace.ops.start_ns[1500])
    assert part.sites.equals(trace.sites)
    assert rows(part.ops, "op_id", "site", "region") == rows(trace.ops[1500:], "op_id", "site", "region")


def test_copies_and_datasets_keep_the_names(done, tmp_path):
    trace, _ = done
    for path in [trace.save(tmp_path / "copy"), trace.export(tmp_path / "dataset")]:
        again = ucxlab.load(path)
        assert again.sites.equals(trace.sites) and again.regions.equals(trace.regions)
        assert rows(again.ops, "site", "region") == rows(trace.ops, "site", "region")


def test_anonymizing_keeps_only_the_numbers(done, tmp_path):
    trace, _ = done
    out = trace.export(tmp_path / "out", to="csv", anonymize=True)
    text = "".join(file.read_text() for file in out.iterdir())
    assert not [
        name for name in ("secret", "programs/sites", "through_library", "left open", "send<") if name in text
    ]
    hidden = ucxlab.load(out)
    assert site_names(hidden.sites).tolist() == [f"site {number}" for number in trace.sites.site]
    assert hidden.ops.site.equals(trace.ops.site)
    stand_ins = dict(zip(trace.regions.name, hidden.regions.name, strict=True))
    assert rows(trace.ops.region.map(stand_ins).to_frame(), "region") == rows(hidden.ops, "region")


@pytest.mark.parametrize(
    "text", ["", "[]", '{"modules": {"x": {"1": [[1, 2, 3]]}}, "cells": {}}', "[" * 9999]
)
def test_damaged_names_leave_modules_and_offsets(done, tmp_path, text):
    copy = done[0].save(tmp_path / "copy")
    next(copy.glob("*.names")).write_text(text)
    own = ucxlab.load(copy).sites.query("module == 'secret_solver'")
    assert len(own) and own.offset.notna().all() and own[["function", "file", "line"]].isna().all(axis=None)


def test_level_profile_counts_by_site_and_region(tmp_path):
    trace = traced(tmp_path, program("-O2"), level="profile", env=environment()).trace
    totals = placed(trace, trace.totals)
    counted = totals.groupby(["function", "region"], observed=True, dropna=False)["count"].sum().reset_index()
    assert dict(zip(rows(counted, "function", "region"), counted["count"], strict=True)) == KNOWN
    assert trace.regions.empty and not totals.overflow.any()


def test_stacks(tmp_path):
    run_cli("record", "-o", tmp_path, "--stacks", 2, "--", program("-O2"), env=environment())
    trace = ucxlab.load(tmp_path)
    ops, stacks = placed(trace), Counter()
    assert (ops.tag == ops.line).all() and ops.line.notna().all()
    for (site,), count in tally(ops, "site").items():
        stacks[stack_of(trace, site)] += count
    assert stacks == {
        ("exported", "step", "main"): 600,
        ("exported", "main"): 2,
        ("hidden", "step", "main"): 600,
        ("inlined", "hidden", "step"): 600,
        ("step", "main"): 600,
        ("through_library", "step", "main"): 1200,
        ("aside",): 4,
    }


def test_stacks_through_a_frame_that_changes_size(tmp_path):
    built = build().compile("sites_arrays.c", "-O0")
    run_cli("record", "-o", tmp_path, "--stacks", 4, "--", built, env=environment())
    trace = ucxlab.load(tmp_path)
    sends = tally(trace.ops.query("op == 'tag_send'"), "tag", "site")
    assert {(tag, stack_of(trace, site)): count for (tag, site), count in sends.items()} == {
        (1, ("with_array", "main")): 16,
        (2, ("with_array", "detour", "main")): 16,
    }


def test_a_stripped_program_gives_the_names_that_it_exports(tmp_path):
    stripped = program("-s", "-rdynamic", "-fno-pie", "-no-pie")
    ops = placed(traced(tmp_path, stripped, env=environment()).trace)
    assert tally(ops, "function", "module", "line") == {
        ("exported", "sites", None): 602,
        (None, "sites", None): sum(KNOWN.values()) - 602,
    }
    assert ops.offset.notna().all() and ops.region.eq("inner").sum() == 1200


@pytest.mark.parametrize("build_id", ["sha1", "none"])
def test_a_program_that_was_rebuilt_is_given_no_lines(tmp_path, build_id):
    """Nothing stored the names, as when the recorder is killed."""
    path = shutil.copy(program(f"-Wl,--build-id={build_id}"), tmp_path / "program")
    prefix = tmp_path / "early" / manifest.claim(tmp_path / "early", manifest.new_run())
    run(path, env=environment() | launch.environment_for(prefix, "events", 1 << 24, probe.PATH))
    shutil.copytree(tmp_path / "early", tmp_path / "late")
    before = ucxlab.load(tmp_path / "early").sites
    assert before.line.notna().all()

    moved = tmp_path / "sites.c"
    moved.write_text("\n" + (PROGRAMS / "sites.c").read_text())
    flags = (HEADER, f"-I{PROGRAMS}", library(), "-w", f"-Wl,--build-id={build_id}")
    os.replace(shutil.copy(build().compile(moved, *flags), tmp_path / "new"), path)
    assert ucxlab.load(tmp_path / "early").sites.equals(before)
    late = ucxlab.load(tmp_path / "late").sites
    assert late.function.isna().all() and late.line.isna().all() and late.offset.notna().all()


def test_the_header_does_nothing_in_a_program_that_is_not_recorded():
    assert run(program("-O2"), env=environment()).stdout == ""


def test_nvtx_ranges_are_regions(tmp_path):
    need(importlib.util.find_spec("nvidia") and importlib.util.find_spec("nvidia.nvtx"), "nvidia-nvtx-cu12")
    headers = Path(importlib.util.find_spec("nvidia.nvtx").submodule_search_locations[0]) / "include"
    ranges = build().compile("sites_nvtx.c", "-isystem", headers, library(), "-ldl")
    trace = traced(tmp_path, ranges, env=environment()).trace
    names = ["narrow", "wïde 波", "registered", "narrow", "started", None]
    assert rows(trace.ops.query("op == 'tag_send'"), "tag", "region") == list(enumerate(names))
    assert rows(trace.regions, "name", "depth") == [
        ("narrow", 0),
        (names[1], 1),
        ("registered", 2),
        ("started", 0),
    ]
    assert trace.regions.end_ns.notna().all()


@pytest.mark.parametrize(
    ("symbol", "name"),
    [
        ("_ZN2md9CommBrick12forward_commEi", "md::CommBrick::forward_comm"),
        ("_ZNK4Grid4haloEPFviE.constprop.0.isra.0", "Grid::halo"),
        ("_Z4sendIdESt4pairIiT_ERKS1_", "send<double>"),
        ("_ZN12_GLOBAL__N_14stepEv", "(anonymous namespace)::step"),
        ("_ZN4TaskclEv", "Task::operator()"),
        ("_ZZ4mainENKUlvE_clEv", "main::'lambda'()::operator()"),
        ("__ocean_MOD_exchange", "ocean::exchange"),
        ("solve._omp_fn.0", "solve"),
        ("_Znot_mangled", "_Znot_mangled"),
        ("?", None),
    ],
)
def test_a_function_is_named_as_in_its_source(symbol, name):
    assert function_name(symbol) == name
