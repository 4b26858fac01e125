from support import ROOT, run_python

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


def test_names_of_the_first_release_that_have_moved_still_work():
    from ucxlab.notebook import sweep_panel
    from ucxlab.trace.format.run import Run

    assert sweep_panel is ucxlab.sweep_panel
    stored = ROOT / "tests" / "trace" / "stored-v1"
    assert ucxlab.Trace.of_run(Run(stored, None, None, None), stored).ops.equals(ucxlab.load(stored).ops)
