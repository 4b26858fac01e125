"""Builds the native parts: the probe, and each cffi module that a `*_build.py` script describes."""

import importlib.util
import os
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

PROBE = "ucxlab.native.libucxlab_probe"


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
        return super().get_ext_filename(fullname)

    def build_extension(self, ext: Extension) -> None:
        ext.depends += sources("ucxlab", "*.h")
        ext.extra_compile_args += ["-isystem", ucx_headers(), "-Wall"]
        if os.environ.get("UCXLAB_WERROR"):
            ext.extra_compile_args.append("-Werror")
        super().build_extension(ext)


probe = Extension(
    PROBE,
    sources("ucxlab/trace/probe", "*.c"),
    include_dirs=["ucxlab/trace/probe"],
    libraries=["dl", "pthread"],
    extra_compile_args=["-std=gnu11", "-O2", "-Wextra", "-fvisibility=hidden", "-D_GNU_SOURCE"],
    extra_link_args=["-Wl,-z,nodelete", "-Wl,-z,now", "-Wl,-Bsymbolic-functions"],
)

setup(
    ext_modules=[probe],
    cffi_modules=[f"{script}:ffibuilder" for script in sources("ucxlab", "*_build.py")],
    cmdclass={"build_ext": BuildNative},
)
