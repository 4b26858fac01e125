"""A GPU for the tests: the machine's own, or else the stand-in driver in tests/cuda.

UCX looks for a GPU once in a process, and other tests expect none, so all that uses it runs in another process.
"""

import atexit
import functools
import inspect
import os
import pickle
import subprocess
import sys

import cloudpickle
import pytest

from support import ROOT, run_python
from support.ucx_builds import compile_c

_FIND_GPU = "import ctypes; assert ctypes.CDLL('libcuda.so.1').cuInit(0) == 0"
_SERVE = """
import os, pickle, sys, traceback
answers = os.fdopen(os.dup(1), "wb")
os.dup2(2, 1)
while sys.stdin.buffer.peek():
    test, arguments = pickle.load(sys.stdin.buffer)
    try:
        test(**arguments)
        pickle.dump(None, answers)
    except BaseException:
        pickle.dump(traceback.format_exc(), answers)
    answers.flush()
"""


@functools.cache
def environment():
    """The variables under which a process finds the GPU, and can import `support`."""
    folders = {"PYTHONPATH": [ROOT / "tests"]}
    if run_python(_FIND_GPU, check=False).returncode:
        folders["LD_LIBRARY_PATH"] = [
            _build("driver.c", "libcuda.so.1"),
            _build("nvml.c", "libnvidia-ml.so.1"),
        ]
    return {
        name: os.pathsep.join(map(str, filter(None, [*first, os.environ.get(name)])))
        for name, first in folders.items()
    }


def _build(source, name):
    # UCX hooks the allocation calls by moving their first instructions, and knows those of -O0.
    flags = "-O0", "-shared", "-fPIC", f"-Wl,-Bsymbolic,-soname,{name}"
    built = compile_c("cc", ROOT / "tests" / "cuda" / source, *flags)
    return built.rename(built.with_name(name)).parent


@functools.cache
def _process():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    process = subprocess.Popen([sys.executable, "-c", _SERVE], env=os.environ | environment(), **pipes)
    atexit.register(process.communicate, timeout=60)
    return process


def on_gpu(test):
    """Runs the test in a process that has the GPU, and that all such tests share until one kills it."""
    cloudpickle.register_pickle_by_value(inspect.getmodule(test))

    @functools.wraps(test)
    def delegate(**arguments):
        process = _process()
        try:
            process.stdin.write(cloudpickle.dumps((test, arguments)))
            process.stdin.flush()
            trouble = pickle.load(process.stdout)
        except BaseException as error:
            process.kill()
            _process.cache_clear()
            error.add_note(f"The process with the GPU ended with status {process.wait()}.")
            raise
        if trouble:
            pytest.fail(trouble, pytrace=False)

    return delegate
