"""The builds of UCX that the tests run on. `.ci/setup.d/20-ucx-builds.sh` installs the optional ones."""

import atexit
import functools
import importlib.metadata
import importlib.util
import shutil
import sysconfig
import tempfile
from dataclasses import dataclass
from pathlib import Path

from support import ROOT, TOOLS, need, run

PROGRAMS = ROOT / "tests" / "programs"
INSTALLER = ".ci/setup.d/20-ucx-builds.sh"


@dataclass(frozen=True)
class Build:
    name: str
    prefix: Path
    lib: Path

    @property
    def env(self):
        """What makes a program load this build and no other."""
        return {"LD_LIBRARY_PATH": str(self.lib)}

    @functools.cached_property
    def version(self):
        """As the build's own `ucx_info` gives it, such as "1.13.1"."""
        first_line = run(self.tool("ucx_info"), "-v", env=self.env).stdout.splitlines()[0]
        return next(word for word in first_line.replace("=", " ").split() if word[0].isdigit())

    def tool(self, name):
        """A program that comes with UCX. Run it under `env`."""
        return self.prefix / "bin" / name

    @property
    def flags(self):
        return (
            *("-isystem", self.prefix / "include", f"-L{self.lib}", f"-Wl,-rpath-link,{self.lib}"),
            *("-lucp", "-luct", "-lucs", "-pthread"),
        )

    def compile(self, source, *flags):
        """Build a C file (a path, or a name in tests/programs) against this UCX. Run it under `env`."""
        return compile_c("cc", source, *self.flags, *flags)


@functools.cache
def _scratch():
    folder = tempfile.mkdtemp(prefix="ucxlab-programs-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder


@functools.cache
def compile_c(compiler, source, *flags):
    """Compile once for the whole test run, and give the program's path."""
    source = PROGRAMS / source
    program = Path(tempfile.mkdtemp(dir=_scratch())) / source.stem
    run(compiler, "-O1", "-g", "-D_GNU_SOURCE", "-Wall", "-Werror", source, "-o", program, *flags)
    return program


def _in(name, prefix):
    return Build(name, prefix, prefix / "lib")


def _installed(release):
    return importlib.metadata.version("libucx-cu12").startswith(f"{release}.")


_WHEEL = Path(importlib.util.find_spec("libucx").origin).parent
_BUILDS = {
    each.name: each
    for each in [
        Build("1.13", Path("/usr"), Path("/usr/lib") / sysconfig.get_config_var("MULTIARCH")),
        *(_in(name, TOOLS / f"ucx-{name}" / "libucx") for name in ["1.15", "1.17", "1.19"]),
        _in("1.22", _WHEEL if _installed("1.22") else TOOLS / "ucx-1.22" / "libucx"),
        _in("conda", TOOLS / "conda"),
    ]
}
VERSIONS = ["1.13", "1.15", "1.17", "1.19", "1.22"]


def build(name="1.22"):
    """One of `VERSIONS` or "conda". 1.13 is Debian's; it and conda-forge's have verbs. Skips if absent."""
    found = _BUILDS[name]
    headers = found.prefix / "include" / "ucp"
    need(headers.exists() and found.tool("ucx_info").exists(), f"UCX {name} (see .ci/setup.d)")
    release = {"conda": "1.22"}.get(name, name)
    need(found.version.startswith(f"{release}."), f"UCX {release}, and {found.prefix} has {found.version}")
    return found


def wheel_folder(name):
    """The folder to put on PYTHONPATH for "ucxx" or "nixl". Skips if absent."""
    need((TOOLS / name / ".installed").exists(), f"{name} ({INSTALLER})")
    return TOOLS / name


def nixl_libraries():
    """The UCX inside NIXL's wheel, each library after those that it needs."""
    return [next(wheel_folder("nixl").glob(f"*.libs/libuc{part}-*")) for part in "mstp"]


def dask_environment():
    """The variables under which Dask runs over UCX."""
    folders = [wheel_folder("dask"), wheel_folder("ucxx"), ROOT]
    return build().env | {"PYTHONPATH": ":".join(map(str, folders)), "OPENBLAS_NUM_THREADS": "1"}
