"""`ucxlab sweep`."""

import sys

import click

from ucxlab import Error

SOME_FAILED, INTERRUPTED = 3, 130


@click.command()
@click.argument("spec_file", metavar="SPEC.toml", type=click.Path())
@click.option("-o", "--out", metavar="DIR", type=click.Path(), help="Folder for the results.")
@click.option("-n", "--dry-run", is_flag=True, help="Check the spec, print the plan, and measure nothing.")
@click.option("-q", "--quiet", is_flag=True, help="Show no progress and no table.")
@click.option("--retry", is_flag=True, help="When resuming, also measure again what failed.")
@click.option("--strict", is_flag=True, help="Count unsupported points as failures.")
def command(spec_file: str, out: str | None, dry_run: bool, quiet: bool, retry: bool, strict: bool) -> None:
    """Run the sweep that a TOML file describes. Run again, it resumes.

    With more repeats or further sizes in the file, it measures only what the folder lacks.

    The file's keys are the arguments of ucxlab.sweep(). The exit status is 0 if no point failed, 1 if the
    sweep could not run, 3 if a point failed or none was supported, and 130 after Ctrl-C.
    """
    from ucxlab.api.sweep import run
    from ucxlab.experiments.results import text
    from ucxlab.experiments.run.sweep import check_only, warn_about
    from ucxlab.experiments.spec.arguments import make_spec
    from ucxlab.experiments.spec.file import read_spec
    from ucxlab.paths import user_path

    arguments = read_spec(spec_file)
    named_out, progress = arguments.pop("out", None), arguments.pop("progress", True)
    out, retry = out or named_out, bool(arguments.pop("retry", False)) or retry
    spec = make_spec(arguments)
    if dry_run:
        click.echo(text.plan_text(spec, *check_only(spec, None if out is None else user_path(out))))
        return
    if out is None:
        raise Error("Name a folder for the results with -o DIR.")
    try:
        results = run(spec, out, retry=retry, progress=bool(progress) and not quiet)
    except KeyboardInterrupt:
        click.echo(f"Interrupted. What finished is in {out}; the same command resumes.", err=True)
        sys.exit(INTERRUPTED)
    if not quiet:
        click.echo(text.summary_text(results))
    warn_about(results)
    statuses = set(results.frame["status"])
    if "ok" not in statuses or statuses - ({"ok"} if strict else {"ok", "unsupported"}):
        sys.exit(SOME_FAILED)
