"""`ucxlab selftest`."""

import click


@click.command("selftest")
@click.option("-t", "--transport", "transports", multiple=True, help="Test only this one. May be repeated.")
@click.option(
    "--timeout",
    type=click.FloatRange(min=0, min_open=True, max=86400),
    default=120,
    show_default=True,
    help="Seconds for each transport.",
)
def command(transports: tuple[str, ...], timeout: float) -> None:
    """Run known-answer traffic on every transport of this machine.

    Each short, bcopy and zcopy call that a transport offers must deliver the right bytes, and the probe must
    count it exactly. UCX_NET_DEVICES narrows the network devices. The exit status is 1 if anything fails.
    """
    from collections import Counter

    from ucxlab import selftest
    from ucxlab.native import library

    click.echo(f"UCX {library().version}, {library().path}")
    results: Counter[str] = Counter()
    for each in selftest.run(transports, timeout):
        results[each.result] += 1
        verdict = click.style(each.result, fg={"pass": "green", "fail": "red"}.get(each.result))
        click.echo(f"{verdict}  {each.transport + '/' + each.device:<22}{each.check:<11}{each.detail}")
    click.echo(f"{results['pass']} passed, {results['fail']} failed, {results['skip']} skipped")
    if results["fail"]:
        raise SystemExit(1)
