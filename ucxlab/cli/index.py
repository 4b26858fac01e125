"""`ucxlab index`."""

import contextlib
import multiprocessing
import os
import threading
from collections.abc import Iterator
from concurrent.futures import Executor, ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import click

from ucxlab.errors import Error

_CONNECT_S = 10


@click.command("index")
@click.argument("folder", metavar="DIR", type=click.Path(path_type=Path))
@click.option("--jobs", metavar="N", type=click.IntRange(1, 1024), help="Work in so many local processes.")
@click.option("--scheduler", metavar="ADDRESS", help="Work on this Dask cluster, which must see DIR.")
def command(folder: Path, jobs: int | None, scheduler: str | None) -> None:
    """Join a large trace ahead of use. Other commands do it when they need to."""
    from ucxlab import load
    from ucxlab.trace.index.frames import IndexedFrames
    from ucxlab.trace.index.span import Indivisible
    from ucxlab.trace.joins.frames import Frames
    from ucxlab.units import format_size, plural

    if jobs and scheduler is not None:
        raise Error("Give either --jobs or --scheduler: a cluster has its own workers.")
    source = load(folder).source
    if not isinstance(source, Frames):
        raise Error(f"{folder} is an export, which is joined already. Give the folder that was recorded to.")
    frames = IndexedFrames(source.run)
    try:
        with _executor(jobs, scheduler) as executor:
            index = frames.build(executor)
    except Indivisible as reason:
        raise Error(
            f"This trace cannot be joined in spans, because {reason}. Other commands will join it in memory if it "
            "fits. Otherwise load a part of it with start_ns=, end_ns= or processes=."
        ) from None
    messages = sum(piece.rows for piece in index.pieces["messages"])
    nbytes = sum(piece.nbytes for pieces in index.pieces.values() for piece in pieces)
    click.echo(
        f"Indexed {plural(messages, 'message')} in {plural(len(index.spans()), 'span')}: "
        f"{format_size(nbytes)} in {click.format_filename(index.store.path)}."
    )
    if not frames.large:
        click.echo("This trace fits in memory, so commands will not need its index.")


@contextlib.contextmanager
def _executor(jobs: int | None, scheduler: str | None) -> Iterator[Executor]:
    from ucxlab.trace.index.build import THREADS

    if scheduler is not None:
        with _cluster(scheduler) as executor:
            yield executor
    elif jobs:
        with ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn"), _end_with_parent) as executor:
            yield executor
    else:
        with ThreadPoolExecutor(THREADS) as executor:
            yield executor


def _end_with_parent() -> None:
    """A pool's workers would otherwise wait for ever once their parent has been killed."""

    def watch() -> None:
        multiprocessing.parent_process().join()  # type: ignore[union-attr]
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


@contextlib.contextmanager
def _cluster(address: str) -> Iterator[Executor]:
    try:
        import distributed
    except ImportError:
        raise Error("--scheduler needs Dask: pip install 'ucxlab[dask]'.") from None
    try:
        client = distributed.Client(address, timeout=_CONNECT_S)
    except (OSError, ValueError, RuntimeError) as error:
        raise Error(
            f"No Dask scheduler answers at {address!r} ({error}). Give the address that `dask scheduler` printed."
        ) from None
    with client:
        if not client.nthreads():
            click.echo("The cluster has no workers yet. Waiting.", err=True)
        try:
            yield client.get_executor()
        except (distributed.KilledWorker, distributed.client.CancelledError) as error:
            raise Error(
                f"The cluster gave up ({error}). Try again: what is indexed so far is kept."
            ) from None
