"""All the C, rebuilt with AddressSanitizer, under the tests that work it hardest."""

import shutil
import sys
from pathlib import Path

import pytest
from support import ROOT, need, run

SUITES = {
    "bindings": ["tests/ucp", "tests/uct"],
    "probe": [
        *("tests/trace/test_recording.py", "tests/trace/test_double.py", "tests/analysis/test_edges.py"),
        # The sanitizer's own bookkeeping grows, and its runtime is one more library. Without
        # memory events, UCX has no cache of memory types.
        *("-k", "not leak_nothing and not links_neither and not 32_bits and not ucx_has_detected"),
    ],
    "programs": [
        *("tests/real/test_calls.py", "tests/real/test_random_workload.py"),
        # Between forked processes, UCX's test of cma overwrites its own iovec, which the sanitizer then follows.
        *("-k", "1.22 and not cma"),
    ],
    "reader": ["tests/trace/test_format_2.py", "tests/trace/test_columns.py"],
    "loops": ["tests/experiments/test_workloads.py", "tests/experiments/test_groups.py"],
}


@pytest.fixture(scope="module")
def sanitized(tmp_path_factory):
    runtime = run("cc", "-print-file-name=libasan.so").stdout.strip()
    need(Path(runtime).is_absolute(), "the compiler's AddressSanitizer")
    tree = tmp_path_factory.mktemp("sanitized")
    for name in ("ucxlab", "tests"):
        shutil.copytree(ROOT / name, tree / name, ignore=shutil.ignore_patterns("*.so", "bundled"))
    for name in ("setup.py", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, tree)
    flags = dict.fromkeys(("CFLAGS", "LDFLAGS"), "-fsanitize=address -g -O1")
    run(sys.executable, "setup.py", "build_ext", "--inplace", cwd=tree, env=flags)
    libraries = list(tree.glob("ucxlab/**/*.so"))
    assert len(libraries) == len(list(tree.glob("ucxlab/**/*_build.py"))) + 1  # and the probe
    assert all(b"__asan_report" in library.read_bytes() for library in libraries)
    return tree, {
        "LD_PRELOAD": runtime,
        "ASAN_OPTIONS": "detect_leaks=0:allocator_may_return_null=1",
        "PYTHONMALLOC": "malloc",
        "PYTHONPATH": str(tree),
        # UCX and the sanitizer would both patch mmap.
        "UCX_MEM_EVENTS": "n",
    }


@pytest.mark.timeout(1500)
@pytest.mark.parametrize("suite", SUITES)
def test_clean_under_address_sanitizer(sanitized, suite, tmp_path):
    tree, env = sanitized
    env = env | {"ASAN_OPTIONS": f"{env['ASAN_OPTIONS']}:log_path={tmp_path}/report"}
    done = run(
        sys.executable, "-m", "pytest", "-q", *SUITES[suite], cwd=tree, env=env, check=False, timeout=1400
    )
    assert [report.read_text() for report in tmp_path.glob("report.*")] == []
    assert done.returncode == 0, done.stdout[-6000:]
