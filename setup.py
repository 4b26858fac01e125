"""Builds the native parts: the probe, its trial program, and each cffi module that a `*_build.py` script describes."""

import importlib.util
import os
import shlex
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

PROBE = "ucxlab.native.libucxlab_probe"
TRIAL = "ucxlab.native.ucxlab_trial"
PROBE_FLAGS = ["-std=gnu11", "-O2", "-Wextra", "-fvisibility=hidden", "-D_GNU_SOURCE"]


def ucx_headers() -> str:
    spec = importlib.util.find_spec("libucx")
    if spec is None or spec.origin is None:
        raise SystemExit("Building ucxlab needs UCX's headers: pip install libucx-cu12")
    return str(Path(spec.origin).parent / "include")


def sources(folder: str, pattern: str) -> list[str]:
    return sorted(str(path) for path in Path(folder).rglob(pattern))


class BuildNative(build_ext):
    def get_ext_filename(self, fullname: str) -> str:
        # The probe is a plain shared library, preloaded into programs that have no Python.
        if fullname in (PROBE, PROBE.rpartition(".")[2]):
            return os.path.join(*fullname.split(".")) + ".so"
        if fullname in (TRIAL, TRIAL.rpartition(".")[2]):
            return os.path.join(*fullname.split("."))
        return super().get_ext_filename(fullname)

    def build_extension(self, ext: Extension) -> None:
        ext.depends += sources("ucxlab", "*.h")
        ext.extra_compile_args += ["-isystem", ucx_headers(), "-Wall"]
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

setup(
    ext_modules=[probe, trial],
    cffi_modules=[f"{script}:ffibuilder" for script in sources("ucxlab", "*_build.py")],
    cmdclass={"build_ext": BuildNative},
)
