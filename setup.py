"""Builds the probe, its trial program and each cffi module of a `*_build.py` script, and bundles a UCX."""

import importlib.util
import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

PROBE = "ucxlab.native.libucxlab_probe"
TRIAL = "ucxlab.native.ucxlab_trial"
PROBE_FLAGS = ["-std=gnu11", "-O2", "-Wextra", "-fvisibility=hidden", "-D_GNU_SOURCE"]
# Of the libucx wheel, with their places kept: a module finds CUDA's runtime by a relative path.
BUNDLED = [
    "libucx/lib/libuc[mstp].so.0",
    "libucx/lib/ucx/libuc[mt]_*.so.0",
    "libucx/etc/ucx/*",
    "libucx_cu12.libs/libcudart-*",
    "libucx_cu12-*/licenses/*",
]


def ucx_prefix() -> Path:
    """The libucx wheel that gives the headers and the bundled UCX."""
    if named := os.environ.get("UCXLAB_BUILD_UCX"):
        return Path(named)
    spec = importlib.util.find_spec("libucx")
    if spec is None or spec.origin is None:
        raise SystemExit("Building ucxlab needs UCX's headers: pip install libucx-cu12")
    return Path(spec.origin).parent


def check_tools() -> None:
    """Says in one line what is missing, before a page of the build's own output."""
    compiler = shlex.split(os.environ.get("CC") or sysconfig.get_config_var("CC"))
    if not shutil.which(compiler[0]):
        raise SystemExit(
            f"Building ucxlab needs a C compiler, and {compiler[0]} was not found. Install gcc, or a wheel."
        )
    for header, package in (
        ("stdio.h", "libc6-dev or glibc-devel"),
        ("Python.h", "python3-dev or python3-devel"),
    ):
        command = [*compiler, "-I", sysconfig.get_path("include"), "-E", "-x", "c", "-"]
        if subprocess.run(command, input=f"#include <{header}>".encode(), capture_output=True).returncode:
            raise SystemExit(
                f"Building ucxlab needs {header}, which {compiler[0]} cannot read. Install {package}."
            )


def sources(folder: str, pattern: str) -> list[str]:
    return sorted(str(path) for path in Path(folder).rglob(pattern))


class BuildNative(build_ext):
    def run(self) -> None:
        super().run()
        source, target = ucx_prefix().parent, Path(self.get_ext_fullpath(PROBE)).with_name("bundled")
        for file in (each for pattern in BUNDLED for each in source.glob(pattern)):
            # An installer would take a second .dist-info folder for another package.
            copy = target / (file.name if file.parent.name == "licenses" else file.relative_to(source))
            self.mkpath(str(copy.parent))
            self.copy_file(str(file), str(copy))

    def get_ext_filename(self, fullname: str) -> str:
        # The probe is a plain shared library, preloaded into programs that have no Python.
        if fullname in (PROBE, PROBE.rpartition(".")[2]):
            return os.path.join(*fullname.split(".")) + ".so"
        if fullname in (TRIAL, TRIAL.rpartition(".")[2]):
            return os.path.join(*fullname.split("."))
        return super().get_ext_filename(fullname)

    def build_extension(self, ext: Extension) -> None:
        ext.depends += sources("ucxlab", "*.h")
        ext.extra_compile_args += ["-isystem", str(ucx_prefix() / "include"), "-Wall"]
        if os.environ.get("UCXLAB_WERROR"):
            ext.extra_compile_args.append("-Werror")
        if ext.name == TRIAL:
            self.build_program(ext)
        else:
            super().build_extension(ext)

    def build_program(self, ext: Extension) -> None:
        objects = self.compiler.compile(
            ext.sources,
            output_dir=os.path.join(self.build_temp, ext.name),
            include_dirs=ext.include_dirs,
            extra_postargs=ext.extra_compile_args,
            depends=ext.depends,
        )
        flags = [*ext.extra_link_args, *shlex.split(os.environ.get("LDFLAGS", ""))]
        self.compiler.link_executable(objects, self.get_ext_fullpath(ext.name), extra_postargs=flags)


trial_sources = sources("ucxlab/trace/probe/compat/trial", "*.c")
trial = Extension(
    TRIAL,
    [*trial_sources, "ucxlab/trace/probe/compat/tables.c"],
    include_dirs=["ucxlab/trace/probe"],
    extra_compile_args=[*PROBE_FLAGS],
    extra_link_args=["-rdynamic", "-ldl"],
)
probe = Extension(
    PROBE,
    [each for each in sources("ucxlab/trace/probe", "*.c") if each not in trial_sources],
    include_dirs=["ucxlab/trace/probe"],
    libraries=["dl", "pthread"],
    extra_compile_args=[*PROBE_FLAGS],
    # A preloaded libgcc_s would displace the newer one that a program brings.
    extra_link_args=["-Wl,-z,nodelete", "-Wl,-z,now", "-Wl,-Bsymbolic-functions", "-static-libgcc"],
)

if {"bdist_wheel", "editable_wheel"} & set(sys.argv):
    check_tools()

setup(
    ext_modules=[probe, trial],
    cffi_modules=[f"{script}:ffibuilder" for script in sources("ucxlab", "*_build.py")],
    cmdclass={"build_ext": BuildNative},
    options={"bdist_wheel": {"py_limited_api": "cp311"}},
)
