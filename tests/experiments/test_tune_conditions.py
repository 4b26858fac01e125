"""The tuner runs on a trace's UCX and settings, or says that it cannot."""

import os
import platform

import pandas as pd
import pytest
from support.sweeps import call_cli, record_sends
from support.ucx_builds import build

import ucxlab
from ucxlab.experiments.spec.arguments import make_spec
from ucxlab.experiments.tune import conditions, traffic

pytestmark = pytest.mark.filterwarnings("ignore::ucxlab.experiments.SweepWarning")


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """On Debian's UCX, with settings from the environment and from the program's code."""
    folder = tmp_path_factory.mktemp("debian")
    env = {
        "UCXLAB_UCX": str(build("1.13").prefix),
        "UCX_RNDV_THRESH": "1000",
        "UCX_SELF_SEG_SIZE": "2k",
        "UCX_POSIX_DIR": str(folder),
        "UCX_LOG_FILE": str(folder / "log"),
    }
    return ucxlab.load(record_sends(folder / "run", {5000: 3}, {"RKEY_PTR_SEG_SIZE": "64k"}, env))


def edited(trace, settings=(), **columns):
    """`trace` with other values in `processes`, and more rows of `settings`."""
    more = pd.DataFrame(settings, columns=["process", "source", "name", "value"])
    frames = {"processes": trace.processes.assign(**columns), "settings": pd.concat([trace.settings, more])}
    return trace.derive(lambda name: frames[name] if name in frames else trace.frame(name), trace.path)


def like(trace, **arguments):
    spec = make_spec({"transports": "self", **arguments})
    return conditions.of_trace(spec, trace, traffic.sends(trace.ops, "tag"))


def test_the_sweeps_run_on_an_exported_traces_ucx_and_settings(recorded, tmp_path, monkeypatch):
    ucxlab.export(recorded, tmp_path / "export")
    monkeypatch.setenv("UCX_ZCOPY_THRESH", "77")
    options = ["--repeats", "3", "--duration", "1ms", "--set", "BCOPY_BW=5GB/s", "-o", tmp_path / "out"]
    done = call_cli("tune", "--trace", tmp_path / "export", *options)
    assert done.exit_code == 0 and "Measured on UCX 1.13.1 (/usr/lib/" in done.stderr
    assert "the trace's UCX_RKEY_PTR_SEG_SIZE=64K UCX_RNDV_THRESH=1000 UCX_SELF_SEG_SIZE=2k." in done.stderr
    assert "UCX_POSIX_DIR is not used: it names a file" in done.stderr

    exploration = ucxlab.load_results(tmp_path / "out" / "exploration")
    untuned = exploration.trace(RNDV_THRESH=None, ZCOPY_THRESH=None)
    assert untuned.processes["ucx_version"].tolist() == ["1.13.1"]
    seen = untuned.settings.query("source == 'environment' and name.str.startswith('UCX_')")
    assert dict(zip(seen["name"], seen["value"], strict=True)) == {
        "UCX_BCOPY_BW": "5GB/s",
        "UCX_NET_DEVICES": "lo",
        "UCX_RKEY_PTR_SEG_SIZE": "64K",
        "UCX_RNDV_THRESH": "1000",
        "UCX_SELF_SEG_SIZE": "2k",
        "UCX_TLS": "self",
    }
    sends = (trace.ops.query("op == 'tag_send'") for trace in (recorded, untuned))
    programs, tuners = (set(each["protocol"]) for each in sends)
    assert programs == tuners and all("rndv" in name for name in programs)
    assert not any("rndv" in name for name in exploration.frame.query("RNDV_THRESH == 'inf'")["protocol"])


@pytest.mark.parametrize(
    ("columns", "words"),
    [
        ({"ucx_path": "/gone/lib/libucp.so.0"}, "1.13.1, and /gone/lib/libucp.so.0 cannot be loaded here"),
        ({"ucx_version": "1.12.0"}, "1.12.0, and /usr/lib/.* is now 1.13.1"),
        ({"ucx_version": "1.13.1, 1.22.0"}, "1.13.1 and 1.22.0 of UCX"),
        ({"ucx_path": "lib/libucp.so.0"}, "1.13.1, and lib/libucp.so.0 may have come with the trace"),
    ],
)
def test_a_ucx_that_is_not_here_is_refused(recorded, columns, words):
    with pytest.raises(ucxlab.Error, match=f"ran on (UCX )?{words}.*--ucx"):
        ucxlab.tune(trace=edited(recorded, **columns))


def test_an_anonymized_trace_needs_its_ucx_named(recorded, tmp_path, monkeypatch):
    ucxlab.export(recorded, tmp_path / "export", anonymize=True)
    trace = ucxlab.load(tmp_path / "export")
    with pytest.raises(ucxlab.Error, match=r"ran on UCX 1\.13\.1, and the trace does not say where"):
        ucxlab.tune(trace=tmp_path / "export")
    other = like(trace, ucx="default")
    assert "ran on UCX 1.13.1, and this is 1.2" in other.caveats[0]
    assert other.settings == {"RNDV_THRESH": "1000", "SELF_SEG_SIZE": "2k"}

    monkeypatch.setenv("UCXLAB_UCX", "/usr")
    same = like(trace)
    assert same.settings == other.settings | {"RKEY_PTR_SEG_SIZE": "64K"}
    assert "may be another build" in same.caveats[0] and "export removed its value" in same.caveats[1]


@pytest.mark.parametrize("host", [platform.node(), "elsewhere"])
def test_devices_are_reused_only_on_the_traces_own_host(recorded, monkeypatch, host):
    monkeypatch.delenv("UCX_NET_DEVICES")
    found = like(edited(recorded, host=host))
    said = any("UCX_NET_DEVICES is not used: lo is about other hosts'" in each for each in found.caveats)
    assert ("UCX_NET_DEVICES" in found.spec.environment, said) == (host != "elsewhere", host == "elsewhere")


def test_what_cannot_be_reproduced_is_said_and_the_callers_config_wins(recorded):
    rows = [
        (0, "environment", "UCX_GDB_COMMAND", "true"),
        (0, "context", "UCX_MAX_RNDV_RAILS", "4"),
        (0, "endpoint", "err_mode", "peer"),
    ]
    found = like(edited(recorded, rows), config={"SELF_SEG_SIZE": "4k"})
    assert found.spec.environment == {
        "UCX_NET_DEVICES": os.environ["UCX_NET_DEVICES"],
        "UCX_RKEY_PTR_SEG_SIZE": "64K",
        "UCX_RNDV_THRESH": "1000",
    }
    said = " ".join(found.caveats)
    assert "handle a peer's failure" in said and "UCX_MAX_RNDV_RAILS is not used: it differs" in said


def test_a_threshold_from_the_programs_code_is_the_baseline_but_no_export_can_change_it(tmp_path):
    found = like(ucxlab.load(record_sends(tmp_path / "run", {8: 1}, {"ZCOPY_THRESH": "4k"})))
    assert found.settings == {"ZCOPY_THRESH": "4K"} and "ucx" not in found.spec.axes
    assert found.caveats == ["The program set UCX_ZCOPY_THRESH in its code or a ucx.conf. Change it there."]
