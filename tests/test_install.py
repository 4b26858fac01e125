"""Installed outside the checkout, from a wheel, from the sdist and from a git URL, the demo runs."""

import shutil
import sys

import pytest
from support import ROOT, need, run

import ucxlab


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    need(shutil.which("git") and (ROOT / ".git").exists(), "a git checkout")
    folder = tmp_path_factory.mktemp("sources")
    run("git", "clone", ROOT, folder / "clone")
    run(sys.executable, "-m", "build", "--outdir", folder, folder / "clone", timeout=900)
    return {
        "wheel": next(folder.glob("*.whl")),
        "sdist": next(folder.glob("*.tar.gz")),
        "git": f"git+file://{ROOT}",
    }


@pytest.fixture(scope="module")
def venv(tmp_path_factory):
    folder = tmp_path_factory.mktemp("venv")
    run(sys.executable, "-m", "venv", folder)
    return folder / "bin"


@pytest.mark.timeout(1800)
@pytest.mark.parametrize("source", ["wheel", "sdist", "git"])
def test_the_demo_runs_once_installed(sources, venv, source, tmp_path):
    run(venv / "pip", "uninstall", "--yes", "ucxlab")
    run(venv / "pip", "install", sources[source], timeout=900)
    run(venv / "ucxlab", "demo", "-o", "out", cwd=tmp_path)
    summary = ucxlab.load_results(tmp_path / "out").summary()
    assert set(summary.transport[summary.status == "ok"]) == {"self", "posix", "sysv", "cma", "tcp"}
    assert (summary[["am_zcopy", "put_zcopy", "get_zcopy", "rkey_ptr_segments"]].max() > 0).all()

    script = "import ucxlab; print(ucxlab.__file__, len(ucxlab.datasets.load('mpi').processes))"
    path, processes = run(venv / "python", "-c", script, cwd=tmp_path).stdout.split()
    assert (path.startswith(str(venv.parent)), processes) == (True, "4")
