"""Open MPI and MPICH over UCX, with all of their traffic on loopback."""

import gzip
import shutil
from dataclasses import dataclass
from pathlib import Path

import pytest

from support import TOOLS, need
from support.programs import rows, traced
from support.ucx_builds import INSTALLER, Build, build, compile_c

SHARED_MEMORY = {"UCX_TLS": "self,posix,sysv,cma", "UCX_NET_DEVICES": "lo"}
_COMMON = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_pml": "ucx",
    "OMPI_MCA_btl": "self",
    "OMPI_MCA_mpi_yield_when_idle": "1",
    "PMIX_MCA_ptl_base_if_include": "lo",
}
# Open MPI declines UCX on a machine with no RDMA device unless it is told that any transport will do.
_VERSION_4 = {
    "OMPI_MCA_pml_ucx_tls": "any",
    "OMPI_MCA_pml_ucx_devices": "any",
    "OMPI_MCA_oob_tcp_if_include": "lo",
}
# Version 5's launcher cannot be confined to loopback, but on one host it has no daemon to talk to.
_VERSION_5 = {
    "OMPI_MCA_opal_common_ucx_tls": "any",
    "OMPI_MCA_opal_common_ucx_devices": "any",
}


@dataclass(frozen=True)
class OpenMpi:
    ucx: Build
    env: dict

    def mpirun(self, ranks):
        """The start of a command line. Run it under `env`."""
        return [self.ucx.tool("mpirun"), "--oversubscribe", "--bind-to", "none", "-n", str(ranks)]


def open_mpi_4():
    """Debian's, on UCX 1.13.1."""
    need(Path("/usr/bin/mpirun").exists(), "Debian's openmpi-bin")
    return OpenMpi(build("1.13"), _COMMON | _VERSION_4)


def open_mpi_5():
    """conda-forge's, on UCX 1.22. `.ucx.tool("python")` has mpi4py."""
    return OpenMpi(build("conda"), _COMMON | _VERSION_5)


def compile_mpi(source):
    """Build a C file (a path, or a name in tests/programs) for `open_mpi_4`."""
    need(Path("/usr/bin/mpicc").exists(), "Debian's libopenmpi-dev")
    return compile_c("/usr/bin/mpicc", source)


@dataclass(frozen=True)
class Mpich:
    """Within a host it uses UCX only under MPIR_CVAR_NOLOCAL=1."""

    prefix: Path

    def mpirun(self, ranks):
        return [self.prefix / "bin" / "mpiexec", "-launcher", "fork", "-iface", "lo", "-n", str(ranks)]

    def compile(self, source):
        lib = self.prefix / "lib"
        flags = ("-isystem", self.prefix / "include", f"-L{lib}", f"-Wl,-rpath,{lib}", "-lmpi")
        return compile_c("cc", source, *flags)


def mpich():
    """conda-forge's, on UCX 1.22, with the Hydra launcher."""
    need((TOOLS / "mpich" / ".installed").exists(), f"MPICH ({INSTALLER})")
    return Mpich(TOOLS / "mpich")


class Library:
    """How to build for one MPI, and run two ranks on it."""

    def __init__(self, name):
        if name.startswith("mpich"):
            mpi, self.fortran = mpich(), ["-lmpifort"]
            self.prefix, self.env = mpi.prefix, {"MPIR_CVAR_NOLOCAL": "1"} if name == "mpich" else {}
        else:
            mpi = open_mpi_4() if name == "open_mpi_4" else open_mpi_5()
            self.fortran = ["-lmpi_usempif08", "-lmpi_usempi_ignore_tkr", "-lmpi_mpifh"]
            self.prefix, self.env = mpi.ucx.prefix, mpi.env
        self.name, self.launcher, self.env = name, mpi.mpirun(2), self.env | SHARED_MEMORY

    def older_modules(self, folder):
        """MPICH's come from gfortran 15, and use nothing that Debian's older one cannot read."""
        if not self.name.startswith("mpich"):
            return []
        for module in (self.prefix / "include").glob("*.mod"):
            text = gzip.decompress(module.read_bytes()).replace(b"version '16'", b"version '15'", 1)
            (folder / module.name).write_bytes(gzip.compress(text, 1))
        return [f"-I{folder}"]

    def compile(self, source, *flags):
        fortran, lib = source.endswith("F90"), self.prefix / "lib"
        if fortran:
            need(shutil.which("gfortran"), "gfortran (.ci/setup.d/30-mpi-peers.sh)")
            flags += ("-w", "-fallow-argument-mismatch")
        if self.name == "open_mpi_4":
            return compile_c("/usr/bin/mpifort" if fortran else "/usr/bin/mpicc", source, *flags)
        flags += (f"-I{self.prefix / 'include'}", f"-I{lib}", f"-L{lib}", f"-Wl,-rpath,{lib}")
        return compile_c("gfortran" if fortran else "cc", source, *flags, *self.fortran * fortran, "-lmpi")


def counts(trace, process=None):
    calls = trace.calls if process is None else trace.calls.query("process == @process")
    return calls.groupby("name", observed=True)["count"].sum().to_dict()


STAND_IN_OUTPUT = "1 2 3 4 5 6 7 8 9 10 11 12 13 30 3.75\n"


def assert_stand_in_is_traced(folder, *command):
    """The command runs mpi_stand_in.c, whose arguments travel on the stack and in floating-point registers."""
    with pytest.warns(UserWarning, match="neither Open MPI's nor MPICH's"):
        done = traced(folder, *command)
    assert done.output == STAND_IN_OUTPUT
    calls = done.trace.calls
    assert calls.name.tolist() == ["MPI_Rget_accumulate", "shmem_double_atomic_swap"]
    assert rows(calls.dropna(subset="peer_rank"), "peer_rank", "nbytes") == [(3, 8)]
