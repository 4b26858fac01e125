"""`ucxlab selftest`."""

from pathlib import Path

import click

_REPORT = Path("ucxlab-selftest.json")


@click.command("selftest")
@click.option("-t", "--transport", "transports", multiple=True, help="Test only this one. May be repeated.")
@click.option(
    "--timeout",
    type=click.FloatRange(min=0, min_open=True, max=86400),
    default=120,
    show_default=True,
    help="Seconds for each transport.",
)
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, path_type=Path),
    help=f"Write the results to a file that can be passed on. With mlx5 or ROCm the default is {_REPORT}.",
)
def command(transports: tuple[str, ...], timeout: float, output: Path | None) -> None:
    """Run known-answer traffic on every transport of this machine.

    Each short, bcopy and zcopy call that a transport offers must deliver the right bytes, and the probe must
    count it exactly. UCX_NET_DEVICES narrows the network devices. The exit status is 1 if anything fails.
    """
    from collections import Counter

    from ucxlab import selftest
    from ucxlab.native import library
    from ucxlab.selftest import completions, report

    click.echo(f"UCX {library().version}, {library().path}")
    results: Counter[str] = Counter()
    outcomes = []
    for each in selftest.run(transports, timeout):
        outcomes.append(each)
        results[each.result] += 1
        verdict = click.style(each.result, fg={"pass": "green", "fail": "red"}.get(each.result))
        click.echo(f"{verdict}  {each.transport + '/' + each.device:<22}{each.check:<12}{each.detail}")
    click.echo(f"{results['pass']} passed, {results['fail']} failed, {results['skip']} skipped")
    untried = sorted({each.transport for each in outcomes} & set(completions.CHECKS))
    if output or untried:
        report.write(output or _REPORT, outcomes)
        click.echo(click.wrap_text(f"\nWrote {output or _REPORT}. It holds {report.HOLDS}.", 100))
    if untried:
        click.echo(
            f"ucxlab has met {', '.join(untried)} only as test doubles, so its authors would welcome the file."
        )
    if results["fail"]:
        raise SystemExit(1)
