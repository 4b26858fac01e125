"""`ucxlab info` and `ucxlab selftest`."""

import json
import re

import pytest
from click.testing import CliRunner
from support import run_cli
from support.ucx_builds import build

from ucxlab import selftest, uct
from ucxlab.cli import main

LOCAL = {"self", "posix", "sysv", "cma", "tcp"}


@pytest.mark.parametrize(("version", "modern"), [("1.13", False), ("1.22", True)])
def test_info_as_json(version, modern):
    ucx = build(version)
    facts = json.loads(run_cli("info", "--json", env={"UCXLAB_UCX": str(ucx.prefix)}).stdout)
    assert (facts["ucx"]["version"], facts["ucx"]["origin"]) == (ucx.version, "UCXLAB_UCX")
    assert {row["transport"] for row in facts["transports"]} >= LOCAL
    assert [name for name, able in facts["abilities"].items() if not able] == (
        [] if modern else ["scatter_gather"]
    )
    assert facts["observable"] == {
        "transport_counts": True,
        "ucp_operations": True,
        "packet_kinds": True,
        "ucx_protocol_names": modern,
        "rkey_ptr_segments": modern,
    }


def test_info_warns_of_rdma_devices_that_ucx_cannot_use(tmp_path, monkeypatch):
    (tmp_path / "fake_0").mkdir()
    monkeypatch.setattr("ucxlab.cli.info._RDMA_DEVICES", tmp_path)
    done = CliRunner().invoke(main, ["info"])
    assert re.search(r"^tcp +lo +8 KiB / 8 KiB / 64 KiB +- / - / any ", done.stdout, re.MULTILINE)
    assert "RDMA devices that this UCX cannot use: fake_0" in done.stderr


def test_info_without_the_probe_says_so():
    assert "UCXLAB_PROBE=off" in run_cli("info", env={"UCXLAB_PROBE": "off"}).stderr


def test_selftest_passes_every_call_of_the_local_transports():
    lines = run_cli("selftest", *(f"-t{name}" for name in LOCAL)).stdout.splitlines()
    assert lines[-1] == "26 passed, 0 failed, 0 skipped"
    assert any(re.match(r"pass +cma/memory +ucp_tag .*rndv/get/zcopy on cma", line) for line in lines)


def test_selftest_notices_wrong_bytes(monkeypatch):
    put = uct.Endpoint.put
    monkeypatch.setattr(
        uct.Endpoint, "put", lambda ep, method, data, *rest: put(ep, method, data[::-1], *rest)
    )
    results = {each.check: each.result for each in selftest.check_uct("cma", "memory")}
    assert results == {"put_zcopy": "fail", "get_zcopy": "pass"}


def test_selftest_fails_a_transport_that_does_not_end():
    done = run_cli("selftest", "-t", "self", "--timeout", "0.01", check=False)
    assert done.returncode == 1
    assert "no end within 0.01 s" in done.stdout


def test_selftest_of_an_absent_transport():
    done = run_cli("selftest", "-t", "posx", check=False)
    assert (done.returncode, "Did you mean 'posix'" in done.stderr) == (1, True)
