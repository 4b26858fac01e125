from support import run_python

import ucxlab


def test_import_loads_neither_ucx_nor_pandas():
    done = run_python("""
        import sys, ucxlab
        print("pandas" in sys.modules, "libucp" in open("/proc/self/maps").read())
    """)
    assert done.stdout.split() == ["False", "False"]


def test_reading_and_plotting_load_no_ucx():
    done = run_python("""
        import ucxlab
        trace = ucxlab.datasets.load("mpi")
        trace.findings(), trace.plot()
        print("libucp" in open("/proc/self/maps").read())
    """)
    assert done.stdout.split() == ["False"]


def test_every_public_name_resolves():
    assert all(getattr(ucxlab, name) for name in dir(ucxlab))
