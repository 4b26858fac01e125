"""`%load_ext ucxlab` and its `%%ucxtrace`."""

import ast
import keyword
from typing import Any

from IPython.core.error import UsageError
from IPython.core.magic import Magics, cell_magic, magics_class
from IPython.core.magic_arguments import argument, magic_arguments, parse_argstring
from IPython.display import display

from ucxlab.api.record import record
from ucxlab.trace.record.options import KEEPS
from ucxlab.units import parse_size


@magics_class
class _TraceMagics(Magics):
    @magic_arguments()
    @argument("name", nargs="?", default="trace", help="variable that receives the Trace (default: trace)")
    @argument("-o", "--out", metavar="DIR", help="folder in which to keep the trace")
    @argument("-l", "--level", choices=("events", "profile", "counts"), default="events")
    @argument("-c", "--children", action="store_true", help="also trace the processes that the cell starts")
    @argument("--overwrite", action="store_true", help="replace a trace that is in DIR already")
    @argument("--stacks", type=int, default=0, metavar="DEPTH", help="record so many callers of each site")
    @argument("--max-size", default="1GiB", help="cap on each process's events")
    @argument("--keep", choices=KEEPS, default="first", help="which events to keep within the cap")
    @argument("-q", "--quiet", action="store_true", help="do not show the summary")
    @cell_magic
    def ucxtrace(self, line: str, cell: str) -> Any:
        """Record what UCX does while the cell runs. The trace is kept also if the cell raises."""
        options = parse_argstring(self.ucxtrace, line)
        if not options.name.isidentifier() or keyword.iskeyword(options.name):
            raise UsageError(f"{options.name!r} cannot name a variable. Write %%ucxtrace [NAME] [-o DIR].")
        shell: Any = self.shell
        # Compiled first, so that a syntax error leaves no trace folder behind.
        # Its sites count the magic's own line. Releases of IPython differ in when `execution_count` moves on.
        text = "\n" + shell.transform_cell(cell)
        filename = shell.compile.cache(text, len(shell.history_manager.input_hist_raw) - 1, raw_code=cell)
        body = ast.parse(text, filename)
        last: Any = body.body.pop() if body.body and isinstance(body.body[-1], ast.Expr) else None
        statements = compile(body, filename, "exec")
        expression = compile(ast.Expression(last.value) if last else "None", filename, "eval")
        with record(
            options.out and options.out.strip("'\""),
            options.level,
            max_bytes=parse_size(options.max_size.strip("'\"")),
            keep=options.keep,
            stacks=options.stacks,
            overwrite=options.overwrite,
            children=options.children,
        ) as trace:
            try:
                exec(statements, shell.user_global_ns, shell.user_ns)
                value = eval(expression, shell.user_global_ns, shell.user_ns)
            finally:
                shell.user_ns[options.name] = trace
        if not options.quiet:
            display(trace)
        return None if text.rstrip().endswith(";") else value


def load_ipython_extension(ipython: Any) -> None:
    ipython.register_magics(_TraceMagics)
