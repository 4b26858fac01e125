"""The probe checks the UCX that is loaded, and gives up only what does not fit."""

import shutil
import sys
import warnings
from pathlib import Path

import pytest
from support import ROOT, run
from support.programs import QUICK_START, assert_whole, rows, tally, traced
from support.ucx_builds import VERSIONS, build, compile_c, nixl_libraries

from ucxlab.errors import TraceWarning
from ucxlab.native import probe
from ucxlab.native.releases import ABILITIES

TRIAL = Path(probe.PATH).with_name("ucxlab_trial")
SOURCES = ROOT / "ucxlab" / "trace" / "probe"
TAG_MESSAGES, AM_MESSAGES = [("tag", 16), ("tag", 2 << 20)], [("am", 4)]


def refused(trial, libraries):
    done = run("env", "-i", trial, *libraries, check=False)
    verdicts = dict(line.split() for line in done.stdout.splitlines())
    assert list(verdicts) == list(ABILITIES), done.stderr
    assert done.returncode == 128 + sum(
        1 << bit for bit, each in enumerate(verdicts.values()) if each == "yes"
    )
    return {name for name, verdict in verdicts.items() if verdict == "no"}


def libraries_of(ucx):
    return [ucx.lib / f"libuc{part}.so.0" for part in "mstp"]


@pytest.mark.parametrize("version", VERSIONS)
def test_the_trial_passes_all_that_a_verified_release_has(version):
    lacking = {"1.13": {"segments", "scatter_gather"}, "1.22": set()}.get(version, {"scatter_gather"})
    assert refused(TRIAL, libraries_of(build(version))) == lacking


def test_the_trial_passes_the_ucx_of_nixl():
    assert refused(TRIAL, nixl_libraries()) == set()


@pytest.mark.parametrize(
    "mistakes",
    [
        {
            "tag_packets": ("size = word_at(header, 8);", "size = word_at(header, 16);"),
            "am_packets": ("PACKET_AM_FIRST ? 24", "PACKET_AM_FIRST ? 16"),
            "rma_packets": ("header_bytes(id) - 8", "header_bytes(id) - 16"),
            "scatter_gather": ("*counts, const size_t *strides,", "*counts,"),
        },
        {"tag_packets": ("length - 24", "length - 16")},
        dict.fromkeys(["tag_packets", "am_packets"], ("word_at(header, 32)", "word_at(header, 24)")),
    ],
    ids=["one in each family", "synchronous", "rendezvous"],
)
def test_the_trial_refuses_a_layout_that_is_not_the_probes(tmp_path, mistakes):
    compat = Path(shutil.copytree(SOURCES / "compat", tmp_path / "compat"))
    for right, wrong in set(mistakes.values()):
        [header] = [each for each in compat.glob("*.h") if right in each.read_text()]
        header.write_text(header.read_text().replace(right, wrong))
    if "scatter_gather" in mistakes:
        calls = compat / "trial" / "calls.c"
        calls.write_text(calls.read_text().replace("(void)strides, ", ""))
    ucx = build()
    flags = ["-D_GNU_SOURCE", "-I", tmp_path, "-I", SOURCES, "-isystem", ucx.prefix / "include", "-rdynamic"]
    run("cc", *flags, *compat.glob("trial/*.c"), compat / "tables.c", "-o", tmp_path / "trial", "-ldl")
    assert refused(tmp_path / "trial", libraries_of(ucx)) == set(mistakes)


def on_altered_ucx(folder, difference, *arguments, before=()):
    ucx = build()
    library = ucx.compile(
        "altered_ucx.c", "-shared", "-fPIC", "-Wl,--no-as-needed", "-lucp", f"-D{difference}"
    )
    shutil.copy(library, folder / "libaltered.so")
    # With its entry renamed, the real library is no copy of its own. The new name has the same hash in ELF.
    real = (ucx.lib / "libucp.so.0").read_bytes()
    (folder / "libucp.so.0").write_bytes(real.replace(b"ucp_init_version\0", b"ucp_init_versipM\0"))
    first = compile_c("cc", "altered_ucx.c", *ucx.flags, "-shared", "-fPIC", "-Wl,-soname,libaltered.so")
    program = compile_c("cc", "bystander.c", "-Wl,--no-as-needed", first, *ucx.flags)
    env = QUICK_START | {"UCX_TLS": "self", "LD_LIBRARY_PATH": f"{folder}:{ucx.lib}"}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", TraceWarning)
        done = traced(folder, *before, program, *arguments, env=env)
    assert done.output == ""
    assert_whole(done.trace, processes=1)
    assert tally(done.trace.ops, "op", "status") == {
        **{("tag_send", "ok"): 2, ("tag_recv", "ok"): 2},
        **{("am_send", "ok"): 1, ("am_recv", "ok"): 1},
    }
    return done.trace


