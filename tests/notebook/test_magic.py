import textwrap

from support import run_python

SHELL = '''
    from IPython.core.interactiveshell import InteractiveShell

    shell = InteractiveShell.instance()
    names = shell.user_ns
    shell.run_cell("""
    %load_ext ucxlab
    import ucxlab
    worker = ucxlab.Context({"TLS": "self"}).worker()
    ep = worker.connect(worker.address)
    """).raise_error()
'''


def in_ipython(code, tmp_path):
    program = textwrap.dedent(SHELL) + textwrap.dedent(code)
    return run_python(program, env={"IPYTHONDIR": str(tmp_path)}, cwd=tmp_path).stdout


def test_the_cell_is_traced_and_keeps_its_variables_and_its_value(tmp_path):
    output = in_ipython(
        """
        done = shell.run_cell("%%ucxtrace\\nsent = ep.tag_send(b'12345678', tag=3)\\nsent.wait()\\n6 * 7")
        assert done.result == 42 and names["sent"].done
        assert names["trace"].ops[["op", "nbytes", "tag"]].values.tolist() == [["tag_send", 8, 3]]

        shell.run_cell("%%ucxtrace kept -q --level counts -o 'my run'\\nep.tag_send(b'1').wait()")
        assert names["kept"].ops.empty
        assert names["ucxlab"].load("my run").counts["count"].sum() == 1
        """,
        tmp_path,
    )
    assert output.count("<Trace") == 1


def test_a_failing_cell_fails_and_keeps_its_trace(tmp_path):
    in_ipython(
        """
        done = shell.run_cell("%%ucxtrace\\nep.tag_send(b'1').wait()\\n1 / 0")
        assert isinstance(done.error_in_exec, ZeroDivisionError)
        assert len(names["trace"].ops) == 1

        assert "cannot name a variable" in str(shell.run_cell("%%ucxtrace a.b\\npass").error_in_exec)
        assert shell.run_cell("%%ucxtrace\\npass").success
        """,
        tmp_path,
    )


def test_a_cell_run_twice_takes_the_advice_to_overwrite_and_follows_children(tmp_path):
    in_ipython(
        """
        names["child"] = "import ucxlab; ucxlab.Context({'TLS': 'self'}).worker()"
        cell = "%%ucxtrace -q -o kept {}\\nimport subprocess, sys\\nsubprocess.run([sys.executable, '-c', child])"
        shell.run_cell(cell.format("")).raise_error()
        assert len(names["trace"].processes) == 1
        assert "--overwrite" in str(shell.run_cell(cell.format("")).error_in_exec)
        shell.run_cell(cell.format("--overwrite --children --stacks 2 --max-size 1M")).raise_error()
        assert len(names["ucxlab"].load("kept").processes) == 2
        """,
        tmp_path,
    )
