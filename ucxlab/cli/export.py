from pathlib import Path

import click


@click.command()
@click.argument("folder", metavar="DIR", type=click.Path(path_type=Path))
@click.option(
    "--to",
    type=click.Choice(["parquet", "csv", "perfetto", "otf2"], case_sensitive=False),
    default="parquet",
    show_default=True,
    help="The format. Perfetto and OTF2 are for traces only.",
)
@click.option("-o", "--out", required=True, metavar="OUT", help="A new folder, or for Perfetto a new file.")
@click.option("--anonymize", is_flag=True, help="Remove hosts, users, paths and command lines.")
@click.option("--overwrite", "--force", is_flag=True, help="Replace an earlier export.")
@click.option("--description", default="", help="Markdown for the top of the data card.")
@click.option("--process", "processes", type=int, multiple=True, help="Only this process; may be repeated.")
@click.option("--start-ns", type=int, help="Only events from this time on.")
@click.option("--end-ns", type=int, help="Only events before this time.")
def command(
    folder: Path,
    to: str,
    out: str,
    anonymize: bool,
    overwrite: bool,
    description: str,
    processes: tuple[int, ...],
    start_ns: int | None,
    end_ns: int | None,
) -> None:
    """Write a trace or a sweep as Parquet or CSV, or a trace as a timeline for Perfetto or OTF2 viewers."""
    from ucxlab.api.export import export
    from ucxlab.api.opening import load

    whole = not processes and start_ns is None and end_ns is None
    source = folder if whole else load(folder, processes or None, start_ns, end_ns)
    path = export(source, out, to, anonymize=anonymize, overwrite=overwrite, description=description)
    viewers = {
        "perfetto": "Open it at ui.perfetto.dev.",
        "otf2": "Open its traces.otf2 in Vampir, ViTE or Pipit.",
    }
    then = viewers.get(to, "Its README.md describes every column.")
    click.echo(f"Wrote {click.format_filename(path)}. {then}")
