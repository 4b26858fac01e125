"""`ucxlab report`."""

from pathlib import Path

import click


@click.command()
@click.argument("folder", metavar="DIR", type=click.Path(path_type=Path))
@click.option(
    "-o", "--out", metavar="FILE.html", default="report.html", show_default=True, help="Page to write."
)
@click.option("--overwrite", is_flag=True, help="Replace FILE.html even if it is not an earlier report.")
def command(folder: Path, out: str, overwrite: bool) -> None:
    """Write one self-contained HTML page about a trace, a dataset or a sweep."""
    from ucxlab.api.report import report

    click.echo(f"Wrote {report(folder, out, overwrite=overwrite)}")
