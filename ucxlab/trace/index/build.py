"""Builds an index on an executor, or goes on with one that was begun."""

import contextlib
import itertools
import os
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Executor, Future, ThreadPoolExecutor, wait
from typing import TypeVar

import numpy as np
import pyarrow as pa
from tqdm.auto import tqdm

from ucxlab.errors import Error
from ucxlab.trace.format.run import Run
from ucxlab.trace.index import memory, pieces, plan
from ucxlab.trace.index.carry import PLACE_BITS
from ucxlab.trace.index.span import QUEUE_CHANGES, Job
from ucxlab.trace.index.store import Piece, Store
from ucxlab.trace.joins import unexpected
from ucxlab.trace.schema import FRAMES

THREADS = 2
_POLL_S = 0.01
_Result = TypeVar("_Result")


def build(
    run: Run, executor: Executor | None = None, cuts: list[int] | None = None
) -> tuple[Store, list[Piece]]:
    """`run` is whole and has its clocks lined up. An index that was begun keeps its own `cuts`."""
    store = Store.of_run(run)
    if (found := store.finished()) is not None:
        return store, found
    try:
        with store.locked(
            lambda: print(f"Another process is indexing {run.folder}. Waiting.", file=sys.stderr)
        ):
            if (found := store.finished()) is None:
                with workers(executor) as executor:
                    found = _build(run, store, executor, cuts)
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno else error
        raise Error(
            f"Cannot write the index to {store.path}: {reason}. Put that right and try again: "
            "what is done is kept."
        ) from None
    return store, found


@contextlib.contextmanager
def workers(executor: Executor | None) -> Iterator[Executor]:
    """The user's executor, or else threads: numpy and Arrow release the GIL."""
    try:
        with contextlib.nullcontext(executor) if executor else ThreadPoolExecutor(THREADS) as chosen:
            yield chosen
    except BrokenExecutor:
        raise Error(
            "A worker died, perhaps for lack of memory. Try again with fewer: what is indexed so far is kept."
        ) from None
    except MemoryError:
        raise Error(
            f"Memory ran out. Allow more, or remove the trace's index and set {memory.VARIABLE} lower, which "
            "makes its spans smaller."
        ) from None


def one_ahead(tasks: Iterable[Callable[[], _Result]]) -> Iterator[_Result]:
    """Their results in order, each made by a thread while the caller works on the one before."""
    with ThreadPoolExecutor(1) as thread, workers(thread):
        begun: list[Future[_Result]] = []
        for task in tasks:
            begun.append(thread.submit(task))
            if len(begun) > 1:
                yield begun.pop(0).result()
        if begun:
            yield begun.pop().result()


def progress(doing: str, total: int, done: int = 0) -> tqdm:
    # None shows it on a terminal only, and a notebook is none.
    disable = False if "ipykernel" in sys.modules else None
    return tqdm(desc=doing, total=total, initial=done, unit="span", leave=False, delay=1, disable=disable)


def _build(run: Run, store: Store, executor: Executor, wanted: list[int] | None) -> list[Piece]:
    cuts = store.cuts() or []
    left = [span for span in range(len(cuts) - 1) if store.of_span(span) is None]
    if not cuts or any(
        span and span - 1 not in left and not store.carry_file(span).exists() for span in left
    ):
        cuts = wanted or plan.cuts(run)
        store.begin(cuts)
        left = list(range(len(cuts) - 1))
    _join(Job(run, store, cuts), store, executor, left, len(cuts) - 1)

    stored = []
    for span in range(len(cuts) - 1):
        if (found := store.of_span(span)) is None:
            raise Error(f"What a worker wrote is not in {store.path}. Workers need a shared file system.")
        stored += found
    changes = [each for each in stored if each.frame == QUEUE_CHANGES]
    stored = [each for each in stored if each.frame != QUEUE_CHANGES]
    stored += _add_up_queues(store, changes, cuts, len(run.events([]).workers))
    store.finish(stored)
    shutil.rmtree(store.path / QUEUE_CHANGES, ignore_errors=True)
    return stored


def _join(job: Job, store: Store, executor: Executor, left: list[int], count: int) -> None:
    """A span can begin as soon as the one before has handed on, which is well before that one ends."""
    running: dict[Future[None], int] = {}
    try:
        with progress("Indexing", count, count - len(left)) as bar:
            while left or running:
                if left and (left[0] - 1 not in running.values() or store.carry_file(left[0]).exists()):
                    running[executor.submit(job, left[0])] = left[0]
                    left = left[1:]
                    if left and isinstance(executor, ThreadPoolExecutor):
                        job.read_ahead(left[0], executor)
                for future in wait(running, _POLL_S, FIRST_COMPLETED).done:
                    future.result()
                    del running[future]
                    bar.update()
    finally:
        for future in running:
            future.cancel()


def _add_up_queues(store: Store, changes: list[Piece], cuts: list[int], workers: int) -> Iterator[Piece]:
    """A queue's depth is known only when every earlier message has been settled."""
    totals, names, so_far = np.zeros((2, workers), np.int64), list(FRAMES["unexpected"].columns), 0
    for span, (start, end) in enumerate(itertools.pairwise(cuts)):
        tables = [
            pieces.read(store.file(*each[:3]), [*names, pieces.PLACE], (), {"time_ns": (start, end)})
            for each in changes
            if each.first_ns < end and each.last_ns >= start
        ]
        if not tables:
            continue
        table = pa.concat_tables(tables).sort_by(pieces.PLACE)
        time = table["time_ns"].to_numpy()
        inside = (time >= start) & (time < end)
        if inside.any():
            frame = unexpected.added_up({name: table[name].to_numpy()[inside] for name in names}, totals)
            place = (frame["worker"].to_numpy(np.int64) << PLACE_BITS) + so_far + np.arange(len(frame))
            so_far += len(frame)
            yield pieces.write(store, "unexpected", span, False, pieces.to_table(frame, place))
