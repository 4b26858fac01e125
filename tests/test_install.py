"""Installed outside the checkout, from a wheel, from the sdist and from a git URL, ucxlab works and harms nothing."""

import hashlib
import json
import os
import shutil
import sys
import zipfile
from pathlib import Path

import pytest
from support import ROOT, TOOLS, need, run
from support.ucx_builds import build

import ucxlab

BIN = Path(sys.executable).parent
pytestmark = pytest.mark.timeout(1800)


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    need(shutil.which("git") and (ROOT / ".git").exists(), "a git checkout")
    folder = tmp_path_factory.mktemp("clone")
    run("git", "clone", ROOT, folder)
    return folder


@pytest.fixture(scope="module")
def wheels(clone):
    need(shutil.which("micromamba"), "micromamba")
    path = f"{BIN}:{os.environ['PATH']}"
    run(clone / "packaging" / "wheels.sh", "x86_64", "aarch64", env={"PATH": path}, timeout=1500)
    return {
        arch: next(clone.glob(f"dist/*-cp311-abi3-manylinux_2_28_{arch}.whl"))
        for arch in ("x86_64", "aarch64")
    }


@pytest.fixture(scope="module")
def venv(tmp_path_factory, wheels):
    """With the wheel and what it requires, installed where no compiler can be found."""
    folder = tmp_path_factory.mktemp("venv")
    run(sys.executable, "-m", "venv", folder)
    pip(folder / "bin", "install", wheels[os.uname().machine], env={"PATH": str(folder / "bin")})
    return folder / "bin"


def pip(venv, verb, *words, **options):
    return run(venv / "pip", verb, *["--no-compile"] * (verb == "install"), *words, timeout=900, **options)


def chosen(venv, **env):
    env = {"UCXLAB_UCX": "", "CONDA_PREFIX": "", "LD_LIBRARY_PATH": "", "PYTHONPATH": ""} | env
    facts = json.loads(run(venv / "ucxlab", "info", "--json", env=env, cwd=venv).stdout)
    assert facts["observable"]["ucp_operations"]
    return facts["ucx"]


@pytest.fixture
def no_system_ucx(tmp_path):
    """The loader finds this first, and it is of no use."""
    (tmp_path / "libucp.so.0").write_text("not a library" * 100)
    return {"LD_LIBRARY_PATH": str(tmp_path)}


def test_the_demo_runs_on_the_bundled_ucx(venv, no_system_ucx, tmp_path):
    ucx = chosen(venv, **no_system_ucx)
    assert (ucx["origin"], Path(ucx["path"]).is_relative_to(venv.parent)) == ("bundled", True)
    assert "libucp.so.0 cannot be loaded" in ucx["reason"]
    run(venv / "ucxlab", "demo", "-o", "out", cwd=tmp_path, env=no_system_ucx | {"PATH": str(venv)})
    summary = ucxlab.load_results(tmp_path / "out").summary()
    assert set(summary.transport[summary.status == "ok"]) == {"self", "posix", "sysv", "cma", "tcp"}
    assert (summary[["am_zcopy", "put_zcopy", "get_zcopy", "rkey_ptr_segments"]].max() > 0).all()


def test_condas_ucx_comes_before_the_systems(venv):
    conda, system = build("conda"), build("1.13")
    ucx = chosen(venv, CONDA_PREFIX=str(conda.prefix))
    assert (ucx["origin"], Path(ucx["path"]).parent) == ("conda", conda.lib)
    assert [chosen(venv)[key] for key in ("origin", "version")] == ["system", system.version]


def test_another_wheel_of_ucx_is_used_and_left_as_it_was(venv, wheels):
    def contents():
        files = (each for each in venv.parent.glob("lib/*/site-packages/libucx*/**/*") if each.is_file())
        return {file: hashlib.sha256(file.read_bytes()).digest() for file in files if file.suffix != ".pyc"}

    pip(venv, "uninstall", "--yes", "ucxlab")
    pip(venv, "install", "libucx-cu13")
    before = contents()
    pip(venv, "install", wheels[os.uname().machine])
    ucx = chosen(venv, CONDA_PREFIX=str(TOOLS / "conda"))
    assert contents() == before
    assert (ucx["origin"], Path(ucx["path"]) in before) == ("wheel", True)
    pip(venv, "uninstall", "--yes", "libucx-cu13")


def test_arms_wheel_holds_only_arms_code(wheels):
    with zipfile.ZipFile(wheels["aarch64"]) as wheel:
        starts = {name: wheel.read(name)[:20] for name in wheel.namelist()}
    machines = {Path(name).name: start[18] for name, start in starts.items() if start.startswith(b"\x7fELF")}
    assert {"libucxlab_probe.so", "ucxlab_trial", "_ucx.abi3.so", "libucp.so.0"} <= machines.keys()
    assert {"_loops.abi3.so", "_unpack.abi3.so", "_columns.abi3.so"} <= machines.keys()
    assert set(machines.values()) == {183}


def test_a_git_url_installs(venv, no_system_ucx, tmp_path):
    """The wheels were built from the sdist."""
    pip(venv, "uninstall", "--yes", "ucxlab")
    pip(venv, "install", f"git+file://{ROOT}")
    assert chosen(venv, **no_system_ucx)["origin"] == "bundled"
    script = "import ucxlab; print(ucxlab.__file__, len(ucxlab.datasets.load('mpi').processes))"
    path, processes = run(venv / "python", "-c", script, cwd=tmp_path).stdout.split()
    assert (path.startswith(str(venv.parent)), processes) == (True, "4")


def test_a_build_without_a_compiler_says_so_in_one_line(tmp_path):
    done = run(
        sys.executable,
        "setup.py",
        "bdist_wheel",
        cwd=ROOT,
        env={"PATH": str(tmp_path), "CC": "cc"},
        check=False,
    )
    assert done.stdout + done.stderr == (
        "Building ucxlab needs a C compiler, and cc was not found. Install gcc, or a wheel.\n"
    )
