"""Makes progress on every open worker of the process, and hands UCX's events to their Python handlers."""

import itertools
import numbers
import os
import time
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

from ucxlab.errors import Error
from ucxlab.native import probe
from ucxlab.native.failures import Timeout, function
from ucxlab.native.ucx import ffi, forward_log, lib, lock, operations, pointer

# How long one call into C polls. Between calls, other threads get the lock and Ctrl-C is answered.
_SPIN_NS = 50_000
# An idle wait yields the core for this long, and then sleeps.
_EAGER_S = 0.005
_LONGEST_SLEEP_S = 0.001
# How long closing waits for a silent peer, and how much longer for transfers that are moving.
GRACE_S = 1.0
_MOST_GRACES = 30
_LONGEST_DRAIN_S = 30

_workers: dict[int, bool] = {}  # handle: whether it is a UCT worker
_pollers = ffi.new("ucxlab_poller[]", 0)
_targets: dict[int, Callable[[Any], None]] = {}
_numbers = itertools.count(1)
_watched: list[tuple[Any, Callable[[], object]]] = []
_due: deque[Callable[[], object]] = deque()
_urgent: deque[Callable[[], object]] = deque()
_handling: dict[str, object] = {}
_total_activity = 0


def set_polled(handle: int, polled: bool, *, is_uct: bool = False) -> None:
    global _pollers
    if polled:
        _workers[handle] = is_uct
    else:
        _workers.pop(handle, None)
    _pollers = ffi.new("ucxlab_poller[]", [(uct, pointer(each)) for each, uct in _workers.items()])


def any_polled() -> bool:
    return bool(_workers)


def expect(receive: Callable[[Any], None]) -> int:
    """The number under which C callbacks address events to `receive`, which runs under the lock."""
    _targets[number := next(_numbers)] = receive
    return number


def forget(number: int) -> None:
    _targets.pop(number, None)


def schedule(handler: Callable[[], object], after: Any = None) -> None:
    """Run a user's code soon, outside UCX and the lock: in order, or when the request `after` is done."""
    if after is None:
        _due.append(handler)
    else:
        _watched.append((after, handler))


def schedule_urgently(work: Callable[[], object]) -> None:
    """Like `schedule`, for work that a running handler may be waiting for."""
    _urgent.append(work)


def poll(request: Any = None, spin_ns: int = 0, only: Any = None) -> int:
    """Poll all workers, or `only` one, and return how much UCX did. No user's code runs."""
    global _total_activity
    with lock:
        pollers = _pollers if only is None else only
        activity = lib.ucxlab_spin(pollers, len(pollers), 0 if request is None else id(request), spin_ns)
        operations.reap()
        while event := lib.ucxlab_event_take():
            event = ffi.gc(event, lib.free)
            if receive := _targets.get(event.target):
                receive(event)
            activity += 1
        _total_activity += activity
        if _watched:
            for watch in [watch for watch in _watched if watch[0].done]:
                _watched.remove(watch)
                _due.append(watch[1])
        forward_log()
    return activity


def run_handlers() -> None:
    """Handlers run one at a time, so one that waits is not interrupted by the next."""
    while _urgent:
        with lock:
            work = _urgent.popleft() if _urgent else None
        if work:
            work()
    if not _due:
        return
    me = object()
    try:  # claimed inside the block, so that Ctrl-C cannot leave it claimed
        if _handling.setdefault("by", me) is me:
            # Not `while`: handlers that answer each other would never let the wait end.
            for _ in range(len(_due)):
                _due.popleft()()
    finally:
        if _handling.get("by") is me:
            del _handling["by"]


def pauses(
    done: Callable[[], object], timeout: float | None, request: Any = None, *, handlers: bool = True
) -> Iterator[float]:
    """Make progress until `done()` or the timeout. Between polls, yield how long the caller should sleep."""
    if not (timeout is None or (isinstance(timeout, numbers.Real) and timeout >= 0)):
        raise Error(f"A timeout is a number of seconds, 0 or more, or None; not {timeout!r}.")
    began = busy = time.monotonic()
    while True:
        activity = poll(request, _SPIN_NS)
        if handlers:
            run_handlers()
        if done():
            return
        now = time.monotonic()
        if timeout is not None and now - began >= timeout:
            return
        if activity:
            busy = now
        yield 0 if now - busy < _EAGER_S else min((now - busy) / 20, _LONGEST_SLEEP_S)


def block(waiting: Iterator[float]) -> None:
    for pause in waiting:
        probe.pause()
        if pause:
            time.sleep(pause)
        else:
            os.sched_yield()


def wait_until(condition: Callable[[], object], timeout: float | None = None) -> None:
    """Make progress and run handlers until `condition()` is true, or raise `Timeout` after `timeout` s."""
    function(condition, "The condition")
    met: list[bool] = []

    def done() -> bool:
        if condition():
            met.append(True)
        return bool(met)

    block(pauses(done, timeout))
    if not met:
        raise Timeout(f"What was waited for did not happen within {timeout} s. Wait again, or for longer.")


def settle(request: Any) -> None:
    """As part of closing something, wait for a request for as long as UCX has work to do."""
    for _ in range(_MOST_GRACES):
        before = _total_activity
        if not request.done:
            block(pauses(lambda: request.done, GRACE_S, request, handlers=False))
        if request.done or _total_activity == before:
            return


def drain(unfinished: Callable[[], object]) -> bool:
    """As part of closing a worker, poll until UCX is idle. False if it is still copying for that worker."""
    began = time.monotonic()
    while poll(spin_ns=_SPIN_NS):
        if time.monotonic() - began > (_LONGEST_DRAIN_S if unfinished() else GRACE_S):
            return not unfinished()
    return True


def _reset_in_child() -> None:
    _workers.clear()
    set_polled(0, False)
    for waiting in (_targets, _watched, _due, _urgent, _handling):
        waiting.clear()


os.register_at_fork(after_in_child=_reset_in_child)
