"""Which UCX is loaded."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
from support import ROOT, run, run_python
from support.ucx_builds import VERSIONS, build

import ucxlab
from ucxlab.native import locate, symbol

REPORT = """
    import re, ucxlab
    ucxlab.Context({"TLS": "posix,cma"}).worker()
    found = ucxlab.native.library()
    files = set(re.findall(r"/\\S*/libuc[mstp][._]\\S*", open("/proc/self/maps").read()))
    print(found.version, found.origin, *sorted(files), sep="\\n")
"""


def loaded(before="", **env):
    done = run_python(f"    {before}{REPORT}", env={"UCXLAB_UCX": "", **env})
    version, origin, *files = done.stdout.splitlines()
    return version, origin, [Path(file) for file in files], done.stderr


@pytest.mark.parametrize(
    ("chosen", "other"), [("1.22", "1.13"), ("1.13", "1.22"), ("conda", "1.13"), ("1.15", "conda")]
)
def test_no_library_comes_from_another_build_on_the_search_path(chosen, other):
    ucx = build(chosen)
    prefix = {} if chosen == "1.22" else {"UCXLAB_UCX": str(ucx.prefix)}
    version, origin, files, _ = loaded(**prefix, **build(other).env)
    assert (version, origin) == (ucx.version, "UCXLAB_UCX" if prefix else "wheel")
    assert all(file.is_relative_to(ucx.lib.resolve()) for file in files)
    assert any("libuct_cma" in file.name for file in files)


@pytest.mark.parametrize("library", ["libucp.so.0", "libucs.so.0"])
def test_a_ucx_already_loaded_wins(library):
    debian = build("1.13")
    before = f"import ucxlab, ctypes; ctypes.CDLL('{debian.lib / library}')"
    version, origin, files, stderr = loaded(before, UCXLAB_UCX=str(build("1.22").prefix))
    assert (version, origin) == (debian.version, "already loaded")
    assert all(file.is_relative_to(debian.lib) for file in files)
    assert "UCXLAB_UCX is ignored" in stderr


def test_the_wheels_own_loader_gets_the_same_copy():
    _, _, files, _ = loaded("import ucxlab, libucx; ucxlab.native.library(); libucx.load_library()")
    parts = [file.name.partition(".")[0] for file in files]
    assert len(parts) == len(set(parts))


def test_bad_prefix_lists_what_was_tried(tmp_path):
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib" / "libucs.so.0").touch()
    with pytest.raises(ucxlab.Error) as caught:
        locate(tmp_path)
    assert f"{tmp_path}/lib: no libucm.so.0, libuct.so.0, libucp.so.0" in str(caught.value)
    assert f"{tmp_path}/lib64: no such folder" in str(caught.value)


def test_libraries_that_are_not_ucx(tmp_path):
    for part in "mstp":
        (tmp_path / f"libuc{part}.so.0").write_text("not a library")
    done = run(sys.executable, "-m", "ucxlab", "info", env={"UCXLAB_UCX": str(tmp_path)}, check=False)
    assert done.returncode == 1
    assert done.stderr.startswith(f"Error: UCX cannot be loaded: {tmp_path}")


def test_absent_symbol():
    assert symbol("ucp_worker_progress")
    with pytest.raises(ucxlab.Error, match="has no ucp_teleport"):
        symbol("ucp_teleport")


def test_extension_is_tied_to_no_ucx():
    from ucxlab.native import _ucx

    listing = subprocess.run(
        ["readelf", "-dsW", _ucx.__file__], capture_output=True, text=True, check=True
    ).stdout
    assert "PyInit__ucx" in listing
    assert not re.findall(r"UND uc[mstp]_\w+|\[libuc[mstp]\.", listing)


def test_bindings_import_nothing_heavy():
    done = run_python("""
        import sys
        from ucxlab import ucp, uct
        worker = ucp.Context({"TLS": "self"}).worker()
        worker.connect(worker.address).tag_send(b"x").wait()
        uct.devices()
        print({"numpy", "pandas", "asyncio"} & set(sys.modules))
    """)
    assert done.stdout == "set()\n"


@pytest.mark.parametrize("version", VERSIONS[:-1])
def test_bindings_pass_their_tests_on_older_releases(version):
    folders = [ROOT / "tests" / name for name in ("ucp", "uct")]
    env = {"UCXLAB_UCX": str(build(version).prefix)}
    done = run(
        sys.executable, "-m", "pytest", "-qx", "-p", "no:cacheprovider", *folders, env=env, timeout=550
    )
    assert " passed" in done.stdout