@pytest.mark.parametrize(
    ("difference", "lost"),
    [
        ("NOTHING", None),
        ("LONGER_PROTOCOL_ENTRY", "table of protocols"),
        ("BIG_ENDIAN_TAGS", "tag packets"),
        ("NEW_TAG_PACKET", "tag packets"),
        ("CRASHES_ON_REPLIES", "active-message packets"),
        ("OTHER_RMA_IDS", "packets for emulated gets and atomics"),
        ("OTHER_SEGMENTS", "rkey_ptr copies"),
        ("OTHER_MEMORY_ORDER", "types of memory"),
    ],
)
def test_a_difference_costs_one_ability_and_the_trace_names_it(tmp_path, difference, lost):
    trace = on_altered_ucx(tmp_path, difference)
    [(version, unobserved)] = rows(trace.processes, "ucx_version", "unobserved")
    assert version == "1.99.0"
    named = [each.partition(" failed")[0] for each in unobserved.split("; ")] if unobserved else []
    assert named == ([f"this UCX's {lost}"] if lost else [])
    assert rows(trace.messages, "op", "nbytes") == [
        *(TAG_MESSAGES if lost != "tag packets" else []),
        *(AM_MESSAGES if lost != "active-message packets" else []),
    ]
    assert len(trace.segments) == (0 if lost == "rkey_ptr copies" else 4)
    assert (~trace.ops.protocol_derived).any() == (lost != "table of protocols")


def test_the_trial_runs_in_a_program_that_ignores_its_children(tmp_path):
    trace = on_altered_ucx(tmp_path, "NOTHING", "ignore")
    assert rows(trace.messages, "op", "nbytes") == TAG_MESSAGES + AM_MESSAGES


@pytest.mark.parametrize("trial", [None, "#!/bin/sh\necho noise\nkill -9 $$\n"], ids=["missing", "killed"])
def test_without_the_trial_nothing_private_is_read(tmp_path, trial):
    if trial:
        (tmp_path / TRIAL.name).write_text(trial)
        (tmp_path / TRIAL.name).chmod(0o755)
    trace = on_altered_ucx(
        tmp_path, "NOTHING", before=["env", f"LD_PRELOAD={shutil.copy(probe.PATH, tmp_path)}"]
    )
    assert "could not run ucxlab_trial" in trace.processes.unobserved[0]
    assert (len(trace.messages), len(trace.segments)) == (0, 0)


def test_the_trial_inherits_no_descriptor_and_no_variable(tmp_path):
    spy = tmp_path / TRIAL.name
    spy.write_text(
        f"#!{sys.executable} -IS\nimport os\n"
        "links = filter(os.path.exists, (f'/proc/self/fd/{fd}' for fd in range(99)))\n"
        "files = list(map(os.readlink, links))\n"
        "names = [each.partition('=')[0] for each in open('/proc/self/environ').read().split('\\0')]\n"
        f"print(*files, *names, file=open({str(tmp_path / 'seen')!r}, 'w'), flush=True)\n"
    )
    spy.chmod(0o755)
    with_descriptor = ["sh", "-c", 'exec "$@" 7</dev/zero', "sh"]
    preload = f"LD_PRELOAD={shutil.copy(probe.PATH, tmp_path)}"
    on_altered_ucx(tmp_path, "NOTHING", before=[*with_descriptor, "env", preload])
    assert (tmp_path / "seen").read_text().split() == [*["/dev/null"] * 3, "LD_LIBRARY_PATH"]


def test_fragments_of_active_messages_on_an_endpoint_with_failover(tmp_path):
    ucx = build()
    trace = traced(tmp_path, ucx.compile("failover.c"), env=ucx.env | QUICK_START | {"UCX_TLS": "tcp"}).trace
    assert (
        rows(trace.messages, "nbytes", "protocol", "transport")
        == [(300_000, "am/egr/multi/zcopy/psn", "tcp")] * 3
    )
    assert set(trace.transfers.kind.astype(object)) == {"wireup", "eager"}
    assert trace.messages.fragments.sum() == (trace.transfers.kind == "eager").sum() > 3
