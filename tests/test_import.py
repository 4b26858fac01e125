from support import run_python


def test_import_loads_neither_ucx_nor_pandas():
    done = run_python("""
        import sys, ucxlab
        print("pandas" in sys.modules, "libucp" in open("/proc/self/maps").read())
    """)
    assert done.stdout.split() == ["False", "False"]
