"""Helpers that the tests share."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
# Where the scripts in .ci/setup.d put programs that are not Debian packages.
TOOLS = Path(os.environ.get("UCXLAB_TEST_TOOLS", Path.home() / ".cache" / "ucxlab-test-tools"))


def need(present, what):
    """Skip when an outside program is absent, except in CI, which must have installed it."""
    if present:
        return
    if os.environ.get("CI"):
        pytest.fail(f"CI must install {what}")
    pytest.skip(f"needs {what}")


def run(*command, env=None, check=True, timeout=300, **kwargs):
    done = subprocess.run(
        [str(word) for word in command],
        env={**os.environ, **(env or {})},
        capture_output=True,
        text=True,
        timeout=timeout,
        **kwargs,
    )
    assert not check or done.returncode == 0, f"exit {done.returncode}\n{done.stdout}\n{done.stderr}"
    return done


def run_python(code, *args, **kwargs):
    return run(sys.executable, "-c", textwrap.dedent(code), *args, **kwargs)


def run_cli(*args, **kwargs):
    return run(sys.executable, "-m", "ucxlab", *args, **kwargs)
