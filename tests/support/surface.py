"""Lists what a program may rely on. `python tests/support/surface.py > tests/surface.txt` pins additions."""

import importlib
import inspect

import click

import ucxlab
from ucxlab.cli import main
from ucxlab.trace.schema import FRAMES

PACKAGES = (
    "ucxlab",
    *(f"ucxlab.{name}" for name in ("datasets", "native", "notebook", "plot", "ucp", "uct")),
)
# Named by the manual, or returned by something that is.
OTHERS = ("ucxlab.analysis.selection.select", "ucxlab.experiments.SweepWarning")


def arguments(name, function):
    for place, each in enumerate(inspect.signature(function).parameters.values()):
        if each.name == "self" or each.kind == each.VAR_POSITIONAL:
            continue
        where = {each.KEYWORD_ONLY: "", each.VAR_KEYWORD: "**"}.get(each.kind, f"{place}: ")
        plain = isinstance(each.default, str | int | float | None) or type(each.default) is tuple
        default = "" if each.default is each.empty else f"={each.default!r}" if plain else "=..."
        yield f"{name}({where}{each.name}{default})"


def described(name, value):
    yield name
    if inspect.isfunction(value) or inspect.ismethod(value):
        yield from arguments(name, value)
    elif inspect.isclass(value):
        if inspect.isfunction(value.__init__):
            yield from arguments(name, value.__init__)
        ours = [base for base in value.__mro__ if base.__module__.startswith("ucxlab")]
        for member in {key for base in ours for key in vars(base) if key[0] != "_"}:
            found = getattr(value, member)
            yield from (
                [f"{name}.{member}"] if inspect.isclass(found) else described(f"{name}.{member}", found)
            )


def names():
    paths = [f"{package}.{name}" for package in PACKAGES for name in importlib.import_module(package).__all__]
    seen = set()
    for path in (*paths, *OTHERS):
        module, _, name = path.rpartition(".")
        value = getattr(importlib.import_module(module), name)
        yield from [path] if id(value) in seen else described(path, value)
        seen.add(id(value))


def columns():
    for name, frame in FRAMES.items():
        yield from (f"trace.{name}[{column}] {dtype}" for column, (dtype, _) in frame.columns.items())
    trace, results = ucxlab.datasets.load("mpi"), ucxlab.datasets.load("transports")
    tables = {
        "trace.findings()": trace.findings(),
        "trace.summary()": trace.summary(),
        "diff()": ucxlab.diff(trace, trace),
        "results.frame": results.frame,
        "results.summary()": results.summary(),
        "results.compare()": results.compare("posix"),
        "results.crossovers()": results.crossovers(),
        "results.fastest()": results.fastest(),
        "results.fit()": results.fit(),
        "transports()": ucxlab.transports(),
    }
    yield from (f"{name}[{column}]" for name, table in tables.items() for column in table.columns)


def flags():
    context = click.Context(main)
    for name in main.list_commands(context):
        yield f"$ ucxlab {name}"
        for each in main.get_command(context, name).params:
            for flag in (*each.opts, *each.secondary_opts):
                choices = getattr(each.type, "choices", [""])
                yield from (f"$ ucxlab {name} {flag} {choice}".strip() for choice in choices)


def surface():
    return sorted({*names(), *columns(), *flags()})


if __name__ == "__main__":
    print("\n".join(surface()))
