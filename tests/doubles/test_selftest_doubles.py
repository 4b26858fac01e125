"""`ucxlab selftest` on the doubles of rc_mlx5, dc_mlx5 and rocm_copy."""

import getpass
import json
import re
import socket

import pytest
from support import run_cli
from support.doubles import with_doubles
from support.ucx_builds import build

from ucxlab.selftest import Outcome, report

TRANSPORTS = ["rc_mlx5", "dc_mlx5", "rocm_copy"]


def selftest(folder, *arguments, **settings):
    done = run_cli("selftest", *arguments, env=with_doubles(**settings), cwd=folder, check=False)
    lines = re.findall(r"^(pass|fail|skip) +(\w+)/\S+ +(\w+)", done.stdout, re.MULTILINE)
    return done, {(transport, check): result for result, transport, check in lines}


def test_selftest_checks_each_path_and_leaves_a_file_to_send(tmp_path):
    done, results = selftest(tmp_path, *(f"-t{name}" for name in TRANSPORTS))
    assert set(results.values()) == {"pass"} and done.returncode == 0, done.stdout + done.stderr
    on_mlx5 = {
        "am_short",
        "am_bcopy",
        "am_zcopy",
        "put_short",
        "put_bcopy",
        "put_zcopy",
        "get_bcopy",
        "get_zcopy",
    }
    on_mlx5 |= {"am_polled", "put_polled", "get_polled", "tag_polled", "tag_pieces", "unsignalled", "shared"}
    on_rocm = {
        "put_short",
        "get_short",
        "put_zcopy",
        "get_zcopy",
        "put_signal",
        "get_signal",
        "put_waits",
        "get_waits",
    }
    for transport, checks in zip(TRANSPORTS, [on_mlx5, on_mlx5, on_rocm], strict=True):
        assert {check for name, check in results if name == transport} == checks | {"ucp_tag"}

    (file,) = tmp_path.iterdir()
    assert file.name in done.stdout
    report = json.loads(file.read_text())
    assert {(each["transport"], each["check"]): each["result"] for each in report["checks"]} == results
    assert report["ucx"] == build().version


@pytest.mark.parametrize(
    ("transport", "fault", "check", "result"),
    [
        ("rocm_copy", "signal before the copy", "put_signal", "fail"),
        ("rc_mlx5", "no tag matching", "tag_polled", "skip"),
    ],
)
def test_selftest_tells_a_broken_device_from_a_missing_feature(tmp_path, transport, fault, check, result):
    done, results = selftest(tmp_path, "-t", transport, DOUBLE_FAULT=fault)
    assert results[transport, check] == result
    assert done.returncode == (result == "fail")


def test_the_file_names_no_host_user_path_or_address(tmp_path):
    host, user = socket.gethostname(), getpass.getuser()
    said = f"[{host}:4242 :0] {user} cannot open /gpfs/alice/ucx.conf, 10.1.2.3:4000 or fe80::1a2b:3c4d: Timed out"
    report.write(tmp_path / "report.json", [Outcome("tcp", "enx0a1b2c3d4e5f", "process", "fail", said)])
    text = (tmp_path / "report.json").read_text()
    assert "Timed out" in text
    for private in (host, user, "alice", "10.1.2.3", "1a2b", "0a1b2c"):
        assert private not in text
